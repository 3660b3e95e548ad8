"""Labels and amounts."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import gpubatch
from gpubatch.errors import JobRefusedError
from tests.helpers import job_for, line

TWO_CELLS = {"x": [0.5, 2.5]}


@pytest.mark.parametrize(
    ("dim", "cell_methods", "expected"),
    [
        ("time", "time: sum", [3, 7]),
        ("time", "area: mean time: sum (interval: 1 hour)", [3, 7]),
        ("time", "time: sum within years time: mean over years", [1.5, 3.5]),
        ("time", "area: sum", [1.5, 3.5]),
        ("x", "area: sum", [3, 7]),
        ("x", "y: x: sum", [3, 7]),
        ("x", "time: sum", [1.5, 3.5]),
    ],
)
def test_amounts_are_summed(both, dim, cell_methods, expected):
    data = line([1, 2, 3, 4], dim=dim, cell_methods=cell_methods)
    result = both(data, {dim: [0.5, 2.5]}, method="conservative").v
    assert_array_equal(result, expected)
    assert result.cell_methods.endswith(f"{dim}: {'sum' if expected[0] == 3 else 'mean'}")


def test_a_job_overrules_an_amount(both):
    data = line([1, 2, 3, 4], cell_methods="x: sum")
    assert_array_equal(
        both(data, TWO_CELLS, method="conservative", treat={"v": "plain"}).v, [1.5, 3.5]
    )


def test_flags_take_the_mode(both):
    data = line([13, 13, 17, 13, 13, 17, 17, 13, 17, 17], "i1", flag_values=[13, 17])
    result = both(data, {"x": [2, 7]}, method="conservative").v
    assert (result.dtype, result.values.tolist()) == (np.int8, [13, 17])


def classes(dtype="u1"):
    values = np.array([[0, 255, 3], [3, 3, 0]]).astype(dtype)
    return xr.Dataset({"v": (("lat", "lon"), values)}, {"lat": [10.0, 20], "lon": [0.0, 10, 20]})


@pytest.mark.slow
def test_a_map_of_classes_takes_nearest_unless_a_method_is_set(both):
    axes = {"lat": [12], "lon": [4, 9]}
    result = both(classes(), axes).v
    assert (result.dtype, result.values.tolist()) == (np.uint8, [[0, 255]])
    assert both(classes(), axes, method="linear").v.dtype == np.float32
    assert both(classes("i2"), axes).v.dtype == np.float32


@pytest.mark.slow
def test_classes_gain_a_fill_that_is_none_of_them(run):
    assert_array_equal(run(classes(), {"lat": [12], "lon": [9, 90]}).v, [[255, np.nan]])
    lazy = gpubatch.interp(classes().chunk(), {"lat": [12], "lon": [9, 90]})
    assert_array_equal(xr.decode_cf(lazy).v, [[255, np.nan]])


def test_setting_the_method_makes_another_job(tmp_path):
    gpubatch.run(job := job_for(tmp_path, classes("i1"), {"lat": {"to": [12]}}))
    with pytest.raises(JobRefusedError, match="v: label"):
        gpubatch.run(job | {"method": "linear"})


@pytest.mark.filterwarnings("ignore:interp left out")
def test_a_cell_area_is_shared_out_or_left_out(both):
    data = line([1, 2, 3, 4], cell_measures="area: size").assign(size=("x", [5.0, 5, 7, 7]))
    sampled = both(data, TWO_CELLS)
    assert "size" not in sampled
    assert "cell_measures" not in sampled.v.attrs
    shared = both(data, TWO_CELLS, method="conservative")
    assert_array_equal(shared["size"], [10, 14])
    assert shared.v.cell_measures == "area: size"


def test_interp_warns_of_what_it_leaves_out():
    with pytest.warns(UserWarning, match="left out 'name'"):
        gpubatch.interp(line([1, 2]).assign(name=("x", ["a", "b"])), {"x": [0.5]})


def test_a_gap_in_a_selection_stays_a_gap(run):
    data, chosen = line(np.arange(10), nodes=np.arange(10.0)), {"select": {"x": [0, 1, 8, 9]}}
    result = run(data, {"x": [0.5, 2.5, 4.5, 6.5, 8.5]}, method="conservative", input=chosen)
    assert_array_equal(result.v, [0.5, np.nan, np.nan, np.nan, 8.5])


def test_conclusions_and_missing_counts_come_before_timings(tmp_path, capsys):
    from gpubatch.cli.summary import print_summary

    print_summary(gpubatch.run(job_for(tmp_path, classes(), {"lon": {"to": [4, 90]}})))
    printed = capsys.readouterr().out
    places = [
        printed.index(x)
        for x in ("lon is a longitude", "v holds labels", "Missing in", "Mean time")
    ]
    assert places == sorted(places)


def test_an_axis_that_is_off_the_map_is_no_part_of_an_area(both):
    data = classes("f8").expand_dims(band=4)
    data.v.attrs["cell_methods"] = "area: sum"
    assert both(data, {"band": [0.5, 2.5]}, method="conservative").v.max() == 255
