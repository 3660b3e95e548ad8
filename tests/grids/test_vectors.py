import numpy as np
import pyproj
import pytest
import xarray as xr

import gpubatch
from gpubatch.errors import JobRefusedError, OffGridError
from tests.grids import samples
from tests.grids.samples import vectors

pytestmark = pytest.mark.slow

ARCTIC = {"resolution": 2, "bounds": [-180, 76, 180, 90]}


def wind(points):
    """A turn about an axis through the equator, so that it blows across the pole."""
    return np.cross([6, 8, 0], points)


def with_wind(place, j, i, staggered=False):
    """Each component is at its own points."""
    found = []
    for name, dj, di in (("u", 0, 1e-4), ("v", 1e-4, 0)):
        rows, columns = j + 0.5 * bool(dj and staggered), i + 0.5 * bool(di and staggered)
        data = samples.cells_of(place, rows, columns, corners=False).rename(f=name)
        ahead, behind = (vectors(*place(rows[:, None] + k * dj, columns + k * di)) for k in (1, -1))
        step = (ahead - behind) / np.linalg.norm(ahead - behind, axis=-1, keepdims=True)
        data[name].values = (wind(vectors(data.lon.values, data.lat.values)) * step).sum(-1)
        names = {x: f"{x}_{name}" for x in ("lat", "lon", "y", "x")}
        found.append(data.rename(names) if staggered else data)
    return xr.merge(found, compat="override")


def stereographic(j, i):
    point = 0.012 * (i - 17.2 + 1j * (j - 14.7))
    return np.degrees(np.angle(point)), 90 - 2 * np.degrees(np.arctan(abs(point)))


def assert_true(result, most):
    lon, lat = np.meshgrid(result.lon, result.lat)
    true = wind(vectors(lon, lat))
    for name, direction in (("u", vectors(lon + 90, 0 * lat)), ("v", vectors(lon, lat + 90))):
        assert result[name].notnull().all()
        assert abs(result[name] - (true * direction).sum(-1)).max() < most


@pytest.mark.parametrize(("method", "most"), [("linear", 0.03), ("conservative", 0.3)])
@pytest.mark.parametrize("grid", ["polar", "staggered", "folded"])
def test_winds_are_true_at_a_pole_and_across_a_fold(grid, method, most, run_grid):
    data = with_wind(stereographic, np.arange(30), np.arange(36), grid == "staggered")
    if grid == "folded":
        data = with_wind(samples.tripolar_place, np.arange(45) + 0.5, np.arange(90) + 0.5)
    result = run_grid(data, {"to": ARCTIC, "vectors": [["u", "v"]]}, method=method)
    assert_true(result, most)
    assert "u comes out eastward, turned with v" in run_grid.summary["conclusions"]
    keys = {"grid": {"to": ARCTIC, "vectors": [["u", "v"]]}, "method": method}
    lazy = gpubatch.interp(data.chunk(20), **keys)
    np.testing.assert_array_equal(lazy.u, result.u)


def test_standard_names_say_which_follow_a_map_whose_rows_run_down(run_grid):
    onto = pyproj.Transformer.from_crs(3413, 4326, always_xy=True)
    y, x = np.arange(30), np.arange(36)
    blown = with_wind(
        lambda j, i: onto.transform(*np.broadcast_arrays(1.3e5 * (i - 17), 1.3e5 * (j - 14))), y, x
    )
    data = blown.drop_vars(["lat", "lon"]).assign_coords(y=1.3e5 * (y - 14), x=1.3e5 * (x - 17))
    data = data.isel(y=slice(None, None, -1)).assign(map=((), 0, pyproj.CRS(3413).to_cf()))
    data.u.attrs["standard_name"], data.v.attrs["standard_name"] = (
        "sea_ice_x_velocity",
        "sea_ice_y_velocity",
    )
    result = run_grid(data, {"to": ARCTIC})
    assert_true(result, 0.03)
    assert result.u.standard_name == "eastward_sea_ice_velocity"
    alone = run_grid(data, {"to": ARCTIC}, input={"variables": ["v"]})
    np.testing.assert_array_equal(alone.v, result.v)
    run_grid(data.drop_vars("v"), {"to": ARCTIC})
    assert "u follows the old grid, and is not turned" in str(run_grid.summary["conclusions"])


def test_winds_after_levels_packed_and_with_a_fill(run_grid):
    data = with_wind(stereographic, np.arange(30), np.arange(36))
    data = data * xr.DataArray([0.5, 1.5, 2], {"z": [0, 10, 20]}, "z")
    for x in (data.u, data.v):
        x.encoding = {"dtype": "i2", "scale_factor": 0.002, "_FillValue": -32768}
    grid = {"to": {**ARCTIC, "bounds": [-180, 40, 180, 90]}, "vectors": [["u", "v"]]}
    result = run_grid(data, grid, {"z": {"to": [5]}}, off_grid=50, output={"dtype": "same"})
    assert_true(result.isel(z=0).sel(lat=slice(76, None)), 0.03)
    assert result.u.encoding["dtype"] == "i2"
    np.testing.assert_allclose(result.u.isel(lat=0), 50)


def test_winds_off_the_grid_can_be_an_error():
    data = with_wind(stereographic, np.arange(30), np.arange(36))
    grid = {"to": {**ARCTIC, "bounds": [-180, 40, 180, 90]}, "vectors": [["u", "v"]]}
    with pytest.raises(OffGridError):
        gpubatch.interp(data, grid=grid, off_grid="error")


def test_a_mesh_has_no_axes_to_follow():
    data = samples.points().pipe(lambda x: x.assign(g=x.f))
    with pytest.raises(JobRefusedError, match="rows and columns"):
        gpubatch.interp(data, grid={"to": ARCTIC, "vectors": [["f", "g"]]})


@pytest.mark.gpu
def test_winds_on_a_gpu_stay_there(cupy):
    data = with_wind(stereographic, np.arange(30), np.arange(36))
    data = data.assign({name: x.copy(data=cupy.asarray(x.values)) for name, x in data.items()})
    result = gpubatch.interp(data, grid={"to": ARCTIC, "vectors": [["u", "v"]]})
    assert_true(
        result.assign({name: x.copy(data=x.data.get()) for name, x in result.items()}), 0.03
    )
