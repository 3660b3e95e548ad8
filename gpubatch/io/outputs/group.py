"""An output's arrays and their stored objects, in any format. It stores nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType, Region, Shape
from gpubatch.arrays.regions import contiguous_chunks, pieces, regular_edges, whole
from gpubatch.cf.variable import Variable

_MOST_CHUNK_BYTES = 2**30  # Blosc takes under twice this


class Header(NamedTuple):
    name: str
    dims: tuple[str, ...]
    shape: Shape
    dtype: DType
    attrs: Mapping[str, Any]


class OutputArray(ABC):
    """Encodes an output array. Its `unit` is what one object holds: a shard, or else a chunk."""

    def __init__(self, header: Header, chunks: Shape, unit: Shape) -> None:
        self.name, self.dims, self.shape, self.dtype, self.attrs = header
        self.chunks, self.unit = chunks, unit
        self._edges = regular_edges(self.shape, unit)

    def objects(self, region: Region | None = None) -> Iterator[tuple[str, Region]]:
        """The key and the region of each stored object, in C order."""
        for index, piece in pieces(whole(self.shape) if region is None else region, self._edges):
            yield f"{self.name}/{self._key(index)}", piece

    @abstractmethod
    def encode(self, values: Array) -> bytes: ...

    @abstractmethod
    def _key(self, index: Shape) -> str: ...

    def _flat(self, values: Array, fill: Any) -> Array:
        """A whole unit, little-endian. The fill is what shows if the array is ever enlarged."""
        if values.shape != self.unit:
            padded = np.zeros(self.unit, self.dtype)
            if fill is not None:
                padded[...] = fill
            padded[whole(values.shape)], values = values, padded
        return np.ascontiguousarray(values, self.dtype.newbyteorder("<")).reshape(-1)


class OutputGroup(ABC):
    def __init__(self) -> None:
        self.arrays: dict[str, OutputArray] = {}
        self._copied: dict[str, Variable] = {}

    @abstractmethod
    def create(self, header: Header, chunks: Shape, shards: Shape | None = None) -> None: ...

    @abstractmethod
    def documents(self) -> dict[str, bytes]:
        """Its metadata, by key."""

    def copy(self, variable: Variable, chunks: Shape | None = None) -> None:
        """Add a variable as it is stored."""
        shape, dtype = variable.shape, variable.data.dtype
        dtype = dtype.newbyteorder("=") if variable.is_numeric else dtype
        header = Header(variable.name, variable.dims, shape, dtype, variable.attrs)
        self._copied[variable.name] = variable
        self.create(header, chunks or _chunks_for_copy(variable))

    def copied_chunks(self) -> dict[str, Callable[[], bytes]]:
        """A function for each chunk of the copied variables, by key, that reads and encodes it."""

        def content(variable: Variable, region: Region) -> bytes:
            return self.arrays[variable.name].encode(np.asarray(variable.data[region]))

        return {
            key: partial(content, variable, region)
            for variable in self._copied.values()
            for key, region in self.arrays[variable.name].objects()
        }


def _chunks_for_copy(variable: Variable) -> Shape:
    """Contiguous ones, unless those would decode each stored chunk several times."""
    chunks = contiguous_chunks(variable.shape, variable.data.dtype.itemsize)
    is_cut = any(ours < theirs for ours, theirs in zip(chunks, variable.chunks, strict=True))
    if not is_cut or variable.is_in_memory or variable.chunk_bytes > _MOST_CHUNK_BYTES:
        return chunks
    grid = tuple(len(along) - 1 for along in variable.edges)
    together = zip(
        contiguous_chunks(grid, variable.chunk_bytes), variable.chunks, variable.shape, strict=True
    )
    return tuple(min(count * chunk, size) for count, chunk, size in together)
