"""The stage for a sparse matrix. A line is a run of its rows, for a few members of the batch."""

import numpy as np

from gpubatch.backends.cpu.loops.memory import (
    CALL,
    MAPPED,
    OUT,
    POSITIONS,
    RUN,
    STRIP,
    SUMS,
    VALUES,
)
from gpubatch.backends.cpu.loops.pointers import call, view
from gpubatch.formulas import averages
from gpubatch.formulas.averages import NOTHING, Sum
from gpubatch.formulas.blend import build_store
from gpubatch.formulas.conversion import build_decoding, build_load, build_put
from gpubatch.formulas.dialect import Compiler, Formula, Numbers, Pointer
from gpubatch.formulas.sparse import build_any_band_sample, build_entry
from gpubatch.formulas.spec import Blend, bytes_of

TOGETHER = 4  # members, whose sums do not wait for each other


def build_sparse_lines(jit: Compiler, blend: Blend) -> Formula:
    Word, Source, Target = blend.word, blend.source_word, blend.target_word
    word_bytes, out_bytes, band_of = (
        bytes_of(Source),
        bytes_of(Target),
        averages.build_band(jit, np.int64),
    )
    store = build_store(jit, blend, np.int64, build_any_band_sample(jit, blend, np.int64))
    assert blend.sparse
    is_sum = not (blend.turn or blend.sparse.copies_bits or blend.parts > 1)
    store_together = _build_together(jit, blend) if is_sum else store

    def sparse_lines(scratch: int) -> None:
        job, mapped = view(scratch, CALL), view(scratch + MAPPED, np.int64)
        plan, parameters = view(job.schedule, SUMS), view(job.parameters[0], Sum)
        steps, out_step = (plan.axis_bytes[0] // word_bytes, 0, 0), plan.line_out_bytes // out_bytes
        member_out, member_words = plan.member_out_bytes // out_bytes, plan.line_words
        for line in range(plan.lines):
            call(plan.mapper, (plan.table, line, scratch + MAPPED))
            out = (
                view(job.out + mapped[OUT], Target),
                view(job.constants, Word),
                view(job.lost, Word),
            )
            words = view(job.values + mapped[VALUES], Source)
            start = view(job.positions[0] + mapped[POSITIONS], np.int64)[0]
            members = min(plan.member_piece, plan.members - mapped[STRIP])
            together = members - members % TOGETHER if is_sum else 0
            for row in range(min(plan.line_piece, plan.line_size - mapped[RUN])):
                first, band = band_of(parameters, start + row * plan.line_rows, 0)
                at, done = row * out_step, together if first >= 0 else 0
                for member in range(0, done, TOGETHER):
                    stencil = (0, member * member_words, steps, (band,))
                    batch = (TOGETHER, member_out, member_words)
                    store_together(out, at + member * member_out, words, batch, stencil)
                if done < members:
                    stencil = (first, done * member_words, steps, (band,))
                    batch = (members - done, member_out, member_words)
                    store(out, at + done * member_out, words, batch, stencil)

    return sparse_lines


def _build_together(jit: Compiler, blend: Blend) -> Formula:
    """A `store` of four weighted sums, with the arithmetic of `formulas/sparse.py`."""
    read, entry = (
        averages.build_read(jit, blend, build_load(jit, blend)),
        build_entry(jit, np.int64),
    )
    result, put = averages.build_result(jit, blend), build_put(jit, blend)
    decoding = build_decoding(jit, blend)

    def add(sums: Numbers, weight: float, values: Numbers, at: int) -> Numbers:
        value, valid = read(values, at, (0, 0, 0, 0), (0,))
        return sums[0] + weight * value, sums[1] + weight * valid

    added = jit(add)

    def together(out: Numbers, at: int, words: Pointer, members: Numbers, stencil: Numbers) -> None:
        (_count, out_step, step), (_state, corner, steps, bands) = members, stencil
        values, whole = (words, decoding(out[1], 0)), NOTHING
        a = b = c = d = (NOTHING, NOTHING)
        for number in range(bands[0][2]):
            weight, there = entry(corner, steps, bands, number)
            a, b = added(a, weight, values, there), added(b, weight, values, there + step)
            c = added(c, weight, values, there + 2 * step)
            d = added(d, weight, values, there + 3 * step)
            whole += weight
        put(out, at, result(a, whole))
        put(out, at + out_step, result(b, whole))
        put(out, at + 2 * out_step, result(c, whole))
        put(out, at + 3 * out_step, result(d, whole))

    return jit(together)
