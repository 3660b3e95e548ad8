"""The nodes that a position takes along one axis, and their weights."""

from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.reference.grids import ALWAYS_ON, round_the_circle, rounding_of, snap
from gpubatch.reference.windowed import RADII, windowed_taps


class Taps(NamedTuple):
    nodes: list[Array]
    weights: list[Array]
    off_grid: Array
    x: Array  # the positions, and
    places: list[Array]  # the nodes, on the line along which they are interpolated


def axis_taps(
    positions: Array, nodes: Array, method: str, off_grid: Any, period: Any, scale: str
) -> Taps:
    rounding = rounding_of(nodes, positions)
    if period is None:
        order = np.argsort(nodes)
        grid = nodes[order]
    else:
        positions, grid, order = round_the_circle(positions, nodes, period, rounding)
    x, grid = snap(positions, grid, rounding, inner=nodes.dtype.kind == "f")
    outside = ~((x >= grid[0]) & (x <= grid[-1]))
    if (
        off_grid != "extrapolate"
        or method in ("nearest", "lower", "spline")
        or (method in RADII and len(grid) > 2)
    ):
        x = np.clip(x, grid[0], grid[-1])
    x = np.where(np.isnan(x), grid[0], x)
    if scale == "log":
        x, grid = np.log(x), np.log(grid)
    if method in RADII and len(grid) > 2:
        found, weights = windowed_taps(x, grid, len(np.unique(order)), method)
    else:
        found, weights = _taps(x, grid, method)
    off = outside & (off_grid not in ALWAYS_ON)
    weights = [np.where(off | np.isnan(positions), 0, weight) for weight in weights]
    return Taps([order[k] for k in found], weights, off, x, [grid[k] for k in found])


def _taps(x: Array, grid: Array, method: str) -> tuple[list[Array], list[Array]]:
    below = np.maximum(np.searchsorted(grid, x, side="right") - 1, 0)
    if len(grid) == 1 or method == "lower":
        return [below], [np.ones(x.shape)]

    cell = np.minimum(below, len(grid) - 2)
    before, after = x - grid[cell], grid[cell + 1] - x
    if method == "nearest":
        return [cell + (before >= after)], [np.ones(x.shape)]
    width = grid[cell + 1] - grid[cell]
    t, u = before / width, after / width
    if method == "cosine":
        t, u = np.sin(np.pi * t / 2) ** 2, np.sin(np.pi * u / 2) ** 2
    if method == "spline":  # on two nodes
        t, u = t * t * (1 + 2 * u), u * u * (1 + 2 * t)
    if method not in ("cubic", "pchip") or len(grid) == 2:
        return [cell, cell + 1], [u, t]

    neighbours = [cell + shift for shift in (-1, 0, 1, 2)]
    weights = [
        u * u * (1 + 2 * t) * (node == cell)
        + t * t * (1 + 2 * u) * (node == cell + 1)
        + width * t * u * u * _slope_weight(grid, cell, node)
        - width * t * t * u * _slope_weight(grid, cell + 1, node)
        for node in neighbours
    ]
    if method == "pchip":
        # Only whether a node counts: all that exist do, unless the position is at one of them.
        exists = [(node >= 0) & (node < len(grid)) for node in neighbours]
        at = np.where(t == 0, cell, np.where(u == 0, cell + 1, -2))
        weights = [
            np.where(at == -2, there, node == at).astype(float)
            for node, there in zip(neighbours, exists, strict=True)
        ]
    return [np.clip(node, 0, len(grid) - 1) for node in neighbours], weights


def _slope_weight(grid: Array, at: Array, node: Array) -> Array:
    """The weight of `node` in the slope at `at`: the derivative of a Lagrange parabola."""
    start = np.clip(at - 1, 0, len(grid) - 3)
    x = [(grid[start + k] - grid[at]).astype(np.float64) for k in range(3)]
    weight = np.zeros(at.shape)
    for k, i, j in ((0, 1, 2), (1, 0, 2), (2, 0, 1)):
        weight += (node == start + k) * -(x[i] + x[j]) / ((x[k] - x[i]) * (x[k] - x[j]))
    return weight
