"""The cubic B-spline, on even nodes that are mirrored about the end ones, and its prefilter."""

import math

from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.indexing import define
from gpubatch.formulas.spec import StencilSpec
from gpubatch.formulas.stencils import build_neighbours, build_slide, linear

RADIUS = 10  # of the prefilter. With 9, three axes could be out by more than 1e-5 of the range.
_POLE = math.sqrt(3) - 2


def prefilter(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """The exact filter's response, whose end taps stand for all beyond. `x` is its first node."""
    response = [math.sqrt(3) * _POLE ** abs(k) for k in range(-RADIUS, RADIUS + 1)]
    response[0] = response[-1] = response[0] / (1 - _POLE)
    weights = ", ".join(f"Weight({x!r})" for x in response)
    body = [f"return Index(x), ({weights})"]
    return jit(define("stencil(x, beyond, axis)", body, Index=Index, Weight=spec.weight))


def spline(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """It weighs coefficients, which the prefilter has made of the values."""
    Weight, Coordinate = spec.weight, spec.coordinate
    neighbours, slide = build_neighbours(jit, spec, Index), build_slide(jit, spec)
    zero, sixth, two_thirds = Weight(0), Weight(1 / 6), Weight(2 / 3)

    def stencil(x: Number, beyond: Number, axis: Numbers) -> Numbers:
        first, around, ends = neighbours(x, Coordinate(0), axis)
        is_first, is_last, slid_back = ends
        t = around[0]
        u = Weight(1) - t
        w0 = sixth * u * u * u
        w3 = sixth * t * t * t
        w1 = two_thirds - t * t * (Weight(1) - Weight(0.5) * t) + (w3 if is_last else zero)
        w2 = two_thirds - u * u * (Weight(1) - Weight(0.5) * u) + (w0 if is_first else zero)
        return first, slide((w0, w1, w2, w3), is_first, slid_back)

    return jit(stencil)


def on_two_nodes(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """The mirrors make it the cubic that is flat at both, which needs no prefilter."""
    Weight = spec.weight

    def ease(t: Number) -> Number:
        return t * t * (Weight(3) - Weight(2) * t)

    return linear(jit, spec._replace(extrapolates=False), Index, jit(ease))
