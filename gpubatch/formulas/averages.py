"""Weighted sums over bands of source cells.

A band is an axis's parameters, where its weights start in them, and how many there are. Sums come
in pairs: of the values, and of the weights of those that are valid. They are float64 whatever the
values' type, because a band may be thousands of cells long. Every loop on every device sums the
first axis first, and in the order of its cells, so the choice of loop changes no bit.
"""

import numpy as np

from gpubatch.formulas import slots
from gpubatch.formulas.blend import build_validity
from gpubatch.formulas.conversion import build_load
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.spec import Blend

Sum = np.float64
NOTHING = Sum(-0.0)  # the one number whose addition changes no other


def add_weighted(total: Number, weight: Number, value: Number) -> Number:
    return total if weight == Sum(0) else total + weight * value


def build_band(jit: Compiler, Index: Cast) -> Formula:
    """`band_of(parameters, number, origin)` gives a target cell's first source cell and band."""

    def band_of(parameters: Pointer, number: Number, origin: Number) -> Numbers:
        at = Index(number) * Index(slots.BAND_SIZE)
        first = Index(parameters[at + slots.BAND_FIRST])
        start = Index(parameters[at + slots.BAND_WEIGHTS])
        band = (parameters, start, Index(parameters[at + slots.BAND_COUNT]))
        return (first if first < Index(0) else Index(first - origin)), band

    return jit(band_of)


def build_read(jit: Compiler, blend: Blend) -> Formula:
    """`read(values, at, steps, bands)`: the sums of one value. `steps` are those of `sample`."""
    skips, load, validity = blend.skips, build_load(jit, blend), build_validity(jit, blend)

    def read(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Numbers:
        value = Sum(load(values, at, steps, bands))
        valid = Sum(1)
        if skips:
            valid = Sum(validity(values, at, steps, bands))
            value = value if valid > Sum(0) else Sum(0)
        return value, valid

    return jit(read)


def build_sums(jit: Compiler, inner: Formula, axis: int) -> Formula:
    """Sums `inner`, which is called as `read` is, along one more axis."""
    add = jit(add_weighted)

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


def build_mean(jit: Compiler, blend: Blend) -> Formula:
    """`mean(sums)`, where the weights add up to 1. With no valid weight it is 0 / 0."""
    Word, skips = blend.word, blend.skips

    def mean(sums: Numbers) -> Number:
        total, share = sums
        if skips:
            total = total / share
        return Word(total)

    return jit(mean)


def build_average(jit: Compiler, blend: Blend) -> Formula:
    """A `sample` that takes a band for each axis in place of its weights."""
    sums, mean = build_read(jit, blend), build_mean(jit, blend)
    for axis in range(len(blend.taps)):
        sums = build_sums(jit, sums, axis)

    def average(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Number:
        return mean(sums(values, at, steps, bands))

    return jit(average)
