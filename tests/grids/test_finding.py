"""What files say of their grids, in the ways that models say it."""

import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.errors import JobRefusedError
from tests.grids import samples
from tests.grids.samples import EAST, NORTH, error_of, known

pytestmark = pytest.mark.slow


def regridded(data, **given):
    grid = {"to": {"resolution": 3}, **({"from": given.pop("other")} if "other" in given else {})}
    return gpubatch.interp(
        data, grid=grid | ({"from": given} if given else {}), method="conservative"
    )


def in_radians(data):
    for name in ("lat", "lon", "lat_bnds", "lon_bnds"):
        data[name] = data[name].copy(data=np.radians(data[name].values))
    data.lat.attrs["units"] = data.lon.attrs["units"] = "radian"
    return data


def repeated_in_time(data):
    names = {"lat": "XLAT", "lon": "XLONG"}
    data = data.reset_coords().rename(names)
    return data.assign({x: data[x].expand_dims(Time=3) for x in names.values()})


def with_fills_for_centres(data):
    return data.assign_coords({x: data[x].where(data.f < 2.3, 9.96921e36) for x in ("lat", "lon")})


def with_false_lines(data):
    return data.assign_coords(y=("y", np.arange(30.0), NORTH), x=("x", np.arange(36.0), EAST))


def with_shared_corners(data):
    lon, lat = samples.polar_place(np.arange(31)[:, None] - 0.5, np.arange(37) - 0.5)
    data = data.drop_vars(["lat_bnds", "lon_bnds"])
    return data.assign(lat_b=(("yb", "xb"), lat), lon_b=(("yb", "xb"), lon))


@pytest.mark.parametrize(
    "change",
    [in_radians, repeated_in_time, with_fills_for_centres, with_false_lines, with_shared_corners],
)
def test_the_same_cells_however_they_are_written(change):
    result, expected = regridded(change(samples.polar())), regridded(samples.polar())
    np.testing.assert_allclose(
        result.f.sortby(result.lon % 360), expected.f.sortby(expected.lon % 360)
    )


def as_mesh(kind):
    from scipy.spatial import ConvexHull

    lon, lat = samples.spiral(1500)
    faces, data = ConvexHull(samples.vectors(lon, lat)).simplices, samples.triangles()
    padded, values = np.pad(faces + 1, [(0, 0), (0, 2)]), data.f.values
    if kind == "mpas":
        padded[:, 3:] = 1
        places = {
            "Cell": ("nCells", data.lon.values, data.lat.values),
            "Vertex": ("nVertices", lon, lat),
        }
        held = {
            f"{y}{name}": (x[0], np.radians(x[k]))
            for name, x in places.items()
            for k, y in ((1, "lon"), (2, "lat"))
        }
        held |= {
            "verticesOnCell": (("nCells", "most"), padded),
            "nEdgesOnCell": ("nCells", np.full(len(faces), 3)),
        }
        return xr.Dataset({"f": ("nCells", values), **held})
    mesh = {
        "cf_role": "mesh_topology",
        "node_coordinates": "nx ny",
        "face_node_connectivity": "faces",
    }
    held = {"nx": ("node", lon, EAST), "ny": ("node", lat, NORTH), "mesh": ((), 0, mesh)}
    held["faces"] = (("face", "most"), np.where(padded, padded, -999), {"start_index": 1})
    return xr.Dataset({"f": ("face", values, {"mesh": "mesh", "location": "face"}), **held})


@pytest.mark.parametrize("kind", ["ugrid", "mpas"])
def test_meshes_of_nodes(kind):
    result = regridded(as_mesh(kind))
    np.testing.assert_allclose(result.f, regridded(samples.triangles()).f)
    assert set(result.data_vars) == {"f", "cell_area"}
    assert "mesh" not in result.f.attrs


def test_repeated_cells_of_a_mesh_count_once():
    data = samples.triangles()
    twice = data.isel(cell=np.r_[: data.sizes["cell"], :500])
    xr.testing.assert_allclose(regridded(twice), regridded(data))


@pytest.mark.parametrize("order", ["nested", "ring"])
def test_healpix_by_its_mapping_or_the_job_s_word(order):
    import healpix

    values = known(*healpix.pix2ang(16, np.arange(3072), nest=order == "nested", lonlat=True))
    bare = xr.Dataset({"f": ("cell", values)})
    mappings = [
        {"refinement_level": 4, "indexing_scheme": order},
        {"healpix_nside": 16, "healpix_order": order[:4]},
    ]
    expected = regridded(bare, healpix=order)
    assert error_of(expected).max() < 0.06
    assert (expected.f * expected.cell_area).sum() / expected.cell_area.sum() == pytest.approx(
        values.mean()
    )
    for attrs in mappings:
        mapped = bare.assign(crs=((), 0, {"grid_mapping_name": "healpix", **attrs}))
        xr.testing.assert_equal(regridded(mapped), expected)
    part = regridded(mapped.assign_coords(cell=np.arange(3072)).isel(cell=slice(100, 700)))
    is_whole = abs(part.cell_area / expected.cell_area - 1) < 1e-6
    assert is_whole.sum() > 500
    assert abs(part.f - expected.f).where(is_whole).max() < 1e-6


def test_a_grid_in_another_file_or_under_other_names(run_grid, tmp_path):
    data = samples.triangles()
    expected, bare = regridded(data), xr.Dataset({"f": ("ncells", data.f.values)})
    data.drop_vars("f").to_netcdf(path := tmp_path / "grid.nc")
    grid = {"to": {"resolution": 3}, "from": {"path": str(path)}}
    np.testing.assert_array_equal(run_grid(bare, grid, method="conservative").f, expected.f)
    xr.testing.assert_equal(regridded(bare, other=data), expected)
    renamed = data.rename(lat="p", lon="q")
    del renamed.p.attrs["units"], renamed.q.attrs["units"]
    xr.testing.assert_equal(regridded(renamed, latitude="p", longitude="q"), expected)
    with pytest.raises(
        JobRefusedError, match=r"holds an unstructured grid of 2,996 .* does not fit 'f'"
    ):
        regridded(bare.isel(ncells=slice(9)), other=data)


def test_a_map_by_the_job_s_word_and_in_kilometres():
    data = samples.projected()
    expected = regridded(data)
    xr.testing.assert_equal(regridded(data.drop_vars("map"), crs="EPSG:3413"), expected)
    in_km = data.assign_coords({k: (k, data[k].values / 1000, {"units": "km"}) for k in "yx"})
    xr.testing.assert_allclose(regridded(in_km), expected)


def test_staggered_variables_use_their_own_grids():
    data = samples.polar(corners=False)
    other = samples.cells_of(samples.polar_place, np.arange(30), np.arange(36) + 4.5, False)
    data = data.merge(other.rename(f="g", lat="ULAT", lon="ULONG"))
    with pytest.raises(JobRefusedError, match="may be at 'lat' or 'ULAT'"):
        regridded(data)
    data.f.encoding["coordinates"], data.g.attrs["coordinates"] = "lat lon", "ULAT ULONG"
    result = regridded(data)
    assert max(error_of(result).max(), error_of(result.assign(f=result.g)).max()) < 0.06
    assert (result.f.cell_measures, result.g.cell_measures) == (
        "area: cell_area",
        "area: cell_area_ULAT",
    )


@pytest.mark.parametrize(
    ("data", "keys", "says"),
    [
        (
            xr.Dataset({"f": ("cell", np.zeros(20))}),
            {},
            r"no grid for 'f'.* Looked for .* grid\.from",
        ),
        (samples.rotated().drop_vars("pole"), {}, "no grid for 'f'"),
        (samples.points(), {"method": "cubic"}, "cubic needs rows and columns"),
        (samples.polar(), {"method": "pchip"}, "pchip works along one axis"),
        (samples.polar(), {"off_grid": "clamp"}, "Set grid.off_grid"),
        (samples.polar(), {"axes": {"x": [1.5]}}, "a dimension of the grid"),
        (samples.polar(), {"grid": {"resolution": 1e-9}}, "in the units of the grid"),
        (samples.polar(), {"grid": {"resolution": 1, "crs": "EPSG:1"}}, "pyproj knows"),
        (samples.polar(), {"grid": {"resolution": 1, "healpix": 2}}, "not resolution and healpix"),
        (samples.polar(), {"grid": {"resolution": 1, "bounds": [0, 10, 5, 5]}}, r"\[west, south"),
        (
            samples.polar().expand_dims(cell=2),
            {"grid": {"healpix": 2}},
            "a dimension 'cell' besides",
        ),
    ],
)
def test_refusals_name_their_cause(data, keys, says):
    with pytest.raises(JobRefusedError, match=says):
        gpubatch.interp(data, **{"grid": 3, **keys})
