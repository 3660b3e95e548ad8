"""Formulas that turn stencils into a value.

Every loop on every device blends through `sample`, first axis first and with no fused
multiply-add, so the choice of loop never changes a bit of the result.
"""

from collections.abc import Sequence

from gpubatch.kernels.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer


def build_sample(jit: Compiler, taps: Sequence[int], Word: Cast) -> Formula:
    """`sample(words, at, steps, weights)`: the blend of the stencil whose corner is `words[at]`.

    `steps` and `weights` have an entry for each axis.
    """

    def load(words: Pointer, at: Number, steps: Numbers, weights: Numbers) -> Number:
        return words[at]

    sample = jit(load)
    for axis, count in enumerate(taps):
        if count == 2:
            sample = _build_two_taps(jit, sample, axis, Word)
        elif count > 2:
            sample = _build_more_taps(jit, sample, axis, count, Word)
    return sample


def _build_two_taps(jit: Compiler, inner: Formula, axis: int, Word: Cast) -> Formula:
    def two_taps(words: Pointer, at: Number, steps: Numbers, weights: Numbers) -> Number:
        t = weights[axis][0]
        a = inner(words, at, steps, weights)
        b = inner(words, at + steps[axis], steps, weights)
        # Unlike a + t * (b - a), this keeps an infinity; the test of a == b keeps a constant.
        between = (Word(1) - t) * a + t * b
        between = a if (t == Word(0)) | (a == b) else between
        return b if t == Word(1) else between

    return jit(two_taps)


def _build_more_taps(jit: Compiler, inner: Formula, axis: int, count: int, Word: Cast) -> Formula:
    nothing = Word(-0.0)  # the one number whose addition changes no other, not even -0.0
    has_fourth = count == 4

    def weigh(weight: Number, value: Number) -> Number:
        return nothing if weight == Word(0) else weight * value

    term = jit(weigh)

    def more_taps(words: Pointer, at: Number, steps: Numbers, weights: Numbers) -> Number:
        w = weights[axis]
        step = steps[axis]
        total = term(w[0], inner(words, at, steps, weights))
        total = total + term(w[1], inner(words, at + step, steps, weights))
        total = total + term(w[2], inner(words, at + step + step, steps, weights))
        if has_fourth:
            total = total + term(w[3], inner(words, at + step + step + step, steps, weights))
        return total

    return jit(more_taps)
