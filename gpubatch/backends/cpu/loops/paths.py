"""Stages that apply a tile to one member. Each suits a memory layout; all give the same bits."""

import math

from gpubatch.backends.cpu.loops.memory import (
    CALL,
    GATHER_BYTES,
    PITCH,
    SCHEDULE,
    SCRATCH_GATHERED,
    SCRATCH_ROW,
    SCRATCH_STAGING,
    TABLE_BYTES,
    TABLE_WEIGHTS,
    TILE,
    TILE_CORNERS,
    TILE_STATES,
    TILE_TABLES,
)
from gpubatch.backends.cpu.loops.pointers import move, prefetch, view
from gpubatch.formulas.blend import Blend, build_fills, build_sample
from gpubatch.formulas.dialect import MAX_AXES, Cast, Compiler, Formula, Numbers
from gpubatch.formulas.methods import Element
from gpubatch.formulas.parameters import BAD_COLUMN

_CACHE_LINE = 64


def build_points(jit: Compiler, blend: Blend, Index: Cast) -> Formula:
    """Any layout: gathers each point's taps, then blends them in vectors."""
    apply_run = _build_run(jit, blend, Index)

    def points(scratch: int, tile: int, values: int, out: int, _band: int) -> None:
        apply_run(scratch, tile, tile + TILE_TABLES, values, out, 0, (0, 0, 0))

    return points


def build_lines(jit: Compiler, blend: Blend, Index: Cast) -> Formula:
    """The band is a batch dimension, innermost in memory: each stencil blends whole lines."""
    (Word, parts), word_bytes = blend.element, blend.element.word_bytes
    blend_line, weights_of = _build_line(jit, blend), _build_weights(jit, Word)

    def lines(scratch: int, tile: int, values: int, out: int, band: int) -> None:
        job = view(scratch, CALL)
        schedule, fills = view(job.schedule, SCHEDULE), view(job.fills, Word)
        corners, states = view(tile + TILE_CORNERS, Index), view(tile + TILE_STATES, Index)
        steps = (schedule.axis_words[0], schedule.axis_words[1], schedule.axis_words[2])
        for point in range(view(tile, TILE).points):
            line = out + point * schedule.run_out_bytes
            if states[point] < 0:
                fill = (states[point] - BAD_COLUMN) * parts
                for word in range(band * parts):
                    view(line, Word)[word] = fills[fill + word % parts]
            else:
                source = values + corners[point] * word_bytes
                blend_line(source, line, band * parts, steps, weights_of(tile + TILE_TABLES, point))

    return lines


def build_regrid(jit: Compiler, blend: Blend, Index: Cast) -> Formula:
    """The last axis along the run, and the others along the band: whole rows are blended first."""
    element, (*leading, last_taps) = blend.element, blend.taps
    parts, word_bytes, nbytes = element.parts, element.word_bytes, element.nbytes
    blend_line = _build_line(jit, blend._replace(taps=tuple(leading)))
    weights_of = _build_weights(jit, element.word)
    apply_run = _build_run(jit, blend._replace(taps=(last_taps,)), Index)
    band_axes, row_taps, blends_rows = len(leading), leading[-1], math.prod(leading) > 1

    def corner_of(tables: int, row: int, steps: Numbers) -> Numbers:
        """The word at which a row's stencils start, and their state."""
        corner, state = 0, 0
        for axis in range(band_axes):
            first = view(tables + axis * TABLE_BYTES, Index)[row]
            corner, state = corner + max(first, 0) * steps[axis], min(state, first)
        return corner, state

    find = jit(corner_of)

    def regrid(scratch: int, at: int, values: int, out: int, band: int) -> None:
        schedule, tile = view(view(scratch, CALL).schedule, SCHEDULE), view(at, TILE)
        tables, steps = at + TILE_TABLES, (schedule.axis_words[0], schedule.axis_words[1], 0)
        step = steps[band_axes - 1]
        skipped, words = tile.low * nbytes, (tile.high + last_taps - tile.low) * parts
        for row in range(band):
            corner, state = find(tables, row, steps)
            source = values + corner * word_bytes
            if blends_rows and tile.high >= 0:
                blended = scratch + SCRATCH_ROW
                weights = weights_of(tables, row)
                blend_line(source + skipped, blended + skipped, words, steps, weights)
                source = blended
            target = out + row * schedule.band_out_bytes
            following = find(tables, min(row + 1, band - 1), steps)[0]
            # The last two source rows of the next output row; any others are in the cache.
            last = values + (following + (row_taps - 1) * step) * word_bytes + skipped
            ahead = (
                last,
                last - (row_taps > 1) * step * word_bytes,
                words * word_bytes * (following != corner),
            )
            apply_run(scratch, at, tables + band_axes * TABLE_BYTES, source, target, state, ahead)

    return regrid


def _build_weights(jit: Compiler, Word: Cast) -> Formula:
    """`weights_of(tables, point)`. The loads that a blend does not use are compiled away."""

    def along_axis(table: int, point: int) -> Numbers:
        w = view(table + TABLE_WEIGHTS, Word)
        return w[point], w[point + PITCH], w[point + 2 * PITCH], w[point + 3 * PITCH]

    along = jit(along_axis)

    def weights_of(tables: int, point: int) -> Numbers:
        second, third = tables + TABLE_BYTES, tables + 2 * TABLE_BYTES
        return along(tables, point), along(second, point), along(third, point)

    return jit(weights_of)


def _build_line(jit: Compiler, blend: Blend) -> Formula:
    Word, parts = blend.element
    sample = build_sample(jit, blend)

    def blend_line(source: int, target: int, count: int, steps: Numbers, weights: Numbers) -> None:
        words, out = view(source, Word), view(target, Word)
        for word in range(count):
            around = (steps[0], steps[1], steps[2], parts - 1 - 2 * (word & (parts - 1)))
            out[word] = sample(words, word, around, weights)

    return jit(blend_line)


def _build_run(jit: Compiler, blend: Blend, Index: Cast) -> Formula:
    """`apply_run(scratch, tile, tables, values, out, state, ahead)`: one run's outputs.

    `state` is that of the axes which the tile does not cover. `ahead` is two addresses and a
    length, prefetched a little at a time so that loading them overlaps the arithmetic.
    """
    element, taps = blend.element, blend.taps
    Word, parts, nbytes = element.word, element.parts, element.nbytes
    rows, row_words = math.prod(taps[:-1]), taps[-1] * parts
    copies = rows * taps[-1] == 1
    # Gathered taps lie as [stencil row][point][tap of the last axis][part].
    batch = max(16, min(256, GATHER_BYTES // (rows * taps[-1] * nbytes) // 16 * 16))
    row_steps = [
        math.prod(taps[axis + 1 : -1]) * batch * row_words for axis in range(len(taps) - 1)
    ]
    steps = (*row_steps, parts, *[0] * (MAX_AXES - len(taps)))
    gather = _build_gather(jit, element, rows, taps[-1], batch, Index)
    sample, weights_of = build_sample(jit, blend), _build_weights(jit, Word)
    fills_of, pick = build_fills(jit, parts)
    index_bytes = Index(0).itemsize

    def apply_run(
        scratch: int, at: int, tables: int, values: int, out: int, state: int, ahead: Numbers
    ) -> None:
        job, tile = view(scratch, CALL), view(at, TILE)
        points, stride = tile.points, view(job.schedule, SCHEDULE).run_out_bytes
        packed = out if stride == nbytes else scratch + SCRATCH_STAGING
        words = view(packed, Word)
        if copies:
            gather(job.schedule, values, at + TILE_CORNERS, points, packed)
        else:
            gathered = view(scratch + SCRATCH_GATHERED, Word)
            for start in range(0, points, batch):
                count, corners = min(batch, points - start), at + TILE_CORNERS + start * index_bytes
                lines = ahead[2] // _CACHE_LINE
                for line in range(lines * start // points, lines * (start + count) // points):
                    prefetch(ahead[0] + line * _CACHE_LINE)
                    prefetch(ahead[1] + line * _CACHE_LINE)
                gather(job.schedule, values, corners, count, scratch + SCRATCH_GATHERED)
                for point in range(count):
                    weights = weights_of(tables, start + point)
                    for part in range(parts):
                        around = (steps[0], steps[1], steps[2], parts - 1 - 2 * part)
                        blended = sample(gathered, point * row_words + part, around, weights)
                        words[(start + point) * parts + part] = blended
        if min(tile.worst, state) < 0:
            states = view(at + TILE_STATES, Index)
            for part in range(parts):
                fills = fills_of(view(job.fills, Word), part)
                for point in range(points):
                    worst, word = min(states[point], Index(state)), point * parts + part
                    words[word] = pick(fills, worst) if worst < 0 else words[word]
        if packed != out:
            for point in range(points):
                move(out + point * stride, packed + point * nbytes, nbytes)

    return jit(apply_run)


def _build_gather(
    jit: Compiler, element: Element, rows: int, taps: int, batch: int, Index: Cast
) -> Formula:
    parts, word_bytes, nbytes = element.parts, element.word_bytes, element.nbytes
    row_bytes = taps * nbytes

    def gather(plan: int, values: int, table: int, count: int, target: int) -> None:
        schedule, corners = view(plan, SCHEDULE), view(table, Index)
        step = schedule.axis_words[schedule.axes - 1]
        if rows == 2 and step == parts:
            below = schedule.stencil_row_bytes[1]
            for point in range(count):
                corner, to = values + corners[point] * word_bytes, target + point * row_bytes
                move(to, corner, row_bytes)
                move(to + batch * row_bytes, corner + below, row_bytes)
            return
        for row in range(rows):
            source, to = values + schedule.stencil_row_bytes[row], target + row * batch * row_bytes
            if taps == 1 or step == parts:
                # Neighbouring taps in one load: faster than the processor's own gather.
                for point in range(count):
                    move(to + point * row_bytes, source + corners[point] * word_bytes, row_bytes)
            else:
                for point in range(count):
                    for tap in range(taps):
                        word = corners[point] + tap * step
                        move(
                            to + point * row_bytes + tap * nbytes,
                            source + word * word_bytes,
                            nbytes,
                        )

    return jit(gather)
