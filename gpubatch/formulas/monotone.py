"""The formula of `pchip`: a cubic whose slopes are limited so that it cannot overshoot.

It is not linear in the values. So a stencil's weights are the fraction of the cell, the widths of
the cells before and after it (0 where there is none), and its place in the stencil. Widths and
slopes are in units of the cell's own width.
"""

from gpubatch.formulas.dialect import Compiler, Formula, Number, Numbers
from gpubatch.formulas.spec import Blend


def build_monotone(jit: Compiler, blend: Blend, load: Formula) -> Formula:
    """A `sample` along one axis, with three or four taps."""
    zero, one, two, three = map(blend.word, range(4))
    has_fourth = blend.taps[0] == 4

    def limit(value: Number, a: Number, b: Number) -> Number:
        """Keeps a NaN."""
        low = a if a < b else b
        high = b if a < b else a
        return low if value < low else (high if value > high else value)

    between = jit(limit)

    def harmonic_mean(own: Number, other: Number, width: Number) -> Number:
        turns = ((own <= zero) & (other >= zero)) | ((own >= zero) & (other <= zero))
        # By their ratio, because the reciprocal of a tiny slope would overflow.
        mean = own * (three * (one + width) / ((two + width) * (own / other) + one + two * width))
        return zero if turns else mean

    def one_sided(own: Number, other: Number, width: Number) -> Number:
        return between(((two + width) * own - other) / (one + width), zero, three * own)

    inner_slope, end_slope = jit(harmonic_mean), jit(one_sided)

    def monotone(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        t, left, right, place = weights[0]
        step = steps[0]
        v0 = load(values, at, steps, weights)
        v1 = load(values, at + step, steps, weights)
        v2 = load(values, at + step + step, steps, weights)
        v3 = v2
        if has_fourth:
            v3 = load(values, at + step + step + step, steps, weights)
        a = v0 if place == zero else (v1 if place == one else v2)
        b = v1 if place == zero else (v2 if place == one else v3)
        own = b - a
        before = (a - (v0 if place == one else v1)) / left
        after = ((v2 if place == zero else v3) - b) / right
        start = inner_slope(own, before, left) if left > zero else end_slope(own, after, right)
        end = inner_slope(own, after, right) if right > zero else end_slope(own, before, left)
        cubed = start + end - two * own
        value = a + t * (start + t * ((own - start - cubed) + t * cubed))
        # Not even rounding may overshoot: a quantity that is never negative must stay so.
        value = between(value, a, b) if (t > zero) & (t < one) else value
        return a if t == zero else (b if t == one else value)

    return jit(monotone)
