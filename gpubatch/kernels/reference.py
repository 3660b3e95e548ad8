"""A slow float64 statement of the rules, to check the kernels by. It shares no arithmetic."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.kernels.geometry import arrange

Array = NDArray[Any]
_ALWAYS_ON = ("clamp", "extrapolate")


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
    off_grid: Any = math.nan,
    period: Any = None,
    scale: Any = "linear",
    missing: str = "propagate",
) -> Array:
    """What `approx1`, `approx2` or `approx3` should return, in float64 or complex128."""
    count = len(axes)
    off_grids, periods, scales = (
        list(x) if isinstance(x, list | tuple) else [x] * count for x in (off_grid, period, scale)
    )
    geometry, shapes, out_shape = arrange(
        values.shape, tuple(position.shape for position in positions), tuple(axes)
    )
    positions = [position.reshape(shape) for position, shape in zip(positions, shapes, strict=True)]
    nodes = list(nodes or [None] * count)
    if nodes[0] is not None and nodes[0].ndim > 1:
        rules = (method, off_grids[0], None, scales[0], missing)
        return _by_column(values, positions[0], geometry.axes[0], nodes[0], rules)

    stencils = [
        _axis_taps(x, np.arange(values.shape[axis]) if given is None else given, method, *rules)
        for x, axis, given, *rules in zip(
            positions, geometry.axes, nodes, off_grids, periods, scales, strict=True
        )
    ]
    index: list[Any] = [0] * values.ndim
    for grid, source in zip(np.indices(out_shape, sparse=True), geometry.sources, strict=True):
        if source is not None and values.shape[source] != 1:
            index[source] = grid

    total = np.zeros(out_shape, np.result_type(values, np.float64))
    valid_weight = np.zeros(out_shape)
    skips = missing == "skip" and method in ("linear", "cosine")
    with np.errstate(invalid="ignore", divide="ignore"):
        for corner in itertools.product(*(range(len(taps.nodes)) for taps in stencils)):
            weight: Any = 1.0
            for axis, taps, tap in zip(geometry.axes, stencils, corner, strict=True):
                index[axis] = taps.nodes[tap]
                weight = weight * taps.weights[tap]
            value = values[tuple(index)].astype(total.dtype)
            weight = np.where(np.isnan(value), 0, weight) if skips else weight
            total += np.where(weight == 0, 0, weight * value)
            valid_weight += weight
        total = np.where(valid_weight == 0, math.nan, total / valid_weight) if skips else total

    # Later writes win: NaN over a number, and otherwise the first dimension.
    numbers = [math.nan if isinstance(x, str) else x for x in off_grids]
    for k in sorted(range(count), key=lambda k: (numbers[k] != numbers[k], -geometry.axes[k])):
        total = np.where(stencils[k].off_grid, numbers[k], total)
    for position in positions:
        total = np.where(np.isnan(position), math.nan, total)
    return total


def _by_column(values: Array, positions: Array, axis: int, nodes: Array, rules: Any) -> Array:
    values, nodes, positions = (np.moveaxis(x, axis, -1) for x in (values, nodes, positions))
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in (values, nodes, positions)))
    values, nodes, positions = (
        np.broadcast_to(x, (*batch, x.shape[-1])) for x in (values, nodes, positions)
    )
    out = np.full(positions.shape, math.nan, np.result_type(values, np.float64))
    for at in np.ndindex(batch):
        if not (valid := np.flatnonzero(~np.isnan(nodes[at]))).size:
            continue
        levels = slice(valid[0], valid[-1] + 1)
        grid = nodes[at][levels]
        if np.isfinite(grid).all() and ((np.diff(grid) > 0).all() or (np.diff(grid) < 0).all()):
            out[at] = interpolate(values[at][levels], [positions[at]], [0], [grid], *rules)
    return np.moveaxis(out, -1, axis)


def _axis_taps(
    positions: Array, nodes: Array, method: str, off_grid: Any, period: Any, scale: str
) -> _Taps:
    rounding = _rounding(positions, nodes)
    if period is None:
        order = np.argsort(nodes)
        grid = nodes[order]
    else:
        positions, grid, order = _round_the_circle(positions, nodes, period, rounding)
    x, grid = _snap(positions, grid, rounding, inner=nodes.dtype.kind == "f")
    outside = ~((x >= grid[0]) & (x <= grid[-1]))
    if off_grid != "extrapolate" or method in ("nearest", "lower"):
        x = np.clip(x, grid[0], grid[-1])
    x = np.where(np.isnan(x), grid[0], x)
    if scale == "log":
        x, grid = np.log(x), np.log(grid)
    found, weights = _taps(x, grid, method)
    return _Taps([order[k] for k in found], weights, outside & (off_grid not in _ALWAYS_ON))


def _round_the_circle(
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
    if method != "cubic" or len(grid) == 2:
        return [cell, cell + 1], [u, t]

    neighbours = [cell + shift for shift in (-1, 0, 1, 2)]
    weights = [
        u * u * (1 + 2 * t) * (node == cell)
        + t * t * (1 + 2 * u) * (node == cell + 1)
        + width * t * u * u * _slope_weight(grid, cell, node)
        - width * t * t * u * _slope_weight(grid, cell + 1, node)
        for node in neighbours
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


def _rounding(positions: Array, nodes: Array) -> float:
    units = [float(np.finfo(x.dtype).eps) for x in (positions, nodes) if x.dtype.kind == "f"]
    largest = float(np.abs(nodes).max())
    return 2 * 2.0 ** math.floor(math.log2(largest)) * max(units) if units and largest else 0.0


def _snap(positions: Array, grid: Array, rounding: Any, inner: bool) -> tuple[Array, Array]:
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
