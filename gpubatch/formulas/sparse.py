"""Sums over a row of a sparse matrix: a band that has a cell's number after each weight."""

from functools import partial

import numpy as np

from gpubatch.formulas.angles import build_short_way
from gpubatch.formulas.averages import (
    NOTHING,
    Sum,
    build_band_sample,
    build_cell_sample,
    build_read,
    build_result,
)
from gpubatch.formulas.conversion import build_load
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.spec import Blend


def build_any_band_sample(jit: Compiler, blend: Blend, Index: Cast) -> Formula:
    """The `sample` of a kernel that takes bands, whether they are sparse or not."""
    if not (method := blend.sparse):
        return build_band_sample(jit, blend)
    entry, load = build_entry(jit, Index), build_load(jit, blend)

    def only_cell(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Number:
        return load(values, entry(at, steps, bands, Index(0))[1], steps, bands)

    if method.width == 1:
        return jit(only_cell)
    if blend.turn and not method.takes_cells:
        return build_short_way(jit, blend, partial(_build_weighted, entry))
    return build_cell_sample(
        jit, blend, partial(_build_weighted, entry), partial(_build_fold, jit, entry)
    )


def build_entry(jit: Compiler, Index: Cast) -> Formula:
    """`entry(at, steps, bands, number)`: a weight, and where its value is."""

    def entry(at: Number, steps: Numbers, bands: Numbers, number: Number) -> Numbers:
        parameters, start, _count = bands[0]
        own = start + Index(2) * Index(number)
        return parameters[own], at + Index(parameters[own + Index(1)]) * steps[0]

    return jit(entry)


def _build_weighted(entry: Formula, jit: Compiler, blend: Blend, load: Formula) -> Formula:
    read, result = build_read(jit, blend, load), build_result(jit, blend)

    def weighted(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Number:
        total = Sum(NOTHING)
        share = Sum(NOTHING)
        whole = Sum(NOTHING)
        for number in range(bands[0][2]):
            weight, there = entry(at, steps, bands, number)
            value, valid = read(values, there, steps, bands)
            total = total + weight * value
            share = share + weight * valid
            whole = whole + weight
        return result((total, share), whole)

    return jit(weighted)


def _build_fold(jit: Compiler, entry: Formula, visit: Formula) -> Formula:
    def fold(values: Numbers, at: Number, steps: Numbers, bands: Numbers, state: Numbers) -> Number:
        for number in range(bands[0][2]):
            weight, there = entry(at, steps, bands, number)
            if weight > np.float64(0):
                state = visit(values, there, weight, state)
        return state

    return jit(fold)
