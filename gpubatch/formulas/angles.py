"""Formulas for values that are angles, built round any `Sampler`.

A direction is held as a point on the diamond |x| + |y| = 1, which takes no trigonometry to find.
Its coordinates are also the arguments of `quarter_sine` that give the cosine and the sine.
"""

import math

import numpy as np

from gpubatch.formulas.conversion import build_load
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.spec import Blend, Sampler

_CANCELLED_ULPS = 8


def build_quarter_sine(jit: Compiler, Real: Cast) -> Formula:
    """sin(pi t / 2) by Taylor's series, exact to float64 on [-1, 1].

    Unlike a library's sine, it vectorises and is the same on every device.
    """
    c = tuple(
        Real((-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1))
        for k in range(11)
    )

    def quarter_sine(t: Number) -> Number:
        s = t * t
        tail = c[5] + s * (c[6] + s * (c[7] + s * (c[8] + s * (c[9] + s * c[10]))))
        return t * (c[0] + s * (c[1] + s * (c[2] + s * (c[3] + s * (c[4] + s * tail)))))

    return jit(quarter_sine)


def build_short_way(jit: Compiler, blend: Blend, sampler: Sampler) -> Formula:
    """Blends the values after moving each by whole turns to lie near their rough direction."""
    turn, rint, load = blend.word(blend.turn), jit.rint, build_load(jit, blend)

    def nearest_turn(angle: Number, anchor: Number) -> Number:
        return angle + turn * rint((anchor - angle) / turn)

    near = jit(nearest_turn)

    def load_near(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        stored, anchor = values
        return near(load(stored, at, steps, weights), anchor)

    plain, unwrapped = sampler(jit, blend, load), sampler(jit, blend, jit(load_near))
    east, north = (sampler(jit, blend, _build_part(jit, blend, load, x, None)) for x in (0, 0.25))
    direction, wrap = _build_direction(jit, blend), _build_wrap(jit, blend, sampler, load)

    def short_way(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        # In the turn of the plain blend, so that a node's value stays exact.
        guess = plain(values, at, steps, weights)
        rough = direction(east(values, at, steps, weights), north(values, at, steps, weights))
        anchor = near(rough, guess) if rough == rough else guess
        return wrap(unwrapped((values, anchor), at, steps, weights), values, at, steps, weights)

    return jit(short_way)


def build_mean_direction(jit: Compiler, blend: Blend, sampler: Sampler) -> Formula:
    """The direction of the mean of unit vectors. Where they cancel, it is missing."""
    Word, load, sine = blend.word, build_load(jit, blend), build_quarter_sine(jit, blend.word)
    east, north = (sampler(jit, blend, _build_part(jit, blend, load, x, sine)) for x in (0, 0.25))
    direction, wrap = _build_direction(jit, blend), _build_wrap(jit, blend, sampler, load)
    wave, radian = _build_wave(jit, blend), Word(blend.turn / math.tau)
    least = Word((_CANCELLED_ULPS * np.finfo(Word).eps) ** 2)

    def refine(angle: Number, x: Number, y: Number) -> Number:
        """Adds the tangent of the error, which triples the digits that are right."""
        c = sine(wave(angle, Word(0)))
        s = sine(wave(angle, Word(0.25)))
        return angle + radian * (y * c - x * s) / (x * c + y * s)

    better = jit(refine)

    def mean_direction(values: Numbers, at: Number, steps: Numbers, bands: Numbers) -> Number:
        x = east(values, at, steps, bands)
        y = north(values, at, steps, bands)
        kept = Word(0) if x * x + y * y < least else Word(1)
        angle = better(better(better(direction(x * kept, y * kept), x, y), x, y), x, y)
        return wrap(angle, values, at, steps, bands)

    return jit(mean_direction)


def _build_wave(jit: Compiler, blend: Blend) -> Formula:
    """`wave(angle, peak)`: 1 at `peak` turns, falling in a straight line to -1 opposite."""
    Word, turn, rint = blend.word, blend.word(blend.turn), jit.rint

    def wave(angle: Number, peak: Number) -> Number:
        turns = angle / turn - peak
        turns = turns - rint(turns)
        return Word(1) - Word(4) * (turns if turns > Word(0) else -turns)

    return jit(wave)


def _build_part(
    jit: Compiler, blend: Blend, load: Formula, peak: float, shape: Formula | None
) -> Formula:
    """A `load` of one coordinate of a value's direction."""
    wave, at_peak, shaped = _build_wave(jit, blend), blend.word(peak), shape or blend.word

    def part(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        return shaped(wave(load(values, at, steps, weights), at_peak))

    return jit(part)


def _build_direction(jit: Compiler, blend: Blend) -> Formula:
    """`direction(x, y)`: the angle at which a vector crosses the diamond; NaN for no vector."""
    zero, one, quarter = blend.word(0), blend.word(1), blend.word(blend.turn / 4)

    def direction(x: Number, y: Number) -> Number:
        angle = quarter * (one - x / ((x if x > zero else -x) + (y if y > zero else -y)))
        return -angle if y < zero else angle

    return jit(direction)


def _build_wrap(jit: Compiler, blend: Blend, sampler: Sampler, load: Formula) -> Formula:
    """Puts an angle within half a turn of 0 if a value that has weight is negative."""
    zero, turn, floor = blend.word(0), blend.word(blend.turn), jit.floor
    Word, half_back = blend.word, blend.word(-blend.turn / 2)

    def nan_if_negative(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        return zero / Word(not load(values, at, steps, weights) < zero)

    signs = sampler(jit, blend._replace(skips=False), jit(nan_if_negative))

    def wrap(
        angle: Number, values: Numbers, at: Number, steps: Numbers, weights: Numbers
    ) -> Number:
        low = zero if signs(values, at, steps, weights) == zero else half_back
        is_within = (angle >= low) & (angle <= low + turn)
        return angle if is_within else angle - turn * floor((angle - low) / turn)

    return jit(wrap)
