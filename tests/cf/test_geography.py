"""Latitudes, longitudes, poles and angles."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import gpubatch
from tests.helpers import line

LON = [0.0, 90, 180, 270]


@pytest.mark.parametrize(
    ("dim", "attrs", "scale"),
    [
        ("lon", {}, 1),
        ("XLONG", {"units": "degrees"}, 1),
        ("x", {"units": "Degrees_East"}, 1),
        ("x", {"long_name": "T-cell Longitude"}, 1),
        ("x", {"standard_name": "grid_longitude", "units": "degrees"}, 1),
        ("lon", {"units": "radians"}, np.pi / 180),
    ],
)
def test_a_longitude_has_a_period(both, dim, attrs, scale):
    data = line([0, 10, 20, 30], "f8", np.array(LON) * scale, dim, attrs)
    assert_allclose(both(data, {dim: [-135 * scale, -45 * scale]}).v, [25, 15])


@pytest.mark.parametrize(
    ("nodes", "attrs", "keys"),
    [
        (LON, {"units": "km"}, {}),
        ([0.0, 900, 1800, 2700], {}, {}),
        (None, {}, {}),
        (LON, {}, {"treat": {"lon": "plain"}}),
    ],
)
def test_what_is_no_longitude(both, nodes, attrs, keys):
    data = line([0, 10, 20, 30], "f8", nodes, "lon", attrs)
    assert_array_equal(both(data, {"lon": [0, -359]}, **keys).v, [0, np.nan])


@pytest.mark.parametrize("nodes", [[-90.0, *LON, 360], [270.0, *LON, 0]])
def test_a_halo_on_both_sides(both, nodes):
    data = line([-1, 0, 10, 20, 30, -1], "f8", nodes, "lon", {"units": "degrees_east"})
    assert_allclose(both(data, {"lon": [-45, 0, 45]}).v, [15, 0, 5])


@pytest.mark.parametrize(("units", "scale"), [("degrees", 1), ("radian", np.pi / 180)])
def test_a_latitude_is_weighted_by_area(both, units, scale):
    attrs = {"units": units, "long_name": "Latitude"}
    data = line([0, 20, 30, 30, 20, 0], "f8", np.arange(-75, 76, 30) * scale, "Y", attrs)
    result = both(data, {"Y": [-45 * scale, 45 * scale]}, method="conservative")
    assert_allclose(result.v, [22.3205] * 2, rtol=1e-5)


def globe(longitudes=128):
    lat = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(64)[0]))[::-1]
    values = np.ones((64, longitudes)) * lat[:, None]
    return xr.Dataset(
        {"v": (("lat", "lon"), values)}, {"lat": lat, "lon": np.arange(longitudes) * 360 / 128}
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "conservative"])
def test_polar_caps_have_the_last_row(both, method):
    axes = {"lat": [-89.75, -89.25, 89.25, 89.75], "lon": [10, 20]}
    axes["lat"] = {"to": {"start": -89.75, "stop": 89.75, "step": 0.5}}
    result = both(data := globe(), axes, method=method).v
    assert result.notnull().all()
    assert_allclose(result[[0, -1], 0], data.lat[[-1, 0]])
    assert both(data, axes, method=method, off_grid="nan").v[0].isnull().all()
    assert both(globe(40), axes, method=method).v[0].isnull().all()


@pytest.mark.parametrize(
    ("values", "attrs", "keys", "expected"),
    [
        ([350, 10], {"standard_name": "wind_from_direction"}, {}, [350, 355, 5]),
        ([360, 20], {}, {"angles": ["v"]}, [360, 5, 15]),
        ([-179, 179], {"units": "degrees longitude"}, {}, [-179, -179.5, 179.5]),
        (
            [-3, 3],
            {"units": "rad"},
            {"angles": ["v"]},
            [-3, -3 - (np.pi - 3) / 2, 3 + (np.pi - 3) / 2],
        ),
        ([350, 10], {"standard_name": "wind_from_direction", "units": "m"}, {}, [350, 265, 95]),
        (
            [350, 10],
            {"standard_name": "wind_from_direction"},
            {"treat": {"v": "plain"}},
            [350, 265, 95],
        ),
    ],
)
def test_angles_blend_the_short_way(both, values, attrs, keys, expected):
    assert_allclose(both(line(values, **attrs), {"x": [0, 0.25, 0.75]}, **keys).v, expected)


@pytest.mark.slow
def test_angles_average_as_unit_vectors(both):
    data = line([350, 20, 80, -170, 170, 160, 0, 120, 240], standard_name="wind_to_direction")
    means = np.angle(np.exp(1j * np.radians(data.v.values)).reshape(3, 3).sum(1), deg=True)
    result = both(data, {"x": [1, 4, 7]}, method="conservative")
    assert_allclose(result.v, [means[0] % 360, means[1], np.nan], rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "missing"), [("linear", "skip"), ("cubic", "propagate")])
def test_angles_on_two_axes_equal_a_blend_with_no_seam(both, rng, method, missing):
    plain = xr.Dataset({"v": (("y", "x"), rng.uniform(-40, 40, (6, 7)))})
    plain.v[2, 3] = np.nan
    axes = {"y": rng.uniform(0, 5, 9).tolist(), "x": rng.uniform(0, 6, 9).tolist()}
    expected = gpubatch.interp(plain, axes, method=method, missing=missing).v % 360
    result = both(plain % 360, axes, method=method, missing=missing, angles=["v"])
    assert_allclose(result.v, expected, atol=1e-10)
