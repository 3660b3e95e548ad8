"""NumPy's `.npy` files, read a contiguous slab at a time."""

import math
from functools import partial
from typing import Literal

import numpy as np
from numpy.lib import format as npy

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import cell, contiguous_chunks, pieces, regular_edges, shape_of, within
from gpubatch.arrays.source import Scratch, Source
from gpubatch.arrays.versions import Stamps
from gpubatch.cf.groups import descend
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable, numbered_dims
from gpubatch.config.values import public
from gpubatch.io.location import Location


def open_npy(location: Location, group: list[str]) -> dict[str, Dataset]:
    array = NpyArray(location)
    values = Variable(LONE_ARRAY, numbered_dims(len(array.shape)), array, named=False)
    return {location.path: descend(lambda _: Dataset({LONE_ARRAY: values}), group)}


class NpyArray(Source):
    def __init__(self, location: Location) -> None:
        filesystem, path = location.filesystem()
        with filesystem.open(path) as file:
            is_first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            self.shape, fortran, self.dtype = read_header(file)
            self._location, self._start = location, file.tell()
        if self.dtype.kind not in "biufc":
            raise ValueError(f"it holds {self.dtype}, not numbers")
        if filesystem.size(path) < self._start + math.prod(self.shape) * self.dtype.itemsize:
            raise ValueError(f"it is too short for its shape, {self.shape}")
        step = -1 if fortran else 1
        self._order: Literal["C", "F"] = "F" if fortran else "C"
        chunks = contiguous_chunks(self.shape[::step], self.dtype.itemsize)[::step]
        self.edges = regular_edges(self.shape, chunks)

    def versions(self, stamps: Stamps) -> Array:
        filesystem_path = public(self._location.filesystem()[1])
        return np.full(self.grid, stamps(filesystem_path), np.uint64)

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        (filesystem, path), itemsize = self._location.filesystem(), self.dtype.itemsize
        for index, piece in pieces(region, self.edges):
            shape = shape_of(slab := cell(self.edges, index))
            first = np.ravel_multi_index([x.start for x in slab], self.shape, order=self._order)
            start = self._start + itemsize * int(first)
            end = start + itemsize * math.prod(shape)
            read = partial(filesystem.cat_file, path, start=start, end=end)
            stored = self._location.attempt("", read)
            values = np.frombuffer(stored, self.dtype).reshape(shape, order=self._order)
            out[within(piece, region)] = values[within(piece, slab)]
