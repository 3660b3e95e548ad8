"""Times, longitudes, levels and selections, through `run` and `interp` alike."""

import cftime
import numpy as np
import pytest
import xarray as xr
from numpy import nan
from numpy.testing import assert_array_equal

import gpubatch
from gpubatch.errors import JobFailedError, JobRefusedError
from tests.helpers import assert_to_rounding, climate, interpolated, job_for, load, save

pytestmark = pytest.mark.slow


@pytest.fixture(params=["run", "interp", "lazy"])
def through(request, tmp_path_factory):
    def through(source, axes, **keys):
        if request.param == "run":
            return interpolated(tmp_path_factory.mktemp("job"), source, axes, **keys)
        return gpubatch.interp(
            source.chunk(2) if request.param == "lazy" else source, axes, **keys
        ).compute()

    return through


def series(values, nodes, **attrs):
    return xr.Dataset({"v": ("x", np.asarray(values))}, {"x": ("x", nodes, attrs)})


def test_a_cf_longitude_is_periodic_unless_told_otherwise(through):
    source = series([0.0, 10, 20, 30], [-180, -90, 0, 90], units="degrees_east")
    result = through(source, {"x": {"to": [135, 180, 270, -225]}})
    assert (result.v.values.tolist(), result.x.values.tolist()) == (
        [15, 0, 10, 15],
        [135, 180, 270, -225],
    )


def test_period_none_and_a_regional_gap(through):
    source = series(np.arange(8.0), [0.5, *np.arange(325.5, 356, 5)], standard_name="longitude")
    assert_array_equal(through(source, {"x": {"to": [180, 358]}}).v, [nan, 3.5])
    assert_array_equal(through(source, {"x": {"to": [0.5, 358], "period": "none"}}).v, [0, nan])


DAYS = np.array(["2020-01-01", "2020-01-03"], "M8[s]")


@pytest.mark.parametrize("typed", ["2020-01-02", "2020-1-2 00:00", "2020-01-02T01:00:00+01:00"])
def test_a_typed_time(through, typed):
    result = through(series([0.0, 2], DAYS), {"x": {"to": [typed]}})
    assert (result.v.item(), result.x.values[0]) == (1, np.datetime64("2020-01-02"))


def test_times_compare_exactly_in_any_unit(through):
    at = np.array(["2020-01-02", "2020-01-03", "2020-01-03T00:00:00.000000001"], "M8[ns]")
    source = series([0.0, 2], DAYS).assign(at=("step", at))
    assert_array_equal(through(source, {"x": {"to": "at"}}).v, [1, 2, nan])


def test_a_range_of_times_in_a_360_day_calendar(through):
    nodes = [cftime.Datetime360Day(2000, 2, 29), cftime.Datetime360Day(2000, 3, 1)]
    to = {"start": "2000-02-29", "stop": "2000-03-01", "step": "12h"}
    result = through(series([0.0, 4], nodes), {"x": {"to": to}})
    assert result.v.values.tolist() == [0, 1, 2, 3, 4]
    assert result.x.values[3] == cftime.Datetime360Day(2000, 2, 30, 12)


def test_hours_stored_as_float_days_are_at_their_nodes(tmp_path):
    source = series([nan, 1, nan], 43829 + np.arange(3) / 24, units="days since 1900-01-01")
    assert interpolated(tmp_path, source, {"x": {"to": ["2020-01-01 01:00"]}}).v.item() == 1


def test_calendars_must_agree(through):
    source = series([0.0, 2], DAYS).assign(at=("step", [cftime.DatetimeNoLeap(2020, 1, 2)]))
    with pytest.raises(JobRefusedError, match="different calendars"):
        through(source, {"x": {"to": "at"}})


def test_error_names_a_position(through):
    with pytest.raises(JobFailedError, match="x = 2020-01-04 06:00:00 is off the grid"):
        through(
            series([0.0, 2], DAYS),
            {"x": {"to": ["2020-01-02", "2020-01-04 06:00"], "off_grid": "error"}},
        )


@pytest.fixture
def model(rng):
    """Hybrid levels, with a pressure for each column."""
    ap, b = np.array([5000.0, 15000, 10000, 0]), np.array([0, 0.2, 0.6, 1])
    terms = {
        "standard_name": "atmosphere_hybrid_sigma_pressure_coordinate",
        "formula_terms": "ap: ap b: b ps: ps",
    }
    dims = ("time", "lev", "y")
    return xr.Dataset(
        {
            **{name: (dims, rng.random((3, 4, 5), np.float32)) for name in "tu"},
            "ps": (("y", "time"), rng.uniform(80000, 102000, (5, 3)), {"units": "Pa"}),
            "ap": ("lev", ap, {"units": "Pa"}),
            "b": ("lev", b),
        },
        {"lev": ("lev", ap / 1e5 + b, terms)},
    )


@pytest.mark.parametrize("nodes", ["lev", "pressure"])
def test_model_levels_to_pressure(through, model, nodes):
    pressure = (model.ap + model.b * model.ps).transpose(*model.t.dims)
    source = model.assign(pressure=pressure.T.assign_attrs(units="Pa"))
    levels = [90000, 50000, 10000]
    result = through(source, {"lev": {"from": nodes, "to": levels, "scale": "log"}})
    expected = np.empty((3, 3, 5))
    for time, y in np.ndindex(3, 5):
        expected[time, :, y] = np.interp(
            np.log(levels), np.log(pressure[time, :, y]), model.u[time, :, y], nan, nan
        )
    assert 0 < np.isnan(expected).sum() < 15
    assert_to_rounding(result.u.values, expected)
    assert result.lev.units == "Pa"


@pytest.mark.parametrize("through", ["run", "interp"], indirect=True)  # lazy nodes are unknown
def test_levels_in_other_units_are_refused_with_both_ranges(through, model):
    with pytest.raises(
        JobRefusedError, match=r"nodes from 5000 to 10\d+.* positions from 500 to 850"
    ):
        through(model, {"lev": {"from": "lev", "to": [850, 500], "units": "Pa"}})


def test_variables_share_blocks_and_missing_outputs_are_counted(tmp_path):
    nodes = np.array([[1, 2, 3], [1, 3, 2], [2, 3, nan], [nan, nan, nan]])
    values = np.array([[1, 2, nan], [1, 2, 3], [1, 2, 3], [1, 2, 3]])
    dims = ("column", "level")
    source = xr.Dataset({"z": (dims, nodes), "a": (dims, values), "b": (dims, np.ones((4, 3)))})
    summary = gpubatch.run(job_for(tmp_path, source, {"level": {"from": "z", "to": [1.5, 2.5]}}))
    assert summary["blocks"]["total"] == 1
    assert summary["missing"] == {
        "a": {"off_grid": 1, "missing_input": 3, "bad_column": 2},
        "b": {"off_grid": 1, "missing_input": 2, "bad_column": 2},
    }
    result = load(summary["output"]).a.values
    assert set(result[np.isnan(result)].view(np.uint64)) == {np.float64(nan).view(np.uint64)}


def test_packed_wind_is_extrapolated_without_wrapping(tmp_path):
    source = series([-300, 300, nan, 0], [0, 1, 2, 3])
    source.v.encoding = {"dtype": "i2", "scale_factor": -0.01, "_FillValue": -32767}
    result = interpolated(tmp_path, source, {"x": {"to": [-1, 1, 1.5, 4]}}, off_grid="extrapolate")
    assert result.v.dtype == np.float32
    assert_to_rounding(result.v.values, np.array([-900, 300, nan, nan]), 900)


@pytest.mark.parametrize(
    "selection",
    [
        {"time": {"start": "2020-01-02", "stop": "2020-01-04"}, "lat": {"start": 10, "stop": 40}},
        {"time": ["2020-01-05", "2020-01-01", "2020-01-02"], "lat": [0, 60]},
        {"time": "2020-01-03", "lat": 30},
    ],
)
def test_select(tmp_path, selection):
    path = save(climate(), tmp_path / "in.zarr", {"time": 2, "lat": 3})
    result = interpolated(tmp_path, path, {"lon": {"to": [12.0, 33]}}, input={"select": selection})
    labels = {dim: slice(*x.values()) if isinstance(x, dict) else x for dim, x in selection.items()}
    labels["lat"] = slice(40, 10) if isinstance(labels["lat"], slice) else labels["lat"]
    xr.testing.assert_allclose(result.t, climate().t.sel(labels).interp(lon=[12.0, 33]), atol=1e-6)


def test_a_day_that_ends_a_selection_is_included_whole(tmp_path):
    source = climate().assign_coords(
        time=np.datetime64("2020-01-01T12", "ns") + np.arange(6) * np.timedelta64(6, "h")
    )
    keys = {"input": {"select": {"time": {"stop": "2020-01-01"}}}}
    assert interpolated(tmp_path, source, **keys).sizes["time"] == 2
