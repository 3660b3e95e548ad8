"""Other libraries on the same case, each on one thread and in its best form.

A peer is given a contiguous batch and ready-made index positions, outside the timing. Only
the gufunc over per-column nodes takes the arrays as they lie, since that is what a gufunc is for.
"""

import importlib
import importlib.util
import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.bench.cases import Case
from gpubatch.bench.problems import Problem, laid_out

_TOLERANCE = 1e-3  # some peers round positions to float32, or rescale them
_MOST_DIFFERENT = 0.01  # and so settle a near tie the other way
_OPENCV_LONGEST = 32766


class Peer(NamedTuple):
    run: Callable[[], Any]
    fetch: Callable[[Any], Array]  # what `run` returned, on the host


class _Flat(NamedTuple):
    values: Array  # members, then the interpolated axes
    indices: Array  # members (or 1 if shared), then one entry for each axis, then the output's


def peers_of(case: Case, problem: Problem) -> Iterator[tuple[str, Peer]]:
    """Those that are installed, and have something like the case's method on its device."""
    if case.method not in ("nearest", "linear", "cubic") or problem.values.dtype.kind == "c":
        return
    if case.nodes == "column":
        if case.device == "cpu" and case.method != "nearest":
            yield "gufunc", _column_gufunc(case, problem)
        return
    flat = _flatten(case, problem)
    for name, (module, devices, build) in _PEERS.items():
        usable = case.device in devices and importlib.util.find_spec(module) is not None
        usable = usable and (len(case.sizes) < 3 or build is _map_coordinates)
        if usable and (peer := build(case, flat)):
            yield name, peer


def agrees(ours: Array, theirs: Array, tolerance: float = _TOLERANCE) -> bool:
    """On the grid only: libraries fill the rest in their own ways."""
    on_grid = ~np.isnan(ours)
    close = np.abs(theirs.reshape(ours.shape) - ours)[on_grid] <= tolerance
    return bool(on_grid.any() and 1 - close.mean() <= _MOST_DIFFERENT)


def _flatten(case: Case, problem: Problem) -> _Flat:
    members = math.prod(case.batch)
    indices = [
        x if nodes is None else np.interp(x, nodes, np.arange(len(nodes)), -9, -9).astype(x.dtype)
        for x, nodes in zip(problem.positions, problem.nodes, strict=True)
    ]
    stacked = np.stack([x.reshape(-1, *case.sizes) for x in np.broadcast_arrays(*indices)], 1)
    values = problem.values.reshape(members, *case.shape[len(case.batch) :])
    return _Flat(np.ascontiguousarray(values), np.ascontiguousarray(stacked))


def _as_images(flat: _Flat) -> _Flat:
    """A signal is an image of one row."""
    if flat.values.ndim == 3:
        return flat
    indices = np.concatenate([np.zeros_like(flat.indices), flat.indices], 1)
    return _Flat(flat.values[:, None], indices[:, :, None])


def _opencv(case: Case, flat: _Flat) -> Peer | None:
    cv2 = importlib.import_module("cv2")
    cv2.setNumThreads(1)
    values, indices = _as_images(flat)
    if flat.values.ndim == 2 and len(values) <= _OPENCV_LONGEST:
        # Its best form for signals: the batch as the rows of one image.
        rows, columns = np.broadcast_arrays(np.arange(len(values))[:, None], flat.indices[:, 0])
        values, indices = flat.values[None], np.stack([rows, columns])[None]
    if max(*values.shape[1:], *indices.shape[2:]) > _OPENCV_LONGEST:
        return None
    maps, flag = indices.astype(np.float32, "C"), getattr(cv2, f"INTER_{case.method.upper()}")
    out = np.empty((len(values), *maps.shape[2:]), values.dtype)

    def run() -> Array:
        for member, image in enumerate(values):
            y, x = maps[member % len(maps)]
            cv2.remap(image, x, y, flag, dst=out[member])
        return out

    return Peer(run, np.asarray)


def _map_coordinates(case: Case, flat: _Flat) -> Peer:
    on_gpu = case.device == "cuda"
    library = importlib.import_module("cupy") if on_gpu else np
    ndimage = importlib.import_module("cupyx.scipy.ndimage" if on_gpu else "scipy.ndimage")
    values, indices = library.asarray(flat.values), library.asarray(flat.indices)
    out = library.empty((len(flat.values), *case.sizes), flat.values.dtype)
    order = {"nearest": 0, "linear": 1, "cubic": 3}[case.method]

    def run() -> Any:
        for member in range(len(flat.values)):
            where = indices[member % len(flat.indices)]
            ndimage.map_coordinates(values[member], where, out[member], order, "nearest")
        return out

    return Peer(run, lambda result: result.get() if on_gpu else result)


def _pytorch(case: Case, flat: _Flat) -> Peer | None:
    torch = importlib.import_module("torch")
    if case.device == "cuda" and not torch.cuda.is_available():
        return None
    torch.set_num_threads(1)
    values, indices = _as_images(flat)
    spans = np.maximum(np.array(values.shape[1:]) - 1, 1)
    grid = (2 * np.moveaxis(indices, 1, -1) / spans - 1)[..., ::-1].astype(values.dtype, "C")
    # Shared positions make the batch its channels.
    images = values[None] if len(grid) == 1 else values[:, None]
    images, grid = (torch.from_numpy(x).to(case.device) for x in (images, grid))
    mode = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}[case.method]
    return Peer(
        lambda: torch.nn.functional.grid_sample(images, grid, mode, align_corners=True),
        lambda result: result.cpu().numpy(),
    )


def _linear_signal(values: Array, indices: Array, out: Array) -> None:
    for k in range(len(indices)):
        cell = max(0, min(int(indices[k]), len(values) - 2))
        out[k] = values[cell] + (indices[k] - cell) * (values[cell + 1] - values[cell])


def _linear_column(values: Array, nodes: Array, positions: Array, out: Array) -> None:
    out[:] = np.interp(positions, nodes, values)


def _cubic_column(values: Array, nodes: Array, positions: Array, out: Array) -> None:
    """The same formula as gpubatch's, for three or more rising nodes."""
    last, cell = len(nodes) - 1, 0

    def slope(node: int) -> Any:
        """Of the parabola through the three nearest nodes."""
        b = max(1, min(node, last - 1))
        before = (values[b] - values[b - 1]) / (nodes[b] - nodes[b - 1])
        after = (values[b + 1] - values[b]) / (nodes[b + 1] - nodes[b])
        reach = (nodes[node] - nodes[b - 1]) + (nodes[node] - nodes[b])
        return before + (after - before) * reach / (nodes[b + 1] - nodes[b - 1])

    for k in range(len(positions)):
        x = positions[k]
        # Walking on from the last cell beats a search only over a short way.
        if not nodes[cell] <= x <= nodes[min(cell + 8, last)]:
            cell = max(0, min(int(np.searchsorted(nodes, x)) - 1, last - 1))
        while cell < last - 1 and nodes[cell + 1] < x:
            cell += 1
        width = nodes[cell + 1] - nodes[cell]
        t, rise = (x - nodes[cell]) / width, values[cell + 1] - values[cell]
        left, right = slope(cell) * width - rise, slope(cell + 1) * width - rise
        out[k] = values[cell] + t * (rise + (1 - t) * (left - t * (left + right)))


@cache
def _compile_gufunc(loop: Callable[..., None], types: tuple[str, ...], layout: str) -> Any:
    import numba

    signature = f"void({', '.join(f'{name}[:]' for name in types)})"
    # Not cached on disk: a gufunc that two processes have cached at once crashes on loading.
    return numba.guvectorize([signature], layout)(loop)


def column_gufunc(method: str, dtype: str, position_dtype: str) -> Any:
    """A Numba gufunc of values, nodes and positions, for `linear` or `cubic`."""
    loop = {"linear": _linear_column, "cubic": _cubic_column}[method]
    return _compile_gufunc(loop, (dtype, position_dtype, position_dtype, dtype), "(n),(n),(m)->(m)")


def _column_gufunc(case: Case, problem: Problem) -> Peer:
    gufunc = column_gufunc(case.method, case.dtype, case.position_dtype)
    out = laid_out(np.empty(case.batch + case.sizes, case.dtype), case)
    return Peer(lambda: gufunc(problem.values, *problem.nodes, *problem.positions, out), np.asarray)


def _signal_gufunc(case: Case, flat: _Flat) -> Peer | None:
    if len(case.sizes) > 1 or case.shape[-1] < 3:
        return None
    values, indices = flat.values, flat.indices[:, 0]
    out = np.empty((len(values), *case.sizes), case.dtype)
    if case.method == "linear":
        types = (case.dtype, case.position_dtype, case.dtype)
        linear = _compile_gufunc(_linear_signal, types, "(n),(m)->(m)")
        return Peer(lambda: linear(values, indices, out), np.asarray)
    # Between uneven nodes, index positions would give a cubic other slopes.
    if case.method == "cubic" and case.nodes != "uneven":
        cubic = column_gufunc("cubic", case.dtype, case.position_dtype)
        nodes = np.arange(case.shape[-1], dtype=case.position_dtype)
        return Peer(lambda: cubic(values, nodes, indices, out), np.asarray)
    return None


_PEERS: dict[str, tuple[str, tuple[str, ...], Callable[[Case, _Flat], Peer | None]]] = {
    "opencv": ("cv2", ("cpu",), _opencv),
    "scipy": ("scipy", ("cpu",), _map_coordinates),
    "pytorch": ("torch", ("cpu", "cuda"), _pytorch),
    "cupyx": ("cupy", ("cuda",), _map_coordinates),
    "gufunc": ("numba", ("cpu",), _signal_gufunc),
}
PEER_NAMES = tuple(_PEERS)
