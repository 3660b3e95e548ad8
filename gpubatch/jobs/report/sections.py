"""A vertical section through levels that differ from column to column."""

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.views import Computed
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.variable import Variable
from gpubatch.jobs.report.figures import Frame, View
from gpubatch.jobs.report.on_axes import curve_view, with_images
from gpubatch.jobs.report.pair import Pair
from gpubatch.jobs.report.scales import (
    PIXELS,
    Ruler,
    axis_scale,
    coordinate_of,
    pixels_along,
    span_of,
)
from gpubatch.jobs.report.slices import Choice, Measure, sliced, spread
from gpubatch.jobs.report.totals import (
    Cells,
    Sizes,
    keeps_totals,
    lengths,
    tallied,
    units_of,
)

_MOST_LEVELS = 2000  # of a section, which is held in memory


def section_view(pair: Pair, positions: Variable) -> View:
    """Along the last dimension that the levels vary in; or if there is none, one column."""
    ((axis, given),), sizes = pair.axes.items(), pair.before.sizes
    varying = [x for x in pair.at if x in axis.needs and sizes[x] > 1]
    if not varying or max(sizes[axis.dim], positions.shape[0]) > _MOST_LEVELS:
        nodes, cells = _column_nodes(pair, axis, pair.at), _column_cells(pair, axis, pair.at, None)
        return curve_view(pair, nodes, positions, cells)
    dim, scale = varying[-1], axis_scale(axis)
    across, coordinate = coordinate_of(dim, sizes[dim], pair.labels)
    chosen = {dim: spread(sizes[dim], PIXELS)}
    at, ruler = pair.without(dim) | chosen, Ruler(across, sliced(coordinate, chosen))
    sides = [_held(sliced(x, at)) for x in (pair.before, pair.after)]
    levels = [_held(_column_nodes(pair, axis, at)), _held(sliced(given, at))]

    old, new = (scale.placed(x.data) for x in levels)
    is_lone = positions.shape[0] == 1
    up = span_of(np.append(new, old if is_lone else []), 0.5 / max(positions.shape[0] - 1, 10))
    frame = Frame(
        across, scale._replace(runs_down=scale.runs_down and scale.lies == 2), ruler.span, up
    )
    columns, rows, indices = ruler.cells_at(pixels_along(ruler.span)), pixels_along(up), []
    for side, heights in zip(sides, levels, strict=True):
        level = next(x for x in side.dims if x != dim)
        found = np.full((PIXELS, PIXELS), -1)
        for k in np.unique(columns[columns >= 0]):
            column = sliced(heights, {dim: int(k)})
            bounds = None if side is sides[0] else axis.position_bounds
            if is_lone and side is sides[1] and bounds is None:  # a band that can be seen
                own = np.where(abs(rows - scale.placed(column.read())) < np.ptp(up) / 40, 0, -1)
            else:
                own = Ruler(scale, column, bounds).cells_at(rows)
            found[:, columns == k] = own[:, None]
        indices.append({dim: columns, level: found})
    cells = _column_cells(pair, axis, at, dim)
    view = tallied(pair, pair.where(pair.without(dim)), sides, cells)
    if sizes[dim] > PIXELS:
        view = view._replace(notes=[*view.notes, f"These are {PIXELS} of {sizes[dim]:,} columns."])
    return with_images(view, frame, sides, indices, cells)


def _held(variable: Variable) -> Variable:
    return Variable(variable.name, variable.dims, variable.read())


def _column_nodes(pair: Pair, axis: ResolvedAxis, at: Choice, side: int | None = None) -> Variable:
    """Of some columns; or with a `side`, one of the bounds of their layers."""
    columns, like = axis.columns, sliced(pair.before, at)
    assert columns
    terms = {name: sliced(x, at) for name, x in columns.terms.items()}
    for name, bounds in columns.bounds.items() if side is not None else ():
        vertex = next(x for x in bounds.dims if x not in pair.before.dims)
        terms[name] = sliced(bounds, {**at, vertex: side or 0})

    def compute(region: Region) -> Array:
        parts = dict(zip(like.dims, region, strict=True))
        read = {
            name: x.lined_up(x.read(tuple(parts[dim] for dim in x.dims)), like.dims)
            for name, x in terms.items()
        }
        return np.broadcast_to(columns.combine(read), [x.stop - x.start for x in region])

    return Variable(axis.dim, like.dims, Computed(like.shape, columns.dtype, compute))


def _column_cells(pair: Pair, axis: ResolvedAxis, at: Choice, dim: str | None) -> Cells | None:
    assert axis.columns
    if not keeps_totals(pair) or pair.before.sizes[axis.dim] > _MOST_LEVELS:
        return None
    dims, sides = (dim or "", axis.dim), (None, 0, 1) if axis.columns.bounds else (None,)
    read = (_column_nodes(pair, axis, at, side) for side in sides)
    nodes, *ends = (x.lined_up(x.read(), dims) for x in read)
    positions = axis.positions.read().ravel()
    old, new = np.zeros((2, *nodes.shape)), np.zeros((2, len(nodes), len(positions)))
    for k, column in enumerate(nodes):
        bounds = np.stack([x[k] for x in ends], 1) if ends else None
        is_real = np.isfinite(column if bounds is None else column + bounds.sum(1))
        if is_real.sum() > (not ends):
            stated = None if bounds is None else bounds[is_real]
            old[:, k, is_real], new[:, k] = lengths(axis, column[is_real], stated, positions)

    def sizes(table: Array, level: str) -> Sizes:
        def row(k: int) -> Measure:
            return lambda index: table[k, index[dim] if dim else 0, index[level]]

        return Sizes(row(0), row(1))

    return Cells(sizes(old, axis.dim), sizes(new, pair.new[0]), units_of(axis))
