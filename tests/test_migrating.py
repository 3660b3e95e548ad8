"""The tables of docs/migrating.md, against the libraries themselves."""

import re

import cv2
import numpy as np
import pytest
import xarray as xr
import xgcm
from scipy import ndimage
from scipy.interpolate import PchipInterpolator, RegularGridInterpolator, interp1d

import gpubatch
from gpubatch import approx1, approx2
from tests.grids import samples
from tests.helpers import ROOT
from tests.kernels import test_arrayfire

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/migrating.md").read_text()
ROWS = [row.split(" | ") for row in re.findall(r"(?m)^\| (.*) \|$", PAGE.partition("| Why |")[2])]
SPIKE, GAP = [0, 0, 0, 1, 0, 0, 0], [1, np.nan, 3, 4]


def case(values, position, method="linear", dtype="f4", nodes=None, **attrs):
    values = np.array(values, dtype)
    nodes = np.arange(values.shape[-1]) if nodes is None else nodes
    array = xr.DataArray(values, {"x": ("x", nodes, attrs)}, ("batch", "x")[-values.ndim :])
    return array, np.array([position], float), method


CASES = {
    "`[[1, NaN, 3, 4]]` at 0": case([GAP], 0),
    "`[1, NaN, 3, 4]` at 0": case(GAP, 0),
    "`[0, 10]` at 0.5, nearest": case([0, 10], 0.5, "nearest"),
    "`[1, 2]` on float32 nodes 0.1 and 0.7, at float64 0.7": case(
        [1, 2], 0.7, nodes=np.float32([0.1, 0.7])
    ),
    "`[0, 10, 20, 30]` on CF longitudes 0, 90, 180, 270, at 315": case(
        [0, 10, 20, 30], 315, nodes=[0, 90, 180, 270], units="degrees_east"
    ),
    "The type for int64 values, nearest": case([0, 10], 0.25, "nearest", "i8"),
    "`[0, 0, 0, 1, 0, 0, 0]` at 0.5, cubic": case(SPIKE, 0.5, "cubic"),
    "`[0, 0, 0, 1, 0, 0, 0]` at 2.5, cubic": case(SPIKE, 2.5, "cubic"),
    "`[0, 10]` at 2": case([0, 10], 2),
    "`[10, 20]` at 2": case([10, 20], 2),
    "`[10, 20]` at 1.5": case([10, 20], 1.5),
    "uint8 `[0, 1]` at 0.25": case([0, 1], 0.25, dtype="u1"),
    "float64 `[0, 1]` at 0.01": case([0, 1], 0.01, dtype="f8"),
    "`[0, 10, 20, 30]` on a column's levels 0, 2, 1, 3, at 0.5": case(
        [[0, 10, 20, 30]], 0.5, nodes=[0.0, 2, 1, 3]
    ),
    "A NaN and then 40 ones, at 30, spline": case([np.nan, *[1] * 40], 30, "spline"),
    "40,000 ones at 39,000": case(np.ones(40_000), 39_000),
}


def transform(values, levels, nodes, **options):
    grid = xgcm.Grid(values.to_dataset(name="v"), {"Z": {"center": "x"}}, autoparse_metadata=False)
    return grid.transform(values, "Z", levels, target_data=nodes.rename("z"), **options)


def remap(array, at, method):
    flag, columns = getattr(cv2, f"INTER_{method.upper()}"), np.float32([at])
    return cv2.remap(array.values[None], columns, 0 * columns, flag)


TOOLS = {
    "`xarray.interp`": lambda array, at, method: array.interp(x=at, method=method),
    "`RegularGridInterpolator`": lambda array, at, method: RegularGridInterpolator(
        [array.x.values], array.values, method
    )(at),
    "`map_coordinates`": lambda array, at, method: ndimage.map_coordinates(
        array.values, [at], order=3 if method == "spline" else 1
    ),
    "xgcm": lambda array, at, _: transform(array, at, array.x.broadcast_like(array)),
    "`cv2.remap`": remap,
}


def ours(tool, array, at, method):
    if tool == "`xarray.interp`":
        return gpubatch.interp(array, {"x": at}, method=method)
    nodes = array.x.values[None] if tool == "xgcm" else None
    return approx1(array.values, at, nodes=nodes, method=method)


def assert_gives(cell, compute):
    if cell == "An error":
        with pytest.raises((ValueError, cv2.error), match=r"out of bounds|SHRT_MAX"):
            compute()
    elif cell.startswith(("float", "int")):
        assert compute().dtype == cell
    else:
        assert compute().item() == pytest.approx(float(cell), abs=1e-4, nan_ok=True)


@pytest.mark.parametrize(
    "row", [x for x in ROWS if x[0] != "ArrayFire"], ids=lambda x: f"{x[0]} {x[1]}"
)
def test_differences(row):
    tool, name, there, here, _ = row
    assert_gives(there, lambda: TOOLS[tool](*CASES[name]))
    assert_gives(here, lambda: ours(tool, *CASES[name]))


@test_arrayfire.pytestmark
def test_arrayfire_fills_with_zero():
    """Its other rows are what tests/kernels/test_arrayfire.py checks."""
    values, positions, results = test_arrayfire.read("approx1")
    off_grid = np.isnan(approx1(values, *positions)).ravel()
    assert set(results[1][off_grid]) == {0}


def same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_the_same_calls_as_xarray_and_scipy(rng):
    v, y, x = rng.random((5, 6), np.float32), np.arange(5.0) ** 2, np.arange(6.0) ** 2
    py, px = rng.uniform(0, 16, (2, 9))
    data = xr.DataArray(v, {"lat": y, "lon": x})
    same(gpubatch.interp(data, {"lat": py, "lon": px}), data.interp(lat=py, lon=px))
    same(approx1(v, py, nodes=y, axis=0), interp1d(y, v, axis=0)(py))
    same(approx2(v, py, px, nodes=(y, x)), RegularGridInterpolator((y, x), v)((py, px)))
    monotone = approx1(
        v.astype(float), 2 * py, nodes=y, axis=0, method="pchip", off_grid="extrapolate"
    )
    np.testing.assert_allclose(monotone, PchipInterpolator(y, v)(2 * py), 1e-10)
    py, px = py / 3, px / 3
    same(approx2(v, py, px, off_grid=0), ndimage.map_coordinates(v, [py, px], order=1))


def test_the_same_calls_as_ndimage(rng):
    v, m, offset = rng.random((15, 26), np.float32), [[0.9, 0.2], [-0.2, 1]], [0.13, 1.71]
    for order, method in [(1, "linear"), (3, "spline")]:
        found = gpubatch.affine(v, np.c_[m, offset], off_grid=0, method=method)
        same(found, ndimage.affine_transform(v, m, offset, order=order))
    centres = np.ix_(*(np.linspace(0, n - 1, 2 * n) for n in v.shape))
    same(approx2(v, *centres, method="spline"), ndimage.zoom(v, 2))
    doubled = gpubatch.interp(xr.DataArray(v, dims=("y", "x")), {x: {"factor": 2} for x in "yx"})
    same(doubled, ndimage.zoom(v, 2, order=1, grid_mode=True, mode="nearest"))


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({}, {}),
        ({"scale": "log"}, {"method": "log"}),
        ({"off_grid": "clamp"}, {"mask_edges": False}),
    ],
)
def test_the_same_calls_as_xgcm(rng, keys, options):
    v = xr.DataArray(rng.random((3, 6)), {"x": np.arange(6)}, ("column", "x"))
    z, levels = v.copy(data=rng.uniform(1, 2, v.shape).cumsum(1)), np.array([0.5, 3, 5, 20])
    result = gpubatch.interp(v, {"x": {"from": z, "to": levels, **keys}})
    same(result, transform(v, levels, z, **options))


def test_the_same_calls_as_opencv(rng):
    v, (py, px) = rng.random((5, 6, 3), np.float32), rng.uniform(-1, 7, (2, 4, 4)).astype("f4")
    theirs = cv2.remap(v, px, py, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    same(approx2(v, py, px, axes=(0, 1), off_grid="clamp"), theirs)
    py, px = np.ix_(*((np.arange(new) + 0.5) * old / new - 0.5 for old, new in [(5, 8), (6, 11)]))
    same(approx2(v, py, px, axes=(0, 1), off_grid="clamp"), cv2.resize(v, (11, 8)))


def test_the_same_call_as_rioxarray():
    import rioxarray  # noqa: F401
    from rasterio.enums import Resampling

    scene = samples.projected(32633, 500, (60, 70), (5_000_000, 400_000)).set_coords("map").f
    ours = gpubatch.interp(scene, grid={"crs": "EPSG:3035", "resolution": 400})
    theirs = scene.rio.reproject_match(ours, resampling=Resampling.bilinear, nodata=np.nan)
    assert ours.count() > 0.9 * theirs.count() > 1000
    assert np.nanmax(abs(ours.values - theirs.values)) < 1e-5
