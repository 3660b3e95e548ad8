"""A slow float64 statement of the rules, to check the kernels by. It shares no arithmetic.

With shared nodes, `values` needs only a shape, a number of dimensions, a type, and indexing by
integers and integer arrays. Only nodes that have weight are read.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.geometry import Arrangement, arrange
from gpubatch.reference.antialias import FILTERS, axis_filter
from gpubatch.reference.directions import angles
from gpubatch.reference.means import Bounds, aggregate, axis_shares, midpoints
from gpubatch.reference.pchip import pchip
from gpubatch.reference.taps import Taps, axis_taps

__all__ = ["Bounds", "angles", "interpolate", "midpoints"]

ON_CELLS = ("conservative", "sum", "mode")
_READ_AT_ONCE = 2**16  # values, since a wide stencil is slow to read a tap at a time


def interpolate(
    values: Any,
    positions: Sequence[Array],
    axes: Sequence[int],
    nodes: Sequence[Array | None] | None = None,
    method: str = "linear",
    off_grid: Any = math.nan,
    period: Any = None,
    scale: Any = "linear",
    missing: str = "propagate",
    bounds: Sequence[Bounds] | None = None,
    min_valid: float = 0,
) -> Array:
    """What `approx1`, `approx2` or `approx3` should return, in float64 or complex128.

    `bounds` are for methods between cells. Without them, the positions are a whole axis's.
    """
    count = len(axes)
    off_grids, periods, scales = (
        list(x) if isinstance(x, list | tuple) else [x] * count for x in (off_grid, period, scale)
    )
    layout = arrange(values.shape, tuple(position.shape for position in positions), tuple(axes))
    geometry, shapes, _ = layout
    positions = [position.reshape(shape) for position, shape in zip(positions, shapes, strict=True)]
    nodes, bounds = list(nodes or [None] * count), bounds or [Bounds()] * count
    if nodes[0] is not None and nodes[0].ndim > 1:
        rules = (method, off_grids[0], None, scales[0], missing)
        along = geometry.axes[0]
        return _by_column(values, positions[0], along, nodes[0], bounds[0], rules, min_valid)

    grids = [
        np.arange(values.shape[axis]) if given is None else given
        for axis, given in zip(geometry.axes, nodes, strict=True)
    ]
    least = (
        min_valid
        if missing == "skip" and method in ("linear", "cosine", *ON_CELLS, *FILTERS)
        else None
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        if method in (*ON_CELLS, *FILTERS):
            edges = [math.nan] * count if method == "sum" else off_grids
            weigh = partial(axis_filter, method) if method in FILTERS else axis_shares
            shares = list(map(weigh, map(np.ravel, positions), grids, bounds, edges, periods))
            total = _placed(aggregate(values, geometry.axes, shares, method, least), layout)
            off = [x.off_grid.reshape(shape) for x, shape in zip(shares, shapes, strict=True)]
        else:
            stencils = list(
                map(axis_taps, positions, grids, [method] * count, off_grids, periods, scales)
            )
            total = _blend(values, layout, stencils, method, least)
            off = [taps.off_grid for taps in stencils]

    # Later writes win: NaN over a number, and otherwise the first dimension.
    numbers = [math.nan if isinstance(x, str) else x for x in off_grids]
    for k in sorted(range(count), key=lambda k: (numbers[k] != numbers[k], -geometry.axes[k])):
        total = np.where(off[k], numbers[k], total)
    for position in positions:
        total = np.where(np.isnan(position), math.nan, total)
    return total


def _blend(
    values: Any, layout: Arrangement, stencils: list[Taps], method: str, least: float | None
) -> Array:
    geometry, _, out_shape = layout
    index: list[Any] = [0] * values.ndim
    for grid, source in zip(np.indices(out_shape, sparse=True), geometry.sources, strict=True):
        if source is not None and values.shape[source] != 1:
            index[source] = grid
    dtype = np.result_type(values.dtype, np.float64)

    def read(row: Sequence[Any]) -> tuple[Array, Array]:
        """A tap of each axis, but a slice of the last's. A value that has no weight is 0."""
        weight: Any = 1.0
        for axis, taps, tap in zip(geometry.axes, stencils, row, strict=True):
            index[axis] = np.asarray(taps.nodes[tap])
            weight = weight * np.asarray(taps.weights[tap])
        shape = (len(weight), *out_shape)
        value, wanted = np.zeros(shape, dtype), np.broadcast_to(weight != 0, shape)
        if wanted.any():
            value[wanted] = values[tuple(np.broadcast_to(x, shape)[wanted] for x in index)]
        return weight, value

    if method == "pchip" and len(stencils[0].nodes) == 4:
        return pchip(stencils[0], list(read([slice(4)])[1]))
    total, valid_weight = np.zeros(out_shape, dtype), np.zeros(out_shape)
    *others, last = (range(len(taps.nodes)) for taps in stencils)
    step = max(1, _READ_AT_ONCE // max(1, total.size))
    for row in itertools.product(*others, (slice(k, k + step) for k in last[::step])):
        weight, value = read(row)
        weight = np.where(np.isnan(value), 0, weight) if least is not None else weight
        total += np.where(weight == 0, 0, weight * value).sum(0)
        valid_weight += weight.sum(0)
    if least is None:
        return total
    is_lacking = (valid_weight == 0) | (least > 0) & (valid_weight < least * (1 - 1e-6))
    return np.where(is_lacking, math.nan, total / valid_weight)


def _placed(means: Array, layout: Arrangement) -> Array:
    """From the values' dimensions to the output's, where each axis runs along its positions."""
    geometry, shapes, out_shape = layout
    places = {source: dim for dim, source in enumerate(geometry.sources) if source is not None}
    for axis, shape in zip(geometry.axes, shapes, strict=True):
        places[axis] = int(np.argmax(shape))
    return means.transpose(sorted(places, key=places.__getitem__)).reshape(out_shape)


def _by_column(
    values: Array,
    positions: Array,
    axis: int,
    nodes: Array,
    bounds: Bounds,
    rules: Any,
    least: float,
) -> Array:
    stated = [] if bounds.source is None else [bounds.source[..., 0], bounds.source[..., 1]]
    arrays = [np.moveaxis(x, axis, -1) for x in (values, nodes, positions, *stated)]
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
    values, nodes, positions, *stated = (np.broadcast_to(x, (*batch, x.shape[-1])) for x in arrays)
    out = np.full(positions.shape, math.nan, np.result_type(values, np.float64))
    for at in np.ndindex(batch):
        if not (valid := np.flatnonzero(~np.isnan(nodes[at]))).size:
            continue
        levels = slice(valid[0], valid[-1] + 1)
        grid = nodes[at][levels]
        sign = 1 if grid[-1] > grid[0] else -1
        sound = np.isfinite(grid).all() and (sign * np.diff(grid) > 0).all()
        if stated:
            cells = np.sort(np.stack([x[at][levels] for x in stated], -1))
            bounds = bounds._replace(source=cells)
            sound &= np.isfinite(cells).all() and (sign * np.diff(cells, axis=0) >= 0).all()
        if sound:
            arguments: Any = (
                values[at][levels],
                [positions[at]],
                [0],
                [grid],
                *rules,
                [bounds],
                least,
            )
            out[at] = interpolate(*arguments)
    return np.moveaxis(out, -1, axis)
