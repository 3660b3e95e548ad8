"""Reads the chunks of a NetCDF-4 variable without the library, which has one lock."""

import itertools
import math
import os
import posixpath
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import deflate
import numpy as np

from gpubatch.arrays import Array, DType, Edges, Region, Shape
from gpubatch.arrays.regions import cell, shape_of, within
from gpubatch.arrays.source import Scratch
from gpubatch.io.shuffle import unshuffle

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for its filters
_INDEX_BYTES = 2**14  # asked for at a time: the list of chunks lies in small pieces among them
_BESIDE_A_DIMENSION = "_nc4_non_coord_"  # before the name of a variable, if a dimension has it too
_SHORTEST_ROW = 2048  # bytes, that repay Python's time for a buffer
_MOST_BUFFERS = 1024  # that the system fills in one call
_KNOWN = ((), (_DEFLATE,), (_SHUFFLE,), (_SHUFFLE, _DEFLATE))


class Hdf5Chunks(NamedTuple):
    """Where each chunk between `edges` starts in its file, and its size; -1 where unknown."""

    path: str
    remote: Any  # its fsspec file system, unless it is on a disk
    dtype: DType
    edges: Edges
    padded: Shape | None  # the shape that every chunk is stored in, unless the array is contiguous
    filters: tuple[int, ...]
    starts: Array
    sizes: Array

    @classmethod
    def find(cls, path: str, remote: Any, name: str, dtype: DType, edges: Edges) -> Self | None:
        """None for whatever only the library can read."""
        import h5py

        if not (remote or h5py.is_hdf5(path)):
            return None
        shape, grid = tuple(int(x[-1]) for x in edges), [len(x) - 1 for x in edges]
        with (
            remote.open(path, block_size=_INDEX_BYTES) if remote else nullcontext(path) as source,
            h5py.File(source, "r", locking=False) as file,
        ):
            # h5py's high-level objects would take longer than opening the file.
            group, _, own = name.rpartition("/")
            links = (posixpath.join(group, x + own).encode() for x in (_BESIDE_A_DIMENSION, ""))
            array: Any = next((h5py.h5o.open(file.id, x) for x in links if x in file.id), None)
            if getattr(array, "shape", None) != shape or array.fileno != file.id.fileno:
                return None
            stored, settings = array.dtype, array.get_create_plist()
            filters = tuple(settings.get_filter(k)[0] for k in range(settings.get_nfilters()))
            if stored.newbyteorder("=") != dtype.newbyteorder("=") or filters not in _KNOWN:
                return None
            if file.userblock_size:
                return None
            chunks = settings.get_chunk() if settings.get_layout() == h5py.h5d.CHUNKED else None
            starts, sizes = np.full((2, *grid), -1)
            if chunks:
                array.chunk_iter(partial(_note, chunks, starts, sizes))
            elif (offset := array.get_offset()) is not None:
                corners = np.ravel_multi_index(np.ix_(*(x[:-1] for x in edges)), shape)
                starts = offset + dtype.itemsize * corners
                sizes = dtype.itemsize * math.prod(np.ix_(*map(np.diff, edges)))
            return cls(path, remote, stored, edges, chunks, filters, starts, np.asarray(sizes))

    def read_into(self, index: Shape, piece: Region, out: Array, scratch: Scratch) -> None:
        region = cell(self.edges, index)
        shape, size = self.padded or shape_of(region), int(self.sizes[index])
        is_whole = (out.shape, out.dtype) == (shape, self.dtype)
        is_direct = is_whole and out.flags.c_contiguous
        if is_whole and not (is_direct or self.filters or self.remote) and _has_long_rows(out):
            return _read_rows(self.path, int(self.starts[index]), out)
        chunk = out if is_direct else scratch("chunk", shape, self.dtype)
        flat = chunk.reshape(-1).view(np.uint8)
        start = int(self.starts[index])
        if self.remote:
            content = self.remote.cat_file(self.path, start=start, end=start + size)
            stored: Any = np.frombuffer(content, np.uint8)
            count = stored.size
        else:
            stored = scratch("compressed", (size,), np.uint8) if self.filters else flat
            with Path(self.path).open("rb") as file:
                file.seek(start)
                count = file.readinto(stored)
        if count != size:
            raise ValueError("it is truncated")
        if _DEFLATE in self.filters:
            try:
                stored = np.frombuffer(deflate.zlib_decompress(stored, flat.size), np.uint8)
            except deflate.DeflateError:
                raise ValueError("a chunk is corrupt") from None
        if stored.size != flat.size:
            raise ValueError("a chunk is corrupt")
        if _SHUFFLE in self.filters and self.dtype.itemsize > 1:
            unshuffle(stored, self.dtype.itemsize, flat)
        elif stored is not flat:
            flat[...] = stored
        if not is_direct:
            out[...] = chunk[within(piece, region)]


def _has_long_rows(out: Array) -> bool:
    return out.strides[-1] == out.itemsize and out.shape[-1] * out.itemsize >= _SHORTEST_ROW


def _read_rows(path: str, start: int, out: Array) -> None:
    """Straight into a window that is wider than the chunk, as it is round a period."""
    planes = (out[index] for index in np.ndindex(out.shape[:-2]))
    with Path(path).open("rb", buffering=0) as file:
        for rows in itertools.batched(itertools.chain(*planes), _MOST_BUFFERS):
            if os.preadv(file.fileno(), rows, start) != (size := len(rows) * rows[0].nbytes):
                raise ValueError("it is truncated")
            start += size


def _note(chunks: Shape, starts: Array, sizes: Array, found: Any) -> None:
    """A chunk that skipped a filter is left to the library."""
    index = tuple(at // size for at, size in zip(found.chunk_offset, chunks, strict=True))
    if not found.filter_mask and all(k < n for k, n in zip(index, starts.shape, strict=True)):
        starts[index], sizes[index] = found.byte_offset, found.size
