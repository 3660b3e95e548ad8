"""Nodes and positions on one rising line: periods and rounding."""

import math
from typing import Any

import numpy as np

from gpubatch.arrays import Array

ALWAYS_ON = ("clamp", "extrapolate")


def round_the_circle(
    positions: Array, nodes: Array, period: float, rounding: float
) -> tuple[Array, Array, Array]:
    """The positions, and rising nodes round them with their stored indices."""
    repeats = (
        len(nodes) > 1
        and abs(math.remainder(float(nodes[-1]) - float(nodes[0]), period)) <= rounding
    )
    angles = nodes[: len(nodes) - repeats].astype(np.float64) % period
    order = np.argsort(angles)
    grid = np.concatenate([angles[order] + turn * period for turn in (-1, 0, 1, 2)])
    size, order, start = len(angles), np.tile(order, 4), 0.0
    gaps = np.diff(grid)[:size]
    if size == 1 or gaps.max() > 1.5 * np.sort(gaps)[-2]:
        kept = slice(gaps.argmax() + 1, gaps.argmax() + 1 + size)
        grid, order = grid[kept], order[kept]
        start = grid[0] - gaps.max() / 2
    with np.errstate(invalid="ignore"):
        turned = (positions.astype(np.float64) - start) % period + start
    return np.where(np.isinf(positions), positions, turned), grid, order


def rounding_of(nodes: Array, *others: Array) -> float:
    units = [float(np.finfo(x.dtype).eps) for x in (nodes, *others) if x.dtype.kind == "f"]
    largest = float(np.abs(nodes).max())
    return 2 * 2.0 ** math.floor(math.log2(largest)) * max(units) if units and largest else 0.0


def snap(positions: Array, grid: Array, rounding: Any, inner: bool) -> tuple[Array, Array]:
    """Both in one wide type, with positions moved onto the nodes that they miss by rounding."""
    if "f" not in (positions.dtype.kind, grid.dtype.kind):
        return positions.astype(np.int64), grid.astype(np.int64)
    x, nodes = positions.astype(np.float64), grid.astype(np.float64)
    cell = np.clip(np.searchsorted(nodes, x) - 1, 0, max(len(nodes) - 2, 0))
    ends = (cell, np.minimum(cell + 1, len(nodes) - 1))
    if len(nodes) > 1:
        rounding = np.minimum(rounding, (nodes[ends[1]] - nodes[ends[0]]) / 100)
    for node in ends:
        attracts = inner | (node == 0) | (node == len(nodes) - 1)
        x = np.where(attracts & (np.abs(x - nodes[node]) <= rounding), nodes[node], x)
    return x, nodes
