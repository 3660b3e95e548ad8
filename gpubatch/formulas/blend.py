"""Formulas that turn stencils into a value.

Every loop on every device blends through `sample`, first axis first and with no fused
multiply-add, so the choice of loop never changes a bit of the result.

They choose with `where`. Under an `if`, a tap is loaded conditionally, which AVX2 cannot vectorise.
"""

from gpubatch.formulas import slots
from gpubatch.formulas.angles import build_short_way
from gpubatch.formulas.conversion import build_decoding, build_load, build_put
from gpubatch.formulas.dialect import MAX_AXES, Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.indexing import define, generate_loads, generate_pick
from gpubatch.formulas.spec import Blend

ALL_BUT_ROUNDING = 1 - 1e-6  # so that two weights of a quarter reach a `min_valid` of a half


def build_sample(jit: Compiler, blend: Blend) -> Formula:
    """`sample(values, at, steps, weights)`: the blend of the stencil whose corner is `at`.

    `steps` and `weights` have an entry for each of MAX_AXES. One more step leads to the other
    part of a complex value, and is 0 for a real one. A `load` is the `sample` of a single value.
    """
    sampler = (blend.own and blend.own.blend) or _build_weighted
    if blend.turn:
        return build_short_way(jit, blend, sampler)
    return sampler(jit, blend, build_load(jit, blend))


def _build_weighted(jit: Compiler, blend: Blend, load: Formula) -> Formula:
    if not blend.skips:
        return _build_axes(jit, load, blend)
    Word, validity = blend.word, build_validity(jit, blend, load)
    least, has_least = Word(blend.min_valid * ALL_BUT_ROUNDING), blend.min_valid > 0

    def load_valid(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        value = load(values, at, steps, weights)
        return value if validity(values, at, steps, weights) > Word(0) else Word(0)

    total, share = _build_axes(jit, jit(load_valid), blend), _build_axes(jit, validity, blend)

    def renormalised(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        valid = share(values, at, steps, weights)
        if has_least:
            valid = Word(0) if valid < least else valid
        return (Word(0) if valid == Word(0) else total(values, at, steps, weights)) / valid

    return jit(renormalised)


def build_validity(jit: Compiler, blend: Blend, load: Formula) -> Formula:
    """A `sample` of one value that gives 0 if either of its parts is missing, and otherwise 1."""
    Word = blend.word

    def is_valid(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        own = load(values, at, steps, weights)
        other = load(values, at + steps[MAX_AXES], steps, weights)
        return Word(1) if (own == own) & (other == other) else Word(0)

    return jit(is_valid)


def build_fills(jit: Compiler, parts: int) -> tuple[Formula, Formula]:
    """`fills_of(constants, FILLS + part)`, and `pick(those, state - BAD_COLUMN)`."""
    return jit(generate_loads(slots.STATES, parts)), jit(generate_pick(slots.STATES))


def build_store(jit: Compiler, blend: Blend, Index: Cast, own: Formula | None = None) -> Formula:
    """Writes one point of several members. `own` stands in for the blend's `sample`.

    `members` is how many there are, and the output's and the values' step between them. `stencil`
    is its state, its corner, and the steps and weights of `sample`.
    """
    parts, put, decoding = blend.parts, build_put(jit, blend), build_decoding(jit, blend)
    sample, (fills_of, pick) = own or build_sample(jit, blend), build_fills(jit, parts)

    def store(out: Numbers, at: Number, words: Number, members: Numbers, stencil: Numbers) -> None:
        count, out_step, value_step = members
        state, corner, steps, weights = stencil
        _words, constants, _lost = out
        values = (words, decoding(constants, 0))
        if state < 0:
            for member in range(count):
                for part in range(parts):
                    fill = pick(fills_of(constants, slots.FILLS + part), state - slots.BAD_COLUMN)
                    put(out, at + member * out_step + part, fill)
        else:
            for member in range(count):
                for part in range(parts):
                    around = (steps[0], steps[1], steps[2], Index(parts - 1 - 2 * part))
                    blended = sample(values, corner + member * value_step + part, around, weights)
                    put(out, at + member * out_step + part, blended)

    return jit(store)


def _build_axes(jit: Compiler, sample: Formula, blend: Blend) -> Formula:
    for axis, count in enumerate(blend.taps):
        if count == 2:
            sample = _build_two_taps(jit, sample, axis, blend.word)
        elif count > 2:
            sample = _build_weighted_sum(jit, sample, axis, count, blend.word)
    return sample


def _build_two_taps(jit: Compiler, inner: Formula, axis: int, Word: Cast) -> Formula:
    where = jit.where

    def two_taps(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        t = weights[axis][0]
        a = inner(values, at, steps, weights)
        b = inner(values, at + steps[axis], steps, weights)
        # Unlike a + t * (b - a), this keeps an infinity; the test of a == b keeps a constant.
        between = (Word(1) - t) * a + t * b
        return where(t == Word(1), b, where((t == Word(0)) | (a == b), a, between))

    return jit(two_taps)


def _build_weighted_sum(jit: Compiler, inner: Formula, axis: int, taps: int, Word: Cast) -> Formula:
    nothing = Word(-0.0)  # the one number whose addition changes no other, not even -0.0
    where = jit.where

    def weigh(weight: Number, value: Number) -> Number:
        return where(weight == Word(0), nothing, weight * value)

    terms = (
        f"weigh(weights[{axis}][{k}], inner(values, at + {k} * steps[{axis}], steps, weights))"
        for k in range(taps)
    )
    signature, body = "weighted_sum(values, at, steps, weights)", [f"return {' + '.join(terms)}"]
    return jit(define(signature, body, inner=inner, weigh=jit(weigh)))
