"""Formulas that read values as they are stored, and write outputs as they will be.

`values` is a tuple: the stored words, and what `build_decoding` loads from the kernel's constants.
`out` is a tuple: the stored words, the constants, and where to report a value that is lost.
"""

import numpy as np

from gpubatch.formulas import slots
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.indexing import generate_loads
from gpubatch.formulas.logarithm import build_shrink
from gpubatch.formulas.spec import Blend

# The bits of a float16.
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _HALF_UNIT = 0x8000, 0x7C00, 0x7E00, 0x400


def build_decoding(jit: Compiler, blend: Blend) -> Formula:
    """`decoding(constants, 0)`, to be called outside loops."""
    return jit(generate_loads(slots.OUT_SCALE if blend.source else 1))


def build_load(jit: Compiler, blend: Blend) -> Formula:
    """`load(values, at, steps, weights)`: the `sample` of a single value."""

    def load(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        words, _decoding = values
        return words[at]

    if not blend.source:
        return jit(load)
    _, half, packed, masked, *_ = blend.source
    Word, widen = blend.word, jit(from_half)

    def decode(values: Numbers, at: Number, steps: Numbers, weights: Numbers) -> Number:
        words, decoding = values
        stored = Word(words[at])
        if half:
            stored = Word(widen(words[at], decoding[slots.NAN]))
        value = stored
        if packed:
            value = stored * decoding[slots.SCALE] + decoding[slots.OFFSET]
        if masked:
            is_marker = (stored == decoding[slots.MARKER]) | (
                stored == decoding[slots.OTHER_MARKER]
            )
            value = decoding[slots.NAN] if is_marker else value
        return value

    return jit(decode)


def from_half(bits: Number, missing: Number) -> Number:
    size = np.int32(bits & np.int32(_HALF_SIGN - 1))
    exponent = np.int32(size >> np.int32(10))
    shift = np.int32(exponent - np.int32(exponent > np.int32(0)))
    digits = np.float32(np.int32(size - shift * np.int32(_HALF_UNIT)))
    x = digits * np.float32(np.int32(np.int32(1) << shift)) * np.float32(2.0**-24)
    x = x * np.float32(2.0**120) if size >= np.int32(_HALF_INFINITY) else x  # overflows
    x = -x if np.int32(bits) != size else x
    return np.float32(missing) if size > np.int32(_HALF_INFINITY) else x


def build_encode(jit: Compiler, blend: Blend) -> Formula:
    """`encode(value, scale, offset)`: what is stored, whether that loses it, and what it should be.

    A value is lost if it would wrap, overflow or turn into the marker.
    """
    assert blend.target
    Word, (Stored, half, packed, _, marker, clip), rint = blend.word, blend.target, jit.rint
    if half:
        return _build_to_half(jit, Word)

    def to_float(value: Number, scale: Number, offset: Number) -> Numbers:
        stored = Stored(value)
        is_lost = (value - value == Word(0)) & (stored - stored != Stored(0))
        return stored, is_lost, value

    if np.dtype(Stored).kind == "f":
        return jit(to_float)
    low, high = Word(np.iinfo(Stored).min), Word(np.iinfo(Stored).max + 1)
    fill, is_marked, clips = Stored(marker or 0), marker is not None, clip is not None
    least, most = map(Word, clip or (0, 0))
    most = min(most, np.nextafter(high, Word(0)))  # the greatest of 64 bits rounds upwards

    def to_integer(value: Number, scale: Number, offset: Number) -> Numbers:
        if packed:
            value = (value - offset) / scale
        whole = rint(value)
        if clips:
            whole = least if whole < least else (most if whole > most else whole)
        fits = (whole >= low) & (whole < high)
        stored = Stored(whole if fits else Word(0))
        stored = stored if fits else fill
        is_lost = not fits
        if is_marked:
            is_lost = (stored == fill) & (value == value)
        return stored, is_lost, whole

    return jit(to_integer)


def _build_to_half(jit: Compiler, Word: Cast) -> Formula:
    shrink, rint, zero = build_shrink(jit, Word), jit.rint, Word(0)
    power, infinity = tuple(Word(2.0**k) for k in range(27)), Word(_HALF_INFINITY)

    def to_half(value: Number, scale: Number, offset: Number) -> Numbers:
        state = ((value if value > zero else zero - value) * power[24], zero)
        state = shrink(state, power[26], power[16], Word(16))
        state = shrink(state, power[18], power[8], Word(8))
        state = shrink(state, power[14], power[4], Word(4))
        state = shrink(state, power[12], power[2], Word(2))
        digits, shift = shrink(state, power[11], power[1], Word(1))
        size = shift * Word(_HALF_UNIT) + rint(digits)
        bits = size if size < infinity else infinity
        bits = bits + Word(_HALF_SIGN) if (value < zero) | (Word(1) / value < zero) else bits
        bits = bits if value == value else Word(_HALF_NAN)
        is_lost = (size >= infinity) & (value - value == zero)
        return np.uint16(np.int32(bits)), is_lost, value

    return jit(to_half)


def build_put(jit: Compiler, blend: Blend) -> Formula:
    """`put(out, at, value)`."""

    def put(out: Numbers, at: Number, value: Number) -> None:
        words, _constants, _lost = out
        words[at] = value

    if not blend.target:
        return jit(put)
    Word, encode = blend.word, build_encode(jit, blend)

    def put_encoded(out: Numbers, at: Number, value: Number) -> None:
        words, constants, lost = out
        scale = constants[slots.OUT_SCALE]
        stored, is_lost, wanted = encode(value, scale, constants[slots.OUT_OFFSET])
        words[at] = stored
        if is_lost:
            lost[0] = Word(1)
            lost[1] = wanted

    return jit(put_encoded)
