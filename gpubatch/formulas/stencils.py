"""Each method's `stencil(x, beyond, axis)`, for a position that is `beyond` an `x` on the grid.

It gives its first node and a tuple of `StencilSpec.weight_count` weights, or a dummy if that is 0.
"""

import numpy as np

from gpubatch.formulas import slots
from gpubatch.formulas.angles import build_quarter_sine
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.intervals import is_nearer_behind
from gpubatch.formulas.locate import build_distance, build_find_cell, build_node
from gpubatch.formulas.spec import StencilSpec


def one_node(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    def stencil(x: Number, beyond: Number, axis: Numbers) -> Numbers:
        _header, _parameters, size = axis
        return Index(size) - Index(1), (x,)

    return jit(stencil)


def nearest(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    find_cell, stays = build_find_cell(jit, spec, Index, both=True), jit(is_nearer_behind)

    def stencil(x: Number, beyond: Number, axis: Numbers) -> Numbers:
        cell, before, after, _width = find_cell(x, axis)
        return Index(cell + Index(not stays(before, after, axis[0][slots.SIGN]))), (x,)

    return jit(stencil)


def lower(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    find_cell, zero = build_find_cell(jit, spec, Index), spec.coordinate(0)

    def stencil(x: Number, beyond: Number, axis: Numbers) -> Numbers:
        cell, before, after, _width = find_cell(x, axis)
        onward = (after == zero) | ((before > zero) & (axis[0][slots.SIGN] < zero))
        return Index(cell + Index(onward)), (x,)

    return jit(stencil)


def linear(jit: Compiler, spec: StencilSpec, Index: Cast, ease: Formula | None = None) -> Formula:
    find_cell, fraction = build_find_cell(jit, spec, Index), build_fraction(jit, spec, ease)

    def stencil(x: Number, beyond: Number, axis: Numbers) -> Numbers:
        cell, before, after, width = find_cell(x, axis)
        return cell, (fraction(before, after, width, beyond),)

    return jit(stencil)


def cosine(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    Weight, extrapolates, floor = spec.weight, spec.extrapolates, jit.floor
    quarter_sine = build_quarter_sine(jit, Weight)

    def ease(t: Number) -> Number:
        if extrapolates:
            t = t - Weight(2) * floor(t * Weight(0.5) + Weight(0.5))
        sine = quarter_sine(t)
        return sine * sine

    return linear(jit, spec, Index, jit(ease))


def build_neighbours(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """A cell, and how wide those beside it are next to it. At an end the stencil slides inward."""
    Weight, Quotient, taps = spec.weight, _quotient_type(spec), spec.taps
    find_cell, fraction = build_find_cell(jit, spec, Index), build_fraction(jit, spec)
    node, distance, uneven = build_node(jit, spec), build_distance(jit, spec), not spec.indexed

    def neighbours(x: Number, beyond: Number, axis: Numbers) -> Numbers:
        _header, _parameters, size = axis
        cell, before, after, width = find_cell(x, axis)
        is_first = cell == Index(0)
        is_last = cell == Index(size - Index(2))
        slid_back = Index(cell + Index(taps - 1)) > size
        left = Weight(1)
        right = Weight(1)
        if uneven:
            back = cell - Index(not is_first)
            on = cell + Index(not is_last)
            behind = distance(node(axis, back), node(axis, back + 1))
            ahead = distance(node(axis, on), node(axis, on + 1))
            left = Weight(Quotient(behind) / Quotient(width))
            right = Weight(Quotient(ahead) / Quotient(width))
        first = Index(cell - Index(not is_first) - Index(slid_back))
        t = fraction(before, after, width, beyond)
        return first, (t, left, right, Weight(cell - first)), (is_first, is_last, slid_back)

    return jit(neighbours)


def build_slide(jit: Compiler, spec: StencilSpec) -> Formula:
    """Moves the weights of the four nodes round a cell to where its stencil has slid."""
    zero = spec.weight(0)

    def slide(weights: Numbers, is_first: Number, slid_back: Number) -> Numbers:
        w0, w1, w2, w3 = weights
        return (
            w1 if is_first else (zero if slid_back else w0),
            w2 if is_first else (w0 if slid_back else w1),
            w3 if is_first else (w1 if slid_back else w2),
            zero if is_first else (w2 if slid_back else w3),
        )

    return jit(slide)


def pchip(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Its weights are those that `monotone.py` describes."""
    neighbours, zero = build_neighbours(jit, spec, Index), spec.weight(0)

    def stencil(x: Number, beyond: Number, axis: Numbers) -> Numbers:
        first, around, ends = neighbours(x, beyond, axis)
        t, left, right, place = around
        return first, (t, zero if ends[0] else left, zero if ends[1] else right, place)

    return jit(stencil)


def cubic(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Hermite with three-point slopes, in the equal form of a blend of two parabolas.

    One passes through the cell and the node before it, the other through the cell and the node
    after it. An end cell has only one of them.
    """
    neighbours, zero, one = build_neighbours(jit, spec, Index), spec.weight(0), spec.weight(1)
    slide = build_slide(jit, spec)

    def stencil(x: Number, beyond: Number, axis: Numbers) -> Numbers:
        first, around, ends = neighbours(x, beyond, axis)
        t, left, right, _place = around
        is_first, is_last, slid_back = ends
        sag = t * (t - one)
        left_bend = sag * (zero if is_first else (one if is_last else one - t)) / (one + left)
        right_bend = sag * (one if is_first else (zero if is_last else t)) / (one + right)
        w0 = left_bend / left
        w3 = right_bend / right
        w1 = (one - t) - left_bend - w0 + right_bend
        w2 = t + left_bend - right_bend - w3
        return first, slide((w0, w1, w2, w3), is_first, slid_back)

    return jit(stencil)


def build_fraction(jit: Compiler, spec: StencilSpec, ease: Formula | None = None) -> Formula:
    """`fraction(before, after, width, beyond)`: how far across its cell a position counts."""
    Coordinate, Weight, Quotient = spec.coordinate, spec.weight, _quotient_type(spec)
    extrapolates, almost_one = spec.extrapolates, np.nextafter(Weight(1), Weight(0))
    eased = ease or Weight

    def fraction(before: Number, after: Number, width: Number, beyond: Number) -> Number:
        if extrapolates:
            before = before + beyond
        t = eased(Weight(Quotient(before) / Quotient(width)))
        # Narrowing must not put a position at a node: that would hide a missing neighbour.
        inside = t if t < almost_one else almost_one
        inside = inside if after > Coordinate(0) else Weight(1)
        return inside if beyond == Coordinate(0) else t

    return jit(fraction)


def _quotient_type(spec: StencilSpec) -> Cast:
    return np.float64 if spec.coordinate is np.int64 else spec.coordinate
