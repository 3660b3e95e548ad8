"""Names, labels and markers that meet from different places."""

import numpy as np
import pytest
import xarray as xr
from numpy import nan
from numpy.testing import assert_array_equal

import gpubatch
from gpubatch.errors import JobRefusedError
from tests.helpers import climate, interpolated, job_for, save

FIELD = climate().t


def at_sites(values, labels=("a", "b"), name=None):
    return xr.DataArray(values, {"site": list(labels)}, name=name)


def test_nodes_labelled_in_another_order_are_refused():
    heights = (FIELD.lat + xr.zeros_like(FIELD)).rename("height")
    with pytest.raises(JobRefusedError, match="'lon' coordinate differs"):
        gpubatch.interp(FIELD, {"lat": {"from": heights[..., ::-1], "to": [20.0]}})


def test_stations_labelled_in_another_order_are_refused():
    with pytest.raises(JobRefusedError, match="'site' coordinate differs"):
        gpubatch.interp(FIELD, {"lat": at_sites([5, 6]), "lon": at_sites([20, 30], "ba")})
    with pytest.raises(JobRefusedError, match="'site' coordinate differs"):
        gpubatch.interp(climate().assign(obs=at_sites([1, 2])), {"lat": at_sites([5, 6], "ba")})


def test_positions_never_take_another_variables_name():
    lat = at_sites([5.0, 6], name="crs").assign_coords(town=("site", ["Aden", "Kiel"]))
    result = gpubatch.interp(climate(), {"lat": lat, "lon": lat * 4})
    assert result.crs.identical(climate().crs)
    assert (result.lat.values.tolist(), result.lon.values.tolist()) == ([5, 6], [20, 24])
    assert result.t.town.values.tolist() == ["Aden", "Kiel"]


def test_swapped_latitudes_and_longitudes_are_refused():
    with pytest.raises(JobRefusedError, match="'degrees_north' and 'degrees_east'"):
        gpubatch.interp(FIELD, {"lat": at_sites([20, 30]).assign_attrs(units="degrees_east")})


def test_one_axiss_rule_does_not_excuse_another():
    with pytest.raises(JobRefusedError, match="every position is off the grid"):
        gpubatch.interp(FIELD, {"lat": [500], "lon": {"to": [20], "off_grid": "clamp"}})


def test_a_single_point(tmp_path):
    expected = FIELD[0].interp(lat=45, lon=22)
    xr.testing.assert_allclose(gpubatch.interp(FIELD[0], {"lat": 45, "lon": 22}), expected)
    source = FIELD[0].to_dataset().assign(y=45.0, x=22.0)
    result = interpolated(tmp_path, source, {"lat": {"to": "y"}, "lon": {"to": "x"}})
    assert result.t.item() == pytest.approx(expected.item())


def test_missing_value_marks_data_but_not_positions(tmp_path):
    source = xr.Dataset({"v": ("x", [5.0, 0, 7]), "at": ("site", [0.0, 1])})
    result = interpolated(tmp_path, source, {"x": {"to": "at"}}, input={"missing_value": 0})
    assert_array_equal(result.v, [5, nan])
    assert_array_equal(result["at"], [0, 1])


def test_a_selection_keeps_numbered_axes_and_indices(tmp_path):
    values = np.arange(120.0).reshape(4, 5, 6)
    np.save(tmp_path / "in.npy", values)
    keys = {"input": {"select": {0: 2, 1: {"start": 2, "stop": 4}}}}
    result = interpolated(tmp_path, tmp_path / "in.npy", {1: {"to": [2, 3]}}, **keys)
    assert_array_equal(result["values"], values[2, 2:4])


@pytest.mark.parametrize("start", [300, -60])
def test_a_selection_of_longitudes_goes_round(tmp_path, start):
    source = climate().assign_coords(
        lon=("lon", np.arange(0.0, 360, 40), {"units": "degrees_east"})
    )
    keys = {"input": {"select": {"lon": {"start": start, "stop": 50}}}}
    assert interpolated(tmp_path, source, {"lat": {"to": [5]}}, **keys).lon.values.tolist() == [
        320,
        0,
        40,
    ]


def test_a_selection_reaches_another_store_only_where_it_is_paired(tmp_path):
    other = save(climate(2).assign(z=2 * climate().lat.drop_attrs()), tmp_path / "other.zarr")
    axes = {
        "lat": {"from": {"path": other, "variable": "z"}, "to": [60]},
        "lon": {"to": {"path": other, "variable": "lon"}},
    }
    keys = {"input": {"select": {"time": "2020-01-05", "lat": {"start": 20, "stop": 40}}}}
    assert_array_equal(interpolated(tmp_path, climate(), axes, **keys).t[0], FIELD[4].sel(lat=30))


def test_longitudes_that_jump_and_times_that_are_missing(tmp_path):
    source = xr.Dataset(
        {
            "lon": ("x", [170.0, 179, -172], {"units": "degrees_east"}),
            "when": ("x", np.array(["2020-01-01", "2020-01-03", "NaT"], "M8[ns]")),
        }
    )
    summary = gpubatch.run(job_for(tmp_path, source, {"x": {"to": [0.5, 1.5]}}))
    assert_array_equal(xr.open_zarr(summary["output"]).lon, [174.5, -176.5])
    assert_array_equal(
        xr.open_zarr(summary["output"]).when, np.array(["2020-01-02", "NaT"], "M8[ns]")
    )


def test_nodes_typed_as_a_start_time_and_a_step(tmp_path):
    axes = {"x": {"from": {"start": "2020-01-01", "step": "6h"}, "to": ["2020-01-01 09:00"]}}
    assert interpolated(tmp_path, xr.Dataset({"v": ("x", [0.0, 2, 4])}), axes).v.item() == 3


def test_interp_keeps_indexes_and_shares_no_attributes():
    data = xr.Dataset({"v": (("t", "x"), np.eye(2)), "w": ("t", [1, 2])}, {"x": [0, 1]})
    data = data.assign_coords(t=[5, 6], name=("t", ["a", "b"])).set_xindex("name")
    result = gpubatch.interp(data, {"x": [0.25]})
    assert result.v.sel(name="b", x=0.25) == 0.25
    assert set(result.xindexes) == {"t", "name", "x"}
    for name in ("t", "name", "w"):
        result[name].attrs["new"] = 1
        assert not data[name].attrs
    result.indexes["t"].name = "renamed"
    assert data.indexes["t"].name == "t"


def test_interp_refuses_names_that_are_not_text():
    data = xr.DataArray([0.0, 1], {"x": [0, 1], 5: ("x", [2, 3])}, "x")
    with pytest.raises(TypeError, match="rename 5"):
        gpubatch.interp(data, {"x": [0.5]})
