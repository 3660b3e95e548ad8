"""Where a grid ends or is degenerate: poles, coasts, placeholders, cut-outs and pivots."""

import numpy as np
import pytest
import xarray as xr
from scipy.spatial import Delaunay

import gpubatch
from gpubatch.arrays.regions import whole
from gpubatch.grids.curvilinear import Curvilinear
from gpubatch.grids.topology import topology_of
from tests.grids import samples
from tests.grids.samples import EAST, NORTH, RADIUS, areas, error_of, known

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("rows", [1, -1])
def test_polar_caps_reach_any_target(method, rows, run_grid):
    data = samples.graticule(10).isel(lat=slice(None, None, rows))
    result = run_grid(data, {"to": {"healpix": 4}}, method=method)
    assert result.f.notnull().all()
    assert error_of(result).max() < 0.15


@pytest.mark.parametrize("fill", [0, -1])
def test_land_blocks_with_placeholders_for_corners_too(fill):
    data = samples.tripolar()
    for name in ("lon", "lat", "lon_bnds", "lat_bnds"):
        data[name].values[26:32, 20:30] = fill
    data.f.values[26:32, 20:30] = np.nan
    for method in ("linear", "nearest", "conservative"):
        assert error_of(gpubatch.interp(data, grid=2, method=method, missing="skip")).max() < 0.1


@pytest.mark.parametrize("lost", [np.s_[12], np.s_[:, 12]])
def test_one_scan_of_zeros_is_absent(lost):
    results = []
    for fill in (0, np.nan):
        data = samples.polar(corners=False)
        data.lon.values[lost] = data.lat.values[lost] = fill
        results.append(gpubatch.interp(data, grid=2, method="conservative"))
    xr.testing.assert_equal(*results)


def coast():
    """Nodes, and faces that turn either way, round an inlet and two islands that touch."""
    lon, lat = (x.ravel() for x in np.meshgrid(np.arange(13.0), np.arange(13.0)))
    faces = Delaunay(np.c_[lon, lat]).simplices
    x, y = lon[faces].mean(axis=1).astype(int), lat[faces].mean(axis=1).astype(int)
    faces = faces[~((x == 8) & (y < 9) | (x == y) & np.isin(x, [2, 3]))]
    faces[::2] = faces[::2, ::-1]
    return lon, lat, faces


def on_nodes(lon, lat, faces):
    mesh = {"cf_role": "mesh_topology", "node_coordinates": "x y", "face_node_connectivity": "fn"}
    held = {"x": ("node", lon, EAST), "y": ("node", lat, NORTH), "fn": (("face", "most"), faces)}
    return xr.Dataset({"f": ("node", known(lon, lat)), "mesh": ((), 0, mesh), **held})


@pytest.mark.parametrize("method", ["linear", "nearest", "conservative"])
def test_data_on_nodes_leaves_the_land_missing(method, run_grid):
    to = {"resolution": 0.25, "bounds": [0, 0, 12, 12]}
    result = run_grid(on_nodes(*coast()), {"to": to}, method=method, samples=20)
    assert result.f.sel(lon=slice(8, 9), lat=slice(0, 8.7)).isnull().all()
    assert result.f.isnull().sum() <= 11 * 16
    assert error_of(result).max() < 0.02


@pytest.mark.parametrize("to", [{"resolution": 0.7}, {"healpix": 5}])
@pytest.mark.parametrize("form", ["plain", "padded", "repeated", "few faces"])
def test_the_cells_of_nodes_cover_the_faces(form, to):
    lon, lat, faces = coast()
    faces = faces[:1] if form == "few faces" else faces
    total = areas(lon[faces], lat[faces]).sum()
    if form == "padded":
        faces = np.pad(faces[:, [0, 1, 1, 2]], [(0, 0), (0, 1)], constant_values=-1)
    if form == "repeated":  # as where a model's partitions are joined
        faces = np.r_[faces[:150], faces[100:] + len(lon)]
        lon, lat = np.tile(lon, 2), np.tile(lat, 2)
    result = gpubatch.interp(on_nodes(lon, lat, faces), grid=to, method="conservative")
    np.testing.assert_allclose(result.cell_area.sum(), total, rtol=1e-8)


def test_long_thin_faces_leave_no_holes(rng):
    lon, lat = np.indices((9, 21)).reshape(2, -1) + rng.uniform(-0.3, 0.3, (2, 189))
    data = on_nodes(lon, lat / 12, Delaunay(np.c_[lon, lat]).simplices)
    to = {"resolution": 0.05, "bounds": [1, 0.2, 7, 1.4]}
    assert gpubatch.interp(data, grid=to, method="nearest").f.notnull().all()


@pytest.mark.parametrize("rows", [2, 3, 5, 12, 16])
def test_the_top_rows_of_a_tripolar_grid(rows):
    data = samples.tripolar(halo=True).isel(y=slice(-rows, None))
    result = gpubatch.interp(data, grid=2, method="conservative")
    total = areas(data.lon_bnds.values, data.lat_bnds.values)[:-1, 1:-1].sum()
    np.testing.assert_allclose(result.cell_area.sum(), total, rtol=1e-6)
    assert result.f.sel(lat=89).notnull().all()


@pytest.mark.parametrize("dims", [("y", "x"), ("x", "y")])
def test_a_cut_across_a_fold_counts_its_halo_once(dims):
    data = samples.tripolar(halo=True).isel(x=slice(20, 72)).transpose(*dims, ...)
    result = gpubatch.interp(data.rename(y="a", x="b"), grid=2, method="conservative")
    full = np.cos(np.radians(result.lat)) * (np.radians(2) * RADIUS) ** 2
    assert (result.cell_area / full).max() < 1.001
    assert result.f.where(result.cell_area > 0, 0).notnull().all()


def test_wedges_that_meet_at_a_pole_are_not_repeats():
    def place(j, i):
        return np.broadcast_arrays(10 * i, np.minimum(50 + 10 * j, 90))

    data = samples.cells_of(place, np.arange(5.0), np.arange(12.0))
    result = gpubatch.interp(data, grid=5, method="sum")
    np.testing.assert_allclose(result.f.sum(), data.f.sum())


@pytest.mark.parametrize("corners", [False, True])
def test_a_sum_keeps_the_cell_at_a_pivot(corners, run_grid):
    data = samples.tripolar(through_centres=True, halo=True, corners=corners)
    result = run_grid(data, {"to": {"resolution": 90}}, method="sum", missing="skip", samples=12)
    np.testing.assert_allclose(result.f.sum(), data.f.sum())


def test_the_x_axis_of_a_flipped_grid_follows_its_coordinates():
    def directions(y, x, falls):
        lon, lat = (k[::y, ::x] for k in samples.polar_place(*np.indices((6, 7))))
        grid = Curvilinear(lon.shape, lambda: (lon, lat), None, topology_of(lon, lat), falls)
        return grid.x_directions(whole(grid.shape))[::y, ::x]

    for y, x in ((1, -1), (-1, 1), (-1, -1)):
        np.testing.assert_allclose(directions(y, x, (y < 0, x < 0)), directions(1, 1, None))
    with pytest.raises(ValueError, match="which way vectors point"):
        directions(1, -1, (False, False))
