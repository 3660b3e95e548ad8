"""Lays out a Zarr group that xarray opens. Its metadata is written last, so a part never opens."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numcodecs
import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.codecs import BloscCodec, ZstdCodec
from zarr.core.sync import sync
from zarr.storage import MemoryStore, StorePath

from gpubatch.kernels.geometry import Shape
from gpubatch.kernels.methods import DType
from gpubatch.labels.arrays import slab_chunks
from gpubatch.labels.variable import Variable
from gpubatch.planning.blocks import block_indices, block_region
from gpubatch.storage.fill_values import encode_fill
from gpubatch.storage.zarr_input import V2_DIMS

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


class OutputGroup:
    def __init__(
        self, store: Store, attrs: Mapping[str, Any], version: int = 3, compressor: str = "lz4"
    ) -> None:
        self._store, self._compressor = store, _COMPRESSORS[compressor][version]
        self._version: Literal[2, 3] = 2 if version == 2 else 3
        self._documents: dict[str, Any] = {}
        self._skeleton = MemoryStore(self._documents)
        self._group = zarr.create_group(
            self._skeleton, zarr_format=self._version, attributes=dict(attrs)
        )

    def create(self, header: Header, chunks: Shape, shards: Shape | None = None) -> Any:
        """An array whose chunks go to the store, and whose metadata waits for `finish`."""
        name, dims, shape, dtype, attrs = header
        attrs, fill = dict(attrs), np.nan if dtype.kind in "fc" else None
        if self._version == 2:
            attrs[V2_DIMS], fill = list(dims), attrs.pop("_FillValue", fill)
        elif "_FillValue" in attrs:
            attrs["_FillValue"] = encode_fill(attrs["_FillValue"], dtype)
        # Zarr warns that fixed-width text has no specification; the input already holds it.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            outline = self._group.create_array(
                name,
                shape=shape,
                dtype=dtype,
                chunks=chunks,
                shards=shards,
                dimension_names=dims if self._version == 3 else None,
                attributes=attrs,
                fill_value=fill,
                compressors=self._compressor,
            )
        # Looking for a chunk that holds only fill costs more than compressing it.
        config: Any = {"write_empty_chunks": True}
        return zarr.Array(zarr.AsyncArray(outline.metadata, StorePath(self._store, name), config))

    def copy(self, variable: Variable, chunks: Shape | None = None) -> None:
        """Write a variable as it is stored, a chunk at a time."""
        shape, dtype = variable.shape, variable.data.dtype
        dtype = dtype.newbyteorder("=") if variable.is_numeric else dtype
        chunks = chunks or slab_chunks(shape, dtype.itemsize)
        array = self.create(
            Header(variable.name, variable.dims, shape, dtype, variable.attrs), chunks
        )
        for index in block_indices(shape, chunks):
            region = block_region(shape, chunks, index)
            array[region] = np.asarray(variable.data[region])

    def finish(self) -> None:
        # xarray warns about a store without consolidated metadata, and Zarr about one with it.
        with warnings.catch_warnings(action="ignore", category=Warning):
            zarr.consolidate_metadata(self._skeleton)
        for key in sorted(self._documents, key=lambda key: "/" not in key):
            sync(self._store.set(key, self._documents[key]))
