"""An uncompressed array at a known place in a file, read a contiguous slab at a time."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType, Region, Shape
from gpubatch.arrays.regions import cell, contiguous_chunks, pieces, regular_edges, shape_of, within
from gpubatch.arrays.source import Scratch, Source
from gpubatch.arrays.versions import Stamps
from gpubatch.config.values import public
from gpubatch.io.location import Location
from gpubatch.io.objects import objects_at


def c_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


class RawArray(Source):
    """`path` is its file's in the location's file system. `start` and `strides` are in bytes."""

    def __init__(
        self, location: Location, path: str, start: int, shape: Shape, dtype: DType, strides: Shape
    ) -> None:
        self._location, self._path, self._start, self._strides = location, path, start, strides
        self.shape, self.dtype = shape, dtype
        # A slab is short enough along each dimension, with whatever lies between its values.
        pairs = zip(shape, strides, strict=True)
        self.edges = regular_edges(shape, [contiguous_chunks((n,), max(1, x))[0] for n, x in pairs])

    def versions(self, stamps: Stamps) -> Array:
        return np.full(self.grid, stamps(public(self._path)), np.uint64)

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        filesystem = self._location.filesystem()[0]

        def read(part: tuple[Shape, Region]) -> None:
            slab = cell(self.edges, part[0])
            values = self._location.attempt("", partial(self._read, filesystem, slab))
            out[within(part[1], region)] = values[within(part[1], slab)]

        list(objects_at(self._location).map(read, pieces(region, self.edges)))

    def _read(self, filesystem: Any, slab: Region) -> Array:
        pairs = list(zip(slab, self._strides, strict=True))
        start = self._start + sum(x.start * stride for x, stride in pairs)
        end = self._start + sum((x.stop - 1) * stride for x, stride in pairs) + self.dtype.itemsize
        if len(stored := filesystem.cat_file(self._path, start=start, end=end)) < end - start:
            raise ValueError(f"{public(self._path)} is truncated")
        return np.ndarray(shape_of(slab), self.dtype, stored, strides=self._strides)
