"""Lays out the output as a Zarr v3 group that xarray opens."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

from gpubatch.kernels.geometry import Shape
from gpubatch.kernels.methods import DType
from gpubatch.labels.fields import Field
from gpubatch.labels.variable import Variable
from gpubatch.storage.fill_values import encode_fill

_COMPRESSORS = {
    "lz4": BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
    "zstd": ZstdCodec(),
    "none": None,
}


def create_field(group: zarr.Group, field: Field, chunks: Shape, compressor: str) -> Any:
    dtype = field.interpolation.dtype
    return _create(
        group, field.name, field.dims, field.shape, dtype, field.attrs, chunks, compressor
    )


def write_variable(group: zarr.Group, variable: Variable, chunks: Shape | None = None) -> None:
    """Copy a variable as it is stored."""
    data = np.asarray(variable.data[...])
    chunks = chunks or tuple(max(size, 1) for size in data.shape)
    dtype = variable.data.dtype
    dtype = dtype.newbyteorder("=") if variable.is_numeric else dtype
    array = _create(group, variable.name, variable.dims, data.shape, dtype, variable.attrs, chunks)
    array[...] = data


def consolidate(path: Path) -> None:
    """xarray warns about a store without consolidated metadata, and Zarr about one with it."""
    with warnings.catch_warnings(action="ignore", category=Warning):
        zarr.consolidate_metadata(path)


def _create(
    group: zarr.Group,
    name: str,
    dims: tuple[str, ...],
    shape: Shape,
    dtype: DType,
    attrs: Mapping[str, Any],
    chunks: Shape,
    compressor: str = "lz4",
) -> Any:
    attrs = dict(attrs)
    if "_FillValue" in attrs:
        attrs["_FillValue"] = encode_fill(attrs["_FillValue"], dtype)
    # Zarr warns that fixed-width text has no specification; the input already holds it.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return group.create_array(
            name,
            shape=shape,
            dtype=dtype,
            chunks=chunks,
            dimension_names=dims,
            attributes=attrs,
            fill_value=np.nan if dtype.kind in "fc" else None,
            compressors=_COMPRESSORS[compressor],
            # Looking for a chunk that holds only fill costs more than compressing it.
            config={"write_empty_chunks": True},
        )
