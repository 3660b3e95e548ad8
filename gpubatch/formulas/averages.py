"""Weighted sums over bands of source cells.

A band is an axis's parameters, where its weights start in them, and how many there are. Sums come
in pairs: of the values, and of the weights of those that are valid. They are float64 whatever the
values' type, because a band may be thousands of cells long. Every loop on every device sums the
first axis first, and in the order of its cells, so the choice of loop changes no bit.
"""

from functools import partial

import numpy as np

from gpubatch.formulas import slots
from gpubatch.formulas.angles import build_mean_direction
from gpubatch.formulas.blend import ALL_BUT_ROUNDING, build_validity
from gpubatch.formulas.conversion import build_load
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.spec import Blend, Folder, Sampler

Sum = np.float64
NOTHING = Sum(-0.0)  # the one number whose addition changes no other


def add_weighted(total: Number, weight: Number, value: Number) -> Number:
    product = weight * value
    return total + (Sum(NOTHING) if weight == Sum(0) else product)


def build_band(jit: Compiler, Index: Cast) -> Formula:
    """`band_of(parameters, number, origin)` gives a target cell's first source cell and band."""

    def band_of(parameters: Pointer, number: Number, origin: Number) -> Numbers:
        at = Index(number) * Index(slots.BAND_SIZE)
        first = Index(parameters[at + slots.BAND_FIRST])
        start = Index(parameters[at + slots.BAND_WEIGHTS])
        band = (parameters, start, Index(parameters[at + slots.BAND_COUNT]))
        return (first if first < Index(0) else Index(first - origin)), band

    return jit(band_of)


def build_read(jit: Compiler, blend: Blend, load: Formula) -> Formula:
    """`read(values, at, steps, bands)`: the sums of one value. `steps` are those of `sample`."""
    skips, validity = blend.skips, build_validity(jit, blend, load)

    def read(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Numbers:
        value = Sum(load(values, at, steps, bands))
        valid = Sum(1)
        if skips:
            valid = Sum(validity(values, at, steps, bands))
            value = value if valid > Sum(0) else Sum(0)
        return value, valid

    return jit(read)


def build_sums(jit: Compiler, inner: Formula, axis: int, adding: Formula = add_weighted) -> Formula:
    """Sums `inner`, which is called as `read` is, along one more axis."""
    add = jit(adding)

    def sums(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Numbers:
        parameters, start, count = bands[axis]
        total = Sum(NOTHING)
        share = Sum(NOTHING)
        for tap in range(count):
            weight = parameters[start + tap]
            value, valid = inner(values, at + tap * steps[axis], steps, bands)
            total = add(total, weight, value)
            share = add(share, weight, valid)
        return total, share

    return jit(sums)


def build_result(jit: Compiler, blend: Blend) -> Formula:
    """`result(sums, whole)`, where `whole` is all the weight, valid or not: 1 for a mean."""
    Word, skips, adds = blend.word, blend.skips, blend.adds
    least, checks = Sum(blend.min_valid * ALL_BUT_ROUNDING), adds or blend.min_valid > 0

    def result(sums: Numbers, whole: Number) -> Number:
        total, share = sums
        if skips:
            if checks:
                is_enough = (share > Sum(0)) & (share >= least * whole)
                total = total if is_enough else Sum(0)
                if adds:
                    share = Sum(1)
                share = share if is_enough else Sum(0)
            total = total / share  # with too little that is valid, 0 / 0
        return Word(total)

    return jit(result)


def build_cell_sample(jit: Compiler, blend: Blend, sampler: Sampler, folder: Folder) -> Formula:
    """The `sample` of any method between cells, given how those cells are summed and visited."""
    if blend.own and blend.own.pick:
        return blend.own.pick(jit, blend, folder)
    if blend.turn:
        return build_mean_direction(jit, blend, sampler)
    return sampler(jit, blend, build_load(jit, blend))


def build_band_sample(jit: Compiler, blend: Blend) -> Formula:
    """A `sample` that takes a band for each axis in place of its weights."""
    return build_cell_sample(jit, blend, _build_weighted, partial(_build_fold, jit, blend))


def _build_weighted(jit: Compiler, blend: Blend, load: Formula) -> Formula:
    def one(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Numbers:
        return Sum(1), Sum(1)

    sums, weights = build_read(jit, blend, load), jit(one)
    for axis in range(len(blend.taps)):
        sums, weights = build_sums(jit, sums, axis), build_sums(jit, weights, axis)
    result, needs_whole = build_result(jit, blend), not blend.is_separable and blend.adds

    def weighted(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Number:
        whole = Sum(1)
        if needs_whole:
            whole = weights(values, at, steps, bands)[0]
        return result(sums(values, at, steps, bands), whole)

    return jit(weighted)


def _build_fold(jit: Compiler, blend: Blend, visit: Formula) -> Formula:
    def cell(values: Numbers, at: Number, place: Numbers, weight: Number, state: Numbers) -> Number:
        return visit(values, at, weight, state)

    inner = jit(cell)
    for axis in range(len(blend.taps)):
        inner = _build_fold_along(jit, inner, axis)

    def fold(values: Numbers, at: Number, steps: Numbers, bands: Numbers, state: Numbers) -> Number:
        return inner(values, at, (steps, bands), Sum(1), state)

    return jit(fold)


def _build_fold_along(jit: Compiler, inner: Formula, axis: int) -> Formula:
    def along(
        values: Numbers, at: Number, place: Numbers, weight: Number, state: Numbers
    ) -> Number:
        steps, bands = place
        parameters, start, count = bands[axis]
        for tap in range(count):
            own = parameters[start + tap]
            if own > Sum(0):
                state = inner(values, at + tap * steps[axis], place, weight * own, state)
        return state

    return jit(along)
