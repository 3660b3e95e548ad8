"""The short paths for reading and writing plain chunks, against Zarr's own."""

import tempfile

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

from gpubatch.errors import JobRefusedError, StoreError
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from gpubatch.io.objects import Files
from gpubatch.io.outputs.group import Header
from gpubatch.io.outputs.zarr_output import ZarrGroup
from tests.helpers import assert_same_bits

DTYPES = st.sampled_from(["?", "u1", "i2", "f2", "f4", "f8", "c8"])
SIZES = st.integers(1, 7)


def opened(path):
    return open_dataset(Location(str(path), {}), "input.path").variables["values"].data


@st.composite
def encodings(draw, rank, dtype, chunks):
    order = draw(st.sampled_from("<>"))
    if draw(st.booleans()):
        compressors = [None, numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.LZ4()]
        return {
            "zarr_format": 2,
            "dtype": order + dtype,
            "order": draw(st.sampled_from("CF")),
            "compressors": draw(st.sampled_from(compressors)),
            "filters": draw(st.sampled_from([None, None, [numcodecs.Shuffle(1)]])),
        }
    compressors = [None, BloscCodec(), ZstdCodec(), GzipCodec(), [ZstdCodec(), Crc32cCodec()]]
    transpose = TransposeCodec(order=draw(st.permutations(range(rank))))
    shards = tuple(size * draw(st.integers(1, 3)) for size in chunks)
    return {
        "dtype": dtype,
        "serializer": BytesCodec(endian="big" if order == ">" else "little"),
        "compressors": draw(st.sampled_from(compressors)),
        "filters": draw(st.sampled_from([None, [transpose]])) if rank else None,
        "shards": draw(st.sampled_from([None, shards])) if rank else None,
        "chunk_key_encoding": {"name": "default", "separator": draw(st.sampled_from("./"))},
    }


def regions(shape):
    ends = [st.lists(st.integers(0, size), min_size=2, max_size=2).map(sorted) for size in shape]
    return st.tuples(*(x.map(lambda pair: slice(*pair)) for x in ends))


@settings(max_examples=150)
@given(st.data(), st.lists(st.tuples(SIZES, SIZES), max_size=3), DTYPES)
def test_any_region_reads_as_zarr_reads_it(data, sizes, dtype):
    shape, chunks = (tuple(x[k] for x in sizes) for k in (0, 1))
    keys = data.draw(encodings(len(shape), dtype, chunks))
    with tempfile.TemporaryDirectory() as folder:
        array = zarr.create_array(folder, shape=shape, chunks=chunks, fill_value=1, **keys)
        written = data.draw(st.just((slice(None),) * len(shape)) | regions(shape))
        array[written] = np.random.default_rng(0).integers(0, 99, shape).astype(dtype)[written]
        for region in (data.draw(regions(shape)), tuple(slice(0, size) for size in shape)):
            np.testing.assert_array_equal(opened(folder)[region], array[region])


@settings(max_examples=60)
@given(st.data(), st.lists(st.tuples(SIZES, SIZES), max_size=3), DTYPES)
def test_zarr_reads_what_is_encoded(data, sizes, dtype):
    shape, chunks = (tuple(x[k] for x in sizes) for k in (0, 1))
    version, compressor = (
        data.draw(st.sampled_from([2, 3])),
        st.sampled_from(["lz4", "zstd", "none"]),
    )
    is_sharded = version == 3 and shape and data.draw(st.booleans())
    values = np.random.default_rng(0).integers(0, 99, shape).astype(dtype)
    group = ZarrGroup({}, version, data.draw(compressor))
    header = Header("v", tuple("abc"[: len(shape)]), shape, values.dtype, {})
    group.create(header, chunks, tuple(2 * x for x in chunks) if is_sharded else None)
    array = group.arrays["v"]
    stored = {key: array.encode(np.asarray(values[at])) for key, at in array.objects()}
    with tempfile.TemporaryDirectory() as folder:
        for key, content in (stored | group.documents()).items():
            Files(Location(folder, {})).put(key, content)
        assert_same_bits(np.asarray(zarr.open_array(folder, path="v")[...]), np.asarray(values))


@pytest.mark.parametrize("compressor", [BloscCodec(), ZstdCodec(), GzipCodec(), None])
@pytest.mark.parametrize("kept", [0, 10, -1])
def test_a_truncated_chunk_is_an_error(tmp_path, rng, compressor, kept):
    noise = rng.integers(0, 2**32, 4000, np.uint32)  # Blosc stores it as it is, and checks nothing
    zarr.create_array(tmp_path, data=noise, chunks=(2000,), compressors=compressor)
    (tmp_path / "c/1").write_bytes((tmp_path / "c/1").read_bytes()[:kept])
    with pytest.raises(StoreError, match="c/1: "):
        opened(tmp_path)[(slice(0, 4000),)]


@pytest.mark.parametrize("size", [20_000, 600_000])  # with and without a window in the header
def test_a_large_zstd_chunk_must_have_its_own_size(tmp_path, rng, size):
    noise = rng.integers(0, 2**20, size, np.uint32)
    zarr.create_array(tmp_path, data=noise, chunks=(size,), compressors=ZstdCodec())
    assert opened(tmp_path)[(slice(0, size),)].tobytes() == noise.tobytes()
    whole, encode = (tmp_path / "c/0").read_bytes(), numcodecs.Zstd().encode
    for content in (whole[:-9], encode(noise[1:]), encode(np.r_[noise, noise[:1]]), whole * 2):
        (tmp_path / "c/0").write_bytes(content)
        with pytest.raises(StoreError, match="c/0: "):
            opened(tmp_path)[(slice(0, size),)]


def test_a_pickled_array_is_not_read(tmp_path):
    zarr.create_array(tmp_path, shape=3, dtype="f4", zarr_format=2, compressors={"id": "pickle"})
    with pytest.raises(JobRefusedError, match="pickle"):
        opened(tmp_path)
