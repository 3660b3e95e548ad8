"""A small call for each kind of GPU kernel and each way of sharing it among threads.

As a program it runs them all on OpenCL, for Oclgrind to watch.
"""

import numpy as np
import xarray as xr

import gpubatch
from gpubatch.backends.gpu import launch
from gpubatch.backends.registry import open_backend
from tests.helpers import assert_same_bits

THREADS_TO_FILL = 40


def _values(*shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    values.flat[7] = np.nan
    return values


def _positions(stop, *shape):
    positions = np.random.default_rng(1).uniform(-1, stop, shape).astype(np.float32)
    positions.flat[:3] = np.nan, np.inf, -3e38
    return positions


def _columns(count, levels):
    """Some end early, start late, fall, have a gap, repeat a node, or have none."""
    nodes = np.cumsum(np.random.default_rng(2).uniform(0.5, 1.5, (count, levels)), 1, np.float32)
    nodes[0, -3:] = nodes[1, :2] = nodes[2, levels // 2] = nodes[3] = nodes[4, 1:] = np.nan
    nodes[5], nodes[6, -1], nodes[7, 1::2] = nodes[5, ::-1], nodes[6, -2], 0
    return nodes


def _levels(method, order="C", members=(), count=9, levels=37):
    at = np.linspace(-2, levels + 5, 35) if method != "cubic" else _positions(levels, 35)
    values, nodes = _values(*members, count, levels), _columns(count, levels)
    given = {"nodes": np.asarray(nodes[(None,) * len(members)], order=order), "method": method}
    return lambda **device: gpubatch.approx1(np.asarray(values, order=order), at, **given, **device)


def _bounded_layers(**device):
    nodes = _columns(12, 37)
    bounds = np.stack([nodes - 0.25, nodes + 0.25], -1)
    bounds[8, 20], bounds[9, -1, 1] = (0, 1), np.inf
    data = xr.Dataset(
        {
            "v": (("x", "k"), _values(12, 37)),
            "z": (("x", "k"), nodes, {"bounds": "b"}),
            "b": (("x", "k", "side"), bounds),
        }
    )
    axes = {"k": {"from": "z", "to": np.linspace(0, 40, 35)}}
    return gpubatch.interp(data, axes, method="conservative", **device).v.values


def _packed(**device):
    stored = np.random.default_rng(3).integers(-1, 9, (3, 8), np.int16)
    data = xr.DataArray(stored, dims=("y", "x"), attrs={"scale_factor": 0.5, "_FillValue": -1})
    return gpubatch.interp(data, {"x": np.linspace(0, 7, 70)}, missing="skip", **device).values


def _between_grids(method):
    y, x = np.mgrid[:9, :11].astype(float)
    at = {"lat": (("y", "x"), 40 + y + x / 5), "lon": (("y", "x"), 10 + x - y / 5)}
    data = xr.DataArray(_values(19, 9, 11), at, ("time", "y", "x"))
    return lambda **device: (
        gpubatch.interp(data, grid={"resolution": 2}, method=method, **device).values
    )


def _call(values, *positions, **options):
    approx = getattr(gpubatch, f"approx{len(positions)}")
    return lambda **device: approx(values, *positions, **options, **device)


_GRID = np.ix_(np.linspace(0, 8, 5), np.linspace(-2, 10, 67))
_TURN = [[0.9, 0.2, -0.1, 0.3], [-0.2, 0.8, 0.3, 0.1], [0.1, -0.3, 1.1, 0.7]]
_UNEVEN = np.cumsum(np.random.default_rng(4).random(40))
CASES = {
    "regrid": _call(_values(19, 9, 11), *_GRID),
    "regrid, batch last": _call(_values(9, 11, 70), *(x[:, :4] for x in _GRID), axes=(0, 1)),
    "own warp": _call(_values(3, 9, 11), _positions(9, 3, 5, 27), _positions(11, 3, 5, 27)),
    "volume": _call(_values(2, 4, 5, 6), *[_positions(4, 70)] * 3, method="cubic"),
    "affine": lambda **device: gpubatch.affine(
        np.arange(420, dtype="u2").reshape(2, 5, 6, 7), _TURN, off_grid=0, dtype="u2", **device
    ),
    "spline": _call(_values(2, 4, 5), *_GRID, method="spline"),
    "searched nodes": _call(_values(3, 40), _positions(20, 70), nodes=_UNEVEN, method="pchip"),
    "a period": _call(_values(3, 9).astype("c16"), _positions(20, 70), period=9, method="cosine"),
    "copied bits": _call(
        np.arange(18, dtype="u1").reshape(2, 9), _positions(9, 70), method="nearest", off_grid=7
    ),
    "packed": _packed,
    "bands": _call(_values(5, 9, 11), *_GRID, method="conservative"),
    "mode": _call(_values(2, 9, 11).round(), *_GRID, method="mode"),
    "levels last": _levels("cubic"),
    "levels first": _levels("linear", "F", count=50, levels=9),
    "members of columns": _levels("linear", members=(5,)),
    "one column": _call(_values(1, 90), _positions(90, 300), nodes=_columns(9, 90)[:1]),
    "layers": _levels("conservative"),
    "bounded layers": _bounded_layers,
    "overlaps": _between_grids("conservative"),
    "mode of overlaps": _between_grids("mode"),
}


def check(name, device):
    assert_same_bits(CASES[name](device=device), CASES[name]())


if __name__ == "__main__":
    launch.THREADS_TO_FILL_A_GPU = THREADS_TO_FILL
    print(open_backend("opencl").description)
    for name in CASES:
        check(name, "opencl")
        print(name, flush=True)
