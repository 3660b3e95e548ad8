"""What files say of their grids, in the ways that models say it."""

import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.api.xarray_variables import dataset_of
from gpubatch.cf.horizontal import mappings
from gpubatch.cf.horizontal.finding import Finder
from gpubatch.cf.joining import join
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


def tilted(j, i):
    return -40 + i - 0.4 * j, 10 + 0.9 * j + 0.35 * i


def regional(corners=True):
    return samples.cells_of(tilted, np.arange(30), np.arange(36), corners)


@pytest.mark.parametrize(
    ("y", "x"), [("iy", "jx"), ("grid_yt", "grid_xt"), ("northing", "easting"), ("j", "i")]
)
def test_which_dimension_is_x_in_either_order(y, x):
    data = regional(corners=False).rename(y=y, x=x)
    for stored in (data, data.transpose()):
        assert Finder(dataset_of(stored)).grids()[0].dims == (y, x)


def test_an_axis_attribute_outranks_a_name():
    data = regional(corners=False).rename(y="i", x="j")
    data = data.assign_coords(j=("j", np.arange(36), {"axis": "X"}))
    assert Finder(dataset_of(data)).grids()[0].dims == ("i", "j")


@pytest.mark.parametrize("unit", [1000, 1])
def test_a_false_origin_beside_kilometres(unit):
    data = samples.projected(3035, corner=(4e6, 3e6))
    expected, attrs = regridded(data), data["map"].attrs
    del attrs["crs_wkt"]
    attrs |= {key: attrs[key] / unit for key in ("false_easting", "false_northing")}
    in_km = data.assign_coords({k: (k, data[k].values / 1000, {"units": "km"}) for k in "yx"})
    np.testing.assert_allclose(regridded(in_km).f, expected.f, rtol=1e-6)


@pytest.mark.parametrize("version", ["WKT2_2019", "WKT1_GDAL"])
def test_an_old_datum_is_shifted(version):
    from pyproj import CRS, Transformer

    x, y = 139 + np.arange(60) / 3600, 35 - np.arange(60) / 3600
    east = Transformer.from_crs(4301, 4326, always_xy=True).transform(*np.meshgrid(x, y))[0]
    mapping = {"grid_mapping_name": "latitude_longitude", "crs_wkt": CRS(4301).to_wkt(version)}
    data = xr.Dataset({"f": (("y", "x"), east), "map": ((), 0, mapping)}, {"y": y, "x": x})
    result = gpubatch.interp(data, grid=0.002)
    assert abs(result.f - result.lon).max() < 0.01 / 3600


def test_which_datums_are_plain():
    plain = ["EPSG:4326", "EPSG:4269", "EPSG:4258", "+proj=longlat +ellps=GRS80"]
    for text in [*plain, "+proj=longlat +R=6371229 +towgs84=0,0,0"]:
        assert mappings.is_plainly_geographic(mappings.parse_crs(text)), text
    for text in ("EPSG:4230", "EPSG:4267", "+proj=longlat +ellps=intl +towgs84=-87,-98,-121"):
        assert not mappings.is_plainly_geographic(mappings.parse_crs(text)), text


def test_files_in_different_systems_are_not_joined():
    def scene(code, day, **remarks):
        data = samples.projected(code, 5000, corner=(5e6, 4e5))
        data["map"].attrs |= remarks
        return dataset_of(data.assign(f=data.f.expand_dims(day=[day])))

    same = {"a": scene(32632, 0), "b": scene(32632, 1, GeoTransform="0", source="another")}
    assert join(same).variables["f"].shape[0] == 2
    with pytest.raises(ValueError, match="a and c are in different coordinate systems"):
        join({**same, "c": scene(32633, 2)})


def like_mom():
    lon, lat = tilted(np.arange(31)[:, None] - 0.5, np.arange(37) - 0.5)
    data = regional(corners=False).rename(lon="geolon", lat="geolat", y="yh", x="xh")
    corners = {"geolon_c": (("yq", "xq"), lon, EAST), "geolat_c": (("yq", "xq"), lat, NORTH)}
    lines = {"yh": (30, NORTH), "xh": (36, EAST), "yq": (31, NORTH), "xq": (37, EAST)}
    lines = {k: (k, np.arange(n) + 0.5 * ("h" in k), attrs) for k, (n, attrs) in lines.items()}
    return data.assign_coords(corners | lines)


def test_shared_corners_that_were_left_behind_are_not_used():
    data = like_mom()
    flipped = data.isel(yh=slice(None, None, -1))
    np.testing.assert_allclose(regridded(flipped).f, regridded(data).f, atol=1e-3)
    for given, count in ((data, 4), (data.transpose(), 4), (data.roll(xh=1, roll_coords=True), 2)):
        assert len(Finder(dataset_of(given)).grids()[0].uses) == count


def test_a_grid_file_must_be_in_the_data_s_order():
    data = like_mom()
    bare, static = data.reset_coords(drop=True), data.drop_vars("f")
    np.testing.assert_allclose(regridded(bare, other=static).f, regridded(data).f)
    for changed in (bare.isel(yh=slice(None, None, -1)), bare.roll(xh=5, roll_coords=True)):
        with pytest.raises(JobRefusedError, match=r"another order, in grid\.from\.path"):
            regridded(changed, other=static)


def test_a_grid_file_with_two_grids_that_fit():
    data = regional(corners=False)
    bare = data.reset_coords(drop=True)
    both = data.drop_vars("f").assign_coords(ULAT=data.lat + 0.5, ULONG=data.lon + 0.5)
    with pytest.raises(JobRefusedError, match="may be at 'lat' or 'ULAT'"):
        regridded(bare, other=both)
    bare.f.attrs["coordinates"] = "lon lat"
    np.testing.assert_allclose(regridded(bare, other=both).f, regridded(data).f)


def test_a_stray_projection_is_not_for_latitudes_and_longitudes():
    data = samples.graticule()
    result = regridded(data.assign(map=samples.projected()["map"]))
    np.testing.assert_array_equal(result.f, regridded(data).f)


def test_a_rotated_latitude_by_its_long_name():
    data = samples.graticule()
    data.lat.attrs = {**NORTH, "long_name": "Rotated latitude"}
    with pytest.raises(JobRefusedError, match="no grid for 'f'"):
        regridded(data)


def test_icon_s_grid_file():
    data = samples.triangles()
    grid = in_radians(data.copy(deep=True)).drop_vars("f").reset_coords()
    for name, kind in (("lon", "longitude"), ("lat", "latitude")):
        attrs = {"units": "radian", "long_name": f"{kind} of cell barycenter"}
        grid[f"{name}_cell_barycenter"] = ("cell", grid[name].values * 0.99, attrs)
        grid[name].attrs["standard_name"] = f"grid_{kind}"
    grid["parent_cell_index"] = ("cell", np.arange(data.f.size))
    result = regridded(xr.Dataset({"f": ("ncells", data.f.values)}), other=grid)
    np.testing.assert_allclose(result.f, regridded(data).f)
    assert Finder(dataset_of(grid)).grids()[0].name == "lat"


def test_faces_with_no_centres_in_another_file():
    data = as_mesh("ugrid")
    result = regridded(xr.Dataset({"f": ("face", data.f.values)}), other=data.drop_vars("f"))
    np.testing.assert_allclose(result.f, regridded(data).f)


def test_a_scrip_file_has_rows_and_columns(run_grid, tmp_path):
    data, held = regional(), {"grid_dims": ("grid_rank", [36, 30])}
    for x in ("lat", "lon"):
        held[f"grid_center_{x}"] = ("grid_size", data[x].values.ravel(), {"units": "degrees"})
        corners = data[f"{x}_bnds"].values.reshape(-1, 4)
        held[f"grid_corner_{x}"] = (("grid_size", "grid_corners"), corners, {"units": "degrees"})
    xr.Dataset(held).to_netcdf(path := tmp_path / "scrip.nc")
    for f in ((("nj", "ni"), data.f.values), ("ncol", data.f.values.ravel())):
        result = regridded(xr.Dataset({"f": f}), other=xr.Dataset(held))
        np.testing.assert_allclose(result.f, regridded(data).f)
    result = run_grid(samples.graticule(), {"to": {"like": str(path)}})
    np.testing.assert_allclose(result.f, data.f, atol=0.01)


def test_weights_that_do_not_record_their_grids(tmp_path):
    data, cells = samples.graticule(), np.arange(1, 45 * 90 + 1)
    weights = xr.Dataset(
        {"row": ("n_s", cells), "col": ("n_s", cells), "S": ("n_s", cells * 0 + 1.0)}
    )
    weights.to_netcdf(bare := tmp_path / "bare.nc")
    weights.assign(dst_grid_dims=("rank", [90, 45])).to_netcdf(sized := tmp_path / "sized.nc")
    for path, says in ((bare, "far apart"), (sized, "target has 4,050 cells")):
        result = gpubatch.interp(data, grid={"to": {"like": data}, "weights": str(path)})
        np.testing.assert_allclose(result.f, data.f)
        with pytest.raises(JobRefusedError, match=says):
            gpubatch.interp(data, grid={"to": {"resolution": 2}, "weights": str(path)})


def test_transports_are_turned():
    data = regional(corners=False)
    names = {x: data.f.assign_attrs(standard_name=f"ocean_heat_{x}_transport") for x in "xy"}
    result = gpubatch.interp(data.assign(u=names["x"], v=names["y"]), grid=3)
    assert result.v.standard_name == "northward_ocean_heat_transport"
    assert (result.v - result.u).min() > 1


@pytest.mark.parametrize("per_cell", [False, True])
def test_radians_with_no_units_are_not_taken_for_degrees(per_cell):
    lat, lon = np.radians(np.arange(-80, 81, 10)), np.radians(np.arange(0, 360, 10))
    data = xr.Dataset({"v": (("lat", "lon"), np.ones((17, 36)))}, {"lat": lat, "lon": lon})
    if per_cell:
        data = data.stack(cell=("lat", "lon")).reset_index("cell")
    with pytest.raises(JobRefusedError, match=r"'lon' and 'lat' have no units.*radians"):
        gpubatch.interp(data, grid=20)
    for name in ("lat", "lon"):
        data[name].attrs["units"] = "radians"
    assert gpubatch.interp(data, grid=20).sizes["lon"] == 18


def test_a_forbidden_point_is_not_named_by_an_index():
    with pytest.raises(ValueError, match="a point of the target is off the grid"):
        gpubatch.interp(regional(), grid=10, off_grid="error")
