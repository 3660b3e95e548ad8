"""The stage for a run whose positions are a start plus monotonic steps, as an affine map's are.

Its points that are on the grid then lie together, and only those are located and blended. If
the first and the last are clear of the end nodes, so are the others, and none needs clamping.
"""

import numpy as np

from gpubatch.backends.cpu.loops import memory
from gpubatch.backends.cpu.loops.memory import CALL, MAPPED, POSITIONS, SCHEDULE, TILE
from gpubatch.backends.cpu.loops.pointers import view
from gpubatch.formulas import indexing, slots
from gpubatch.formulas.dialect import MAX_AXES, Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.locate import build_clamp
from gpubatch.formulas.spec import StencilSpec

_VECTOR = 16  # words


def build_straight_filler(jit: Compiler, stencils: tuple[StencilSpec, ...], Index: Cast) -> Formula:
    """Fills a tile, on axes of indices that do not extrapolate."""
    axes = len(stencils)
    line_of, trim = _build_line_of(jit, axes, Index), _build_trim(jit, Index)
    place0, place1, place2 = (_build_place(jit, stencils, k, Index) for k in range(MAX_AXES))

    def is_clear(line: Numbers, point: int) -> Number:
        start, steps, (header, _, _), _window = line
        return header[slots.LOW_SNAP] < start + steps[point] < header[slots.HIGH_SNAP]

    def place_points(lines: Numbers, at: int, begin: int, end: int, clamps: bool) -> None:
        for point in range(begin, end):
            corner = place0(lines[0], at, point, clamps) + place1(lines[1], at, point, clamps)
            view(at + memory.CORNERS, Index)[point] = corner + place2(lines[2], at, point, clamps)

    clear, place = jit(is_clear), jit(place_points)

    def fill_straight(scratch: int, at: int) -> None:
        tile, corners = view(at, TILE), view(at + memory.CORNERS, Index)
        lines = line_of(scratch, 0), line_of(scratch, min(1, axes - 1)), line_of(scratch, axes - 1)
        points, begin, end = tile.points, 0, tile.points
        for point in range(points):
            corners[point] = view(at + memory.STATES, Index)[point] = 0
        for axis in range(axes):
            low, high = trim(lines[axis], points, at + memory.STATES)
            begin, end = max(begin, low), min(end, high)
        tile.worst, are_clear = -(end - begin < points), True
        for axis in range(axes if begin < end else 0):
            are_clear &= clear(lines[axis], begin) and clear(lines[axis], end - 1)
        # Whole vectors take less time than a few points fewer. Fills replace what the others get.
        count = min(points, -(-max(0, end - begin) // _VECTOR) * _VECTOR)
        tile.begin = begin = min(begin, points - count)
        tile.end = begin + count
        if are_clear:
            place(lines, at, begin, begin + count, False)
        else:
            place(lines, at, begin, begin + count, True)

    return fill_straight


def _build_line_of(jit: Compiler, axes: int, Index: Cast) -> Formula:
    """`line_of(scratch, axis)`: the mapped run's start and steps, its axis and its window."""
    header_of = jit(indexing.generate_loads(slots.NODES))

    def line_of(scratch: int, k: int) -> Numbers:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        schedule, parameters = view(job.schedule, SCHEDULE), view(job.parameters[k], np.float64)
        return (
            view(job.positions[k] + mapped[POSITIONS + k], np.float64)[0],
            view(job.positions[axes + k] + mapped[POSITIONS + axes + k], np.float64),
            (header_of(parameters, 0), parameters, Index(job.sizes[k])),
            (Index(job.origins[k]), Index(schedule.axis_room[k]), Index(schedule.axis_words[k])),
        )

    return jit(line_of)


def _build_trim(jit: Compiler, Index: Cast) -> Formula:
    """`trim(line, points, states)` marks the points that are off an axis, and bounds the others."""

    def trim(line: Numbers, points: int, table: int) -> Numbers:
        start, steps, (header, _, _), _window = line
        lowest, highest, states = header[slots.LOWEST], header[slots.HIGHEST], view(table, Index)
        first, last = start + steps[0], start + steps[points - 1]
        if lowest <= min(first, last) and max(first, last) <= highest:
            return 0, points
        state, below, above = Index(header[slots.OFF_STATE]), Index(0), Index(0)
        for point in range(points):
            is_below, is_above = start + steps[point] < lowest, start + steps[point] > highest
            below, above = Index(below + is_below), Index(above + is_above)
            states[point] = min(states[point], state if is_below | is_above else Index(0))
        before, after = (below, above) if first <= last else (above, below)
        return int(before), points - after

    return jit(trim)


def _build_place(
    jit: Compiler, stencils: tuple[StencilSpec, ...], axis: int, Index: Cast
) -> Formula:
    """`place(line, tile, point, clamps)` keeps a point's weights, and gives its offset."""

    def unused(line: Numbers, at: int, point: int, clamps: bool) -> Number:
        return Index(0)

    if axis >= len(stencils):
        return jit(unused)
    spec, table_bytes = stencils[axis], memory.table_bytes(max(x.weight_count for x in stencils))
    assert spec.method.stencil
    stencil, Weight = spec.method.stencil(jit, spec, Index), spec.weight
    clamp = build_clamp(jit, spec)
    keep = jit(indexing.generate_stores(spec.weight_count, memory.PITCH))
    weights_at = memory.TABLES + axis * table_bytes + memory.COLUMN

    def place(line: Numbers, at: int, point: int, clamps: bool) -> Number:
        start, steps, nodes, (origin, room, words) = line
        x = start + steps[point]
        first, weights = stencil(clamp(x, nodes[0])[1] if clamps else x, 0.0, nodes)
        keep(view(at + weights_at, Weight), point, weights)
        return Index(min(max(Index(first - origin), Index(0)), room) * words)

    return jit(place)
