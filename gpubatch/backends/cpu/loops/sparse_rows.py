"""The stages for a sparse matrix. A line is a run of its rows, for some members of the batch."""

import numpy as np

from gpubatch.backends.cpu.loops.lanes import LANES, sum_lanes
from gpubatch.backends.cpu.loops.memory import (
    CALL,
    MAPPED,
    OUT,
    POSITIONS,
    RUN,
    STAGING,
    STRIP,
    SUMS,
    VALUES,
)
from gpubatch.backends.cpu.loops.pointers import call, view
from gpubatch.formulas import averages
from gpubatch.formulas.averages import NOTHING, Sum
from gpubatch.formulas.blend import build_store
from gpubatch.formulas.conversion import build_decoding, build_load, build_put
from gpubatch.formulas.dialect import Compiler, Formula, Numbers
from gpubatch.formulas.slots import BAD_COLUMN, FILLS
from gpubatch.formulas.sparse import build_any_band_sample
from gpubatch.formulas.spec import Blend, bytes_of

_CELLS_AT_ONCE = 512


def build_sparse_lines(jit: Compiler, blend: Blend) -> Formula:
    """For any method and layout, a member at a time."""
    Word, Source, Target = blend.word, blend.source_word, blend.target_word
    word_bytes, out_bytes = bytes_of(Source), bytes_of(Target)
    store = build_store(jit, blend, np.int64, build_any_band_sample(jit, blend, np.int64))
    band_of = averages.build_band(jit, np.int64)

    def sparse_lines(scratch: int) -> None:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, parameters = view(job.schedule, SUMS), view(job.parameters[0], Sum)
        steps, out_step = (plan.axis_bytes[0] // word_bytes, 0, 0), plan.line_out_bytes // out_bytes
        for line in range(plan.lines):
            call(plan.mapper, (plan.table, line, scratch + MAPPED))
            out = (
                view(job.out + mapped[OUT], Target),
                view(job.constants, Word),
                view(job.lost, Word),
            )
            words = view(job.values + mapped[VALUES], Source)
            start = view(job.positions[0] + mapped[POSITIONS], np.int64)[0]
            count = min(plan.member_piece, plan.members - mapped[STRIP])
            members = (count, plan.member_out_bytes // out_bytes, plan.line_words)
            for row in range(min(plan.line_piece, plan.line_size - mapped[RUN])):
                first, band = band_of(parameters, start + row * plan.line_rows, 0)
                store(out, row * out_step, words, members, (first, 0, steps, (band,)))

    return sparse_lines


def lane_bytes(blend: Blend) -> int:
    """Of a cell: its members' values, and if some are skipped, whether each is valid."""
    return LANES * bytes_of(blend.word) * (1 + blend.skips)


def build_lane_lines(jit: Compiler, blend: Blend) -> Formula:
    """For weighted sums. Members are decoded side by side, so that one load serves them all."""
    Word, Target, skips, pitch = blend.word, blend.target_word, blend.skips, lane_bytes(blend)
    out_bytes, band_of, put = (
        bytes_of(Target),
        averages.build_band(jit, np.int64),
        build_put(jit, blend),
    )
    result, side_by_side = averages.build_result(jit, blend), _build_side_by_side(jit, blend)

    def store(
        out: Numbers, at: int, members: Numbers, totals: Numbers, shares: Numbers, whole: float
    ) -> None:
        count, step = members
        for lane in range(LANES):
            if lane < count:
                put(out, at + lane * step, result((totals[lane], shares[lane]), whole))

    store_lanes = jit(store)

    def lane_lines(scratch: int) -> None:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, parameters = view(job.schedule, SUMS), view(job.parameters[0], Sum)
        constants, cells, held = view(job.constants, Word), scratch + STAGING, (-1, -1)
        out_step, member_step = plan.line_out_bytes // out_bytes, plan.member_out_bytes // out_bytes
        for line in range(plan.lines):
            call(plan.mapper, (plan.table, line, scratch + MAPPED))
            count = min(LANES, plan.members - mapped[STRIP])
            if held != (mapped[VALUES], count):
                held = (mapped[VALUES], count)
                side_by_side(scratch, count)
            out = (view(job.out + mapped[OUT], Target), constants, view(job.lost, Word))
            start = view(job.positions[0] + mapped[POSITIONS], np.int64)[0]
            for row in range(min(plan.line_piece, plan.line_size - mapped[RUN])):
                first, (_, at, entries) = band_of(parameters, start + row * plan.line_rows, 0)
                if first < 0:
                    for lane in range(count):
                        put(
                            out,
                            row * out_step + lane * member_step,
                            constants[FILLS + first - BAD_COLUMN],
                        )
                    continue
                address, whole = job.parameters[0] + 8 * at, NOTHING
                totals = shares = sum_lanes(address, entries, cells, pitch, Word)
                if skips:
                    shares = sum_lanes(address, entries, cells + pitch // 2, pitch, Word)
                    for entry in range(entries):
                        whole += parameters[at + 2 * entry]
                store_lanes(out, row * out_step, (count, member_step), totals, shares, whole)

    return lane_lines


def _build_side_by_side(jit: Compiler, blend: Blend) -> Formula:
    Word, Source, skips, decoding = (
        blend.word,
        blend.source_word,
        blend.skips,
        build_decoding(jit, blend),
    )
    read, word_bytes = averages.build_read(jit, blend, build_load(jit, blend)), bytes_of(Source)
    width, pitch = lane_bytes(blend) // bytes_of(Word), lane_bytes(blend)

    def copy(values: Numbers, first: int, count: int, step: int, lanes: Numbers, out: int) -> None:
        cells = view(out, Word)
        for cell in range(count):
            for lane in range(LANES):
                value, valid = read(values, first + cell * step + lanes[lane], (0, 0, 0, 0), (0,))
                cells[cell * width + lane] = Word(value)
                if skips:
                    cells[cell * width + LANES + lane] = Word(valid)

    copy_cells = jit(copy)

    def side_by_side(scratch: int, count: int) -> None:
        """Spare lanes repeat the last member."""
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, last = view(job.schedule, SUMS), count - 1
        values = (view(job.values + mapped[VALUES], Source), decoding(view(job.constants, Word), 0))
        k, step = plan.line_words, plan.axis_bytes[0] // word_bytes
        lanes = (
            0,
            min(1, last) * k,
            min(2, last) * k,
            min(3, last) * k,
            min(4, last) * k,
            min(5, last) * k,
            min(6, last) * k,
            last * k,
        )
        for first in range(0, plan.room, _CELLS_AT_ONCE):
            size, out = min(_CELLS_AT_ONCE, plan.room - first), scratch + STAGING + first * pitch
            if step == 1:
                copy_cells(values, first, size, 1, lanes, out)
            else:
                copy_cells(values, first * step, size, step, lanes, out)

    return jit(side_by_side)
