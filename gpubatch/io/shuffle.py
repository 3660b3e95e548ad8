"""HDF5's shuffle, which stores every value's first byte, then every second, and so on.

numcodecs moves a byte at a time, which takes nearly as long as inflating them.
"""

import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.cpu.loops.compiler import compile_function


def shuffled(flat: Array) -> Array:
    planes = np.empty((flat.itemsize, flat.size), np.uint8)
    _separate(flat.view(np.uint8), tuple(planes))
    return planes.reshape(-1)


def unshuffle(stored: Array, itemsize: int, out: Array) -> None:
    """Both are flat arrays of bytes, of one size."""
    _interleave(tuple(stored.reshape(itemsize, -1)), out)


@compile_function
def _interleave(planes: tuple[Array, ...], out: Array) -> None:
    """A tuple's length is known to the compiler, which then vectorises."""
    for value in range(len(planes[0])):
        for byte in range(len(planes)):
            out[value * len(planes) + byte] = planes[byte][value]


@compile_function
def _separate(plain: Array, planes: tuple[Array, ...]) -> None:
    for value in range(len(planes[0])):
        for byte in range(len(planes)):
            planes[byte][value] = plain[value * len(planes) + byte]
