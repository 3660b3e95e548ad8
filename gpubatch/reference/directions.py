"""Angles, by way of any interpolation of plain numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpubatch.arrays import Array

_SEAMS = 8


class _Changed:
    """Values as the reference indexes them, with a function applied."""

    def __init__(self, values: Any, change: Callable[[Array], Array]) -> None:
        self._values, self._change = values, change
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, np.dtype(float)

    def __getitem__(self, index: Any) -> Array:
        return self._change(self._values[index])


def angles(
    interpolate: Callable[[Any], Array], values: Any, turn: float, on_cells: bool
) -> tuple[Array, Array]:
    """The results, to within whole turns, and the size that their rounding errors scale with.

    Where the values point every way, no result is wrong, and that size is vast.
    """
    radians, plain = math.tau / turn, interpolate(_Changed(values, lambda x: 0 * x))
    east = interpolate(_Changed(values, lambda x: np.cos(x * radians)))
    north = interpolate(_Changed(values, lambda x: np.sin(x * radians)))
    length, result = np.hypot(east, north), np.arctan2(north, east) / radians
    size = turn / np.fmax(length, 1e-9)
    if not on_cells:
        # Cut the circle at several places. The right cut is opposite the mean direction.
        nearest = np.rint(result / turn * _SEAMS) % _SEAMS
        for k in range(_SEAMS):
            middle = k * turn / _SEAMS

            def moved(x: Array, middle: float = middle) -> Array:
                return np.asarray((x - middle + turn / 2) % turn + middle - turn / 2)

            def far(x: Array, middle: float = middle) -> Array:
                return np.asarray(0 * x + (abs(moved(x) - middle) > 3 * turn / 8))

            result = np.where(nearest == k, interpolate(_Changed(values, moved)), result)
            is_open = (nearest == k) & (interpolate(_Changed(values, far)) != 0)
            size = np.where(is_open, turn * 1e18, size)
    # Off the grid, a fill is no angle.
    return np.where((plain != 0) | (east == 0) & (north == 0), plain, result), size
