"""Stages for a run whose positions are a start plus monotonic steps, as an affine map's are.

Its points that are on the grid then lie together. If the first and the last of those are clear of
the end nodes, so are the others, and none needs a test of its own.
"""

from typing import Any

import numpy as np

from gpubatch.backends.cpu.loops import memory
from gpubatch.backends.cpu.loops.memory import CALL, MAPPED, POSITIONS, SCHEDULE, TILE
from gpubatch.backends.cpu.loops.pointers import call, view
from gpubatch.formulas import indexing, slots
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Numbers
from gpubatch.formulas.spec import StencilSpec

_VECTOR = 16  # words


def _line_of(scratch: int, axis: int) -> Numbers:
    """The start and the steps of the mapped run, and the axis's header."""
    job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
    second = view(job.schedule, SCHEDULE).axes + axis
    return (
        view(job.positions[axis] + mapped[POSITIONS + axis], np.float64)[0],
        view(job.positions[second] + mapped[POSITIONS + second], np.float64),
        view(job.parameters[axis], np.float64),
    )


def build_trimmer(jit: Compiler, Index: Cast) -> Formula:
    """Fills a tile. If a point needs testing after all, it leaves `tile.end` negative."""
    line_of = jit(_line_of)

    def on_the_grid(line: Numbers, points: int) -> Numbers:
        start, steps, header = line
        low, high = header[slots.LOWEST], header[slots.HIGHEST]
        first, last = start + steps[0], start + steps[points - 1]
        below = above = 0
        for point in range(points if min(first, last) < low else 0):
            below += start + steps[point] < low
        for point in range(points if max(first, last) > high else 0):
            above += start + steps[point] > high
        return (below, points - above) if first <= last else (above, points - below)

    def is_clear(line: Numbers, point: int) -> Any:
        start, steps, header = line
        return header[slots.LOW_SNAP] < start + steps[point] < header[slots.HIGH_SNAP]

    span_of, clear = jit(on_the_grid), jit(is_clear)

    def trim(scratch: int, at: int) -> None:
        schedule, tile = view(view(scratch, CALL).schedule, SCHEDULE), view(at, TILE)
        corners, states = view(at + memory.CORNERS, Index), view(at + memory.STATES, Index)
        points, begin, end = tile.points, 0, tile.points
        for point in range(points):
            corners[point] = states[point] = 0
        for axis in range(schedule.axes):
            line = line_of(scratch, axis)
            (low, high), state = span_of(line, points), Index(line[2][slots.OFF_STATE])
            for point in range(points if high - low < points else 0):
                is_off = (Index(point) < Index(low)) | (Index(point) >= Index(high))
                states[point] = min(states[point], state if is_off else Index(0))
            begin, end = max(begin, low), min(end, high)
        tile.begin, tile.end, tile.worst = begin, max(begin, end), -(end - begin < points)
        for axis in range(schedule.axes if begin < end else 0):
            line = line_of(scratch, axis)
            if not (clear(line, begin) and clear(line, end - 1)):
                tile.end = -1
                return
            call(schedule.place[axis], (scratch, axis, at))
        # Whole vectors are blended sooner than a few points less.
        count = min(points, -(-(tile.end - begin) // _VECTOR) * _VECTOR)
        tile.begin = min(begin, points - count)
        tile.end = tile.begin + count

    return trim


def build_placer(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Adds an axis to the corners of a trimmed tile, and fills in its weights."""
    assert spec.method.stencil
    stencil, line_of, Weight = spec.method.stencil(jit, spec, Index), jit(_line_of), spec.weight
    header_of = jit(indexing.generate_loads(slots.NODES))
    keep = jit(indexing.generate_stores(spec.weight_count, memory.PITCH))

    def place(scratch: int, axis: int, at: int) -> None:
        job, tile = view(scratch, CALL), view(at, TILE)
        schedule, (start, steps, parameters) = view(job.schedule, SCHEDULE), line_of(scratch, axis)
        nodes = (header_of(parameters, 0), parameters, Index(job.sizes[axis]))
        origin, room = Index(job.origins[axis]), Index(schedule.axis_room[axis])
        corners, words = view(at + memory.CORNERS, Index), Index(schedule.axis_words[axis])
        weights = view(at + memory.TABLES + axis * schedule.table_bytes + memory.COLUMN, Weight)
        for point in range(tile.begin, tile.end):
            first, weight = stencil(start + steps[point], 0.0, nodes)
            corners[point] += min(max(Index(first - origin), Index(0)), room) * words
            keep(weights, point, weight)

    return place
