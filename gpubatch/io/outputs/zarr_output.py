"""Lays out a Zarr group that xarray opens, and encodes its objects. It stores nothing."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, ZstdCodec
from zarr.storage import MemoryStore, StorePath

from gpubatch.arrays import Array, DType, Region, Shape
from gpubatch.arrays.regions import contiguous_chunks, pieces, regular_edges, whole
from gpubatch.cf.variable import Variable
from gpubatch.io.fill_values import encode_fill
from gpubatch.io.inputs.zarr_input import V2_DIMS

# In the order of writing: a Zarr v2 array or group opens only once its attributes are there.
METADATA = (".zattrs", ".zmetadata", ".zarray", ".zgroup", "zarr.json")

_MOST_CHUNK_BYTES = 2**30  # Blosc takes under twice this
_COMPRESSORS: dict[str, dict[int, Any]] = {
    "lz4": {
        2: numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE),
        3: BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
    },
    "zstd": {2: numcodecs.Zstd(), 3: ZstdCodec()},
    "none": {2: None, 3: None},
}


class Header(NamedTuple):
    name: str
    dims: tuple[str, ...]
    shape: Shape
    dtype: DType
    attrs: Mapping[str, Any]


class OutputArray:
    """Encodes an output array. Its `unit` is what one object holds: a shard, or else a chunk."""

    def __init__(self, array: Any, compressor: Any) -> None:
        self.name, self.shape, self.dtype = array.path, array.shape, array.dtype
        self.chunks, self.unit = array.chunks, array.shards or array.chunks
        self._metadata, self._compressor = array.metadata, compressor
        self._is_plain = self.dtype.kind in "biufc" and not array.shards
        self.attrs = array.metadata.attributes
        self._edges = regular_edges(self.shape, self.unit)

    def objects(self, region: Region | None = None) -> Iterator[tuple[str, Region]]:
        """The key and the region of each stored object, in C order."""
        for index, piece in pieces(whole(self.shape) if region is None else region, self._edges):
            yield f"{self.name}/{self._metadata.encode_chunk_key(index)}", piece

    def encode(self, values: Array) -> bytes:
        if not self._is_plain:
            return self._encode_with_zarr(values)
        if values.shape != self.unit:
            padded = np.zeros(self.unit, self.dtype)
            # With the fill value, which is what shows if the array is ever enlarged.
            padded[...] = 0 if self._metadata.fill_value is None else self._metadata.fill_value
            padded[whole(values.shape)], values = values, padded
        flat = np.ascontiguousarray(values, self.dtype.newbyteorder("<")).reshape(-1)
        return bytes(self._compressor.encode(flat)) if self._compressor else flat.tobytes()

    def _encode_with_zarr(self, values: Array) -> bytes:
        held: dict[str, Any] = {}
        config: Any = {"write_empty_chunks": True}
        array = zarr.Array(zarr.AsyncArray(self._metadata, StorePath(MemoryStore(held)), config))
        array[whole(values.shape)] = values
        (stored,) = held.values()
        return bytes(stored.to_bytes())


class OutputGroup:
    def __init__(self, attrs: Mapping[str, Any], version: int = 3, compressor: str = "lz4") -> None:
        self.arrays: dict[str, OutputArray] = {}
        self._compressors = _COMPRESSORS[compressor]
        self._version: Literal[2, 3] = 2 if version == 2 else 3
        self._copied: list[Variable] = []
        self._documents: dict[str, Any] = {}
        self._skeleton = MemoryStore(self._documents)
        self._group = zarr.create_group(
            self._skeleton, zarr_format=self._version, attributes=dict(attrs)
        )

    def create(self, header: Header, chunks: Shape, shards: Shape | None = None) -> None:
        name, dims, shape, dtype, attrs = header
        attrs, fill = dict(attrs), np.nan if dtype.kind in "fc" else None
        if self._version == 2:
            attrs[V2_DIMS], fill = list(dims), attrs.pop("_FillValue", fill)
        elif "_FillValue" in attrs:
            attrs["_FillValue"] = encode_fill(attrs["_FillValue"], dtype)
        # Zarr warns that fixed-width text has no specification; the input already holds it.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            array = self._group.create_array(
                name,
                shape=shape,
                dtype=dtype,
                chunks=chunks,
                shards=shards,
                dimension_names=dims if self._version == 3 else None,
                attributes=attrs,
                fill_value=fill,
                compressors=self._compressors[self._version],
            )
        self.arrays[name] = OutputArray(array, self._compressors[2])

    def copy(self, variable: Variable, chunks: Shape | None = None) -> None:
        """Add a variable as it is stored."""
        shape, dtype = variable.shape, variable.data.dtype
        dtype = dtype.newbyteorder("=") if variable.is_numeric else dtype
        header = Header(variable.name, variable.dims, shape, dtype, variable.attrs)
        self.create(header, chunks or _chunks_for_copy(variable))
        self._copied.append(variable)

    def copied_chunks(self) -> dict[str, Callable[[], bytes]]:
        """A function for each chunk of the copied variables, by key, that reads and encodes it."""

        def content(variable: Variable, region: Region) -> bytes:
            return self.arrays[variable.name].encode(np.asarray(variable.data[region]))

        return {
            key: partial(content, variable, region)
            for variable in self._copied
            for key, region in self.arrays[variable.name].objects()
        }

    def documents(self) -> dict[str, bytes]:
        # xarray warns about a store without consolidated metadata, and Zarr about one with it.
        with warnings.catch_warnings(action="ignore", category=Warning):
            zarr.consolidate_metadata(self._skeleton)
        return {key: content.to_bytes() for key, content in self._documents.items()}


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


def metadata_in(keys: Iterable[str]) -> list[list[str]]:
    """The keys that are metadata, grouped in the order of writing: the group's come last."""
    stages = defaultdict(list)
    for key in keys:
        folder, _, name = key.rpartition("/")
        if name in METADATA:
            stages[not folder, METADATA.index(name)].append(key)
    return [stages[stage] for stage in sorted(stages)]
