"""Formulas that turn a position into a stencil: its first node, and weights from there on.

In place of a first node, a position with no stencil has a negative state. The smallest over the
axes decides the output. An `axis` is a tuple: its header, its parameters and its number of nodes.
With per-column nodes, the array of all columns stands in for the parameters.
"""

import numpy as np

from gpubatch.formulas import slots
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.indexing import generate_pick
from gpubatch.formulas.intervals import build_tolerance
from gpubatch.formulas.logarithm import build_log1p
from gpubatch.formulas.spec import StencilSpec

_COUNTED = 6  # the last cells of a search are counted, which has no branch to mispredict


def build_into_window(jit: Compiler, Index: Cast) -> Formula:
    """Counts a first node from the values at hand, which hold stencils up to `room`."""

    def into_window(first: Number, origin: Number, room: Number) -> Number:
        local = Index(first - origin)
        local = local if local > Index(0) else Index(0)
        local = local if local < room else room
        return first if first < Index(0) else local

    return jit(into_window)


def build_locate(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """`locate(position, axis)` gives `(first, weights)`."""
    assert spec.method.stencil
    Coordinate, clamp, extrapolates = spec.coordinate, build_clamp(jit, spec), spec.extrapolates
    stencil, distance = spec.method.stencil(jit, spec, Index), build_distance(jit, spec)
    exact, least_time = Coordinate is np.int64, np.int64(1 - 2**63)

    def locate(position: Number, axis: Numbers) -> Numbers:
        header = axis[0]
        given, x = clamp(position, header)
        beyond = Coordinate(0)
        if extrapolates:
            is_beyond = (given < header[slots.LOW_REACH]) | (given > header[slots.HIGH_REACH])
            beyond = distance(x, given) if is_beyond else beyond
        found, weights = stencil(x, beyond, axis)
        inside = (given >= header[slots.LOWEST]) & (given <= header[slots.HIGHEST])
        first = Index(found) if inside else Index(header[slots.OFF_STATE])
        is_missing = position != position
        if exact:
            is_missing = position < least_time
        return (Index(slots.MISSING) if is_missing else first), weights

    return jit(locate)


def build_clamp(jit: Compiler, spec: StencilSpec) -> Formula:
    """`clamp(position, header)` gives its coordinate, and the nearest one that is on the grid."""
    Coordinate, periodic, floor = spec.coordinate, spec.periodic, jit.floor

    def clamp(position: Number, header: Numbers) -> Numbers:
        given = Coordinate(position) * header[slots.SIGN]
        if periodic:
            period = header[slots.PERIOD]
            turned = given - period * floor((given - header[slots.BASE]) / period)
            given = turned if turned == turned else given
        # Whatever is off the grid, NaN included, moves to an end, so every read is in bounds.
        x = given if given > header[slots.LOW_SNAP] else header[slots.FIRST]
        x = x if x < header[slots.HIGH_SNAP] else header[slots.LAST]
        return given, x

    return jit(clamp)


def build_distance(jit: Compiler, spec: StencilSpec) -> Formula:
    """`distance(start, end)`: how far on `end` is, on the axis's scale."""

    def linear(start: Number, end: Number) -> Number:
        return end - start

    if not spec.log:
        return jit(linear)
    zero, log1p = spec.coordinate(0), build_log1p(jit, spec.coordinate)

    def logarithmic(start: Number, end: Number) -> Number:
        low = start if start < end else end
        high = end if start < end else start
        # From the end nearer to zero, so that nothing cancels. Falling nodes are held negated.
        length = log1p((high - low) / (low if start > zero else -high))
        return length if start < end else -length

    return jit(logarithmic)


def build_node(jit: Compiler, spec: StencilSpec) -> Formula:
    """`node(axis, number)`. Once a cell is found, it has only the nodes in that cell's margin."""
    Coordinate, margin = spec.coordinate, spec.margin
    pick = jit(generate_pick(2 + 2 * margin, slots.FOUND_NODES))

    def shared_node(axis: Numbers, number: Number) -> Number:
        return axis[1][slots.NODES + number]

    def column_node(axis: Numbers, number: Number) -> Number:
        header, nodes, _size = axis
        at = header[slots.COLUMN_AT] + number * header[slots.COLUMN_STEP]
        return Coordinate(nodes[at]) * header[slots.SIGN]

    def found_node(axis: Numbers, number: Number) -> Number:
        header = axis[0]
        return pick(header, number - header[slots.FOUND_CELL] + margin)

    return jit(found_node if spec.found else column_node if spec.column else shared_node)


def build_search(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """`search(x, axis)`: the cell of a coordinate that is on the grid."""
    Coordinate, node = spec.coordinate, build_node(jit, spec)

    def found_cell(x: Number, axis: Numbers) -> Number:
        return axis[0][slots.FOUND_CELL]

    def search_cell(x: Number, axis: Numbers) -> Number:
        header, parameters, size = axis
        cell = Index(0)
        candidates = Index(size - Index(1))
        if header[slots.DENSITY] > Coordinate(0):
            # The search index only narrows the search, so it changes the speed alone.
            bucket = Index((x - header[slots.FIRST]) * header[slots.DENSITY])
            candidates = Index(parameters[slots.NODES + size])
            cell = Index(parameters[slots.NODES + size + 1 + bucket])
        while candidates > Index(_COUNTED):
            half = Index(candidates >> Index(1))
            cell = Index(cell + half * Index(node(axis, cell + half) <= x))
            candidates = Index(candidates - half)
        passed = Index(0)
        for step in range(Index(1), candidates):
            passed = Index(passed + Index(node(axis, cell + step) <= x))
        return Index(cell + passed)

    return jit(found_cell if spec.found else search_cell)


def build_find_cell(
    jit: Compiler, spec: StencilSpec, Index: Cast, *, both: bool = False
) -> Formula:
    """`find_cell(x, axis)` gives the cell, the distances to its two nodes, and its width.

    Unless `both` are wanted, the second distance only says whether anything is left of the cell,
    which needs no logarithm.
    """
    Coordinate, node, distance = spec.coordinate, build_node(jit, spec), build_distance(jit, spec)
    search, tolerance = build_search(jit, spec, Index), build_tolerance(jit, Coordinate)
    remainder = build_distance(jit, spec._replace(log=False)) if spec.log and not both else distance

    def index_cell(x: Number, axis: Numbers) -> Numbers:
        _header, _parameters, size = axis
        last = Index(size - Index(2))
        cell = Index(x) if Index(x) < last else last
        before = x - Coordinate(cell)
        return cell, before, Coordinate(1) - before, Coordinate(1)

    def node_cell(x: Number, axis: Numbers) -> Numbers:
        cell = search(x, axis)
        start = node(axis, cell)
        end = node(axis, cell + 1)
        slack = tolerance(axis[0][slots.ROUNDING], end - start)
        x = start if x - start <= slack else (end if end - x <= slack else x)
        return cell, distance(start, x), remainder(x, end), distance(start, end)

    return jit(index_cell if spec.indexed else node_cell)
