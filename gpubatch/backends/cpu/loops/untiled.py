"""Stages that need no tiles: columns, their nodes by a formula, first nodes, and counting NaNs."""

import numpy as np

from gpubatch.backends.cpu.loops.memory import CALL, COLUMNS
from gpubatch.backends.cpu.loops.pointers import call, select, view
from gpubatch.formulas import slots
from gpubatch.formulas.columns import build_column
from gpubatch.formulas.dialect import Cast, Compiler, Formula
from gpubatch.formulas.indexing import define, generate_loads
from gpubatch.formulas.locate import build_locate
from gpubatch.formulas.spec import Blend, StencilSpec, bytes_of
from gpubatch.formulas.vertical import FORMULAS

_COUNTED_AT_ONCE = 2048  # so that a second look finds them in the cache


def build_columns(jit: Compiler, blend: Blend, spec: StencilSpec, rank: int) -> Formula:
    """Does some columns. Their table is the steps, then the shape and strides of their loops."""
    column, row = build_column(jit, blend, spec, rank, np.int64), 8 * rank
    Word, Source, Target = blend.word, blend.source_word, blend.target_word
    Position, Node, Coordinate = spec.position, spec.column, spec.coordinate

    def columns(scratch: int, table: int, first: int, stop: int) -> None:
        job, at = view(scratch, CALL), table + 8 * slots.STEPS
        strides = (
            view(at + row, np.int64),
            view(at + 2 * row, np.int64),
            view(at + 3 * row, np.int64),
            view(at + 4 * row, np.int64),
        )
        arrays = (
            (view(job.out, Target), view(job.constants, Word), view(job.lost, Word)),
            view(job.values, Source),
            view(job.positions[0], Position),
            view(job.nodes, Node),
            view(job.parameters[0], Coordinate),
        )
        for number in range(first, stop):
            column(number, view(at, np.int64), strides, view(table, np.int64), arrays)

    return columns


def build_nodes(jit: Compiler, name: str, form: int, Real: Cast, steps: tuple[int, ...]) -> Formula:
    """Fills lines of `count` nodes. Along a line, each term has one of `steps`: 0 or 1.

    `terms` has room for the mapper's offsets, then the mapper's address and each term's.
    """
    starts = "".join(f"view(at[{COLUMNS + 1 + k}] + at[{k}], Real), " for k in range(len(steps)))
    loads = ", ".join(f"starts[{k}][{step} * point]" for k, step in enumerate(steps))
    starts_of = jit(define("starts_of(at)", [f"return {starts}"], view=view, Real=Real))
    formula, nbytes = jit(FORMULAS[name][form]), bytes_of(Real)
    node = jit(define("node(starts, point)", [f"return formula({loads})"], formula=formula))

    def nodes(table: int, terms: int, lines: int, count: int, out: int) -> None:
        for line in range(lines):
            call(view(terms, np.int64)[COLUMNS], (table, line, terms))
            given, found = starts_of(view(terms, np.int64)), view(out + line * count * nbytes, Real)
            for point in range(count):
                found[point] = node(given, point)

    return nodes


def build_firsts(jit: Compiler, spec: StencilSpec) -> Formula:
    Position, Coordinate = spec.position, spec.coordinate
    locate, header_of = build_locate(jit, spec, np.int64), jit(generate_loads(slots.NODES))

    def firsts(table: int, size: int, given: int, count: int, found: int) -> None:
        parameters, positions = view(table, Coordinate), view(given, Position)
        axis, out = (header_of(parameters, 0), parameters, size), view(found, np.int64)
        for point in range(count):
            out[point] = locate(positions[point], axis)[0]

    return firsts


def build_nan_counter(jit: Compiler, Bits: Cast, parts: int) -> Formula:
    """Counts NaNs, and those with each of three payloads, which it takes off."""
    Real = np.dtype(f"f{np.dtype(Bits).itemsize}").type
    nan, infinity = (Real(x).view(Bits) for x in (np.nan, np.inf))
    magnitude, nbytes = Bits(np.iinfo(Bits).max >> 1), parts * np.dtype(Bits).itemsize
    one, two, three = (Bits(nan + k) for k in (1, 2, 3))

    def count_nans(array: int, count: int, counts: int) -> None:
        found = view(counts, np.int64)
        missing = ones = twos = threes = 0
        for start in range(0, count, _COUNTED_AT_ONCE):
            words, size = view(array + start * nbytes, Bits), min(_COUNTED_AT_ONCE, count - start)
            here = coded = np.int32(0)
            for value in range(size):
                word, other = words[value * parts], words[value * parts + parts - 1]
                is_nan = (Bits(word & magnitude) > infinity) | (Bits(other & magnitude) > infinity)
                here = np.int32(here + is_nan)
                coded = np.int32(coded | ((word >= one) & (word <= three)))
            missing += int(here)
            # Narrow sums fill the vectors.
            first = second = third = np.int32(0)
            for value in range(size if coded else 0):
                word = words[value * parts]
                first = np.int32(first + (word == one))
                second = np.int32(second + (word == two))
                third = np.int32(third + (word == three))
                words[value * parts] = select((word >= one) & (word <= three), nan, word)
            ones, twos, threes = ones + int(first), twos + int(second), threes + int(third)
        found[0], found[1], found[2], found[3] = missing, ones, twos, threes

    return count_nans
