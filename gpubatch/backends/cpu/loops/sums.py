"""Stages that sum over bands of shared cells. They do whole lines at a time, which vectorises.

A line runs along the batch if that is innermost in memory, and otherwise along the last axis.
"""

import numpy as np

from gpubatch.backends.cpu.loops import memory
from gpubatch.backends.cpu.loops.memory import CALL, MAPPED, OUT, POSITIONS, STRIP, SUMS, VALUES
from gpubatch.backends.cpu.loops.pointers import call, view
from gpubatch.formulas import averages
from gpubatch.formulas.averages import NOTHING, Sum
from gpubatch.formulas.blend import build_store
from gpubatch.formulas.conversion import build_decoding, build_load, build_put
from gpubatch.formulas.dialect import MAX_AXES, Compiler, Formula, Numbers, Pointer
from gpubatch.formulas.indexing import generate_loads
from gpubatch.formulas.slots import BAD_COLUMN, FILLS
from gpubatch.formulas.spec import Blend, bytes_of

SUM_BYTES = 8
_TAPS_AT_ONCE = 4  # for each load and store of a line's sums


def build_batch_lines(jit: Compiler, blend: Blend) -> Formula:
    """Each line is one target cell of many members."""
    Word, Target, parts, axes = blend.word, blend.target_word, blend.parts, len(blend.taps)
    start_line, sum_line = _build_start(jit, axes), _build_line(jit, blend, axes - 1)
    result, word_bytes = averages.build_result(jit, blend), bytes_of(Target)
    skips, put = blend.skips, build_put(jit, blend)

    def store(out: Numbers, step: int, sums: Pointer, room: int, count: int) -> None:
        for member in range(count):
            for part in range(parts):
                at = member * parts + part
                value = result((sums[at], sums[at + room] if skips else Sum(1)), Sum(1))
                put(out, member * step + part, value)

    store_line = jit(store)

    def batch_lines(scratch: int) -> None:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, constants = view(job.schedule, SUMS), view(job.constants, Word)
        step = plan.line_out_bytes // word_bytes
        for line in range(plan.lines):
            state, corner, bands = start_line(scratch, line)
            count = min(plan.line_piece, plan.line_size - mapped[STRIP])
            out = (view(job.out + mapped[OUT], Target), constants, view(job.lost, Word))
            if state < 0:
                for member in range(count):
                    for part in range(parts):
                        fill = constants[FILLS + (state - BAD_COLUMN) * parts + part]
                        put(out, member * step + part, fill)
                continue
            sums = view(sum_line(scratch, corner, count, bands), Sum)
            if step == parts:
                store_line(out, parts, sums, plan.room, count)
            else:
                store_line(out, step, sums, plan.room, count)

    return batch_lines


def build_axis_lines(jit: Compiler, blend: Blend) -> Formula:
    """Each line is summed over the other axes, and then cell by cell along its own."""
    Word, Target, parts, last = blend.word, blend.target_word, blend.parts, len(blend.taps) - 1
    start_line, sum_line = _build_start(jit, last), _build_line(jit, blend, last - 1)
    band_of, result = averages.build_band(jit, np.int64), averages.build_result(jit, blend)
    Source, read = _source_of(jit, blend, last)
    sums, word_bytes = averages.build_sums(jit, read, 0), bytes_of(blend.source_word)
    plain_sums = averages.build_sums(jit, read, 0, lambda total, weight, x: total + weight * x)
    put, decoding, out_bytes = build_put(jit, blend), build_decoding(jit, blend), bytes_of(Target)

    def axis_lines(scratch: int) -> None:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, constants = view(job.schedule, SUMS), view(job.constants, Word)
        parameters, origin = view(job.parameters[last], Sum), job.origins[last]
        start = view(job.positions[last], np.int64)[0]
        cells, out_step, room = plan.line_size, plan.line_out_bytes // out_bytes, plan.room
        low, high, has_zeros = job.sizes[last], 0, False
        for cell in range(cells):
            first, band = band_of(parameters, start + cell, origin)
            if first >= 0:
                low, high = min(low, first), max(high, first + band[2])
                for tap in range(band[2]):
                    has_zeros |= parameters[band[1] + tap] == 0
        step = parts if last else plan.line_words
        for line in range(plan.lines):
            state, source, bands = start_line(scratch, line)
            source += low * plan.line_words * word_bytes
            if last > 0 and state >= 0 and high > low:
                source = sum_line(scratch, source, high - low, bands)
            values = (view(source, Source), decoding(constants, 0))
            out = (view(job.out + mapped[OUT], Target), constants, view(job.lost, Word))
            for cell in range(cells):
                first, band = band_of(parameters, start + cell, origin)
                worst, at = min(first, state), cell * out_step
                for part in range(parts):
                    if worst < 0:
                        put(out, at + part, constants[FILLS + (worst - BAD_COLUMN) * parts + part])
                    else:
                        steps = (step, 0, 0, room if last else parts - 1 - 2 * part)
                        corner = (first - low) * step + part
                        if band[2] == 2:  # the commonest count, which as a constant needs no loop
                            total = sums(values, corner, steps, ((band[0], band[1], 2),))
                        elif has_zeros:
                            total = sums(values, corner, steps, (band,))
                        else:
                            total = plain_sums(values, corner, steps, (band,))
                        put(out, at + part, result(total, Sum(1)))

    return axis_lines


def build_cell_lines(jit: Compiler, blend: Blend) -> Formula:
    """For what is not separable: each line runs along the last axis, one whole cell at a time."""
    Word, Source, Target = blend.word, blend.source_word, blend.target_word
    last, word_bytes, out_bytes = len(blend.taps) - 1, bytes_of(Source), bytes_of(Target)
    start_line, band_of = _build_start(jit, last), averages.build_band(jit, np.int64)
    store = build_store(jit, blend, np.int64, averages.build_band_sample(jit, blend))

    def cell_lines(scratch: int) -> None:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, constants = view(job.schedule, SUMS), view(job.constants, Word)
        parameters, origin = view(job.parameters[last], Sum), job.origins[last]
        start, strides = view(job.positions[last], np.int64)[0], plan.axis_bytes
        steps = (strides[0] // word_bytes, strides[1] // word_bytes, strides[2] // word_bytes)
        out_step = plan.line_out_bytes // out_bytes
        for line in range(plan.lines):
            state, source, outer = start_line(scratch, line)
            out = (view(job.out + mapped[OUT], Target), constants, view(job.lost, Word))
            for cell in range(plan.line_size):
                first, band = band_of(parameters, start + cell, origin)
                bands = (outer[0] if last > 0 else band, outer[1] if last > 1 else band, band)
                stencil = (min(first, state), first * plan.line_words, steps, bands)
                store(out, cell * out_step, view(source, Source), (1, 0, 0), stencil)

    return cell_lines


def _build_start(jit: Compiler, axes: int) -> Formula:
    """`start_line(scratch, line)` gives its state, corner and bands over the first `axes`."""
    band_of = averages.build_band(jit, np.int64)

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
        plan = view(job.schedule, SUMS)
        call(plan.mapper, (plan.table, line, scratch + MAPPED))
        (a, first), (b, second) = along(scratch, 0), along(scratch, 1)
        c, third = along(scratch, 2)
        corner = a * plan.axis_bytes[0] + b * plan.axis_bytes[1] + c * plan.axis_bytes[2]
        corner += job.values + view(scratch + MAPPED, np.int64)[VALUES]
        return min(a, b, c), corner, (first, second, third)

    return jit(start_line)


def _source_of(jit: Compiler, blend: Blend, axis: int) -> Numbers:
    """The type that an axis sums, and its `read`: values for the first, and sums for the others."""
    skips = blend.skips

    def read_sums(values: Numbers, at: int, steps: Numbers, bands: Numbers) -> Numbers:
        sums, _decoding = values
        return sums[at], sums[at + steps[MAX_AXES]] if skips else Sum(1)

    if axis:
        return Sum, jit(read_sums)
    return blend.source_word, averages.build_read(jit, blend, build_load(jit, blend))


def _build_line(jit: Compiler, blend: Blend, axis: int) -> Formula:
    """`sum_line(scratch, corner, count, bands)` sums up to `axis`, and says where the sums are."""

    def values_alone(scratch: int, corner: int, count: int, bands: Numbers) -> int:
        return corner

    if axis < 0:
        return jit(values_alone)
    inner, add = _build_line(jit, blend, axis - 1), jit(averages.add_weighted)
    Source, read = _source_of(jit, blend, axis)
    Word, parts, skips, decoding = blend.word, blend.parts, blend.skips, build_decoding(jit, blend)

    def add_to(sums: Numbers, band: Numbers, values: Numbers, step: int, count: int) -> None:
        (totals, room), (weights, tap_words) = sums, band
        for item in range(count):
            for part in range(parts):
                steps, at = (0, 0, 0, room if axis else parts - 1 - 2 * part), item * parts + part
                total, share = totals[at], totals[at + room * skips]
                for tap in range(len(weights)):
                    value, valid = read(values, item * step + part + tap * tap_words, steps, steps)
                    total, share = add(total, weights[tap], value), add(share, weights[tap], valid)
                totals[at] = total
                if skips:
                    totals[at + room] = share

    add_line, word_bytes = jit(add_to), bytes_of(Source)
    weights_from = jit(generate_loads(_TAPS_AT_ONCE))

    def sum_line(scratch: int, corner: int, count: int, bands: Numbers) -> int:
        job = view(scratch, CALL)
        plan, decoded = view(job.schedule, SUMS), decoding(view(job.constants, Word), 0)
        room, (parameters, start, taps) = plan.room, bands[axis]
        address = scratch + memory.STAGING + axis * (1 + skips) * room * SUM_BYTES
        sums = view(address, Sum)
        for half in range(1 + skips):
            for at in range(count * parts):
                sums[half * room + at] = NOTHING
        is_dense, tap_bytes = axis > 0 or plan.line_words == parts, plan.axis_bytes[axis]
        together = taps - taps % _TAPS_AT_ONCE if axis == 0 and is_dense else 0
        for tap in range(0, together, _TAPS_AT_ONCE):
            values = (view(corner + tap * tap_bytes, Source), decoded)
            band = (weights_from(parameters, start + tap), tap_bytes // word_bytes)
            add_line((sums, room), band, values, parts, count)
        for tap in range(together, taps):
            values = (view(inner(scratch, corner + tap * tap_bytes, count, bands), Source), decoded)
            one = ((parameters[start + tap],), 0)
            if is_dense:
                add_line((sums, room), one, values, parts, count)
            else:
                add_line((sums, room), one, values, plan.line_words, count)
        return int(address)

    return jit(sum_line)
