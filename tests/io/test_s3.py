"""URLs, against an S3 server on loopback."""

import json

import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.errors import JobRefusedError
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from tests.helpers import REGRID, assert_same_bits, climate, save
from tests.s3 import SECRET

s3fs = pytest.importorskip("s3fs")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("s3")]


@pytest.fixture
def options(s3_options):
    return s3_options


@pytest.fixture
def bucket(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    filesystem = s3fs.S3FileSystem(**options, use_listings_cache=False)
    filesystem.mkdir("data")
    filesystem.put(
        save(climate(), tmp_path / "in.zarr", {"time": 2}), "data/in.zarr", recursive=True
    )
    yield filesystem
    filesystem.rm("data", recursive=True)


def job(options, source="in.zarr", target="out.zarr", axes=REGRID, **keys):
    return {
        "input": {"path": f"s3://data/{source}", "storage_options": options},
        "output": {"path": f"s3://data/{target}", "storage_options": options},
        "axes": axes,
        "cluster": {"device": "cpu", **keys},
    }


def read(options):
    return xr.open_zarr(
        "s3://data/out.zarr", storage_options=options | {"use_listings_cache": False}
    ).load()


def test_from_s3_to_s3_with_no_secret_kept(bucket, options, tmp_path):
    summary = gpubatch.run(job(options, workers=2), report=tmp_path / "report.html")
    result = read(options)
    xr.testing.assert_identical(result.t, gpubatch.interp(climate(), REGRID).t)
    assert (
        SECRET
        not in json.dumps(summary) + str(result.attrs) + (tmp_path / "report.html").read_text()
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.zarr", "report.html"]


def test_netcdf_and_npy(bucket, options, tmp_path):
    for half in (0, 3):
        climate().isel(time=slice(half, half + 3)).to_netcdf(tmp_path / f"{half}.nc")
        bucket.put(str(tmp_path / f"{half}.nc"), f"data/{half}.nc")
    gpubatch.run(job(options, "*.nc", workers=2))
    assert gpubatch.run(job(options, "*.nc"))["already_finished"]
    xr.testing.assert_identical(read(options).t, gpubatch.interp(climate(), REGRID).t)

    np.save(tmp_path / "in.npy", climate().t.values)
    bucket.put(str(tmp_path / "in.npy"), "data/in.npy")
    gpubatch.run(job(options, "in.npy", axes={0: {"to": [0.5]}}), overwrite=True)
    assert list(read(options).data_vars) == ["values"]
    assert_same_bits(
        read(options)["values"].values, gpubatch.approx1(climate().t.values, [0.5], axis=0)
    )


def test_netcdf_4_chunks_by_byte_range(bucket, options, tmp_path, rng):
    data = xr.Dataset({"v": (("t", "x"), rng.random((6, 2**14)))})
    data.to_netcdf(tmp_path / "in.nc", encoding={"v": {"zlib": True, "chunksizes": (1, 2**14)}})
    bucket.put(str(tmp_path / "in.nc"), "data/in.nc")
    location = Location("s3://data/*.nc", options)
    assert open_dataset(location, "input.path").variables["v"].data._chunks.starts.min() > 0
    axes = {"t": {"to": [0.5, 4.25]}}
    gpubatch.run(job(options, "*.nc", axes=axes, workers=2))
    assert_same_bits(read(options).v.values, gpubatch.interp(data, axes).v.values)


def test_only_our_own_output_is_replaced_and_only_when_asked(bucket, options):
    gpubatch.run(job(options))
    with pytest.raises(JobRefusedError, match="--overwrite"):
        gpubatch.run(job(options, axes={"lat": {"to": [30]}}))
    bucket.pipe("data/notes/a.txt", b"mine")
    for target in ("notes", "notes/a.txt", "in.zarr", ""):
        with pytest.raises(JobRefusedError, match=r"never replaced|overlaps"):
            gpubatch.run(job(options, target=target), overwrite=True)
    assert bucket.cat("data/notes/a.txt") == b"mine"
