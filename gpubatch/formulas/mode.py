"""The formula of `mode`: the value with the most overlap.

Kernels have no memory for a histogram. So the source cells are visited once for each distinct
value, from the least upwards, until what is left could not win.
"""

import numpy as np

from gpubatch.formulas.blend import ALL_BUT_ROUNDING
from gpubatch.formulas.conversion import build_load, from_half
from gpubatch.formulas.dialect import Compiler, Formula, Number, Numbers
from gpubatch.formulas.indexing import define
from gpubatch.formulas.spec import Blend, Folder

_Weight = np.float64
_BEYOND_A_TIE = _Weight(1 + 1e-9)


def build_mode(jit: Compiler, blend: Blend, folder: Folder) -> Formula:
    Word, load, (rank, is_missing) = blend.word, build_load(jit, blend), _build_order(jit, blend)
    zero, one, skips = _Weight(0), _Weight(1), blend.skips
    least_share = _Weight(blend.min_valid * ALL_BUT_ROUNDING)

    def survey(values: Numbers, at: Number, weight: Number, state: Numbers) -> Numbers:
        least, valid, marker, lost = state
        value = load(values, at, at, at)
        if is_missing(value):
            marker = value
            lost = lost + weight
        else:
            least = value if (valid == zero) | (rank(value) < rank(least)) else least
            valid = valid + weight
        return least, valid, marker, lost

    def tally(values: Numbers, at: Number, weight: Number, state: Numbers) -> Numbers:
        candidate, total, following, has_more = state
        value = load(values, at, at, at)
        if rank(value) == rank(candidate):
            total = total + weight
        elif (rank(value) > rank(candidate)) & (not is_missing(value)):
            following = value if (has_more == zero) | (rank(value) < rank(following)) else following
            has_more = one
        return candidate, total, following, has_more

    first_pass, next_pass = folder(jit(survey)), folder(jit(tally))

    def mode(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Number:
        nothing = (Word(0), zero, Word(0), zero)
        candidate, left, marker, lost = first_pass(values, at, steps, bands, nothing)
        is_spoilt = lost > zero
        if skips:
            is_spoilt = is_spoilt & ((left == zero) | (left < least_share * (left + lost)))
        best = marker
        most = zero
        left = zero if is_spoilt else left
        while left > most:
            counted = next_pass(values, at, steps, bands, (candidate, zero, candidate, zero))
            _same, total, following, has_more = counted
            if total > most * _BEYOND_A_TIE:
                best = candidate
                most = total
            left = (left - total) * has_more
            candidate = following
        return best

    return jit(mode)


def _build_order(jit: Compiler, blend: Blend) -> tuple[Formula, Formula]:
    """`rank(word)`, which compares as the value does, and `is_missing(word)`."""
    names = {"widen": jit(from_half), "none": np.float32(0), "Bits": np.int32}
    names |= {f"marker{k}": blend.word(x) for k, x in enumerate(blend.markers)}
    tests = ["(x != x)", *(f"(x == marker{k})" for k in range(len(blend.markers)))]
    if blend.half:
        tests = ["(Bits(x) & Bits(0x7FFF)) > Bits(0x7C00)"]
    rank = define("rank(x)", ["return widen(x, none)" if blend.half else "return x"], **names)
    return jit(rank), jit(define("is_missing(x)", [f"return {' | '.join(tests)}"], **names))
