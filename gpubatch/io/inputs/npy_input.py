"""NumPy's `.npy` files, read a contiguous slab at a time."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gpubatch.arrays.regions import Edges, Region, Shape, contiguous_chunks, regular_edges
from gpubatch.arrays.views import ConcatenatedArray
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable, numbered_dims
from gpubatch.io.location import Location


def open_npy(location: Location) -> Dataset:
    filesystem, path = location.filesystem()
    with filesystem.open(path) as file:
        read_header = (
            npy.read_array_header_1_0
            if npy.read_magic(file) == (1, 0)
            else npy.read_array_header_2_0
        )
        shape, fortran, dtype = read_header(file)
        start = file.tell()
    if dtype.kind not in "biufc":
        raise ValueError(f"it holds {dtype}, not numbers")
    if filesystem.size(path) < start + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it is too short for its shape, {shape}")
    step = -1 if fortran else 1
    edges = regular_edges(shape, contiguous_chunks(shape[::step], dtype.itemsize)[::step])
    fetch = partial(_fetch, location, start, dtype, "F" if fortran else "C", edges)
    values = Variable(
        LONE_ARRAY, numbered_dims(len(shape)), ConcatenatedArray(edges, dtype, fetch), named=False
    )
    return Dataset({LONE_ARRAY: values})


def _fetch(
    location: Location,
    start: int,
    dtype: Any,
    order: Any,
    edges: Edges,
    index: Shape,
    region: Region,
) -> NDArray[Any]:
    corner = [along[number] for along, number in zip(edges, index, strict=True)]
    slab = [
        int(along[number + 1] - along[number]) for along, number in zip(edges, index, strict=True)
    ]
    start += dtype.itemsize * int(np.ravel_multi_index(corner, [x[-1] for x in edges], order=order))
    (filesystem, path), end = location.filesystem(), start + math.prod(slab) * dtype.itemsize
    stored = location.attempt("", lambda: filesystem.cat_file(path, start=start, end=end))
    return np.frombuffer(stored, dtype).reshape(slab, order=order)[region]
