"""What is missing besides declared markers, and how integers are stored."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import gpubatch
from gpubatch.errors import JobFailedError, JobRefusedError
from tests.helpers import line

pytestmark = pytest.mark.filterwarnings("ignore:the valid range")

NAN = np.nan


@pytest.mark.parametrize(
    "limits",
    [
        {"valid_range": np.array([0, 10000], "i2")},
        {"valid_max": np.int16(10000)},
        {"valid_range": np.array([0, 100], "f4")},
        {"valid_min": 1.0, "valid_max": 4.0},
    ],
)
def test_values_beyond_limits_are_missing(both, limits):
    data = line([100, 200, 32766, 400], "i2", scale_factor=0.01, **limits)
    assert_allclose(both(data, {"x": [0.5, 1.5, 3]}).v, [1.5, NAN, 4], rtol=1e-6)
    declared = both(data, {"x": [1.5]}, input={"mask": "declared"})
    assert_allclose(declared.v, [164.83], rtol=1e-6)


def test_the_summary_says_when_limits_have_masked_something(run):
    run(line([1, 2, 3], "f4", valid_max=5), {"x": [1.5]})
    assert run.summary["conclusions"] == []
    run(line([1, 2, 9], "f4", valid_max=5), {"x": [1.5]})
    assert "limits masked values" in run.summary["conclusions"][0]


def test_limits_that_are_ignored(both):
    data = line(
        [1, 2], nodes=[0.0, 350], node_attrs={"valid_max": 180.0}, valid_min=1e20, valid_max=-1e20
    )
    assert_allclose(both(data, {"x": [175]}).v, [1.5])


@pytest.mark.slow
def test_unsigned_limits_and_copied_integers(run):
    limits = np.array([0, -6], "i2")
    data = line([1, -7, -2], "i2", _Unsigned="true", valid_range=limits)
    assert_array_equal(run(data, {"x": [0, 1, 2]}, method="nearest").v, [1, 65529, NAN])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "is_missing"), [("f4", 1), ("f8", 1), ("i2", 1), ("u1", 0), ("u2", 0)]
)
def test_what_was_never_written_is_missing(both, tmp_path, dtype, is_missing):
    with netCDF4.Dataset(path := tmp_path / "gap.nc", "w") as file:
        file.createDimension("x", 4)
        variable = file.createVariable("v", dtype, "x")
        variable[:2], variable[3] = [1, 2], 4
    assert_array_equal(both(path, {"x": [0.5, 1.5]}).v.isnull(), [False, is_missing])
    assert both(path, {"x": [1.5]}, input={"mask": "declared"}).v.notnull().all()


@pytest.mark.parametrize(("marker", "expected"), [(1e20, NAN), ("N/A", 5e19)])
def test_a_marker_of_another_type(both, tmp_path, marker, expected):
    with netCDF4.Dataset(path := tmp_path / "marked.nc", "w") as file:
        file.createDimension("x", 4)
        file.createVariable("v", "f4", "x")[:] = [1, 2, 1e20, 4]
        file["v"].setncattr("missing_value", marker)
    assert_allclose(both(path, {"x": [1.5]}).v, [expected], rtol=1e-6)


def test_files_packed_differently_keep_their_own_limits(run, tmp_path):
    for k, scale in enumerate([0.01, 100.0]):
        attrs = {"scale_factor": scale, "valid_max": np.int16(50)}
        line([10, 99], "i2", [2 * k, 2 * k + 1], **attrs).to_netcdf(tmp_path / f"part{k}.nc")
    assert_allclose(run(tmp_path / "part*.nc", {"x": [0, 1, 2, 3]}).v, [0.1, NAN, 1000, NAN], 1e-6)


def test_fine_steps_on_a_large_offset_survive(both):
    data = line([0, 1, 2], "i2", scale_factor=1e-4, add_offset=1e5)
    assert_allclose(both(data, {"x": [1, 1.5]}).v - 1e5, [1e-4, 1.5e-4], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "same"])
def test_white_is_data(run, dtype):
    result = run(line([255] * 4, "u1"), {"x": [0.5, 2.5]}, output={"dtype": dtype}).v
    assert (result.dtype, result.values.tolist()) == (np.uint8, [255, 255])


def test_white_never_turns_into_a_fill(run):
    with pytest.raises(JobFailedError, match="255"):
        run(line([255] * 4, "u1"), {"x": [0.5, 9]}, output={"dtype": "same"})


@pytest.mark.slow
@pytest.mark.parametrize(("attrs", "least"), [({}, 0), ({"missing_value": np.uint16(0)}, 1)])
def test_overshoot_is_clipped(run, attrs, least):
    data = line(np.array([0, 0, 0, 60000, 0, 0]) + least, "u2", **attrs)
    result = run(data, {"x": [1.5, 3]}, method="cubic", output={"dtype": "same"})
    assert_array_equal(result.v, [least, 60000 + least])


@pytest.mark.slow
def test_a_sum_that_does_not_fit_is_not_clipped(run):
    with pytest.raises(JobFailedError, match="400"):
        run(line([200] * 4, "u1"), {"x": [0.5, 2.5]}, method="sum", output={"dtype": "same"})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "conservative", "sum", "mode"])
def test_min_valid(both, method):
    data, to = line([NAN, 2, NAN, NAN, 3, 3]), [0.5, 2.5, 4.5]
    results = [
        both(data, {"x": to}, method=method, missing="skip", min_valid=x).v for x in (0.5, 0.6)
    ]
    last = 6 if method == "sum" else 3
    assert_array_equal(results, [[2, NAN, last], [NAN, NAN, last]])


def test_min_valid_needs_skip(both):
    with pytest.raises(JobRefusedError, match="missing: skip"):
        both(line([1, 2]), {"x": [0.5]}, min_valid=0.5)


@pytest.mark.slow
def test_unsigned_limits_with_no_packing(both):
    data = line([100, -56, -3, -6], "i1", _Unsigned="true", valid_max=np.int8(-6))
    assert_array_equal(both(data, {"x": [0.5, 1.5, 3]}).v, [150, NAN, 250])


def test_interp_says_when_limits_may_be_stale(tmp_path):
    stored = line([100, 200], "i2", scale_factor=0.01, valid_min=np.int16(75))
    stored.to_netcdf(tmp_path / "in.nc")
    packed = xr.load_dataset(tmp_path / "in.nc").v
    with pytest.warns(UserWarning, match="lost the packing"):
        assert gpubatch.interp(packed.where(packed > 0), {"x": [0.5]}).item() == 1.5
    with pytest.warns(UserWarning, match="mask='declared'"):
        gpubatch.interp(line([1, 2], valid_min=150.0), {"x": [0.5]})


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"method": "nearest"}, {"output": {"dtype": "same"}}])
def test_integers_gain_the_default_fill_only_if_they_need_it(run, keys):
    assert run(line([2, 4], "i2"), {"x": [0, 1]}, **keys).v.dtype == np.int16
    assert_array_equal(run(line([2, -32767], "i2"), {"x": [0, 1]}, **keys).v, [2, NAN])
    assert_array_equal(run(line([2, 4], "i2"), {"x": [0, 9]}, **keys).v, [2, NAN])


@pytest.mark.slow
def test_overshoot_stops_short_of_a_fill_that_is_no_data(run):
    data, keys = line([0, 0, 254, 254, 0, 0], "u1"), {"output": {"dtype": "same"}}
    assert_array_equal(run(data, {"x": [2.5, 9]}, method="cubic", **keys).v, [254, NAN])
