"""The kernels for per-column nodes.

Threads share a column where that lets neighbours touch adjacent memory, or where columns are too
few to fill a GPU. So that none of them reads all of it, a call takes three launches: one finds
each column's ends, one checks the order of its nodes, and one takes it to its positions.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpubatch.backends.gpu.launch import WARP, Grid, Launch, build_step_count, depth_of
from gpubatch.backends.operands import Loop, Operands, column_roles, column_steps, word_strides
from gpubatch.formulas import slots
from gpubatch.formulas.columns import build_extent, build_header, build_targets
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.indexing import generate_offset, generate_subscripts
from gpubatch.formulas.layers import build_layer_order
from gpubatch.formulas.spec import Blend, KernelSpec, StencilSpec

# What the scratch memory holds for each column.
_START, _COUNT, _SIGN, _STATE, _FIELDS = range(5)
_TOGETHER = WARP // 2  # whole sectors of memory, and still a few targets for each header
_MOST_MEMBERS_PER_THREAD = 16


def column_launches(operands: Operands, spec: KernelSpec, Index: Cast) -> list[Launch]:
    (stencil,), (others, targets, members) = spec.stencils, column_roles(operands)
    columns = sorted((x for x in others if x.nodes), key=lambda x: -abs(x.nodes))
    steps = column_steps(operands, spec, targets, members)
    levels, down = steps[slots.LEVELS], steps[slots.LEVEL_NODE]

    def placed(grid: Grid, loops: Sequence[Loop]) -> Numbers:
        """Where a thread's column is, among the nodes and in the scratch memory."""
        depths = (depth_of(x, columns) for x in loops)
        slot = (0 if k is None else math.prod(x.size for x in columns[k + 1 :]) for k in depths)
        nodes = word_strides(list(loops), spec)[-1]
        return grid.threads, tuple(grid.shape), tuple(nodes), tuple(slot), levels, down

    loops = columns or [Loop.once(1)]
    grid = Grid([x.size for x in loops])
    layout, scratch = placed(grid, loops), _FIELDS * grid.threads
    ends = Launch(_build_ends, (stencil, len(loops), Index), grid.threads, layout, scratch)

    # The kernel steps along the levels itself, from each column's own first.
    along = Loop.once(1)._replace(size=levels)
    loops = sorted([*columns, along], key=lambda x: -abs(x.nodes or down * spec.units[-1]))
    grid = Grid([x.size for x in loops])
    shared = grid.share(depth_of(along, loops), levels, _TOGETHER)
    layout = (placed(grid, loops), shared)
    order = Launch(_build_order, (stencil, len(loops), Index), grid.threads, layout)

    loops = [x for x in (*others, targets, members) if x.size > 1] or [Loop.once(1)]
    loops.sort(key=lambda x: -abs(x.out))
    grid = Grid([x.size for x in loops])
    member_lanes, member_share = grid.share(depth_of(members, loops), _MOST_MEMBERS_PER_THREAD)
    lanes, target_share = grid.share(depth_of(targets, loops), targets.size, _TOGETHER)
    moves = column_steps(operands, spec, targets.every(lanes), members.every(member_lanes))
    strides = tuple(map(tuple, word_strides(loops, spec)[:-1]))
    layout = (placed(grid, loops), strides, tuple(moves), target_share, member_share)
    specialisation = (spec.blend, stencil, len(loops), Index)
    return [ends, order, Launch(_build_targets, specialisation, grid.threads, layout)]


def _build_place(jit: Compiler, rank: int, Index: Cast) -> Formula:
    """A thread's subscripts, and where its column is among the nodes and in the scratch memory."""
    subscripts = jit(generate_subscripts(rank, "C", Index))
    offset = jit(generate_offset(rank, Index))

    def place(thread: Number, placed: Numbers) -> Numbers:
        _threads, shape, node_strides, slot_strides, _levels, _down = placed
        at = subscripts(Index(thread), shape)
        slot = np.int64(offset(at, Index(0), slot_strides)) * _FIELDS
        return at, offset(at, Index(0), node_strides), slot

    return jit(place)


def _build_ends(jit: Compiler, spec: StencilSpec, rank: int, Index: Cast) -> Formula:
    place, extent_of = _build_place(jit, rank, Index), build_extent(jit, spec, Index, in_full=False)

    def ends(thread: Number, nodes: Pointer, scratch: Pointer, layout: Numbers) -> None:
        threads, _shape, _node_strides, _slot_strides, levels, down = layout
        if Index(thread) < threads:
            _at, node_at, slot = place(thread, layout)
            start, count, sign, state = extent_of(nodes, node_at, down, levels)
            scratch[slot + _START] = start
            scratch[slot + _COUNT] = count
            scratch[slot + _SIGN] = Index(sign)
            scratch[slot + _STATE] = state

    return ends


def _build_order(jit: Compiler, spec: StencilSpec, rank: int, Index: Cast) -> Formula:
    """Threads that find a fault in one column all write the same state, so they do not race."""
    place, offset = _build_place(jit, rank, Index), jit(generate_offset(rank, Index))
    step_count, header_of = build_step_count(jit, rank, Index), build_header(jit, spec)
    Node, Coordinate, bounded = spec.column, spec.coordinate, spec.bounded
    layers_are_in_order, one = build_layer_order(jit, spec, Index), Index(1)

    def order(
        thread: Number, nodes: Pointer, parameters: Numbers, scratch: Pointer, layout: Numbers
    ) -> None:
        placed, (lanes, share) = layout
        threads, _shape, _node_strides, _slot_strides, levels, down = placed
        if Index(thread) >= threads:
            return
        at, node_at, slot = place(thread, placed)
        top = node_at + scratch[slot + _START] * down
        count = scratch[slot + _COUNT]
        sign = Node(scratch[slot + _SIGN])
        header = header_of(nodes, top, down, count, Coordinate(sign), parameters[0])
        # A column with no nodes at all is missing, and not bad.
        is_present = nodes[top] == nodes[top]
        for step in range(step_count(at, share)):
            level = offset(at, step * lanes, share[0])
            if is_present & (level < count):
                before = level - one if level > Index(0) else level
                rises = nodes[top + level * down] * sign > nodes[top + before * down] * sign
                sound = rises | (level == before)
                if bounded:
                    column = ((header, nodes, count), levels)
                    sound = sound & layers_are_in_order(column, before, level + one)
                if not sound:
                    scratch[slot + _STATE] = Index(slots.BAD_COLUMN)

    return order


def _build_targets(
    jit: Compiler, blend: Blend, spec: StencilSpec, rank: int, Index: Cast
) -> Formula:
    place, offset = _build_place(jit, rank, Index), jit(generate_offset(rank, Index))
    step_count, header_of = build_step_count(jit, rank, Index), build_header(jit, spec)
    targets, Coordinate = build_targets(jit, blend, spec, Index, in_full=False), spec.coordinate

    def columns(
        thread: Number, out: Pointer, lost: Pointer, constants: Pointer, values: Pointer,
        positions: Numbers, nodes: Pointer, parameters: Numbers, scratch: Pointer, layout: Numbers,
    ) -> None:  # fmt: skip
        placed, (out_strides, value_strides, position_strides), moves, share, member_share = layout
        if Index(thread) >= placed[0]:
            return
        at, node_at, slot = place(thread, placed)
        start = scratch[slot + _START]
        state = scratch[slot + _STATE]
        count = scratch[slot + _COUNT] if state == 0 else Index(1)
        down = moves[slots.LEVEL_NODE]
        sign = Coordinate(scratch[slot + _SIGN])
        header = header_of(nodes, node_at + start * down, down, count, sign, parameters[0])
        starts = (
            offset(at, Index(0), out_strides),
            offset(at, start * moves[slots.LEVEL_VALUE], value_strides),
            offset(at, Index(0), position_strides),
        )
        steps = (
            moves[slots.LEVELS], moves[slots.LEVEL_VALUE], down,
            step_count(at, share),
            moves[slots.TARGET_OUT], moves[slots.TARGET_VALUE], moves[slots.TARGET_POSITION],
            step_count(at, member_share), moves[slots.MEMBER_OUT], moves[slots.MEMBER_VALUE],
        )  # fmt: skip
        arrays = ((out, constants, lost), values, positions[0], nodes, parameters[0])
        targets((header, nodes, count), state, starts, steps, arrays)

    return columns
