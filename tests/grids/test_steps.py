"""Which steps each variable takes, and that one pass equals several."""

import numpy as np
import pytest
import xarray as xr

import gpubatch
from tests.grids import samples
from tests.helpers import climate

LEVELS = {"lev": {"from": "p", "to": [500.0, 850.0]}}


def with_levels(data):
    level = xr.DataArray([0.3, 0.6, 0.9, 1.0], dims="lev")
    factors = xr.DataArray([1, 1.1, 1.3], {"time": [0.0, 1, 2]}, "time")
    surface = factors * data.f
    return data.assign(
        ps=900 + 10 * surface, p=level * (900 + 10 * surface), t=surface + level, k=level
    )


@pytest.mark.slow
def test_surface_and_upper_air_share_a_job():
    data = with_levels(samples.graticule(20)).assign(zonal=lambda x: x.f.mean("lon"))
    axes = {**LEVELS, "lat": [10.0, 25.0], "lon": [5.0]}
    with pytest.warns(UserWarning, match="left out") as warned:
        result = gpubatch.interp(data, axes)
    assert {str(x.message) for x in warned} == {
        "interp left out 'zonal': it lacks the dimension 'lon'",
        "interp left out 'k': it lacks the dimension 'time'",
    }
    assert {name: x.shape for name, x in result.items()} == {
        "f": (2, 1),
        "ps": (3, 2, 1),
        "t": (3, 2, 1, 2),
    }
    flat = {key: axes[key] for key in ("lat", "lon")}
    np.testing.assert_array_equal(result.f, gpubatch.interp(data.f, flat))


def test_paired_axes_are_one_step():
    data = (
        climate()
        .drop_vars("lat_bnds")
        .rename(lat="a", lon="b")
        .drop_attrs()
        .assign(row=("a", np.arange(7.0)))
    )
    points = {dim: xr.DataArray([20.0, 30.0], dims="site") for dim in "ab"}
    with pytest.warns(UserWarning, match="'row': it lacks the dimension 'b'"):
        assert "row" not in gpubatch.interp(data, points)
    assert gpubatch.interp(data, {"a": [20.0], "b": [20.0]}).row.values.tolist() == [4]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["graticule", "tripolar", "triangles"])
@pytest.mark.parametrize("method", ["linear", "conservative"])
def test_levels_time_and_a_grid_equal_separate_jobs(source, method, run_grid):
    data = with_levels(samples.SOURCES[source]()).drop_vars("k")
    grid, axes = {"to": {"resolution": 10}, "method": method}, {**LEVELS, "time": {"to": [0.25]}}
    result = run_grid(data, grid, axes, samples=2)
    apart = gpubatch.interp(gpubatch.interp(data, axes), grid=grid)
    for name in ("f", "ps", "t"):
        np.testing.assert_allclose(result[name], apart[name], rtol=1e-13)
    lazy = gpubatch.interp(data.chunk(time=1), axes, grid=grid)
    np.testing.assert_array_equal(lazy.t, result.t)
