"""What a NetCDF output holds, as xarray, netCDF4, ncdump and CDO read it."""

import shutil
import subprocess

import netCDF4
import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.cluster.session import expected_resources
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.jobs.planning import describe_plan
from gpubatch.jobs.verify import verify_job
from tests.grids import samples
from tests.helpers import REGRID, climate, job_for, line, load, save, skip_without_tool

ALONG_X = {"x": {"to": [0.25, 1.5, 7]}}


def netcdf_job(folder, source, axes=REGRID, output=(), **keys):
    return job_for(
        folder, source, axes, output={"path": str(folder / "out.nc"), **dict(output)}, **keys
    )


def written(folder, source, *arguments, **keys):
    job = netcdf_job(folder, source, *arguments, **keys)
    path = gpubatch.run(job)["output"]
    assert verify_job(load_job(job), samples=2, seed=0)["problems"] == []
    return path


def plan(job):
    return describe_plan(job := load_job(job), expected_resources(job))


def tool(*words):
    if not shutil.which(words[0]):
        skip_without_tool(f"{words[0]} is not installed")
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout


def trimmed():
    data = climate()
    data.t[2, 3, 4] = np.nan
    data["land"] = data.t[0].drop_vars("time") > 0.5
    data["packed"] = data.t * 10
    data.packed.encoding = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}
    data["names"] = ("member", np.array(["Zürich", "", "a longer name"], object))
    data["codes"] = ("member", np.array([b"ab", b"c", b"de"]))
    data["is_wet"] = ("member", [True, False, True])
    data["half"] = ("member", np.array([0.5, 1, 2], "f2"))
    data["lead"] = ("member", np.array([1, 2, 3], "m8[h]").astype("m8[ns]"))
    data["note"] = "a scalar text"
    data["nothing"] = ("none", np.zeros(0))
    return data.assign_coords(member=["a", "bb", "c"], height=2.0)


@pytest.mark.slow
@pytest.mark.parametrize("compressor", ["lz4", "none"])
def test_it_holds_what_zarr_would(tmp_path, compressor):
    output = {"compressor": compressor, "chunks": {"time": 4, "lat": 4}, "dtype": "same"}
    source, keys = save(trimmed(), tmp_path / "in.zarr"), {"method": {"land": "nearest"}}
    path = written(tmp_path, source, output=output, **keys)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["in.zarr", "out.nc"]
    expected = load(gpubatch.run(job_for(tmp_path, source, output=output, **keys))["output"])
    actual = xr.load_dataset(path)
    assert (actual.land.dtype, actual.packed.encoding["dtype"]) == (bool, "i2")
    del actual.attrs["gpubatch_job"], expected.attrs["gpubatch_job"]
    xr.testing.assert_identical(actual, expected)
    with netCDF4.Dataset(path) as file:
        filters = file["t"].filters()
        assert filters["zlib"] == filters["shuffle"] == (compressor != "none")
        assert (file.data_model, file["t"].chunking()) == ("NETCDF4", [4, 4, 3])
        assert file.dimensions["time"].isunlimited()
        assert "_FillValue" not in file["lat"].ncattrs()


@pytest.mark.slow
def test_ncdump_reads_all_of_it(tmp_path):
    dump = tool("ncdump", written(tmp_path, trimmed(), method={"land": "nearest"}))
    assert "time = UNLIMITED ; // (6 currently)" in dump
    assert '"a longer name"' in dump


def test_cdo_finds_the_grid_the_dates_and_the_gaps(tmp_path):
    path = written(tmp_path, climate().assign(t=lambda x: x.t.where(x.lat < 60)))
    assert "gridtype  = lonlat" in tool("cdo", "-s", "griddes", path)
    assert tool("cdo", "-s", "showdate", path).split()[::5] == ["2020-01-01", "2020-01-06"]
    maxima = tool("cdo", "-s", "outputf,%.9g", "-fldmax", "-selname,t", path).split()
    np.testing.assert_array_equal(
        np.array(maxima, "f4"), xr.load_dataset(path).t.max(["lat", "lon"])
    )


@pytest.mark.slow
def test_a_new_grid_s_mapping_is_a_coordinate_that_cdo_does_not_warn_of(tmp_path):
    job = netcdf_job(tmp_path, climate().drop_vars("crs"), grid={"to": {"resolution": 10}})
    del job["axes"]
    path = gpubatch.run(job)["output"]
    assert "gridtype  = lonlat" in tool("cdo", "-s", "griddes", path)
    assert "crs" in xr.load_dataset(path).t.coords


@pytest.mark.slow
def test_cdo_reads_the_output_of_a_nest_that_moves(tmp_path):
    frames = [
        samples.cells_of(samples.polar_place, np.arange(20) + k, np.arange(24) - 30, False)
        for k in (0, 5, 9)
    ]
    data = xr.concat(frames, "Time", coords="all", data_vars="all")
    data["Time"] = "Time", [0, 1, 2], {"units": "hours since 2000-01-01"}
    job = netcdf_job(tmp_path, data, grid={"to": {"resolution": 1}}, method="conservative")
    del job["axes"]
    assert {"f", "cell_area"} <= set(
        tool("cdo", "-s", "showname", gpubatch.run(job)["output"]).split()
    )


def test_attributes_get_the_types_that_cf_asks_for(tmp_path):
    attrs = {"flag_values": [1, 2], "flag_meanings": "a b", "count": 3, "large": 2**40}
    attrs |= {"nested": {"a": [1]}, "yes": True, "texts": ["a", "b"], "place": "Zürich"}
    data = line([1, 2, 1], "u1", **attrs)
    with netCDF4.Dataset(written(tmp_path, data, {"x": {"to": [0, 2]}})) as file:
        found = vars(file["v"])
    assert [found[x].dtype for x in ("flag_values", "count", "large")] == ["u1", "i4", "i8"]
    texts = [found[x] for x in ("nested", "yes", "texts", "place")]
    assert texts == ['{"a": [1]}', "true", ["a", "b"], "Zürich"]


def test_a_scale_and_its_offset_have_one_type(tmp_path):
    data = line([1, 2, 1], "i2", scale_factor=0.5)
    with netCDF4.Dataset(written(tmp_path, data, {"x": {"to": [0, 2]}}, {"dtype": "same"})) as file:
        assert file["v"].scale_factor.dtype == file["v"].add_offset.dtype == "f8"


def test_no_value_is_masked_unless_a_fill_is_declared(tmp_path):
    path = written(tmp_path, line([255] * 3, "u1"), {"x": {"to": [0.5]}}, {"dtype": "uint8"})
    with netCDF4.Dataset(path) as file:
        assert file["v"][:].tolist() == [255]


def test_numpy_s_times_become_cf_s(tmp_path):
    import zarr

    source, days = (
        save(line([1, 2, 3]), tmp_path / "in.zarr"),
        np.array(["2020-01-02", "NaT"], "M8[s]"),
    )
    zarr.create_array(source, name="when", data=days, dimension_names=["event"])
    np.testing.assert_array_equal(xr.load_dataset(written(tmp_path, source, ALONG_X)).when, days)


def test_a_variable_may_have_a_dimension_s_name(tmp_path):
    data = line([1, 2, 3]).assign(k=(("j", "k"), np.arange(6).reshape(2, 3)))
    with netCDF4.Dataset(written(tmp_path, data.assign(j=("k", [7, 8, 9])), ALONG_X)) as file:
        assert (file["k"][:].tolist(), file["j"][:].tolist()) == ([[0, 1, 2], [3, 4, 5]], [7, 8, 9])


def test_time_is_no_record_dimension_unless_it_comes_first(tmp_path):
    with netCDF4.Dataset(written(tmp_path, climate().transpose("lat", "time", ...))) as file:
        assert not file.dimensions["time"].isunlimited()


@pytest.mark.slow
def test_a_report_is_drawn_from_it(tmp_path):
    gpubatch.run(netcdf_job(tmp_path, climate()), report=tmp_path / "report.html")
    assert "data:image/" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("data", "output", "said"),
    [
        (line([1, 2j], "c8"), {}, "cannot hold 'v', which is complex64"),
        (line([1, 2]), {"dtype": "float16"}, "which is float16. Set output.dtype"),
        (line([1, 2]).rename(v="-v"), {}, "the variable '-v'.*illegal characters"),
        (line([1, 2]).expand_dims("a/b"), {}, "the dimension 'a/b'"),
        (line([1, 2], **{"m/z": 1}), {}, "the attribute 'm/z' of 'v'"),
        (line([1, 2]), {"shards": {"x": 2}}, "'shards' is for Zarr"),
        (line([1, 2]), {"zarr_format": 2}, "'zarr_format' is for Zarr"),
        (line([1, 2]), {"levels": 2}, "'levels' is for Zarr"),
    ],
)
def test_plan_refuses_what_netcdf_cannot_hold(tmp_path, monkeypatch, data, output, said):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(JobRefusedError, match=said):
        plan(netcdf_job(tmp_path, data, ALONG_X, output))
    assert [x.name for x in tmp_path.iterdir()] == ["in.zarr"]


def test_an_output_that_the_input_s_glob_would_match_is_refused(tmp_path):
    climate().to_netcdf(tmp_path / "in.nc")
    with pytest.raises(JobRefusedError, match="would match the input"):
        plan(netcdf_job(tmp_path, tmp_path / "*.nc"))


def test_the_disk_must_hold_the_chunks_and_the_file(tmp_path, monkeypatch):
    job = netcdf_job(tmp_path, climate(100), output={"compressor": "none"})
    room = 100 * 15 * 3 * 4 * 1.5
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (2**30, 0, room))
    with pytest.raises(JobRefusedError, match="chunks and the file made of them"):
        gpubatch.run(job)
