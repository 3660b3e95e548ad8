"""Shapes, regions and views of arrays that are read a region at a time."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]  # or a device's own kind
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Region: TypeAlias = tuple[slice, ...]
Edges: TypeAlias = tuple[Array, ...]  # of chunks, along each dimension, from 0 to its size
