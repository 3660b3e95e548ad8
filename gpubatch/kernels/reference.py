"""A slow float64 statement of the rules, to check the kernels by. It shares no arithmetic."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.kernels.geometry import arrange

Array = NDArray[Any]


class _Taps(NamedTuple):
    nodes: list[Array]
    weights: list[Array]
    off_grid: Array


def interpolate(
    values: Array,
    positions: Sequence[Array],
    axes: Sequence[int],
    nodes: Sequence[Array | None] | None = None,
    method: str = "linear",
    off_grid: complex = math.nan,
) -> Array:
    """What `approx1` or `approx2` should return, in float64 or complex128."""
    if values.dtype.kind == "c":
        fill = complex(math.nan, math.nan) if off_grid != off_grid else complex(off_grid)
        real = interpolate(values.real, positions, axes, nodes, method, fill.real)
        result = real.astype(np.complex128)
        result.imag = interpolate(values.imag, positions, axes, nodes, method, fill.imag)
        return result

    geometry, shapes, out_shape = arrange(
        values.shape, tuple(position.shape for position in positions), tuple(axes)
    )
    positions = [position.reshape(shape) for position, shape in zip(positions, shapes, strict=True)]
    stencils = [
        _taps(position, np.arange(values.shape[axis]) if given is None else given, method)
        for position, axis, given in zip(
            positions, geometry.axes, nodes or [None] * len(axes), strict=True
        )
    ]
    index: list[Any] = [0] * values.ndim
    for grid, source in zip(np.indices(out_shape, sparse=True), geometry.sources, strict=True):
        if source is not None and values.shape[source] != 1:
            index[source] = grid

    total = np.zeros(out_shape)
    for corner in itertools.product(*(range(len(taps.nodes)) for taps in stencils)):
        weight: Any = 1.0
        for axis, taps, tap in zip(geometry.axes, stencils, corner, strict=True):
            index[axis] = taps.nodes[tap]
            weight = weight * taps.weights[tap]
        with np.errstate(invalid="ignore"):
            total += np.where(weight == 0, 0, weight * values[tuple(index)].astype(np.float64))
    for taps in stencils:
        total = np.where(taps.off_grid, off_grid, total)
    for position in positions:
        total = np.where(np.isnan(position), math.nan, total)
    return total


def _taps(positions: Array, nodes: Array, method: str) -> _Taps:
    order = np.argsort(nodes)
    x, grid = _snap(positions, nodes[order])
    off_grid = ~((x >= grid[0]) & (x <= grid[-1]))
    x = np.where(off_grid, grid[0], x)
    below = np.searchsorted(grid, x, side="right") - 1
    if len(grid) == 1 or method == "lower":
        return _Taps([order[below]], [np.ones(x.shape)], off_grid)

    cell = np.minimum(below, len(grid) - 2)
    before, after = x - grid[cell], grid[cell + 1] - x
    if method == "nearest":
        return _Taps([order[cell + (before >= after)]], [np.ones(x.shape)], off_grid)
    width = grid[cell + 1] - grid[cell]
    t, u = before / width, after / width
    if method == "cosine":
        t, u = np.sin(np.pi * t / 2) ** 2, np.sin(np.pi * u / 2) ** 2
    if method != "cubic" or len(grid) == 2:
        return _Taps([order[cell], order[cell + 1]], [u, t], off_grid)

    neighbours = [cell + shift for shift in (-1, 0, 1, 2)]
    weights = [
        u * u * (1 + 2 * t) * (node == cell)
        + t * t * (1 + 2 * u) * (node == cell + 1)
        + width * t * u * u * _slope_weight(grid, cell, node)
        - width * t * t * u * _slope_weight(grid, cell + 1, node)
        for node in neighbours
    ]
    return _Taps([order[np.clip(node, 0, len(grid) - 1)] for node in neighbours], weights, off_grid)


def _slope_weight(grid: Array, at: Array, node: Array) -> Array:
    """The weight of `node` in the slope at `at`: the derivative of a Lagrange parabola."""
    start = np.clip(at - 1, 0, len(grid) - 3)
    x = [(grid[start + k] - grid[at]).astype(np.float64) for k in range(3)]
    weight = np.zeros(at.shape)
    for k, i, j in ((0, 1, 2), (1, 0, 2), (2, 0, 1)):
        weight += (node == start + k) * -(x[i] + x[j]) / ((x[k] - x[i]) * (x[k] - x[j]))
    return weight


def _snap(positions: Array, grid: Array) -> tuple[Array, Array]:
    """Both in one wide type, with positions moved onto the nodes that they miss by rounding."""
    floating = [array.dtype for array in (positions, grid) if array.dtype.kind == "f"]
    if not floating:
        return positions.astype(np.int64), grid.astype(np.int64)
    x, nodes = positions.astype(np.float64), grid.astype(np.float64)
    largest = np.abs(nodes).max()
    power_of_two = 2.0 ** np.floor(np.log2(largest)) if largest else 0.0
    rounding = 2 * power_of_two * max(float(np.finfo(dtype).eps) for dtype in floating)
    cell = np.clip(np.searchsorted(nodes, x) - 1, 0, max(len(nodes) - 2, 0))
    ends = (cell, np.minimum(cell + 1, len(nodes) - 1))
    if len(nodes) > 1:
        rounding = np.minimum(rounding, (nodes[ends[1]] - nodes[ends[0]]) / 100)
    for node in ends:
        attracts = (grid.dtype.kind == "f") | (node == 0) | (node == len(nodes) - 1)
        x = np.where(attracts & (np.abs(x - nodes[node]) <= rounding), nodes[node], x)
    return x, nodes
