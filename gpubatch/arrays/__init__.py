"""Shapes, regions and views of arrays that are read a region at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]  # or a device's own kind
type DType = np.dtype[Any]
type Shape = tuple[int, ...]
type Region = tuple[slice, ...]
type Edges = tuple[Array, ...]  # of chunks, along each dimension, from 0 to its size
