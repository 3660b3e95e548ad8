"""A caller's arrays as sources: those on a GPU, and those too large to copy whole."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import contiguous_chunks, edges_of, regular_edges
from gpubatch.arrays.source import Source
from gpubatch.arrays.views import ConcatenatedArray, mapped


class OnGpu(Source):
    """An array on a device, or a Dask array of those. Slicing it gives a copy on the host."""

    def __init__(self, array: Any, device: str, to_host: Callable[[Any], Array]) -> None:
        self.array, self.device, self._to_host = array, device, to_host
        self.shape, self.dtype, self.edges = array.shape, array.dtype, edges_of(array)

    @property
    def dask(self) -> Any:
        """Only a lazy one has this."""
        return self.array.dask

    def __getitem__(self, region: Region) -> Array:
        part = self.array[region]
        return self._to_host(part.compute() if hasattr(self, "dask") else part)

    def mapped(self, function: Callable[[Any], Any], dtype: Any) -> "OnGpu":
        is_lazy = hasattr(self, "dask")
        array = self.array.map_blocks(function, dtype=dtype) if is_lazy else function(self.array)
        return OnGpu(array, self.device, self._to_host)


class InMemory(ConcatenatedArray):
    is_in_memory = True


def in_parts(
    array: Array, function: Callable[[Array], Array] = np.asarray, dtype: Any = None
) -> InMemory:
    """As if it were stored in chunks, so that only those that are touched get copied."""
    edges = regular_edges(array.shape, contiguous_chunks(array.shape, array.itemsize))
    dtype = array.dtype if dtype is None else np.dtype(dtype)
    return InMemory(edges_of(array), dtype, partial(_fetch, array, function), edges)


def _fetch(
    array: Array, function: Callable[[Array], Array], _index: Shape, region: Region
) -> Array:
    return function(array[region])


def mapped_as_read(data: Any, function: Callable[[Array], Array], dtype: Any) -> Any:
    """Like `mapped`, but it copies no array on the host, and leaves one on a GPU there."""
    if isinstance(data, OnGpu):
        return data.mapped(function, dtype)
    return (in_parts if isinstance(data, np.ndarray) else mapped)(data, function, dtype)
