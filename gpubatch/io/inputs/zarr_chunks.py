"""Reads a Zarr array, a stored object at a time, into memory that the caller owns."""

import errno
import math
import struct
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numcodecs
import numpy as np
from zarr.buffer.cpu import NDBuffer

from gpubatch.arrays import Array, DType, Region, Shape
from gpubatch.arrays.regions import pieces, regular_edges, within
from gpubatch.arrays.source import Scratch, Source, fresh
from gpubatch.arrays.versions import Stamps, mixed
from gpubatch.io.objects import Files, Objects

_V3_COMPRESSORS = {"blosc": numcodecs.Blosc, "zstd": numcodecs.Zstd, "gzip": numcodecs.GZip}
_BLOSC_HEADER = struct.Struct("<4xI4xI")  # the sizes, decoded and stored
_ZSTD_MAGIC, _ZSTD_HEADER_BYTES = b"\x28\xb5\x2f\xfd", 10


class _Plain(NamedTuple):
    """A chunk that is one array and at most one compressor."""

    dtype: DType
    order: Shape  # its dimensions, outermost first
    compressor: Any


class ChunkedArray(Source):
    """A Zarr array whose plain chunks go straight to numcodecs, past Zarr's copies and loop."""

    def __init__(self, array: Any, objects: Objects) -> None:
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.array, self._objects, self._plain = array, objects, _plain_form(array)
        self._unit = array.shards or array.chunks
        self._edges = regular_edges(self.shape, self._unit)
        self.edges = regular_edges(self.shape, self.chunks)
        self._present: Array | None = None

    def expect(self, keys: Container[str]) -> None:
        """Make it an error, and no longer a chunk of fill, if one of these objects goes missing."""
        self._present = self._by_object(keys.__contains__, np.bool_)

    def versions(self, stamps: Stamps) -> Array:
        root = self._objects.location
        found = self._by_object(lambda key: stamps(f"{root}/{key}"), np.uint64)
        sizes = zip(self.grid, self.chunks, self._unit, strict=True)
        found = found[np.ix_(*(np.arange(n) * chunk // unit for n, chunk, unit in sizes))]
        stored_as = self.array.metadata.to_dict() | {"shape": None, "attributes": None}
        return mixed(found, stored_as)

    def _by_object(self, about: Callable[[str], Any], dtype: Any) -> Array:
        grid = [len(along) - 1 for along in self._edges]
        found = np.fromiter((about(self._key(index)) for index in np.ndindex(*grid)), dtype)
        return found.reshape(grid)

    def _key(self, index: Shape) -> str:
        return f"{self.array.path}/{self.array.metadata.encode_chunk_key(index)}".lstrip("/")

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        objects = self._objects
        scratch = fresh if objects.location.is_remote else scratch  # those are read by many threads

        def read(part: tuple[Shape, Region]) -> None:
            index, piece = part
            key, target = self._key(index), out[within(piece, region)]
            how = self._read_plain if self._plain else self._read_with_zarr
            objects.location.attempt(key, lambda: how(key, index, piece, target, scratch))

        for _ in objects.map(read, pieces(region, self._edges)):
            pass

    def _read_with_zarr(
        self, key: str, index: Shape, piece: Region, out: Array, _scratch: Scratch
    ) -> None:
        if out.dtype.kind in "biufc":
            self.array.get_basic_selection(piece, out=NDBuffer.from_numpy_array(out))
        else:
            out[...] = self.array[piece]
        # Zarr reads a shard that is lost or empty as fill.
        was_there = self._present is not None and self._present[index]
        if was_there or isinstance(self._objects, Files):
            if (size := self._objects.size(key)) == 0:
                raise ValueError("it is truncated: it has 0 bytes")
            if size is None and was_there:
                raise _gone()

    def _read_plain(
        self, key: str, index: Shape, piece: Region, out: Array, scratch: Scratch
    ) -> None:
        assert self._plain is not None
        (dtype, order, compressor), objects = self._plain, self._objects
        if isinstance(objects, Files):
            stored = objects.read_into(key, lambda size: scratch("compressed", (size,), np.uint8))
        else:
            stored = objects.get(key)
        if stored is None:
            if self._present is not None and self._present[index]:
                raise _gone()
            out[...] = 0 if self.array.fill_value is None else self.array.fill_value
            return

        shape, out = tuple(self._unit[dim] for dim in order), out.transpose(order)
        if _fills_a_buffer(compressor, stored, math.prod(shape) * dtype.itemsize):
            is_direct = (out.shape, out.dtype) == (shape, dtype) and out.flags.c_contiguous
            chunk = out if is_direct else scratch("chunk", shape, dtype)
            compressor.decode(stored, chunk.reshape(-1))
        else:
            decoded = compressor.decode(stored) if compressor else stored
            chunk = np.frombuffer(decoded, dtype).reshape(shape)
        if chunk is not out:
            stored_at = tuple(
                slice(k * n, k * n + n) for k, n in zip(index, self._unit, strict=True)
            )
            inside = within(piece, stored_at)
            out[...] = chunk[tuple(inside[dim] for dim in order)]


def _gone() -> OSError:
    """The error for a chunk that has vanished, which is retried since a mount may come back."""
    return OSError(errno.ESTALE, "it was there when the job began, but has gone")


def _fills_a_buffer(codec: Any, stored: Any, nbytes: int) -> bool:
    """Whether its header states that size, so that it can be decoded into memory that is kept."""
    if isinstance(codec, numcodecs.Zstd):
        return _zstd_size(bytes(stored[:_ZSTD_HEADER_BYTES])) == nbytes
    if not isinstance(codec, numcodecs.Blosc):
        return False
    # Blosc trusts its header: given a truncated chunk, it reads whatever lies beyond.
    sizes = _BLOSC_HEADER.unpack_from(stored) if len(stored) >= _BLOSC_HEADER.size else None
    if sizes is None or sizes[0] != nbytes or sizes[1] > len(stored):
        raise ValueError(f"it is truncated or corrupt: its {len(stored)} bytes are not one chunk")
    return True


def _zstd_size(header: bytes) -> int | None:
    """That of the content, if a frame with no dictionary states it in four bytes (RFC 8878)."""
    if len(header) < _ZSTD_HEADER_BYTES or not header.startswith(_ZSTD_MAGIC):
        return None
    flags = header[4]
    start = 5 if flags & 0x20 else 6  # after the window's size, unless it is a single segment
    return int.from_bytes(header[start : start + 4], "little") if flags & 0xC3 == 0x80 else None


def _plain_form(array: Any) -> _Plain | None:
    metadata, order = array.metadata, tuple(range(array.ndim))
    if array.dtype.kind not in "biufc":
        return None
    if metadata.zarr_format == 2:
        order = order[::-1] if metadata.order == "F" else order
        return None if metadata.filters else _Plain(array.dtype, order, metadata.compressor)
    codecs = [codec.to_dict() for codec in metadata.codecs]
    if codecs[0]["name"] == "transpose":
        order = tuple(codecs.pop(0)["configuration"]["order"])
    names = [codec["name"] for codec in codecs]
    if names[0] != "bytes" or len(names) > 2 or not set(names[1:]) <= set(_V3_COMPRESSORS):
        return None
    is_big = codecs[0].get("configuration", {}).get("endian") == "big"
    compressor = _V3_COMPRESSORS[names[1]]() if names[1:] else None
    return _Plain(array.dtype.newbyteorder(">" if is_big else "<"), order, compressor)
