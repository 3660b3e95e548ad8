"""Per-column nodes: the formula that takes one column to all its positions, and its loops."""

from typing import NamedTuple

import numpy as np

from gpubatch.backends.operands import Loop, Operands, loops_of
from gpubatch.formulas.blend import Blend, build_store
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.indexing import broadcast_strides, generate_offset, generate_subscripts
from gpubatch.formulas.layers import build_layer_sweep
from gpubatch.formulas.locate import build_locate
from gpubatch.formulas.methods import averages
from gpubatch.formulas.parameters import (
    BAD_COLUMN,
    HIGHEST,
    LEVEL_NODE,
    LEVEL_VALUE,
    LEVELS,
    MEMBER_OUT,
    MEMBER_VALUE,
    MEMBERS,
    MISSING,
    OFF_STATE,
    ROUNDING,
    ROUNDING_SHARE_OF_CELL,
    TARGET_OUT,
    TARGET_POSITION,
    TARGET_VALUE,
    TARGETS,
    StencilSpec,
)
from gpubatch.formulas.spec import KernelSpec


class ColumnLoops(NamedTuple):
    """Counted in words, not bytes."""

    shape: list[int]  # of the columns
    strides: list[list[int]]  # of the output, the values, the positions and the nodes
    steps: list[int]


def column_loops(operands: Operands, recipe: KernelSpec) -> ColumnLoops:
    assert operands.nodes is not None
    loops, once, units = loops_of(operands), Loop.once(1), recipe.units
    targets, members = (
        max((x for x in loops if not x.nodes and x.shared == shared), default=once)
        for shared in (False, True)
    )
    loops = [loop for loop in loops if loop is not targets and loop is not members] or [once]

    def in_words(loop: Loop) -> list[int]:
        return [step // unit for step, unit in zip(loop.strides, units, strict=True)]

    (axis,) = operands.geometry.axes
    level = (
        operands.axis_strides()[0] // units[1],
        broadcast_strides(*operands.nodes)[axis] // units[3],
    )
    steps = [recipe.sizes[0], *level, targets.size, *in_words(targets)[:3]]
    steps += [members.size, *in_words(members)[:2]]
    strides = [list(column) for column in zip(*map(in_words, loops), strict=True)]
    return ColumnLoops([loop.size for loop in loops], strides, steps)


def build_column(
    jit: Compiler, blend: Blend, locator: StencilSpec, rank: int, Index: Cast
) -> Formula:
    subscripts, offset = (
        jit(generate_subscripts(rank, "C", Index)),
        jit(generate_offset(rank, Index)),
    )
    survey, header_of = build_survey(jit, locator, Index), build_header(jit, locator)
    sweep = None
    if averages(locator.method):
        sweep = build_layer_sweep(jit, blend, locator, Index)
    else:
        # A column that ends early may have too few nodes for the method.
        for count in range(1, max(locator.taps, 1 if locator.method == "only node" else 2) + 1):
            sweep = _build_sweep(jit, blend, locator.on(count), count, sweep, Index)
    assert sweep is not None

    def column(
        number: Number,
        shape: Pointer,
        strides: Numbers,
        steps: Pointer,
        fills: Pointer,
        parameters: Pointer,
        out: Pointer,
        values: Pointer,
        positions: Pointer,
        nodes: Pointer,
    ) -> None:
        at = subscripts(number, shape)
        node_at = offset(at, Index(0), strides[3])
        start, count, sign, state = survey(nodes, node_at, steps[LEVEL_NODE], steps[LEVELS])
        node_at = node_at + start * steps[LEVEL_NODE]
        header = header_of(nodes, node_at, steps[LEVEL_NODE], count, sign, parameters)
        value_at = offset(at, start * steps[LEVEL_VALUE], strides[1])
        starts = (offset(at, Index(0), strides[0]), value_at, offset(at, Index(0), strides[2]))
        sweep(count, state, header, starts, steps, fills, parameters, out, values, positions, nodes)

    return jit(column)


def build_survey(
    jit: Compiler, locator: StencilSpec, Index: Cast, *, thorough: bool = True
) -> Formula:
    """`survey(...)` gives a column's first valid level, how many follow, their sign and a state.

    Unless it is `thorough`, it leaves the order of the nodes between the ends to its caller.
    """
    Coordinate, Node, log = locator.coordinate, locator.column, locator.log
    largest, one = np.finfo(Node).max, Index(1)

    def survey(nodes: Pointer, at: Number, step: Number, levels: Number) -> Numbers:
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
        if thorough:
            previous = first * sign
            for level in range(start + one, stop):
                current = nodes[at + level * step] * sign
                sound = sound & (current > previous)
                previous = current
        state = Index(BAD_COLUMN) if first == first else Index(MISSING)
        count = Index(stop - start) if sound else one
        return Index(start), count, Coordinate(sign), (Index(0) if sound else state)

    return jit(survey)


def build_header(jit: Compiler, locator: StencilSpec) -> Formula:
    """What `ruler.py` works out on the host for shared nodes, for one column."""
    Coordinate = locator.coordinate
    zero, share = Coordinate(0), Coordinate(ROUNDING_SHARE_OF_CELL)
    digits = np.finfo(Coordinate).nmant
    unit, one = 2.0 ** -(digits + 1), Coordinate(1)
    spread, shrink = Coordinate(2**digits + 1), Coordinate(1 - unit)
    swell, down, up = Coordinate(unit + 2 * unit**2), Coordinate(unit), Coordinate(1 / unit)

    def furthest_within(node: Number, distance: Number) -> Number:
        end = node + distance
        is_beyond = end - node > distance if distance > zero else end - node < distance
        # The next float towards the node.
        nearer = end * shrink if (end > zero) == (distance > zero) else end + end * swell
        return nearer if is_beyond else end

    reach = jit(furthest_within)

    def header_of(
        nodes: Pointer, at: Number, step: Number, count: Number, sign: Number, parameters: Pointer
    ) -> Numbers:
        end = at + (count - 1) * step
        inward = step if count > 1 else step - step
        first = Coordinate(nodes[at]) * sign
        last = Coordinate(nodes[end]) * sign
        largest = last if last > -first else -first
        # The power of two at or below it, by Rump's method, scaled so as not to overflow.
        scaled = spread * (largest * down if largest > one else largest)
        rounding = (
            (scaled - shrink * scaled) * (up if largest > one else one) * parameters[ROUNDING]
        )
        low = (Coordinate(nodes[at + inward]) * sign - first) * share
        high = (last - Coordinate(nodes[end - inward]) * sign) * share
        low = low if (low < rounding) & (count > 1) else rounding
        high = high if (high < rounding) & (count > 1) else rounding
        lowest = reach(first, -low)
        highest = reach(last, high)
        return (
            lowest - parameters[HIGHEST],
            highest + parameters[HIGHEST],
            lowest,
            reach(first, low),
            reach(last, -high),
            highest,
            first,
            last,
            sign,
            rounding,
            zero,
            parameters[OFF_STATE],
            zero,
            zero,
            at,
            step,
        )

    return jit(header_of)


def _build_sweep(
    jit: Compiler,
    blend: Blend,
    locator: StencilSpec,
    least: int,
    shorter: Formula | None,
    Index: Cast,
) -> Formula:
    """Does the targets of a column of at least `least` nodes, and leaves others to `shorter`."""
    locate = build_locate(jit, locator, Index)
    store = build_store(jit, blend._replace(taps=(locator.taps,)), Index)

    def sweep(
        count: Number,
        state: Number,
        header: Numbers,
        starts: Numbers,
        steps: Pointer,
        fills: Pointer,
        parameters: Pointer,
        out: Pointer,
        values: Pointer,
        positions: Pointer,
        nodes: Pointer,
    ) -> None:
        members = (steps[MEMBERS], steps[MEMBER_OUT], steps[MEMBER_VALUE])
        level = (steps[LEVEL_VALUE], Index(0), Index(0))
        for target in range(steps[TARGETS]):
            position = positions[starts[2] + target * steps[TARGET_POSITION]]
            first, weights = locate(position, header, nodes, count)
            corner = starts[1] + target * steps[TARGET_VALUE] + first * level[0]
            to = starts[0] + target * steps[TARGET_OUT]
            worst = state if state < first else first
            store(out, to, values, corner, members, level, (weights, weights), fills, worst)

    longer = jit(sweep)
    if shorter is None:
        return longer

    def by_length(
        count: Number,
        state: Number,
        header: Numbers,
        starts: Numbers,
        steps: Pointer,
        fills: Pointer,
        parameters: Pointer,
        out: Pointer,
        values: Pointer,
        positions: Pointer,
        nodes: Pointer,
    ) -> None:
        if count >= least:
            longer(
                count,
                state,
                header,
                starts,
                steps,
                fills,
                parameters,
                out,
                values,
                positions,
                nodes,
            )
        else:
            shorter(
                count,
                state,
                header,
                starts,
                steps,
                fills,
                parameters,
                out,
                values,
                positions,
                nodes,
            )

    return jit(by_length)
