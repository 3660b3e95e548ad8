"""Lays out a Zarr group that xarray opens, and encodes its objects. It stores nothing."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, ZstdCodec
from zarr.storage import MemoryStore, StorePath

from gpubatch.arrays import Array, Shape
from gpubatch.arrays.regions import whole
from gpubatch.io.fill_values import encode_fill
from gpubatch.io.inputs.zarr_input import V2_DIMS
from gpubatch.io.outputs.group import Header, OutputArray, OutputGroup

# In the order of writing: a Zarr v2 array or group opens only once its attributes are there.
METADATA = (".zattrs", ".zmetadata", ".zarray", ".zgroup", "zarr.json")

_COMPRESSORS: dict[str, dict[int, Any]] = {
    "lz4": {
        2: numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE),
        3: BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
    },
    "zstd": {2: numcodecs.Zstd(), 3: ZstdCodec()},
    "none": {2: None, 3: None},
}


class ZarrArray(OutputArray):
    def __init__(self, array: Any, dims: tuple[str, ...], compressor: Any) -> None:
        header = Header(array.path, dims, array.shape, array.dtype, array.metadata.attributes)
        super().__init__(header, array.chunks, array.shards or array.chunks)
        self._metadata, self._compressor = array.metadata, compressor
        self._is_plain = self.dtype.kind in "biufc" and not array.shards

    def encode(self, values: Array) -> bytes:
        if not self._is_plain:
            return self._encode_with_zarr(values)
        flat = self._flat(values, self._metadata.fill_value)
        return bytes(self._compressor.encode(flat)) if self._compressor else flat.tobytes()

    def _key(self, index: Shape) -> str:
        return str(self._metadata.encode_chunk_key(index))

    def _encode_with_zarr(self, values: Array) -> bytes:
        held: dict[str, Any] = {}
        config: Any = {"write_empty_chunks": True}
        array = zarr.Array(zarr.AsyncArray(self._metadata, StorePath(MemoryStore(held)), config))
        array[whole(values.shape)] = values
        (stored,) = held.values()
        return bytes(stored.to_bytes())


class ZarrGroup(OutputGroup):
    def __init__(self, attrs: Mapping[str, Any], version: int = 3, compressor: str = "lz4") -> None:
        super().__init__()
        self._compressors = _COMPRESSORS[compressor]
        self._version: Literal[2, 3] = 2 if version == 2 else 3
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
        self.arrays[name] = ZarrArray(array, dims, self._compressors[2])

    def documents(self) -> dict[str, bytes]:
        # xarray warns about a store without consolidated metadata, and Zarr about one with it.
        with warnings.catch_warnings(action="ignore", category=Warning):
            zarr.consolidate_metadata(self._skeleton)
        return {key: content.to_bytes() for key, content in self._documents.items()}


def metadata_in(keys: Iterable[str]) -> list[list[str]]:
    """The keys that are metadata, grouped in the order of writing: the group's come last."""
    stages = defaultdict(list)
    for key in keys:
        folder, _, name = key.rpartition("/")
        if name in METADATA:
            stages[not folder, METADATA.index(name)].append(key)
    return [stages[stage] for stage in sorted(stages)]
