import numpy as np
import pandas as pd
import pytest

import gpubatch
from gpubatch.errors import JobRefusedError
from tests.grids import samples
from tests.grids.samples import error_of
from tests.helpers import assert_same_bits


def edges(result):
    return [float(x) for k in (0, -1) for x in (result.lon_bnds[k, k], result.lat_bnds[k, k])]


@pytest.mark.parametrize(
    ("rows", "columns", "target", "expected"),
    [
        (slice(None), slice(None), {"resolution": 2.5}, [0, -90, 360, 90]),
        (slice(20, 26), slice(None), {"resolution": 5}, [0, -90, 360, 90]),
        (slice(30, None), slice(None), {"resolution": 5}, [0, 30, 360, 90]),
        (slice(30, 33), slice(80, 85), {"resolution": 3}, [318, 30, 342, 42]),
        (slice(30, 33), np.r_[-3:4], {"resolution": 5}, [345, 30, 380, 45]),
        (slice(None), slice(None), {"resolution": 7}, [0, -90, 360, 90]),
        (slice(None), slice(None), {"resolution": 2, "bounds": [-9, 1, 2, 5]}, [-9, 1, 3, 5]),
        (
            slice(None),
            slice(None),
            {"resolution": 2, "bounds": [170, 1, -170, 5]},
            [170, 1, 190, 5],
        ),
    ],
)
def test_a_resolution_s_extent(rows, columns, target, expected):
    result = gpubatch.interp(samples.graticule().isel(lat=rows, lon=columns), grid=target)
    assert edges(result) == expected
    assert error_of(result).max() < 0.03


def test_a_source_at_the_pole_has_a_row_of_the_target():
    data = samples.graticule().isel(lat=slice(2))
    data = data.assign_coords(lat=data.lat.copy(data=[89.9998, 89.9999]))
    assert edges(gpubatch.interp(data, grid={"resolution": 2})) == [0, 88, 360, 90]


def test_latitude_and_longitude_give_what_axes_do():
    data = samples.graticule()
    result = gpubatch.interp(data, grid=3)
    axes = {"lat": result.lat.values, "lon": result.lon.values}
    assert_same_bits(result.f.values, gpubatch.interp(data, axes).f.values)
    assert result.f.notnull().all()


@pytest.mark.slow
@pytest.mark.parametrize("code", [None, 3035, 4326])
def test_other_libraries_read_the_grid(code, run_grid):
    import cf_xarray  # noqa: F401
    import rioxarray  # noqa: F401

    step = 50_000 if code == 3035 else 0.5
    result = run_grid(samples.rotated(), {"to": {"resolution": step, "crs": code}}).f
    assert result.rio.crs.to_epsg() == (code or 4326)
    assert result.rio.resolution() == (step, -step if code else step)
    assert all(x % step == 0 for x in result.rio.bounds())
    assert result.rio.transform() == result.rio.transform(recalc=True)
    assert result.cf.axes == ({"X": ["x"], "Y": ["y"]} if code else {"X": ["lon"], "Y": ["lat"]})
    assert 0.5 < result.notnull().mean() < 1


@pytest.mark.slow
def test_the_globe_onto_a_regional_map_takes_that_map_s_area():
    result = gpubatch.interp(samples.graticule(), grid={"crs": 3035, "resolution": 200_000})
    assert result.f.notnull().all()
    assert 20 < result.sizes["x"] < 60


STATIONS = (
    'name,id,Latitude,Longitude,height\nZürich,007,47.4,8.5,408\n"Quito, EC",012,-0.2,-78.5,\n'
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        STATIONS,
        "\ufeff" + STATIONS.replace("\n", "\r\n") + ",,,,\r\n",
        "name;id;Latitude;Longitude;height\nZürich;007;47,4;8,5;408\nQuito, EC;012;-0,2;-78,5\n",
        STATIONS.replace(",", ", ").replace(",  EC", ", EC"),
    ],
)
def test_stations_as_people_save_them(text, run_grid, tmp_path):
    (path := tmp_path / "stations.csv").write_bytes(text.encode())
    result = run_grid(samples.graticule(), {"to": {"points": str(path)}})
    assert result.f.dims == ("station",)
    assert (list(result.f["name"]), list(result.id)) == (["Zürich", "Quito, EC"], ["007", "012"])
    np.testing.assert_array_equal(result.height, [408, np.nan])
    np.testing.assert_allclose(result.f, samples.known([8.5, -78.5], [47.4, -0.2]), atol=0.005)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (b"a,b\n1,2\n", "one column must be called latitude, but the header has a, b"),
        (b"lat,lon\n1,2\n\n120,3\n", "line 4: '120' is not a latitude"),
        (b"lat,lon\n47,4,8,5\n", "line 2 has 4 fields"),
        (b"lat,lon,name\n1,2,Z\xfcrich\n", "not UTF-8"),
        (b"lat,lon\n", "a line for each point"),
    ],
)
def test_bad_stations_are_named(text, says, tmp_path):
    (path := tmp_path / "stations.csv").write_bytes(text)
    with pytest.raises(JobRefusedError, match=says):
        gpubatch.interp(samples.graticule(), grid={"points": path})


@pytest.mark.slow
def test_a_data_frame_of_stations_and_a_data_array():
    table = pd.DataFrame({"lat": [88, 80], "lon": [10, -50]}, pd.Index(["a", "b"], name="site"))
    result = gpubatch.interp(samples.polar().f, grid={"points": table})
    assert list(result.site) == ["a", "b"]
    np.testing.assert_allclose(result, samples.known(table.lon, table.lat), atol=1e-3)
    with pytest.raises(JobRefusedError, match="points have none"):
        gpubatch.interp(samples.polar(), grid={"points": table}, method="conservative")
