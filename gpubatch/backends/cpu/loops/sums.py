"""Stages of `conservative` on shared nodes. They sum whole lines at a time, which vectorises.

A line runs along the batch if that is innermost in memory, and otherwise along the last axis.
"""

import numpy as np

from gpubatch.backends.cpu.loops.memory import (
    BAND,
    BANDS,
    CALL,
    MAPPED,
    OUT,
    POSITIONS,
    SCRATCH_STAGING,
    VALUES,
)
from gpubatch.backends.cpu.loops.pointers import call, view
from gpubatch.formulas.averages import (
    NOTHING,
    Sum,
    add_weighted,
    build_band,
    build_mean,
    build_read,
    build_sums,
)
from gpubatch.formulas.blend import Blend
from gpubatch.formulas.dialect import MAX_AXES, Compiler, Formula, Numbers, Pointer
from gpubatch.formulas.parameters import BAD_COLUMN

SUM_BYTES = 8


def build_batch_lines(jit: Compiler, blend: Blend) -> Formula:
    """Each line is one target cell of many members."""
    (Word, parts), axes = blend.element, len(blend.taps)
    start_line, sum_line = _build_start(jit, axes), _build_line(jit, blend, axes - 1)
    mean, word_bytes = build_mean(jit, blend), blend.element.word_bytes
    skips = blend.skips

    def store(out: Pointer, step: int, sums: Pointer, room: int, count: int) -> None:
        for member in range(count):
            for part in range(parts):
                at = member * parts + part
                out[member * step + part] = mean((sums[at], sums[at + room] if skips else Sum(1)))

    store_line = jit(store)

    def batch_lines(scratch: int) -> None:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, fills = view(job.schedule, BANDS), view(job.fills, Word)
        step = plan.line_out_bytes // word_bytes
        for line in range(plan.lines):
            state, corner, bands = start_line(scratch, line)
            count = min(plan.line_piece, plan.line_size - mapped[BAND])
            out = view(job.out + mapped[OUT], Word)
            if state < 0:
                for member in range(count):
                    for part in range(parts):
                        out[member * step + part] = fills[(state - BAD_COLUMN) * parts + part]
                continue
            sums = view(sum_line(scratch, corner, count, bands), Sum)
            if step == parts:
                store_line(out, parts, sums, plan.room, count)
            else:
                store_line(out, step, sums, plan.room, count)

    return batch_lines


def build_axis_lines(jit: Compiler, blend: Blend) -> Formula:
    """Each line is summed over the other axes, and then cell by cell along its own."""
    (Word, parts), last = blend.element, len(blend.taps) - 1
    start_line, sum_line = _build_start(jit, last), _build_line(jit, blend, last - 1)
    band_of, mean = build_band(jit, np.int64), build_mean(jit, blend)
    Source, read = _source_of(jit, blend, last)
    sums, word_bytes = build_sums(jit, read, 0), blend.element.word_bytes

    def axis_lines(scratch: int) -> None:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, fills = view(job.schedule, BANDS), view(job.fills, Word)
        parameters, origin = view(job.parameters[last], Sum), job.origins[last]
        start = view(job.positions[last], np.int64)[0]
        cells, out_bytes, room = plan.line_size, plan.line_out_bytes, plan.room
        low, high = job.sizes[last], 0
        for cell in range(cells):
            first, band = band_of(parameters, start + cell, origin)
            if first >= 0:
                low, high = min(low, first), max(high, first + band[2])
        step = parts if last else plan.line_words
        for line in range(plan.lines):
            state, source, bands = start_line(scratch, line)
            source += low * plan.line_words * word_bytes
            if last > 0 and state >= 0 and high > low:
                source = sum_line(scratch, source, high - low, bands)
            words, out = view(source, Source), job.out + mapped[OUT]
            for cell in range(cells):
                first, band = band_of(parameters, start + cell, origin)
                target, worst = view(out + cell * out_bytes, Word), min(first, state)
                for part in range(parts):
                    if worst < 0:
                        target[part] = fills[(worst - BAD_COLUMN) * parts + part]
                    else:
                        steps = (step, 0, 0, room if last else parts - 1 - 2 * part)
                        target[part] = mean(
                            sums(words, (first - low) * step + part, steps, (band,))
                        )

    return axis_lines


def _build_start(jit: Compiler, axes: int) -> Formula:
    """`start_line(scratch, line)` gives its state, corner and bands over the first `axes`."""
    band_of = build_band(jit, np.int64)

    def along_axis(scratch: int, axis: int) -> Numbers:
        job = view(scratch, CALL)
        if axis >= axes:
            return 0, (view(job.parameters[0], Sum), 0, 0)
        at = job.positions[axis] + view(scratch + MAPPED, np.int64)[POSITIONS + axis]
        first, band = band_of(
            view(job.parameters[axis], Sum), view(at, np.int64)[0], job.origins[axis]
        )
        return first, band

    along = jit(along_axis)

    def start_line(scratch: int, line: int) -> Numbers:
        job = view(scratch, CALL)
        plan = view(job.schedule, BANDS)
        call(plan.mapper, (plan.table, line, scratch + MAPPED))
        (a, first), (b, second), (c, third) = (
            along(scratch, 0),
            along(scratch, 1),
            along(scratch, 2),
        )
        corner = a * plan.axis_bytes[0] + b * plan.axis_bytes[1] + c * plan.axis_bytes[2]
        corner += job.values + view(scratch + MAPPED, np.int64)[VALUES]
        return min(a, b, c), corner, (first, second, third)

    return jit(start_line)


def _source_of(jit: Compiler, blend: Blend, axis: int) -> Numbers:
    """The type that an axis sums, and its `read`: values for the first, and sums for the others."""
    skips = blend.skips

    def read_sums(sums: Pointer, at: int, steps: Numbers, bands: Numbers) -> Numbers:
        return sums[at], sums[at + steps[MAX_AXES]] if skips else Sum(1)

    return (Sum, jit(read_sums)) if axis else (blend.element.word, build_read(jit, blend))


def _build_line(jit: Compiler, blend: Blend, axis: int) -> Formula:
    """`sum_line(scratch, corner, count, bands)` sums up to `axis`, and says where the sums are."""

    def values_alone(scratch: int, corner: int, count: int, bands: Numbers) -> int:
        return corner

    if axis < 0:
        return jit(values_alone)
    inner, add = _build_line(jit, blend, axis - 1), jit(add_weighted)
    Source, read = _source_of(jit, blend, axis)
    parts, skips = blend.element.parts, blend.skips

    def add_to(
        sums: Pointer, room: int, weight: float, words: Pointer, step: int, count: int
    ) -> None:
        for item in range(count):
            for part in range(parts):
                steps, at = (0, 0, 0, room if axis else parts - 1 - 2 * part), item * parts + part
                value, valid = read(words, item * step + part, steps, steps)
                sums[at] = add(sums[at], weight, value)
                if skips:
                    sums[at + room] = add(sums[at + room], weight, valid)

    add_line = jit(add_to)

    def sum_line(scratch: int, corner: int, count: int, bands: Numbers) -> int:
        plan = view(view(scratch, CALL).schedule, BANDS)
        room, (parameters, start, taps) = plan.room, bands[axis]
        address = scratch + SCRATCH_STAGING + axis * (1 + skips) * room * SUM_BYTES
        sums = view(address, Sum)
        for half in range(1 + skips):
            for at in range(count * parts):
                sums[half * room + at] = NOTHING
        for tap in range(taps):
            words = view(inner(scratch, corner + tap * plan.axis_bytes[axis], count, bands), Source)
            if axis > 0 or plan.line_words == parts:
                add_line(sums, room, parameters[start + tap], words, parts, count)
            else:
                add_line(sums, room, parameters[start + tap], words, plan.line_words, count)
        return int(address)

    return jit(sum_line)
