"""An axis's cells where midpoints will not do: stated bounds, instants, gaps and polar caps."""

from dataclasses import replace

import numpy as np

from gpubatch.cf import geography
from gpubatch.cf.axes import MOST_INSPECTED, ResolvedAxis
from gpubatch.cf.bounds import bounds_variable, read_bounds
from gpubatch.cf.calendar_periods import are_instants, onto_bounds
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.geography import LONGITUDE
from gpubatch.cf.nodes import Nodes
from gpubatch.cf.variable import Dataset
from gpubatch.operators.axis_table import cell_rounding
from gpubatch.operators.cells import bounds_of


def with_cells(axis: ResolvedAxis, found: Nodes) -> ResolvedAxis:
    origin, line, period = found.shared, axis.timeline, axis.rules.period
    stated = bounds_variable(axis.labels, axis.source_dataset)
    targets = read_bounds(stated, axis.positions, line) if stated else None
    axis = replace(axis, label_bounds=stated, position_bounds=targets) if stated else axis
    if origin is None or axis.nodes is None:
        return axis
    if found.bounds:
        return replace(axis, node_bounds=read_bounds(found.bounds, origin, line))
    if line and targets is not None and are_instants(axis.nodes, np.ptp(targets, axis=1)):
        text = "has no bounds, so each time counts whole in the cell that holds it"
        concluded = Conclusion(axis.dim, "instants", text)
        nodes = onto_bounds(axis.nodes, targets, origin, line)
        return replace(axis, nodes=nodes, are_instants=True, conclusions=(concluded,))
    if not origin.selected_from:
        return axis
    before, chosen = origin.selected_from
    centres = (line.attach(before) if line else before).read()
    rounding = cell_rounding(float(np.abs(centres).max()), period, centres.dtype)
    cells = bounds_of(centres, None, period, axis.pole, rounding)[chosen]
    text = "keeps the cells that it had before the selection"
    cells = np.rint(cells).astype(np.int64) if line else cells
    return replace(axis, node_bounds=cells, conclusions=(Conclusion(axis.dim, "gaps", text),))


def with_polar_caps(axis: ResolvedAxis, source: Dataset, has_cells: bool) -> ResolvedAxis:
    """Only where that gives some output a value, or some cell more area."""
    assert axis.nodes is not None
    nodes, pole, cells = axis.nodes, axis.pole, axis.node_bounds
    extent, ends = geography.polar_extent(nodes, pole), (nodes.min(), nodes.max())
    if extent == ends:
        return axis
    matters = axis.positions.is_lazy or axis.positions.nbytes > MOST_INSPECTED
    if not matters:
        given = axis.positions.read()
        in_south = (extent[0] <= given) & (given < ends[0])
        matters = (in_south | (ends[1] < given) & (given <= extent[1])).any()
    if has_cells:
        before = bounds_of(nodes, axis.node_bounds, None, pole, 0)
        wider, rows = before.copy(), (nodes.argmin(), nodes.argmax())
        for side, end in enumerate(extent):
            if abs(end) == pole:
                wider[rows[side], side] = end
        if not np.array_equal(wider, before):
            matters, cells = True, wider
    others = (x for x in geography.lines_of(source, LONGITUDE) if x.dims != (axis.dim,))
    if not (matters and any(map(geography.goes_round, others))):
        return axis
    concluded = Conclusion(axis.dim, "caps", "reaches the pole, with the last row's values")
    return replace(
        axis,
        rules=axis.rules._replace(extent=extent),
        node_bounds=cells,
        conclusions=(*axis.conclusions, concluded),
    )
