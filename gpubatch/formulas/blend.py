"""Formulas that turn stencils into a value.

Every loop on every device blends through `sample`, first axis first and with no fused
multiply-add, so the choice of loop never changes a bit of the result.
"""

from typing import NamedTuple

from gpubatch.formulas.dialect import MAX_AXES, Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.methods import Element
from gpubatch.formulas.monotone import build_monotone
from gpubatch.formulas.parameters import BAD_COLUMN, OFF_GRID


class Blend(NamedTuple):
    """All that a compiled `sample` is specialised by."""

    element: Element
    taps: tuple[int, ...]
    skips: bool  # missing values, sharing their weight among the rest
    monotone: bool = False


def build_sample(jit: Compiler, blend: Blend) -> Formula:
    """`sample(words, at, steps, weights)`: the blend of the stencil whose corner is `words[at]`.

    `steps` and `weights` have an entry for each of MAX_AXES. One more step leads to the other
    part of a complex value, and is 0 for a real one.
    """
    Word = blend.element.word
    if blend.monotone and blend.taps[0] > 2:
        return build_monotone(jit, blend.taps[0], Word)

    def load(words: Pointer, at: Number, steps: Numbers, weights: Numbers) -> Number:
        return words[at]

    if not blend.skips:
        return _build_chain(jit, jit(load), blend)

    validity = build_validity(jit, Word)

    def load_valid(words: Pointer, at: Number, steps: Numbers, weights: Numbers) -> Number:
        value = words[at]
        return value if validity(words, at, steps, weights) > Word(0) else Word(0)

    total, share = _build_chain(jit, jit(load_valid), blend), _build_chain(jit, validity, blend)

    def renormalised(words: Pointer, at: Number, steps: Numbers, weights: Numbers) -> Number:
        valid = share(words, at, steps, weights)
        return (Word(0) if valid == Word(0) else total(words, at, steps, weights)) / valid

    return jit(renormalised)


def build_validity(jit: Compiler, Word: Cast) -> Formula:
    """A `sample` of one value that gives 0 if either of its parts is missing, and otherwise 1."""

    def is_valid(words: Pointer, at: Number, steps: Numbers, weights: Numbers) -> Number:
        other = words[at + steps[MAX_AXES]]
        return Word(1) if (words[at] == words[at]) & (other == other) else Word(0)

    return jit(is_valid)


def build_fills(jit: Compiler, parts: int) -> tuple[Formula, Formula]:
    """`fills_of(fills, part)` loads a word for each state, and `pick(those, state)` gives one."""

    def fills_of(fills: Pointer, part: Number) -> Numbers:
        return (
            fills[part],
            fills[parts + part],
            fills[2 * parts + part],
            fills[3 * parts + part],
            fills[4 * parts + part],
        )

    def pick(fills: Numbers, state: Number) -> Number:
        # Selects, because an index would keep this from vectorising, and from GPU registers.
        fill = fills[0] if state == BAD_COLUMN else fills[1]
        fill = fills[2] if state == OFF_GRID else fill
        fill = fills[3] if state == OFF_GRID + 1 else fill
        return fills[4] if state == OFF_GRID + 2 else fill

    return jit(fills_of), jit(pick)


def build_store(jit: Compiler, blend: Blend, Index: Cast, own: Formula | None = None) -> Formula:
    """Writes one point of `members`: (how many, the output's step, the values' step).

    `own` stands in for the blend's `sample`.
    """
    parts = blend.element.parts
    sample, (fills_of, pick) = own or build_sample(jit, blend), build_fills(jit, parts)

    def store(
        out: Pointer,
        target: Number,
        values: Pointer,
        corner: Number,
        members: Numbers,
        steps: Numbers,
        weights: Numbers,
        fills: Pointer,
        state: Number,
    ) -> None:
        if state < 0:
            for member in range(members[0]):
                for part in range(parts):
                    out[target + member * members[1] + part] = pick(fills_of(fills, part), state)
        else:
            for member in range(members[0]):
                for part in range(parts):
                    around = (steps[0], steps[1], steps[2], Index(parts - 1 - 2 * part))
                    blended = sample(values, corner + member * members[2] + part, around, weights)
                    out[target + member * members[1] + part] = blended

    return jit(store)


def _build_chain(jit: Compiler, sample: Formula, blend: Blend) -> Formula:
    for axis, count in enumerate(blend.taps):
        if count == 2:
            sample = _build_two_taps(jit, sample, axis, blend.element.word)
        elif count > 2:
            sample = _build_more_taps(jit, sample, axis, count, blend.element.word)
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
