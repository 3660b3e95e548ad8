"""Times: calendar periods, epochs, and variables that hold times."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import gpubatch
from gpubatch.errors import JobRefusedError
from tests.helpers import job_for, line, load


@pytest.mark.slow
@pytest.mark.parametrize(
    ("every", "rule", "step"), [("month", "MS", "D"), ("day", "D", "6h"), ("year", "YS", "MS")]
)
@pytest.mark.parametrize("word", ["mean", "sum"])
def test_periods_are_those_of_pandas(both, rng, every, rule, step, word):
    series = pd.Series(rng.random(100), pd.date_range("2019-12-17", periods=100, freq=step))
    data = line(series.values, "f8", series.index, "time", cell_methods=f"time: {word}")
    result, expected = (
        both(data, {"time": {"to": {"every": every}}}),
        series.resample(rule).agg(word),
    )
    assert_allclose(result.v, expected, rtol=1e-12)
    assert_array_equal(result.time, expected.index)
    assert_array_equal(result.time_bnds[:-1, 1], expected.index[1:])


def test_periods_follow_bounds_and_the_calendar(both):
    attrs = {"units": "days since 2001-01-01", "calendar": "360_day", "bounds": "edges"}
    data = line([1, 2, 4], "f8", [20, 40, 60], "time", attrs)
    data["edges"] = ("time", "nv"), [[0, 20], [20, 40], [40, 60]]
    assert_allclose(both(data, {"time": {"to": {"every": "month"}}}).v, [4 / 3, 10 / 3])


def test_falling_times_and_a_period_with_none(run):
    times = np.array(["2020-03-01", "2020-01-31", "2020-01-30", "2020-01-29"], "M8[ns]")
    result = run(line([9, 3, 2, 1], "f8", times, "time"), {"time": {"to": {"every": "month"}}})
    assert_allclose(result.v, [2, np.nan, 9], rtol=1e-15)


def test_periods_shorter_than_the_step_take_midpoints(both):
    data = line([1, 3], "f8", np.array(["2020-01-01T12", "2020-01-02T12"], "M8[ns]"), "time")
    assert_array_equal(both(data, {"time": {"to": {"every": "hour"}}}).v, [1] * 24 + [3] * 24)


def test_an_epoch_with_a_bare_hour(both):
    data = line([0, 12], "f8", [0, 12], "time", {"units": "hours since 2000-01-01 06"})
    result = both(data, {"time": ["2000-01-01 09:00"]})
    assert (result.v.item(), result.time.dt.hour.item()) == (3, 9)


def test_a_repeated_time_is_named(both):
    data = line(
        [1, 2, 3], "f8", np.array(["2020-01-01", "2020-01-02", "2020-01-02"], "M8[ns]"), "time"
    )
    with pytest.raises(JobRefusedError, match="node 2 is 2020-01-02"):
        both(data, {"time": ["2020-01-01"]})


def test_a_variable_of_times(both):
    data = line(["2020-01-01", "2020-01-02", "NaT"], "M8[ns]").assign(
        age=("x", np.array([0, 2, 4], "m8[h]").astype("m8[ns]"))
    )
    result = both(data.drop_encoding(), {"x": [0.25, 1.5]})
    assert_array_equal(result.v, np.array(["2020-01-01T06", "NaT"], "M8[ns]"))


def test_lazy_times_in_another_calendar():
    dates = xr.date_range("2001-02-29", periods=2, freq="2D", calendar="360_day", use_cftime=True)
    result = gpubatch.interp(xr.DataArray(dates.values, dims="x").chunk(), {"x": [0.5]})
    assert str(result.values[0]) == "2001-02-30 00:00:00"


def test_a_glob_in_months(tmp_path):
    for k in range(2):
        data = xr.Dataset(
            {"v": (("time", "x"), [[k, k + 2.0]])},
            {"time": ("time", [k], {"units": "months since 2000-01-01"})},
        )
        data.to_netcdf(tmp_path / f"part{k}.nc")
    output = gpubatch.run(job_for(tmp_path, tmp_path / "part*.nc", {"x": {"to": [0.5]}}))["output"]
    assert_array_equal(load(output, decode_times=False).v, [[1], [2]])


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 20000])
def test_hours_that_float32_rounds_down(both, start):
    days = (start + np.arange(1, 48) / 24).astype("f4")
    data = line(np.arange(47), "f8", days, "time", {"units": "days since 1950-01-01"})
    assert_array_equal(both(data, {"time": {"to": {"every": "hour"}}}).v, np.arange(47))
