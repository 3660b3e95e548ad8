"""TIFF, OME-TIFF and GeoTIFF, as tifffile and rasterio write them."""

import pickle
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import Transformer
from rasterio.transform import Affine

import gpubatch
from gpubatch.errors import JobRefusedError
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from gpubatch.jobs.init.creation import create_job
from tests.helpers import job_for, load

pytestmark = pytest.mark.slow
VOLUME = np.arange(5 * 40 * 50, dtype="u2").reshape(5, 40, 50)
GREY = {"photometric": "minisblack"}
UTM = Affine(100, 0, 500_000, 0, -100, 5_000_000)


def opened(path, *group):
    return open_dataset(Location(str(path), {}), "input.path", *group).variables


def write_map(path, values, crs="EPSG:32633", transform=UTM, **options):
    sizes = {"height": values.shape[0], "width": values.shape[1], "count": 1}
    with rasterio.open(
        path, "w", crs=crs, transform=transform, dtype=values.dtype, **sizes, **options
    ) as image:
        image.write(values, 1)
    return path


@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize(
    ("options", "dims"),
    [
        (GREY | {"byteorder": ">"}, "page y x"),
        (GREY | {"compression": "zlib", "rowsperstrip": 7, "predictor": True}, "page y x"),
        (GREY | {"tile": (16, 32), "bigtiff": True, "byteorder": ">"}, "page y x"),
        (GREY | {"tile": (2, 16, 16), "volumetric": True, "metadata": None}, "z y x"),
        (GREY | {"planarconfig": "separate", "tile": (16, 16), "metadata": None}, "band y x"),
        (GREY | {"planarconfig": "contig", "compression": "zlib", "metadata": None}, "y x band"),
        ({"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}, "t y x"),
    ],
)
def test_any_layout_reads_as_it_was_written(tmp_path, scheme, options, dims):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME, **options)
    values = opened(f"{scheme}{tmp_path}/a.tif")["values"]
    assert values.dims == tuple(dims.split())
    assert_array_equal(values.read(), VOLUME)
    region = np.s_[1:4, 15:40, 31:49]
    assert_array_equal(pickle.loads(pickle.dumps(values.data))[region], VOLUME[region])


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeZ": 2, "PhysicalSizeX": 0.25}},
        {
            "imagej": True,
            "resolution": (4, 4),
            "metadata": {"axes": "ZYX", "spacing": 2, "unit": "um"},
        },
    ],
)
def test_pixel_sizes_become_coordinates(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME, **options)
    found = opened(tmp_path / "a.tif")
    assert_array_equal(found["z"].read(), 2 * np.arange(5))
    assert (found["x"].read()[1], found["x"].attrs) == (0.25, {"units": "micrometer"})


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib"}, {"metadata": None, "tile": (16, 16)}]
)
def test_a_truncated_file_is_refused(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", VOLUME, **GREY, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(JobRefusedError, match=r"a\.tif is truncated"):
        opened(path)


def test_series_are_groups(tmp_path):
    for image in (VOLUME[0], VOLUME[1, :9]):
        tifffile.imwrite(tmp_path / "a.tif", image, append=True)
    assert_array_equal(opened(tmp_path / "a.tif", "series_1")["values"].read(), VOLUME[1, :9])
    with pytest.raises(JobRefusedError, match="no group 'series_2'"):
        opened(tmp_path / "a.tif", "series_2")


def test_an_ome_tiff_in_two_files_needs_both(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{k}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{k}.ome.tif">urn:uuid:{k}</UUID></TiffData>'
        for k in range(2)
    )
    for k in range(2):
        text = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{k}"><Image><Pixels DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="50" SizeY="40" SizeZ="2" SizeC="1" SizeT="1">{planes}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"{k}.ome.tif", VOLUME[k], description=text, metadata=None)
    assert_array_equal(opened(tmp_path / "*.tif")["values"].read(), VOLUME[:2])
    with pytest.raises(JobRefusedError, match="a glob that matches every part"):
        opened(tmp_path / "0.ome.tif")
    (tmp_path / "1.ome.tif").unlink()
    with pytest.raises(JobRefusedError, match=r"planes of .* are not there|failed to read '1"):
        opened(tmp_path / "*.tif")


def test_a_glob_is_stacked_by_number_and_updated_by_file(tmp_path):
    for k in range(3):
        tifffile.imwrite(tmp_path / f"{8 + k}.tif", VOLUME[k], compression="zlib")
    output = {"chunks": {"file": 1}}
    job = job_for(tmp_path, tmp_path / "*.tif", {"x": {"to": [1.5]}}, output=output)
    gpubatch.run(job)
    for k in (1, 3):
        tifffile.imwrite(tmp_path / f"{8 + k}.tif", VOLUME[4])
    summary = gpubatch.run(job, update=True)
    assert summary["chunks"] == {"total": 4, "computed": 2, "reused": 2}
    assert_array_equal(load(summary["output"])["values"], VOLUME[[0, 4, 2, 4], :, 1:2] + 0.5)
    tifffile.imwrite(tmp_path / "12.tif", VOLUME[0, :9])
    with pytest.raises(JobRefusedError, match=r"12\.tif holds uint16 of shape \(9, 50\)"):
        opened(tmp_path / "*.tif")


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", UTM),
        ("EPSG:32633", Affine(94, -34, 500_000, -34, -94, 5_000_000)),
        ("EPSG:4326", Affine(0.001, 0, 15, 0, -0.001, 45)),
        ("+proj=sinu +R=6371007.181 +units=us-ft", UTM),
    ],
)
def test_a_geotiff_reaches_grid(tmp_path, crs, transform):
    """Its values are their own longitudes, but for a block of nodata."""
    column, row = np.meshgrid(np.arange(50) + 0.5, np.arange(40) + 0.5)
    to_degrees = Transformer.from_crs(crs, 4326, always_xy=True).transform
    a, b, c, d, e, f = transform[:6]
    lon, lat = to_degrees(a * column + b * row + c, d * column + e * row + f)
    path = write_map(tmp_path / "a.tif", np.where(row < 9, -9, lon), crs, transform, nodata=-9)
    at = ([20, 30, 4], [10, 33, 20])
    points = "".join(f"{y},{x + 1e-4}\n" for y, x in zip(lat[at], lon[at], strict=True))
    (tmp_path / "p.csv").write_text(f"lat,lon\n{points}")
    job = job_for(tmp_path, path, grid={"to": {"points": str(tmp_path / "p.csv")}})
    del job["axes"]
    found = load(gpubatch.run(job)["output"])["values"]
    assert_allclose(found, lon[at] + [1e-4, 1e-4, np.nan], rtol=0, atol=1e-5)


def test_neighbouring_maps_are_joined_and_sparse_tiles_are_missing(tmp_path):
    options = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True, "nodata": 7}
    write_map(tmp_path / "a.tif", np.full((40, 50), 7, "u2"), **options)
    write_map(
        tmp_path / "b.tif", VOLUME[1], transform=Affine(100, 0, 505_000, 0, -100, 5e6), **options
    )
    found = opened(tmp_path / "*.tif")
    assert found["values"].encoding.missing == (7,)
    assert_array_equal(found["values"].read(), np.hstack([np.full((40, 50), np.nan), VOLUME[1]]))
    assert_array_equal(found["x"].read(), 500_050 + 100 * np.arange(100))


def test_a_palette_is_not_blended(tmp_path):
    colours = np.zeros((3, 256), "u2")
    tifffile.imwrite(tmp_path / "a.tif", np.array([[1, 9], [1, 9]], "u1"), colormap=colours)
    job = job_for(tmp_path, tmp_path / "a.tif", {"x": {"to": [0.25]}})
    assert_array_equal(load(gpubatch.run(job)["output"])["values"], [[1], [1]])


def test_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tifffile", None)
    monkeypatch.delitem(sys.modules, "gpubatch.io.inputs.tiff_input", raising=False)
    with pytest.raises(JobRefusedError, match=r"gpubatch\[tiff\]"):
        opened(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["out.tif", "out.GRIB", "out.h5/", "out.csv"])
def test_other_formats_are_not_written(tmp_path, name):
    job = job_for(tmp_path, "sample:ridges", output={"path": f"{tmp_path}/{name}"})
    with pytest.raises(JobRefusedError, match=r"output\.path: gpubatch does not write"):
        gpubatch.run(job)


@pytest.mark.parametrize("nodata", [float(np.finfo("f4").min), -9999.9])
def test_sparse_tiles_of_floats_are_missing(tmp_path, nodata):
    values = np.full((16, 32), nodata, "f4")
    values[:, :16] = 1
    options = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    path = write_map(tmp_path / "a.tif", values, nodata=nodata, **options)
    assert_array_equal(opened(path)["values"].read(), np.where(values == 1, 1, np.nan))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("u8", str(2**64 - 1), 2**64 - 1),
        ("i8", str(2 - 2**63), 2 - 2**63),
        ("i8", "-9.2233720368547758e+18", -(2**63)),
        ("u1", "-9999", None),
        ("u1", "nan", None),
    ],
)
def test_nodata_of_integers_is_exact(tmp_path, dtype, text, expected):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((2, 2), dtype), extratags=[(42113, "s", 0, text)])
    assert opened(tmp_path / "a.tif")["values"].attrs.get("_FillValue") == expected


@pytest.mark.parametrize("bands", [[0], [0, 1], [1, 1], [2, 2], [2]])
@pytest.mark.parametrize(
    "options",
    [
        {"compress": "lerc", "blockysize": 13},
        {"compress": "lerc_deflate", "interleave": "band", "blockysize": 13},
        {"compress": "lerc_zstd", "tiled": True, "blockxsize": 16, "blockysize": 16},
    ],
)
def test_lerc_keeps_nan(tmp_path, bands, options):
    values = VOLUME.astype("f4")
    values[0, :20] = values[1, :, 5] = np.nan
    sizes = {"height": 40, "width": 50, "count": len(bands), "dtype": "float32"}
    with rasterio.open(tmp_path / "a.tif", "w", transform=UTM, **sizes, **options) as image:
        image.write(values[bands])
    found = opened(tmp_path / "a.tif")["values"]
    read = np.moveaxis(found.read(), -1, 0) if found.dims[-1] == "band" else found.read()
    assert_array_equal(read, values[bands].squeeze())


def test_colours_that_were_added_to_a_map_make_labels(tmp_path):
    sizes = {"height": 2, "width": 2, "count": 1, "dtype": "uint8"}
    with rasterio.open(tmp_path / "a.tif", "w", crs="EPSG:32633", transform=UTM, **sizes) as image:
        image.write(np.eye(2, dtype="u1"), 1)
        image.write_colormap(1, {0: (0, 0, 0), 1: (255, 0, 0)})
    assert opened(tmp_path / "a.tif")["values"].role == "label"


def test_a_mask_band_is_dropped_only_on_request(tmp_path):
    path = write_map(tmp_path / "a.tif", VOLUME[0])
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as image:
        image.write_mask(VOLUME[0] > 99)
    with pytest.raises(JobRefusedError, match="has a mask band"):
        opened(path)
    assert_array_equal(opened(path, "series_0")["values"].read(), VOLUME[0])


@pytest.mark.parametrize(("step", "start"), [(100, 510_000), (200, 505_000)])
def test_maps_that_do_not_meet_are_refused(tmp_path, step, start):
    write_map(tmp_path / "a.tif", VOLUME[0])
    write_map(tmp_path / "b.tif", VOLUME[1], transform=Affine(step, 0, start, 0, -100, 5e6))
    with pytest.raises(JobRefusedError, match="edge to edge along 'x'"):
        opened(tmp_path / "*.tif")


def test_grads_are_not_taken_for_degrees(tmp_path):
    path = write_map(tmp_path / "a.tif", VOLUME[0], "EPSG:4807", Affine(0.1, 0, 1, 0, -0.1, 50))
    with pytest.raises(JobRefusedError, match="not in degrees"):
        opened(path)


def test_init_does_not_blend_many_bands(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME, **GREY, planarconfig="contig", metadata=None)
    assert create_job(str(tmp_path / "a.tif"), tmp_path / "job.yaml")["axes"] == ["y", "x"]


def test_a_photograph_on_a_map_is_blended(tmp_path):
    place = {"crs": "EPSG:4326", "transform": Affine(1, 0, 10, 0, -1, 50), "photometric": "RGB"}
    sizes = {"height": 2, "width": 2, "count": 3, "dtype": "uint8"}
    with rasterio.open(tmp_path / "a.tif", "w", **place, **sizes) as image:
        image.write(np.tile(np.array([0, 100], "u1"), (3, 2, 1)))
    job = job_for(tmp_path, tmp_path / "a.tif", {"x": {"to": [11.0]}})
    assert_allclose(load(gpubatch.run(job)["output"])["values"], 50)
