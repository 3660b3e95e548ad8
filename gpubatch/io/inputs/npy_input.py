"""NumPy's `.npy` files."""

import math

from numpy.lib import format as npy

from gpubatch.cf.groups import descend
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable, numbered_dims
from gpubatch.io.inputs.raw_array import RawArray, c_strides
from gpubatch.io.location import Location


def open_npy(location: Location, group: list[str]) -> dict[str, Dataset]:
    filesystem, path = location.filesystem()
    with filesystem.open(path) as file:
        is_first = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        start = file.tell()
    if dtype.kind not in "biufc":
        raise ValueError(f"it holds {dtype}, not numbers")
    if filesystem.size(path) < start + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it is too short for its shape, {shape}")
    step = -1 if fortran else 1
    strides = c_strides(shape[::step], dtype.itemsize)[::step]
    array = RawArray(location, path, start, shape, dtype, strides)
    values = Variable(LONE_ARRAY, numbered_dims(len(shape)), array, named=False)
    return {location.path: descend(lambda _: Dataset({LONE_ARRAY: values}), group)}
