"""Stages that apply a tile to one member. Each suits a memory layout; all give the same bits."""

import math

import numpy as np

from gpubatch.backends.cpu.loops import memory
from gpubatch.backends.cpu.loops.memory import CACHE_LINE, CALL, SCHEDULE, TILE
from gpubatch.backends.cpu.loops.pointers import move, prefetch, select, view
from gpubatch.formulas import slots
from gpubatch.formulas.blend import build_fills, build_sample
from gpubatch.formulas.conversion import build_decoding, build_encode, build_put
from gpubatch.formulas.dialect import MAX_AXES, Cast, Compiler, Formula, Numbers, Pointer
from gpubatch.formulas.indexing import generate_loads
from gpubatch.formulas.spec import Blend, bytes_of

_GATHER_BYTES = 16384  # stays in the first-level cache
_MOST_ROWS_TOGETHER = 4  # of a stencil, each with its address in a register


def gathered_points(blend: Blend) -> int:
    """How many points have their taps gathered at once."""
    nbytes = math.prod(blend.taps) * blend.parts * bytes_of(blend.source_word)
    return max(16, min(256, _GATHER_BYTES // nbytes // 16 * 16))


def build_points(jit: Compiler, blend: Blend, Index: Cast, inner: int) -> Formula:
    """Any layout: gathers each point's taps, the `inner` axis's together, and blends them."""
    apply_run = _build_run(jit, blend, Index, inner)

    def points(scratch: int, tile: int, values: int, out: int, _strip: int) -> None:
        apply_run(scratch, tile, tile + memory.TABLES, values, out, 0, (0, 0, 0))

    return points


def build_lines(jit: Compiler, blend: Blend, Index: Cast) -> Formula:
    """The strip is a batch dimension, innermost in memory: each stencil blends whole lines."""
    Word, parts, word_bytes = blend.word, blend.parts, bytes_of(blend.source_word)
    blend_line, weights_of = _build_line(jit, blend), _build_weights(jit, blend)
    write, out_bytes = _build_write(jit, blend), bytes_of(blend.target_word)
    encodes = bool(blend.target)

    def lines(scratch: int, tile: int, values: int, out: int, strip: int) -> None:
        job = view(scratch, CALL)
        schedule, constants = view(job.schedule, SCHEDULE), view(job.constants, Word)
        corners, states = view(tile + memory.CORNERS, Index), view(tile + memory.STATES, Index)
        steps = (schedule.axis_words[0], schedule.axis_words[1], schedule.axis_words[2])
        for point in range(view(tile, TILE).points):
            target = out + point * schedule.run_out_bytes
            line = scratch + memory.STAGING if encodes else target
            if states[point] < 0:
                fill = slots.FILLS + (states[point] - slots.BAD_COLUMN) * parts
                for word in range(strip * parts):
                    view(line, Word)[word] = constants[fill + word % parts]
            else:
                source = values + corners[point] * word_bytes
                weights = weights_of(tile + memory.TABLES, point)
                blend_line(job.constants, source, line, strip * parts, steps, weights)
            if encodes:
                write(scratch, target, out_bytes, strip)

    return lines


def build_regrid(jit: Compiler, blend: Blend, Index: Cast) -> Formula:
    """The last axis along the run, and the others along the strip: whole rows are blended first."""
    *leading, last_taps = blend.taps
    strip_axes, row_taps, blends_rows = len(leading), leading[-1], math.prod(leading) > 1
    parts, word_bytes, row_bytes = blend.parts, bytes_of(blend.source_word), bytes_of(blend.word)
    blend_line = _build_line(jit, blend._replace(taps=tuple(leading)))
    along_row = blend._replace(taps=(last_taps,), source=None if blends_rows else blend.source)
    apply_run, weights_of = _build_run(jit, along_row, Index, 0), _build_weights(jit, blend)
    table_bytes = memory.table_bytes(blend.weight_count)

    def corner_of(tables: int, row: int, steps: Numbers) -> Numbers:
        """The word at which a row's stencils start, and their state."""
        corner, state = 0, 0
        for axis in range(strip_axes):
            first = view(tables + axis * table_bytes, Index)[row]
            corner, state = corner + max(first, 0) * steps[axis], min(state, first)
        return corner, state

    find = jit(corner_of)

    def regrid(scratch: int, at: int, values: int, out: int, strip: int) -> None:
        job, tile = view(scratch, CALL), view(at, TILE)
        schedule = view(job.schedule, SCHEDULE)
        tables, steps = at + memory.TABLES, (schedule.axis_words[0], schedule.axis_words[1], 0)
        step = steps[strip_axes - 1]
        skipped, words = tile.low * parts, (tile.high + last_taps - tile.low) * parts
        for row in range(strip):
            corner, state = find(tables, row, steps)
            source = values + corner * word_bytes
            if blends_rows:
                start, source = source + skipped * word_bytes, scratch + schedule.rows
                blended = source + skipped * row_bytes
                blend_line(job.constants, start, blended, words, steps, weights_of(tables, row))
            target = out + row * schedule.strip_out_bytes
            following = find(tables, min(row + 1, strip - 1), steps)[0]
            # The last two source rows of the next output row; any others are in the cache.
            last = values + (following + (row_taps - 1) * step + skipped) * word_bytes
            before = last - (row_taps > 1) * step * word_bytes
            ahead = (last, before, words * word_bytes * (following != corner))
            apply_run(scratch, at, tables + strip_axes * table_bytes, source, target, state, ahead)

    return regrid


def _build_weights(jit: Compiler, blend: Blend) -> Formula:
    """`weights_of(tables, point)`."""
    Word, along = blend.word, jit(generate_loads(max(1, blend.weight_count), memory.PITCH))
    table_bytes = memory.table_bytes(blend.weight_count)

    def weights_of(tables: int, point: int) -> Numbers:
        first = tables + memory.COLUMN
        return (
            along(view(first, Word), point),
            along(view(first + table_bytes, Word), point),
            along(view(first + 2 * table_bytes, Word), point),
        )

    return jit(weights_of)


def _build_line(jit: Compiler, blend: Blend) -> Formula:
    Word, Stored, parts = blend.word, blend.source_word, blend.parts
    sample, decoding = build_sample(jit, blend), build_decoding(jit, blend)

    def blend_line(
        constants: int, source: int, target: int, count: int, steps: Numbers, weights: Numbers
    ) -> None:
        values, out = (view(source, Stored), decoding(view(constants, Word), 0)), view(target, Word)
        for word in range(count):
            around = (steps[0], steps[1], steps[2], parts - 1 - 2 * (word & (parts - 1)))
            out[word] = sample(values, word, around, weights)

    return jit(blend_line)


def _build_write(jit: Compiler, blend: Blend) -> Formula:
    """`write(scratch, out, stride, count)` moves outputs from where they were staged."""
    Word, Stored, nbytes = blend.word, blend.target_word, blend.parts * bytes_of(blend.target_word)

    def spread(scratch: int, out: int, stride: int, count: int) -> None:
        for point in range(count):
            move(out + point * stride, scratch + memory.STAGING, point * nbytes, nbytes)

    if not blend.target:
        return jit(spread)
    encode, put = build_encode(jit, blend), build_put(jit, blend)

    def write_encoded(scratch: int, out: int, stride: int, count: int) -> None:
        job, staged = view(scratch, CALL), view(scratch + memory.STAGING, Word)
        constants, words = view(job.constants, Word), view(out, Stored)
        scale, offset = constants[slots.OUT_SCALE], constants[slots.OUT_OFFSET]
        # The first loop vectorises, which the second does not.
        needs_put = stride != nbytes
        for point in range(0 if needs_put else count):
            words[point], is_lost, _wanted = encode(staged[point], scale, offset)
            needs_put |= is_lost
        for point in range(count if needs_put else 0):
            put((words, constants, view(job.lost, Word)), point * (stride // nbytes), staged[point])

    return jit(write_encoded)


def _build_run(jit: Compiler, blend: Blend, Index: Cast, inner: int) -> Formula:
    """`apply_run(scratch, tile, tables, values, out, state, ahead)`: one run's outputs.

    `state` is that of the axes which the tile does not cover. `ahead` is two addresses and a
    length, prefetched a little at a time so that loading them overlaps the arithmetic.
    """
    Word, Stored, parts, batch = blend.word, blend.source_word, blend.parts, gathered_points(blend)
    copies = math.prod(blend.taps) == 1 and not blend.source
    # Gathered taps lie as [stencil row][point][tap of the inner axis][part].
    row_words, outer = blend.taps[inner] * parts, blend.taps[:inner] + blend.taps[inner + 1 :]
    row_steps = [math.prod(outer[k + 1 :]) * batch * row_words for k in range(MAX_AXES - 1)]
    steps = (*row_steps[:inner], parts, *row_steps[inner:])
    gather, write = _build_gather(jit, blend, Index, inner), _build_write(jit, blend)
    sample, weights_of = build_sample(jit, blend), _build_weights(jit, blend)
    (fills_of, pick), decoding = build_fills(jit, parts), build_decoding(jit, blend)
    index_bytes, nbytes, encodes = bytes_of(Index), parts * bytes_of(Word), bool(blend.target)

    def blend_gathered(taps: Numbers, tables: int, start: int, count: int, words: Pointer) -> None:
        for point in range(count):
            weights = weights_of(tables, start + point)
            for part in range(parts):
                around = (steps[0], steps[1], steps[2], parts - 1 - 2 * part)
                blended = sample(taps, point * row_words + part, around, weights)
                words[(start + point) * parts + part] = blended

    def fill(states: Pointer, state: int, constants: Pointer, points: int, words: Pointer) -> None:
        for part in range(parts):
            fills = fills_of(constants, slots.FILLS + part)
            for point in range(points):
                worst, word = min(states[point], state), point * parts + part
                picked = pick(fills, Index(worst - slots.BAD_COLUMN))
                # Under an `if`, LLVM would scatter.
                words[word] = select(worst < 0, picked, words[word])

    blend_points, fill_points = jit(blend_gathered), jit(fill)

    def apply_run(
        scratch: int, at: int, tables: int, values: int, out: int, state: int, ahead: Numbers
    ) -> None:
        job, tile = view(scratch, CALL), view(at, TILE)
        schedule, constants = view(job.schedule, SCHEDULE), view(job.constants, Word)
        points, stride = tile.points, schedule.run_out_bytes
        packed = scratch + memory.STAGING if encodes or stride != nbytes else out
        words = view(packed, Word)
        if copies:
            gather(job.schedule, values, at + memory.CORNERS, points, packed)
        else:
            taps, (one_row, other_row, length) = scratch + schedule.gathered, ahead
            gathered, lines = (view(taps, Stored), decoding(constants, 0)), length // CACHE_LINE
            for start in range(tile.begin, tile.end, batch):
                count = min(batch, tile.end - start)
                for line in range(lines * start // points, lines * (start + count) // points):
                    prefetch(one_row + line * CACHE_LINE)
                    prefetch(other_row + line * CACHE_LINE)
                gather(job.schedule, values, at + memory.CORNERS + start * index_bytes, count, taps)
                blend_points(gathered, tables, start, count, words)
        if min(tile.worst, state) < 0:
            fill_points(view(at + memory.STATES, Index), Index(state), constants, points, words)
        if packed != out:
            write(scratch, out, stride, points)

    return jit(apply_run)


def _build_gather(jit: Compiler, blend: Blend, Index: Cast, inner: int) -> Formula:
    parts, word_bytes, taps = blend.parts, bytes_of(blend.source_word), blend.taps[inner]
    rows, batch, nbytes = math.prod(blend.taps) // taps, gathered_points(blend), parts * word_bytes
    row_bytes, axes_after = taps * nbytes, len(blend.taps) - inner
    together = max(n for n in range(1, _MOST_ROWS_TOGETHER + 1) if rows % n == 0)
    offsets_of = jit(generate_loads(together))

    def gather(plan: int, values: int, table: int, count: int, target: int) -> None:
        schedule, corners = view(plan, SCHEDULE), view(table, Index)
        step = schedule.axis_words[schedule.axes - axes_after]
        stencil_rows = view(schedule.stencil_rows, np.int64)
        if taps == 1 or step == parts:
            # Neighbouring taps in one load: faster than the processor's own gather.
            for first in range(0, rows, together):
                offsets = offsets_of(stencil_rows, first)
                for point in range(count):
                    corner = corners[point] * word_bytes
                    for row in range(together):
                        to = target + ((first + row) * batch + point) * row_bytes
                        move(to, values + offsets[row], corner, row_bytes)
            return
        for row in range(rows):
            source, to = values + stencil_rows[row], target + row * batch * row_bytes
            for point in range(count):
                for tap in range(taps):
                    offset = (corners[point] + tap * step) * word_bytes
                    move(to + point * row_bytes + tap * nbytes, source, offset, nbytes)

    return jit(gather)
