import os
import subprocess
import sys
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

from gpubatch.cluster.local import LocalBackend
from gpubatch.config.cluster_schema import Cluster
from gpubatch.formulas.methods import METHODS

ROOT = Path(__file__).parents[1]
# Those that take any positions, and of them, those that take any nodes or several axes.
AT_POINTS = [name for name, method in METHODS.items() if not method.takes_cells]
ON_ANY_NODES = [name for name in AT_POINTS if not METHODS[name].needs_even]
ON_IMAGES = [name for name in AT_POINTS if METHODS[name].max_axes > 1]


def quick_unless_even(methods):
    """As parameters. Those that need even nodes are wide, and slow to compile."""
    return [pytest.param(x, marks=[pytest.mark.slow] * METHODS[x].needs_even) for x in methods]


def assert_to_rounding(actual, expected, scale=1.0):
    """Equal to a few units in the last place of `scale`, with the same values missing."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=16 * scale * np.finfo(actual.dtype).eps
    )


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual, expected)
    numbers = actual == actual
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


def save(dataset, path, chunks=None, zarr_format=3):
    with warnings.catch_warnings(action="ignore"):
        dataset.chunk(chunks or {}).to_zarr(path, zarr_format=zarr_format, consolidated=False)
    return str(path)


def load(path, **options):
    return xr.open_zarr(path, chunks=None, **options).load()


def write_job(folder, job):
    path = folder / "job.yaml"
    path.write_text(yaml.safe_dump(job))
    return path


def command(*arguments):
    return [sys.executable, "-m", "gpubatch", *map(str, arguments)]


def gpubatch_cli(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=240, **options
    )


@contextmanager
def local_client(**settings):
    with ExitStack() as stack:
        yield LocalBackend(Cluster(device="cpu", **settings), stack).connect(None, [])


def climate(times=6):
    """A small data set with the usual trimmings."""
    rng = np.random.default_rng(1)
    latitude, longitude = np.linspace(60, 0, 7), np.linspace(10, 50, 9)
    field = rng.random((times, 7, 9), np.float32)
    return xr.Dataset(
        {
            "t": (("time", "lat", "lon"), field, {"units": "K", "actual_range": [0, 1]}),
            "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
            "lat_bnds": (("lat", "nv"), np.stack([latitude + 5, latitude - 5], 1)),
        },
        {
            "time": np.datetime64("2020-01-01", "ns") + np.arange(times).astype("m8[D]"),
            "lat": ("lat", latitude, {"units": "degrees_north", "bounds": "lat_bnds"}),
            "lon": ("lon", longitude, {"units": "degrees_east"}),
        },
        {"title": "weather"},
    )


REGRID = {"lat": {"to": {"start": 2, "stop": 58, "step": 4}}, "lon": {"to": [47.5, 12, 30]}}


def job_for(folder, source, axes=REGRID, **keys):
    """A CPU job on `source`, which is a path or a data set to save."""
    path = source if isinstance(source, str | Path) else save(source, folder / "in.zarr")
    return {
        "axes": axes,
        **keys,
        "input": {"path": str(path), **keys.get("input", {})},
        "output": {"path": str(folder / "out.zarr"), **keys.get("output", {})},
        "cluster": {"device": "cpu", **keys.get("cluster", {})},
    }


def interpolated(folder, source, axes=REGRID, **keys):
    import gpubatch

    return load(gpubatch.run(job_for(folder, source, axes, **keys), overwrite=True)["output"])


def skip_without_tool(reason):
    """CI installs every tool, and sets REQUIRE_TOOLS so that a missing one cannot go unnoticed."""
    (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)(reason)


def line(values, dtype="f8", nodes=None, dim="x", node_attrs=None, **attrs):
    """A data set of one variable, `v`, along one dimension."""
    coordinates = {} if nodes is None else {dim: (dim, nodes, node_attrs)}
    data = xr.Dataset({"v": (dim, np.array(values, dtype), attrs)}, coordinates)
    data.v.encoding["_FillValue"] = None
    return data
