"""Per-column nodes: the formula that takes one column to all its positions.

`arrays` is a tuple: `out` as `conversion.py` has it, the values, the positions, the nodes and the
axis's parameters. `starts` says where the column starts in the first three.
"""

import numpy as np

from gpubatch.formulas import slots
from gpubatch.formulas.blend import build_store
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.indexing import generate_offset, generate_subscripts
from gpubatch.formulas.intervals import build_power_of_two, build_reach, build_tolerance
from gpubatch.formulas.layers import build_layer_targets
from gpubatch.formulas.locate import build_locate
from gpubatch.formulas.spec import Blend, StencilSpec


def build_column(jit: Compiler, blend: Blend, spec: StencilSpec, rank: int, Index: Cast) -> Formula:
    subscripts = jit(generate_subscripts(rank, "C", Index))
    offset = jit(generate_offset(rank, Index))
    extent_of, header_of = build_extent(jit, spec, Index), build_header(jit, spec)
    targets = build_targets(jit, blend, spec, Index)

    def column(
        number: Number, shape: Pointer, strides: Numbers, steps: Pointer, arrays: Numbers
    ) -> None:
        _out, _values, _positions, nodes, parameters = arrays
        out_strides, value_strides, position_strides, node_strides = strides
        at = subscripts(number, shape)
        node_at = offset(at, Index(0), node_strides)
        step = steps[slots.LEVEL_NODE]
        start, count, sign, state = extent_of(nodes, node_at, step, steps[slots.LEVELS])
        header = header_of(nodes, node_at + start * step, step, count, sign, parameters)
        starts = (
            offset(at, Index(0), out_strides),
            offset(at, start * steps[slots.LEVEL_VALUE], value_strides),
            offset(at, Index(0), position_strides),
        )
        targets((header, nodes, count), state, starts, steps, arrays)

    return jit(column)


def build_targets(
    jit: Compiler, blend: Blend, spec: StencilSpec, Index: Cast, *, in_full: bool = True
) -> Formula:
    """`targets(axis, state, starts, steps, arrays)` takes a column to its positions.

    Unless it may walk the column `in_full`, it leaves the order of any bounds to its caller.
    """
    if spec.method.takes_cells:
        return build_layer_targets(jit, blend, spec, Index, in_full=in_full)
    return _build_by_length(jit, blend, spec, max(spec.taps, spec.method.min_nodes), Index)


def build_extent(jit: Compiler, spec: StencilSpec, Index: Cast, *, in_full: bool = True) -> Formula:
    """`extent_of(...)` gives a column's first valid level, how many follow, their sign and a state.

    Unless it checks `in_full`, it leaves the order of the nodes between the ends to its caller.
    """
    Coordinate, Node, log = spec.coordinate, spec.column, spec.log
    largest, one = np.finfo(Node).max, Index(1)

    def extent_of(nodes: Pointer, at: Number, step: Number, levels: Number) -> Numbers:
        start = Index(0)
        stop = Index(levels)
        while (stop > one) & (nodes[at + (stop - one) * step] != nodes[at + (stop - one) * step]):
            stop = stop - one
        while (start + one < stop) & (nodes[at + start * step] != nodes[at + start * step]):
            start = start + one
        first = nodes[at + start * step]
        last = nodes[at + (stop - one) * step]
        sign = Node(1) if last >= first else Node(-1)
        sound = ((last - first) * sign <= largest) & (first - first == Node(0))
        if log:
            sound = sound & (first > Node(0)) & (last > Node(0))
        if in_full:
            previous = first * sign
            for level in range(start + one, stop):
                current = nodes[at + level * step] * sign
                sound = sound & (current > previous)
                previous = current
        state = Index(slots.BAD_COLUMN) if first == first else Index(slots.MISSING)
        count = Index(stop - start) if sound else one
        return Index(start), count, Coordinate(sign), (Index(0) if sound else state)

    return jit(extent_of)


def build_header(jit: Compiler, spec: StencilSpec) -> Formula:
    """One column's header, from its nodes and the rules in the axis's parameters."""
    Coordinate, zero = spec.coordinate, spec.coordinate(0)
    tolerance, reach = build_tolerance(jit, Coordinate), build_reach(jit, Coordinate, Coordinate)
    power_of_two = build_power_of_two(jit, Coordinate)

    def header_of(
        nodes: Pointer, at: Number, step: Number, count: Number, sign: Number, rules: Pointer
    ) -> Numbers:
        end = at + (count - 1) * step
        inward = step if count > 1 else step - step
        first = Coordinate(nodes[at]) * sign
        last = Coordinate(nodes[end]) * sign
        rounding = power_of_two(last if last > -first else -first) * rules[slots.ROUNDING]
        low = tolerance(rounding, Coordinate(nodes[at + inward]) * sign - first)
        high = tolerance(rounding, last - Coordinate(nodes[end - inward]) * sign)
        low = low if count > 1 else rounding
        high = high if count > 1 else rounding
        lowest = reach(first, -low)
        highest = reach(last, high)
        beyond = rules[slots.HIGHEST]
        return (
            lowest - beyond, highest + beyond,
            lowest, reach(first, low), reach(last, -high), highest, first, last,
            sign, rounding, zero, rules[slots.OFF_STATE], zero, zero, at, step,
        )  # fmt: skip

    return jit(header_of)


def _build_by_length(
    jit: Compiler, blend: Blend, spec: StencilSpec, least: int, Index: Cast
) -> Formula:
    """A column that ends early may have too few nodes for the method, and gets its fallback."""
    longer = _build_at_points(jit, blend, spec.on(least), Index)
    if least == 1:
        return longer
    shorter = _build_by_length(jit, blend, spec, least - 1, Index)

    def by_length(
        axis: Numbers, state: Number, starts: Numbers, steps: Pointer, arrays: Numbers
    ) -> None:
        _header, _nodes, count = axis
        if count >= least:
            longer(axis, state, starts, steps, arrays)
        else:
            shorter(axis, state, starts, steps, arrays)

    return jit(by_length)


def _build_at_points(jit: Compiler, blend: Blend, spec: StencilSpec, Index: Cast) -> Formula:
    locate, own = build_locate(jit, spec, Index), spec.method if spec.method.blend else None
    store = build_store(jit, blend._replace(taps=(spec.taps,), own=own), Index)

    def targets(
        axis: Numbers, state: Number, starts: Numbers, steps: Pointer, arrays: Numbers
    ) -> None:
        out, values, positions, _nodes, _parameters = arrays
        out_at, value_at, position_at = starts
        members = (steps[slots.MEMBERS], steps[slots.MEMBER_OUT], steps[slots.MEMBER_VALUE])
        down = steps[slots.LEVEL_VALUE]
        for target in range(steps[slots.TARGETS]):
            position = positions[position_at + target * steps[slots.TARGET_POSITION]]
            first, weights = locate(position, axis)
            corner = value_at + target * steps[slots.TARGET_VALUE] + first * down
            worst = state if state < first else first
            stencil = (worst, corner, (down, Index(0), Index(0)), (weights, weights))
            store(out, out_at + target * steps[slots.TARGET_OUT], values, members, stencil)

    return jit(targets)
