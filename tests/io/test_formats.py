"""Inputs as they are stored, and outputs as they are asked for."""

import json

import numpy as np
import pytest
import xarray as xr
import yaml
import zarr
from numpy import nan
from numpy.testing import assert_array_equal

import gpubatch
from gpubatch.arrays import regions as arrays
from gpubatch.arrays.source import Source
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io.inputs.formats import format_of, open_dataset
from gpubatch.io.location import Location
from tests.cli.test_run import invoke
from tests.helpers import (
    REGRID,
    assert_same_bits,
    assert_to_rounding,
    climate,
    interpolated,
    job_for,
    load,
    save,
    write_job,
)


@pytest.fixture(scope="module")
def expected():
    return gpubatch.interp(climate(), REGRID)


@pytest.mark.parametrize(
    ("options", "encoding"),
    [
        (
            {"zarr_format": 2, "consolidated": True},
            {"order": "F", "dtype": ">f4", "chunks": (2, 3, 4)},
        ),
        ({"zarr_format": 3, "consolidated": True}, {"chunks": (1, 3, 3), "shards": (2, 6, 9)}),
    ],
)
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr(tmp_path, expected, options, encoding):
    climate().drop_vars("t").to_zarr(tmp_path / "in.zarr", **options)
    dims, v2 = list(climate().t.dims), options["zarr_format"] == 2
    names = {"attributes": {"_ARRAY_DIMENSIONS": dims}} if v2 else {"dimension_names": dims}
    # Added after consolidating, so that the consolidated metadata is stale.
    settings = {"dtype": "f4", **encoding, **names, "zarr_format": options["zarr_format"]}
    zarr.create_array(tmp_path / "in.zarr/t", shape=(6, 7, 9), **settings)[...] = climate().t.values
    assert_same_bits(interpolated(tmp_path, tmp_path / "in.zarr").t.values, expected.t.values)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf(tmp_path, expected, form):
    source = climate().assign(note=("time", list("abcdef")), crs=np.int32(0))
    source.to_netcdf(tmp_path / "in.nc", format=form)
    result = interpolated(tmp_path, tmp_path / "in.nc")
    xr.testing.assert_identical(result.t, expected.t)
    assert "".join(result.note.values) == "abcdef"


def save_parts(folder, parts):
    """Named out of order, each with its own time units and packing."""
    for name, part, scale in zip("cab", parts, (1e-4, 2e-4, -1e-4), strict=False):
        packing = {"dtype": "i2", "scale_factor": scale, "_FillValue": -32768}
        part.to_netcdf(folder / f"{name}.nc", encoding={"t": packing})
    return folder / "*.nc"


def test_a_glob_of_netcdf_files(tmp_path, expected):
    path = save_parts(tmp_path, [climate().isel(time=slice(k, k + 2)) for k in (0, 2, 4)])
    xr.testing.assert_allclose(interpolated(tmp_path, path).t, expected.t, rtol=0, atol=1e-4)
    between = interpolated(tmp_path, path, {"time": {"to": ["2020-01-02 12:00"]}}).t
    np.testing.assert_allclose(between[0], climate().t[1:3].mean("time"), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"time": slice(2, 6)}, "overlap along 'time'"),
        ({"time": slice(3, 6), "lon": slice(1, 9)}, "exactly one"),
    ],
)
def test_files_that_do_not_join_are_refused(tmp_path, second, message):
    path = save_parts(tmp_path, [climate().isel(time=slice(3)), climate().isel(second)])
    with pytest.raises(JobRefusedError, match=message):
        interpolated(tmp_path, path)


@pytest.mark.parametrize(("order", "dtype"), [("C", "<f8"), ("F", ">i2")])
def test_npy(tmp_path, rng, monkeypatch, order, dtype):
    monkeypatch.setattr(arrays, "_CONTIGUOUS_BYTES", 100)
    values = (100 * rng.random((4, 9, 5))).astype(dtype, order)
    np.save(tmp_path / "in.npy", values)
    result = interpolated(tmp_path, tmp_path / "in.npy", {1: {"to": [0.5, 7.25]}})
    assert_same_bits(result["values"].values, gpubatch.approx1(values, [0.5, 7.25], axis=1))


def test_zarr_2_output_records_its_job(tmp_path, expected):
    result = interpolated(tmp_path, climate(), output={"zarr_format": 2})
    xr.testing.assert_identical(result.t, expected.t)
    assert (tmp_path / "out.zarr/.zmetadata").exists()
    again = yaml.safe_load(result.gpubatch_job)
    assert (again["axes"], result.gpubatch_version) == (REGRID, gpubatch.__version__)
    xr.testing.assert_identical(load(gpubatch.run(again, overwrite=True)["output"]).t, result.t)


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_integer_dtype_rounds_repacks_and_marks_missing_values(tmp_path, zarr_format):
    source = xr.Dataset({"plain": ("x", [0, 10.0]), "packed": ("x", [0, 10.0])})
    source.packed.encoding = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}
    output = {"dtype": "int16", "zarr_format": zarr_format}
    result = interpolated(tmp_path, source, {"x": {"to": [0, 0.26, 2]}}, output=output)
    assert {result[name].encoding["dtype"] for name in source} == {np.dtype("i2")}
    assert_array_equal(result.plain, [0, 3, nan])
    assert_to_rounding(result.packed.values, np.array([0, 2.6, nan]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_a_value_that_the_dtype_cannot_hold_fails_the_job(tmp_path, dtype):
    with pytest.raises(JobFailedError, match=f"70000, which {dtype} cannot hold"):
        interpolated(
            tmp_path, xr.Dataset({"v": ("x", [7e4])}), {"x": {"to": [0]}}, output={"dtype": dtype}
        )


def test_plan_writes_nothing(tmp_path):
    job = job_for(tmp_path / "new", "sample:ridges", {"latitude": {"to": [0, 50, 100, 80]}})
    planned = json.loads(invoke("plan", write_job(tmp_path, job), "--json").stdout)
    assert planned["variables"]["temperature"]["shape"] == [128, 4, 361]
    assert planned["variables"]["temperature"]["output_bytes"] == 128 * 4 * 361 * 4
    assert planned["off_grid"] == {"share": 0.25, "sampled": False}
    assert "Off the grid: 25.0%" in invoke("plan", tmp_path / "job.yaml").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["job.yaml"]


def test_text_that_is_not_ascii(tmp_path):
    climate().assign(town=("site", np.array(["Zürich".encode()]))).to_netcdf(tmp_path / "in.nc")
    assert interpolated(tmp_path, tmp_path / "in.nc").town.item() == "Zürich"


def test_files_that_disagree_on_a_fixed_variable_are_refused(tmp_path):
    parts = [
        climate().isel(time=[k]).assign(source=("site", [name])) for k, name in enumerate("ab")
    ]
    with pytest.raises(JobRefusedError, match="'source' differs between the files"):
        interpolated(tmp_path, save_parts(tmp_path, parts))


@pytest.mark.parametrize(
    ("name", "form"),
    [("in.zarr", "Zarr"), ("in.nc", "NetCDF"), ("*.nc", "NetCDF"), ("in.npy", ".npy")],
)
def test_each_format_is_recognised_listed_and_read_as_a_source(tmp_path, name, form):
    save(climate(), tmp_path / "in.zarr")
    climate().to_netcdf(tmp_path / "in.nc")
    np.save(tmp_path / "in.npy", climate().t.values)
    location = Location(str(tmp_path / name), {})
    variables = open_dataset(location, "input.path").variables
    variable = variables.get("t") or variables["values"]
    assert format_of(location).name == form
    assert format_of(location).listing(location, [variable.name])
    assert isinstance(variable.data, Source)
    assert_same_bits(variable.data[1:3, 0:7, 2:5], climate().t.values[1:3, :, 2:5])
