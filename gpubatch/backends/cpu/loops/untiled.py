"""Stages that need no tiles: per-column nodes, first nodes alone, and counting fills."""

import numpy as np

from gpubatch.backends.cpu.loops.memory import CALL
from gpubatch.backends.cpu.loops.pointers import view
from gpubatch.formulas.blend import Blend
from gpubatch.formulas.columns import build_column
from gpubatch.formulas.dialect import Cast, Compiler, Formula
from gpubatch.formulas.locate import build_locate, read_header
from gpubatch.formulas.parameters import STEPS, StencilSpec


def build_columns(jit: Compiler, blend: Blend, locator: StencilSpec, rank: int) -> Formula:
    """Does some columns. Their table is the steps, then the shape and strides of their loops."""
    column = build_column(jit, blend, locator, rank, np.int64)
    Word, Position, Node = blend.element.word, locator.position, locator.column
    Coordinate, row = locator.coordinate, 8 * rank

    def columns(scratch: int, table: int, first: int, stop: int) -> None:
        job = view(scratch, CALL)
        steps, at = view(table, np.int64), table + 8 * STEPS
        shape = view(at, np.int64)
        strides = (
            view(at + row, np.int64),
            view(at + 2 * row, np.int64),
            view(at + 3 * row, np.int64),
            view(at + 4 * row, np.int64),
        )
        fills, parameters = view(job.fills, Word), view(job.parameters[0], Coordinate)
        out, values = view(job.out, Word), view(job.values, Word)
        positions, nodes = view(job.positions[0], Position), view(job.nodes, Node)
        for number in range(first, stop):
            column(number, shape, strides, steps, fills, parameters, out, values, positions, nodes)

    return columns


def build_firsts(jit: Compiler, locator: StencilSpec) -> Formula:
    Position, Coordinate = locator.position, locator.coordinate
    locate, header_of = build_locate(jit, locator, np.int64), jit(read_header)

    def firsts(table: int, size: int, given: int, count: int, found: int) -> None:
        parameters, positions, out = (
            view(table, Coordinate),
            view(given, Position),
            view(found, np.int64),
        )
        header = header_of(parameters)
        for point in range(count):
            out[point] = locate(positions[point], header, parameters, size)[0]

    return firsts


def build_tally(jit: Compiler, Bits: Cast, parts: int) -> Formula:
    """Counts NaNs, and those with each of three payloads, which it takes off."""
    Real = np.dtype(f"f{np.dtype(Bits).itemsize}").type
    nan, infinity = (Real(x).view(Bits) for x in (np.nan, np.inf))
    magnitude = Bits(np.iinfo(Bits).max >> 1)
    one, two, three = (Bits(nan + k) for k in (1, 2, 3))

    def tally(array: int, count: int, counts: int) -> None:
        words, found = view(array, Bits), view(counts, np.int64)
        missing = ones = twos = threes = 0
        for value in range(count):
            word, other = words[value * parts], words[value * parts + parts - 1]
            missing += ((word & magnitude) > infinity) | ((other & magnitude) > infinity)
        if missing:
            for value in range(count):
                word = words[value * parts]
                ones += word == one
                twos += word == two
                threes += word == three
                words[value * parts] = nan if (word >= one) & (word <= three) else word
        found[0], found[1], found[2], found[3] = missing, ones, twos, threes

    return tally
