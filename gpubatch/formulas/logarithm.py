"""A logarithm that, unlike a library's, vectorises and is the same on every device."""

import math

import numpy as np

from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers


def build_shrink(jit: Compiler, Real: Cast) -> Formula:
    """A step in splitting a number into a fraction and an exponent, with no bit operations."""

    def shrink(state: Numbers, least: Number, divisor: Number, bits: Number) -> Numbers:
        y, exponent = state
        is_over = y >= least
        y = y * (Real(1) / divisor) if is_over else y
        return y, (exponent + bits if is_over else exponent)

    return jit(shrink)


def build_log1p(jit: Compiler, Real: Cast) -> Formula:
    """`log(1 + r)`, to a few units in the last place. It is NaN where `r` is negative."""
    zero, one, two = map(Real, range(3))
    root_two, log_two, largest = Real(math.sqrt(2)), Real(math.log(2)), np.finfo(Real).max
    is_double = Real is np.float64
    p = tuple(Real(2.0**2**k) for k in range(10 if is_double else 7))
    # log y is 2 atanh(s), and s * s is at most 0.03, so each term of its series adds five bits.
    c = tuple(Real(2 / (2 * k + 1)) for k in range(11))

    shrink = build_shrink(jit, Real)

    def log1p(r: Number) -> Number:
        state = (one + r, zero)
        if is_double:
            state = shrink(state, p[9], p[9], Real(512))
            state = shrink(state, p[8], p[8], Real(256))
            state = shrink(state, p[7], p[7], Real(128))
        state = shrink(state, p[6], p[6], Real(64))
        state = shrink(state, p[5], p[5], Real(32))
        state = shrink(state, p[4], p[4], Real(16))
        state = shrink(state, p[3], p[3], Real(8))
        state = shrink(state, p[2], p[2], Real(4))
        state = shrink(state, p[1], p[1], two)
        y, exponent = shrink(shrink(state, two, two, one), root_two, two, one)
        above = r if exponent == zero else y - one
        below = two + r if exponent == zero else y + one
        s = (above if r >= zero else zero) / (below if r >= zero else zero)
        q = s * s
        tail = c[4]
        if is_double:
            tail = c[4] + q * (c[5] + q * (c[6] + q * (c[7] + q * (c[8] + q * (c[9] + q * c[10])))))
        result = exponent * log_two + s * (c[0] + q * (c[1] + q * (c[2] + q * (c[3] + q * tail))))
        return r if r > largest else result

    return jit(log1p)
