"""Views of axes that each have a list of positions: a curve or an image."""

import math
from collections.abc import Sequence

import numpy as np

from gpubatch.cf.variable import Variable
from gpubatch.jobs.report.figures import Frame, Image, View
from gpubatch.jobs.report.lines import charts_of
from gpubatch.jobs.report.pair import Pair
from gpubatch.jobs.report.scales import (
    Ruler,
    Scale,
    Span,
    axis_scale,
    nodes_of,
    pixels_along,
)
from gpubatch.jobs.report.slices import Index, gather, is_inside
from gpubatch.jobs.report.totals import (
    Cells,
    cells_along,
    tallied,
)


def frame_of(x: Scale, y: Scale, across: Span, up: Span) -> Frame:
    """Shapes are true where both axes have one unit."""
    if y.pole and x.period:
        middle = (up[0] + up[1]) / 2 / y.pole * math.pi / 2
        return Frame(x, y, across, up, 1 / max(math.cos(middle), 0.3))
    is_alike = x.units == y.units and not (x.timeline or y.timeline or x.is_log or y.is_log)
    return Frame(x, y, across, up, 1 if is_alike else None)


def across_and_up(rulers: Sequence[Ruler]) -> list[int]:
    """Which is which. If nothing says, the last dimension runs across."""
    return sorted((1, 0), key=lambda k: rulers[k].scale.lies)


def index_in(frame: Frame, x: Ruler, y: Ruler) -> Index:
    columns, rows = x.cells_at(pixels_along(frame.across)), y.cells_at(pixels_along(frame.up))
    return {x.dim: columns, y.dim: rows[:, None]}


def with_images(
    view: View,
    frame: Frame,
    sides: Sequence[Variable],
    indices: Sequence[Index],
    cells: Cells | None,
) -> View:
    """Sums are drawn for a unit of size, or cells of two sizes could not share their colours."""
    is_sum, images = bool(cells and view.totals and not view.totals.measure), []
    for k, (side, index) in enumerate(zip(sides, indices, strict=True)):
        values = gather(side, index)
        if cells and is_sum:
            values = values / (cells.before.whole, cells.after.shared)[k](index)
        images.append(Image(frame, values, is_inside(index)))
    return view._replace(images=images, per=cells.units if cells and is_sum else "")


def image_view(pair: Pair, positions: Sequence[Variable]) -> View:
    old, new, sides = [], [], pair.members()
    for axis, given in zip(pair.axes, positions, strict=True):
        scale, nodes = axis_scale(axis), nodes_of(axis, pair.before.sizes[axis.dim])
        old.append(Ruler(scale, nodes, axis.node_bounds))
        new.append(Ruler(scale, given, axis.position_bounds))
    x, y = across_and_up(new)
    frame = frame_of(new[x].scale, new[y].scale, new[x].span, new[y].span)
    indices = [index_in(frame, rulers[x], rulers[y]) for rulers in (old, new)]
    cells = cells_along(pair, positions)
    return with_images(tallied(pair, pair.where(), sides, cells), frame, sides, indices, cells)


def curve_view(pair: Pair, nodes: Variable, positions: Variable, cells: Cells | None) -> View:
    (axis,), sides = pair.axes, list(pair.members())
    view = tallied(pair, pair.where(), sides, cells)
    if cells and pair.method.adds:
        sizes = cells.before.whole, cells.after.shared
        for k, (side, size) in enumerate(zip(sides, sizes, strict=True)):
            values = side.read() / size({side.dims[0]: np.arange(side.shape[0])})
            sides[k], view = Variable("", side.dims, values), view._replace(per=cells.units)
    charts = charts_of("", axis_scale(axis), (nodes, sides[0]), (positions, sides[1]))
    return view._replace(charts=charts)
