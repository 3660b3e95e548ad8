"""The direct path for NetCDF-4, against the library."""

import os

import fsspec
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from gpubatch.arrays.regions import whole
from gpubatch.arrays.source import fresh
from gpubatch.errors import StoreError
from gpubatch.io.inputs import netcdf_input
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from tests.helpers import assert_same_bits, climate

SHAPE = (5, 7, 9)
MEMORY, URL = fsspec.filesystem("memory"), "memory://chunks/in.nc"


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    monkeypatch.setattr(netcdf_input, "_FEWEST_DIRECT", 0)


def written(path, dtype="f4", rows=SHAPE[0], is_remote=False, **options):
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in zip("tyx", SHAPE, strict=True):
            file.createDimension(dim, size)
        endian = "big" if dtype[0] == ">" else "native"
        variable = file.createGroup("g").createVariable(
            "v", dtype, tuple("tyx"), endian=endian, **options
        )
        variable[:rows] = np.arange(np.prod(SHAPE)).reshape(SHAPE)[:rows] % 101
        variable.set_auto_mask(False)
        expected = variable[:]
    if is_remote:
        MEMORY.pipe(URL, path.read_bytes())
        path = URL
    return open_dataset(Location(str(path), {}), "input", "g").variables["v"].data, expected


@pytest.mark.parametrize("is_remote", [False, pytest.param(True, marks=pytest.mark.slow)])
@given(
    st.sampled_from(["f4", ">f8", "i2", "u1"]),
    st.none() | st.tuples(*(st.integers(1, n) for n in SHAPE)),
    st.fixed_dictionaries(dict.fromkeys(("zlib", "shuffle", "fletcher32"), st.booleans())),
    st.sampled_from([2, 5]),
    st.tuples(*(st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True) for n in SHAPE)),
)
@settings(max_examples=60)
def test_any_region_is_what_the_library_reads(
    tmp_path_factory, is_remote, dtype, chunks, filters, rows, ends
):
    options = {"chunksizes": chunks, **filters} if chunks else {}
    data, expected = written(
        tmp_path_factory.mktemp("a") / "in.nc", dtype, rows, is_remote, **options
    )
    assert (data._chunks is None) == bool(options.get("fletcher32"))
    region = tuple(slice(*sorted(x)) for x in ends)
    np.testing.assert_array_equal(data[region], expected[region])


def test_a_corrupt_chunk_names_its_file(tmp_path):
    data, _ = written(path := tmp_path / "in.nc", zlib=True, chunksizes=(1, 7, 9))
    with path.open("r+b") as file:
        file.seek(data._chunks.starts[3, 0, 0] + 20)
        file.write(b"damage")
    with pytest.raises(StoreError, match=r"in\.nc.*corrupt"):
        data[slice(0, 5), slice(0, 7), slice(0, 9)]


def test_at_a_url_only_the_chunks_that_are_needed_are_fetched(tmp_path, monkeypatch):
    data, _ = written(tmp_path / "in.nc", is_remote=True, zlib=True, chunksizes=(1, 7, 9))
    chunks, asked, fetch = data._chunks, [], MEMORY.cat_file

    def fetch_all_but_the_last(path, start, end):
        asked.append((start, end - start))
        return fetch(path, start, end - (start == chunks.starts[4].item()))

    monkeypatch.setattr(chunks.remote, "cat_file", fetch_all_but_the_last)
    data[slice(1, 3), slice(0, 7), slice(2, 4)]
    assert sorted(asked) == [(chunks.starts[k].item(), chunks.sizes[k].item()) for k in (1, 2)]
    with pytest.raises(StoreError, match=r"in\.nc.*truncated"):
        data[slice(4, 5), slice(0, 7), slice(0, 9)]


def test_the_library_opens_each_file_of_a_glob_once(tmp_path, monkeypatch):
    data, opens, open_file = climate(), [], netcdf_input._open_uncached
    for k in range(6):
        data.isel(time=[k]).drop_vars("crs").to_netcdf(tmp_path / f"{k}.nc")
    monkeypatch.setattr(netcdf_input, "_FEWEST_DIRECT", 2**16)
    monkeypatch.setattr(
        netcdf_input, "_open_uncached", lambda *x, **y: opens.append(x) or open_file(*x, **y)
    )
    with xr.set_options(file_cache_maxsize=2):
        variables = open_dataset(Location(str(tmp_path / "*.nc"), {}), "input").variables
        for name in ("t", "lat", "lat_bnds"):
            np.testing.assert_array_equal(variables[name].read(), data[name])
    assert len(opens) == 6


@pytest.mark.parametrize("contiguous", [False, True])
def test_a_plain_chunk_is_read_into_a_wider_window(tmp_path, rng, contiguous):
    values, path = rng.random((2, 1100, 520), np.float32), tmp_path / "in.nc"
    stored = {"contiguous": True} if contiguous else {"chunksizes": (2, 1100, 520)}
    xr.Dataset({"v": (("t", "y", "x"), values)}).to_netcdf(path, encoding={"v": stored})
    dataset = open_dataset(Location(str(path), {}), "input")
    array, window = dataset.variables["v"].data, np.zeros((2, 1100, 523), np.float32)
    array.read_into(whole(values.shape), window[..., 1:-2], fresh)
    assert_same_bits(window, np.pad(values, [(0, 0), (0, 0), (1, 2)]))
    os.truncate(path, path.stat().st_size - 2**20)
    with pytest.raises(StoreError, match="truncated"):
        array.read_into(whole(values.shape), window[..., 1:-2], fresh)


@pytest.mark.parametrize("options", [{}, {"zlib": True}, {"fletcher32": True}])
@pytest.mark.parametrize("group", ["", "g"])
def test_a_variable_named_as_another_dimension_keeps_its_values(tmp_path, group, options):
    with netCDF4.Dataset(path := tmp_path / "in.nc", "w") as file:
        held = file.createGroup(group) if group else file
        for dim in ("x", "depth"):
            held.createDimension(dim, 4)
        held.createVariable("depth", "f4", ("x",), **options)[:] = [10, 20, 30, 40]
    data = open_dataset(Location(str(path), {}), "input", group).variables["depth"].data
    for each in (data, data.by_library()):
        assert each[whole((4,))].tolist() == [10, 20, 30, 40]
