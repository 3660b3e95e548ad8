"""Damaged input is an error that names the file, and is never read as zeros or as fill."""

import shutil

import netCDF4
import numpy as np
import pytest
import zarr

import gpubatch
from gpubatch.errors import GpubatchError
from gpubatch.io.inputs import netcdf_input
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from tests.helpers import climate, job_for, save

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize(("records", "types"), [(0, "f4"), (3, "i2"), (3, "i1 i2 f8"), (3, "")])
def test_a_classic_file_at_a_url_reads_as_the_library_reads_it(tmp_path, rng, kind, records, types):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=kind) as file:
        file.setncatts({"title": "odd", "numbers": np.int16([1, 2, 3])})
        file.createDimension("time", None), file.createDimension("x", 3)
        file.createDimension("letter", 2)
        file.createVariable("scalar", "f8")[...] = 1
        file.createVariable("name", "S1", ["x", "letter"])[:] = [[b"a", b"b"]] * 2 + [[b"c", b""]]
        file.createVariable("fixed", "i2", ["x"], fill_value=7)[:] = 1
        for name in types.split():
            values = rng.integers(9, size=(records, 3))
            file.createVariable(name, name, ["time", "x"])[:records] = values
    ours, theirs = (open_dataset(Location(x, {}), "") for x in (f"local://{path}", str(path)))
    assert (ours.attrs, ours.variables.keys()) == (theirs.attrs, theirs.variables.keys())
    for x, y in ((x, theirs.variables[name]) for name, x in ours.variables.items()):
        assert (x.dims, x.attrs, x.default_fill) == (y.dims, y.attrs, y.default_fill)
        np.testing.assert_array_equal(x.read(), y.read(), strict=True)


@pytest.mark.parametrize("pattern", ["b.nc", "*.nc"])
@pytest.mark.parametrize("damage", [*CLASSIC, "NETCDF4", "header", "link"])
def test_a_damaged_netcdf_file(tmp_path, damage, pattern):
    kind = damage.removesuffix("_OFFSET") if "NETCDF" in damage else CLASSIC[0]
    for name, times in (("a.nc", [0, 1]), ("b.nc", [2, 3])):
        part = climate().isel(time=times)
        part.to_netcdf(tmp_path / name, format=kind, engine="netcdf4", unlimited_dims=["time"])
    content = (path := tmp_path / "b.nc").read_bytes()
    path.write_bytes(content[: 60 if damage == "header" else -8])
    if damage == "link":
        path.unlink()
        path.symlink_to(tmp_path / "gone")
    with pytest.raises(GpubatchError, match=r"/(b\.nc|gone)"):
        gpubatch.open(job_for(tmp_path, tmp_path / pattern)).load()


@pytest.mark.parametrize("form", ["plain", "raw", "shards"])
@pytest.mark.parametrize(
    "damage", ["link t/c/1/0/0", "link t/c/1", "link t", "empty t/c/1/0/0", "cut t/c/1/0/0"]
)
def test_a_damaged_zarr_object(tmp_path, form, damage):
    data, (how, key) = climate(), damage.split()
    source = save(data.assign(u=data.t), tmp_path / "in.zarr")
    keys = {"plain": {}, "raw": {"compressors": None}, "shards": {"shards": (2, 7, 9)}}[form]
    keys |= {"chunks": (1, 7, 9), "dimension_names": data.t.dims, "overwrite": True}
    zarr.create_array(f"{source}/t", data=data.t.values, **keys)
    path = tmp_path / "in.zarr" / key
    if how == "link":
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        path.symlink_to(tmp_path / "gone")
    else:
        path.write_bytes(path.read_bytes()[: 0 if how == "empty" else -9])
    with pytest.raises(GpubatchError, match=rf"in\.zarr/{key}: "):
        gpubatch.open(job_for(tmp_path, source)).load()


def test_the_netcdf_library_keeps_no_chunks(tmp_path, monkeypatch):
    """By default it would keep 64 MiB for each variable of each file."""
    climate().to_netcdf(tmp_path / "in.nc", encoding={"t": {"zlib": True}})
    opened, real = [], netcdf_input._open_uncached
    monkeypatch.setattr(
        netcdf_input, "_open_uncached", lambda *x, mode: opened.append(real(*x, mode)) or opened[-1]
    )
    result = gpubatch.open(job_for(tmp_path, tmp_path / "in.nc"))
    assert result.t.notnull().any()
    assert {file["t"].get_var_chunk_cache()[0] for file in opened} == {0}
