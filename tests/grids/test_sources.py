"""Every kind of source, onto every kind of target."""

import numpy as np
import pyproj
import pytest
import xarray as xr

import gpubatch
from gpubatch.errors import JobRefusedError, OffGridError
from tests.grids import samples
from tests.grids.samples import RADIUS, SOURCES, areas, error_of, known
from tests.helpers import assert_same_bits

pytestmark = pytest.mark.slow

ARCTIC = {"resolution": 1.5, "bounds": [-180, 51, 180, 90]}
TARGETS = {
    "graticule": {"resolution": 3},
    "projected": {"crs": "EPSG:3575", "resolution": 2e5, "bounds": [-4e6, -6e6, 4e6, 4e6]},
    "healpix": {"healpix": 4},
    "curvilinear": {"like": samples.tripolar()},
    "triangles": {"like": samples.triangles(700)},
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_known_function_survives(source, target):
    data = SOURCES[source]()
    for method, most in (("linear", 0.03), ("nearest", 0.15), ("conservative", 0.15)):
        result = gpubatch.interp(data, grid=TARGETS[target], method=method)
        error = error_of(result)
        assert error.count() > 10
        assert error.max() < most
        assert error.median() < most / 8


@pytest.mark.parametrize("source", SOURCES)
def test_jobs_give_what_interp_does_and_verify(source, run_grid):
    data = SOURCES[source]()
    for method, target in (("linear", {"resolution": 3}), ("conservative", {"healpix": 3})):
        result = run_grid(data, {"to": target}, method=method, samples=20)
        assert_same_bits(
            result.f.values, gpubatch.interp(data, grid=target, method=method).f.values
        )


@pytest.mark.parametrize("target", ["graticule", "healpix", "triangles"])
@pytest.mark.parametrize("source", ["graticule", "tripolar", "polar", "triangles"])
def test_constants_and_totals_are_kept(source, target, rng):
    data = samples.polar() if source == "polar" else SOURCES[source]()
    if source == "graticule":
        rows = np.diff(np.sin(np.radians(np.arange(-90, 91, 4))))
        own = RADIUS**2 * np.radians(4) * rows[:, None]
    else:
        own = areas(data.lon_bnds.values, data.lat_bnds.values)
    data["f"].values = rng.random(data.f.shape)
    data["one"], data["count"] = (
        xr.full_like(data.f, 7),
        data.f.assign_attrs(cell_methods="area: sum"),
    )
    result = gpubatch.interp(data, grid=TARGETS[target], method="conservative")
    np.testing.assert_allclose((result.f * result.cell_area).sum(), (data.f * own).sum(), rtol=1e-7)
    np.testing.assert_allclose(result["count"].sum(), data.f.sum(), rtol=1e-7)
    np.testing.assert_allclose(result.one.where(result.cell_area > 0, 7), 7, rtol=1e-14)
    assert (result.one.isnull() == (result.cell_area == 0)).all()
    assert result.f.cell_measures == "area: cell_area"
    assert (result.f.cell_methods, result["count"].cell_methods) == ("area: mean", "area: sum")


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("through_centres", [False, True])
@pytest.mark.parametrize("halo", [False, True])
def test_seams_and_folds_leave_no_gap_and_count_once(halo, through_centres, flipped):
    data = samples.tripolar(through_centres=through_centres, halo=halo)
    data = data.isel(y=slice(None, None, -1)).transpose("x", "y", ...) if flipped else data
    # Positions come from bilinear cells, which is what limits cubic.
    for method, most in (("linear", 4e-3), ("cubic", 5e-4), ("conservative", 0.05)):
        result = gpubatch.interp(data, grid=ARCTIC, method=method)
        assert result.f.notnull().all()
        assert error_of(result).max() < most
    cap = 2 * np.pi * RADIUS**2 * (1 - np.sin(np.radians(51)))
    assert result.cell_area.sum() == pytest.approx(cap, rel=1e-3 if through_centres else 1e-9)


@pytest.mark.parametrize("source", ["tripolar", "triangles", "points", "rotated", "projected"])
def test_a_grid_onto_itself_is_a_copy_even_beside_missing_values(source, rng):
    data = SOURCES[source]()
    data["f"] = data.f.where(rng.random(data.f.shape) > 0.3)
    for method in ("linear", "nearest", "conservative"):
        result = gpubatch.interp(data, grid=data, method=method)
        np.testing.assert_allclose(result.f, data.f, rtol=1e-9)


@pytest.mark.parametrize("has_corners", [True, False])
@pytest.mark.parametrize("method", ["linear", "nearest", "conservative"])
def test_an_ocean_mesh_leaves_the_land_missing(method, has_corners):
    data = samples.triangles(4000) if has_corners else samples.points(8000)
    data = data.isel(cell=(abs(data.lat) > 30) | (abs(data.lon) > 40))
    result = gpubatch.interp(
        data, grid={"resolution": 1, "bounds": [-180, -90, 180, 90]}, method=method
    )
    inland = np.minimum(30 - abs(result.lat), 40 - abs(result.lon))
    # Bare points cannot show the very corner of a bay.
    corner = np.maximum(30 - abs(result.lat), 40 - abs(result.lon)) < 12
    assert result.f.where((inland > 3) & (has_corners | ~corner)).isnull().all()
    assert result.f.where(inland < -3, 0).notnull().all()


def test_the_placeholders_of_skipped_land_blocks_are_no_cells():
    data = samples.tripolar(corners=False).copy(deep=True)
    expected = gpubatch.interp(data, grid=3, method="conservative")
    for x in (data.lat, data.lon, data.f):
        x.values[10:20, 30:50] = 0
    for method in ("linear", "nearest", "conservative"):
        result = gpubatch.interp(data, grid=3, method=method)
        assert 0.8 < result.f.count() / expected.f.count() < 0.99
        assert (error_of(result) > 0.2).sum() < (100 if method == "linear" else 1)


def test_projected_positions_are_within_a_hundredth_of_a_cell():
    data = samples.projected(3413, 2000, (900, 800), (700_000, -900_000))
    data = data.assign(f=data.f * 0 + np.arange(800), g=data.f * 0 + np.arange(900)[:, None])
    data.f.attrs = data.g.attrs = {"grid_mapping": "map"}
    result = gpubatch.interp(data, grid={"resolution": 0.05, "bounds": [-60, 80, 0, 90]})
    onto = pyproj.Transformer.from_crs(4326, 3413, always_xy=True)
    x, y = onto.transform(*np.meshgrid(result.lon, result.lat))
    assert result.f.count() > 10**5
    assert 0 < abs(result.f - (x + 900_000) / 2000).max() < 0.01
    assert abs(result.g - (700_000 - y) / 2000).max() < 0.01


def test_a_satellite_s_disc_has_nothing_beyond_its_limb(run_grid):
    height, scan = 35_786_023.0, np.linspace(-0.152, 0.152, 120)
    mapping = {"grid_mapping_name": "geostationary", "perspective_point_height": height}
    mapping |= {"longitude_of_projection_origin": -75.0, "sweep_angle_axis": "x"}
    onto = pyproj.Transformer.from_crs(pyproj.CRS.from_cf(mapping), 4326, always_xy=True)
    with np.errstate(invalid="ignore"):
        values = known(*onto.transform(*np.meshgrid(scan * height, -scan * height)))
    coordinates = {"x": ("x", scan, {"units": "rad"}), "y": ("y", -scan, {"units": "rad"})}
    data = xr.Dataset({"f": (("y", "x"), values), "view": ((), 0, mapping)}, coordinates)
    for method in ("linear", "conservative"):
        result = run_grid(data, {"to": {"resolution": 2}}, method=method)
        assert -160 < result.lon[0] < -140
        assert error_of(result).sel(lat=slice(-40, 40), lon=slice(-115, -35)).fillna(1).max() < 0.01


def test_a_nest_that_moves_is_placed_anew_at_each_time(run_grid):
    frames = [
        samples.cells_of(samples.polar_place, np.arange(20) + k, np.arange(24) - 30, False)
        for k in (0, 5, 9)
    ]
    data = xr.concat(frames, "Time", coords="all", data_vars="all")
    for method in ("linear", "conservative"):
        result = run_grid(data, {"to": {"resolution": 1}}, method=method)
        assert error_of(result).max() < 0.03
        assert (result.f[0].isnull() != result.f[2].isnull()).sum() > 100
    assert (result.f.isnull() == (result.cell_area == 0)).all()


@pytest.mark.parametrize("source", ["tripolar with a halo", "triangles", "projected"])
@pytest.mark.parametrize("method", ["linear", "conservative"])
def test_any_chunking_or_order_gives_the_same_bits(source, method, rng, run_grid):
    data = SOURCES[source]()
    factors = xr.DataArray(rng.random((3, 9), "f4"), dims=("time", "depth"))
    data["f"] = (factors * data.f.astype("f4")).assign_attrs(data.f.attrs)
    grid, keys = data.f.dims[2:], {"grid": {"resolution": 3}, "method": method}
    expected = gpubatch.interp(data, **keys).f
    cuts = {"depth": 2, **{dim: data.sizes[dim] // 3 + 1 for dim in grid}}
    mixed = data.transpose(grid[0], "time", *grid[1:], "depth", ...).copy(deep=True)
    for other in (data.chunk(cuts), mixed, mixed.chunk(cuts)):
        result = gpubatch.interp(other, **keys).f
        assert (result.chunks is None) == (other.f.chunks is None)
        assert_same_bits(result.transpose(*expected.dims).values, expected.values)
    output = {"chunks": {"time": 1, "depth": 5, "lat": 7, "lon": 50}}
    result = run_grid(data, {"to": keys["grid"]}, method=method, output=output)
    assert_same_bits(result.f.values, expected.values)


@pytest.mark.parametrize("source", ["graticule", "tripolar", "triangles"])
def test_labels_angles_and_complex_values_keep_their_rules(source, run_grid):
    data = SOURCES[source]()
    data["zone"] = (data.f * 2).astype("i4").assign_attrs(flag_values=[1, 2, 3, 4, 5, 6])
    data["bearing"] = ((data.f * 40 - 90) % 360).assign_attrs(standard_name="wind_from_direction")
    data["gappy"] = data.f.where(data.f < 2.8)
    for method in ("linear", "conservative"):
        result = run_grid(
            data, {"to": {"resolution": 7}}, method=method, missing="skip", samples=20
        )
        assert set(np.unique(result.zone.fillna(2))) <= set(np.unique(data.zone))
        assert abs((result.bearing - result.f * 40 + 90 + 180) % 360 - 180).max() < 0.01
        wave = gpubatch.interp(data.assign(f=data.f * (1 + 2j)), grid=7, method=method)
        np.testing.assert_allclose(wave.f, result.f * (1 + 2j))


@pytest.mark.parametrize("source", ["polar", "rotated", "triangles"])
@pytest.mark.parametrize("method", ["linear", "conservative"])
def test_off_grid_rules(source, method):
    data = SOURCES[source]()
    data = data.isel(cell=data.lat > 40) if source == "triangles" else data
    keys = {"grid": {"resolution": 5, "bounds": [0, 0, 360, 90]}, "method": method}
    plain = gpubatch.interp(data, **keys).f
    np.testing.assert_array_equal(gpubatch.interp(data, **keys, off_grid=-1).f, plain.fillna(-1))
    with pytest.raises(OffGridError, match="off the grid"):
        gpubatch.interp(data, **keys, off_grid="error")
    with pytest.raises(JobRefusedError, match=r"wholly off the source, .* latitudes from \d"):
        gpubatch.interp(data, grid={"resolution": 1, "bounds": [0, -80, 10, -70]}, method=method)


@pytest.mark.parametrize("method", ["linear", "nearest", "conservative", "sum", "mode"])
@pytest.mark.parametrize("source", ["tripolar with a halo", "triangles"])
def test_gpus_give_the_cpu_s_values(gpu, source, method, rng):
    data = SOURCES[source]()
    factors = xr.DataArray(rng.random(5), dims="time")
    data["f"] = (factors * data.f).round(1).where(data.f < 3).astype("f4")
    data["bearing"] = (data.f * 200).assign_attrs(standard_name="wind_to_direction")
    keys = {"grid": 6, "method": method, "missing": "skip"}
    xr.testing.assert_allclose(
        gpubatch.interp(data, **keys, device=gpu), gpubatch.interp(data, **keys)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["linear", "conservative"])
@pytest.mark.parametrize("source", ["tripolar with a halo", "triangles"])
def test_cupy_values_stay_on_the_gpu(cupy, source, method):
    data = SOURCES[source]()
    keys = {"grid": {"resolution": 5, "bounds": [-20, 40, 50, 90]}, "method": method}
    result = gpubatch.interp(data.assign(f=data.f.copy(data=cupy.asarray(data.f.values))), **keys)
    np.testing.assert_allclose(result.f.data.get(), gpubatch.interp(data, **keys).f)
