"""Stencils that are a sinc under a window, on even nodes that are mirrored about the end ones."""

import math
from collections.abc import Sequence

from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number
from gpubatch.formulas.indexing import define
from gpubatch.formulas.locate import build_find_cell
from gpubatch.formulas.spec import StencilSpec
from gpubatch.formulas.stencils import build_fraction

KAISER_BETA = 5.0
_TERMS = {4: 10, 8: 16}  # of a window's series, that reach rounding, by the bytes of a weight
_MOST_REFLECTIONS = 4  # that a tap takes on three nodes, the fewest


def lanczos(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Its window is sin(pi r) / (pi r), for a share r of the radius."""
    series = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(_terms(spec))]
    return _build_stencil(jit, spec, Index, series, "r * r")


def sinc(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Its window is Kaiser's, I0(beta sqrt(1 - r r))."""
    series = [(KAISER_BETA**2 / 4) ** k / math.factorial(k) ** 2 for k in range(_terms(spec))]
    return _build_stencil(jit, spec, Index, series, "Weight(1) - r * r")


def _terms(spec: StencilSpec) -> int:
    return _TERMS[spec.weight(0).itemsize]


def _build_stencil(
    jit: Compiler, spec: StencilSpec, Index: Cast, series: Sequence[float], variable: str
) -> Formula:
    """The window is a power series, so that every device gives the same bits.

    The sinc's sine is the same at every tap but for its sign, and so cancels as the weights are
    scaled to sum to 1. t (1 - t) stands in for it, which leaves no division by zero.
    """
    Weight, taps = spec.weight, range(spec.weight_count)
    radius, (*lower, highest) = len(taps) // 2, series
    body = [f"r = distance / Weight({radius})", f"q = {variable}", f"total = Weight({highest!r})"]
    body += [f"total = total * q + Weight({x!r})" for x in reversed(lower)]
    window = jit(define("window(distance)", [*body, "return total"], Weight=Weight))

    def mirrored(node: Number, last: Number) -> Number:
        at = Index(node)
        for _turn in range(_MOST_REFLECTIONS):
            at = Index(last + last - at) if at > last else at
            at = Index(Index(0) - at) if at < Index(0) else at
        return at

    body = [
        "_header, _parameters, size = axis",
        "cell, before, after, width = find_cell(x, axis)",
        "t = fraction(before, after, width, Coordinate(0))",
        "u = Weight(1) - t",
    ]
    for k in taps:
        node = k + 1 - radius  # counted from the cell's first
        sine = f"Weight({1 - 2 * (node % 2)}) * t * u / (t - Weight({node}))"
        body.append(f"w{k} = ({ {0: 'u', 1: 't'}.get(node, sine) }) * window(t - Weight({node}))")
    body += [
        f"total = {' + '.join(f'w{k}' for k in taps)}",
        f"start = Index(cell - Index({radius - 1}))",
        f"room = Index(size - Index({spec.taps}))",
        "first = start if start < room else room",
        "first = first if first > Index(0) else Index(0)",
        *(f"s{k} = w{k}" for k in taps),
        f"if (start < Index(0)) | (Index(start + Index({len(taps)})) > size):",
        "    last = Index(size - Index(1))",
        *(f"    m{k} = Index(mirrored(Index(start + Index({k})), last) - first)" for k in taps),
    ]
    for slot in taps:
        shares = (f"(w{k} if m{k} == Index({slot}) else Weight(0))" for k in taps)
        body.append(f"    s{slot} = {' + '.join(shares)}")
    body.append(f"return first, ({', '.join(f's{k} / total' for k in taps)})")
    names = {"find_cell": build_find_cell(jit, spec, Index), "fraction": build_fraction(jit, spec)}
    names |= {"window": window, "mirrored": jit(mirrored)}
    casts = {"Index": Index, "Weight": Weight, "Coordinate": spec.coordinate}
    return jit(define("stencil(x, beyond, axis)", body, **names, **casts))
