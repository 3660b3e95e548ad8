"""Formulas that turn a position into a stencil: its first node, and weights from there on.

In place of a first node, a position with no stencil has OFF_GRID or MISSING. The smallest of
these over the axes decides the output. A two-tap stencil has one weight, that of its second node.
"""

import math

import numpy as np

from gpubatch.kernels.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.kernels.ruler import (
    DENSITY,
    FIRST,
    HIGH_SNAP,
    HIGHEST,
    LAST,
    LOW_SNAP,
    LOWEST,
    NODES,
    ROUNDING,
    ROUNDING_SHARE_OF_CELL,
    SIGN,
    Locator,
)

OFF_GRID = -1
MISSING = -2


def read_header(marks: Pointer) -> Numbers:
    """A ruler's scalars, loaded once so that a loop can keep them in registers."""
    return marks[0], marks[1], marks[2], marks[3], marks[4], marks[5], marks[6], marks[7], marks[8]


def build_locate(jit: Compiler, locator: Locator, Index: Cast) -> Formula:
    """`locate(position, header, marks, size)` gives `(first, weights)`."""
    Coordinate = locator.coordinate
    stencil = _build_stencil(jit, locator, Index)

    def locate(position: Number, header: Numbers, marks: Pointer, size: Number) -> Numbers:
        given = Coordinate(position) * header[SIGN]
        # Whatever is off the grid, NaN included, moves to an end, so every read is in bounds.
        x = given if given > header[LOW_SNAP] else header[FIRST]
        x = x if x < header[HIGH_SNAP] else header[LAST]
        found = stencil(x, header, marks, size)
        inside = (given >= header[LOWEST]) & (given <= header[HIGHEST])
        outside = Index(OFF_GRID) if given == given else Index(MISSING)
        return (Index(found[0]) if inside else outside), found[1]

    return jit(locate)


def _build_stencil(jit: Compiler, locator: Locator, Index: Cast) -> Formula:
    """`stencil(x, header, marks, size)` for an `x` on the grid."""
    Coordinate, Weight = locator.coordinate, locator.weight
    none = (Weight(0),) * 4
    find_cell = _build_find_cell(jit, locator, Index)
    fraction = _build_fraction(jit, locator)

    def only_node(x: Number, header: Numbers, marks: Pointer, size: Number) -> Numbers:
        return Index(size) - Index(1), none

    def nearest(x: Number, header: Numbers, marks: Pointer, size: Number) -> Numbers:
        cell, before, after, _width = find_cell(x, header, marks, size)
        onward = (before > after) | ((before == after) & (header[SIGN] > Coordinate(0)))
        return Index(cell + Index(onward)), none

    def lower(x: Number, header: Numbers, marks: Pointer, size: Number) -> Numbers:
        cell, before, after, _width = find_cell(x, header, marks, size)
        zero = Coordinate(0)
        onward = (after == zero) | ((before > zero) & (header[SIGN] < zero))
        return Index(cell + Index(onward)), none

    def two_taps(x: Number, header: Numbers, marks: Pointer, size: Number) -> Numbers:
        cell, before, after, width = find_cell(x, header, marks, size)
        return cell, (fraction(before, after, width), none[1], none[2], none[3])

    if locator.method == "cubic":
        return _build_cubic(jit, locator, Index, find_cell, fraction)
    stencils = {
        "only node": only_node,
        "nearest": nearest,
        "lower": lower,
        "linear": two_taps,
        "cosine": two_taps,
    }
    return jit(stencils[locator.method])


def _build_find_cell(jit: Compiler, locator: Locator, Index: Cast) -> Formula:
    """`find_cell(...)` gives the cell, the distances to its two nodes, and its width."""
    Coordinate = locator.coordinate
    share = Coordinate(ROUNDING_SHARE_OF_CELL)

    def index_cell(x: Number, header: Numbers, marks: Pointer, size: Number) -> Numbers:
        last = Index(size - Index(2))
        cell = Index(x) if Index(x) < last else last
        before = x - Coordinate(cell)
        return cell, before, Coordinate(1) - before, Coordinate(1)

    def node_cell(x: Number, header: Numbers, marks: Pointer, size: Number) -> Numbers:
        last = Index(size - Index(2))
        cell = Index(0)
        if header[DENSITY] > Coordinate(0):
            # The guess is settled against the nodes, so even ones change the speed alone.
            cell = Index((x - header[FIRST]) * header[DENSITY])
            cell = cell if cell < last else last
            back = x < marks[NODES + cell]
            onward = (x >= marks[NODES + cell + 1]) & (cell < last)
            cell = Index(cell + Index(onward) - Index(back))
        else:
            candidates = Index(last + Index(1))
            while candidates > Index(1):
                half = Index(candidates >> Index(1))
                cell = Index(cell + half * Index(marks[NODES + cell + half] <= x))
                candidates = Index(candidates - half)
        before = x - marks[NODES + cell]
        after = marks[NODES + cell + 1] - x
        width = marks[NODES + cell + 1] - marks[NODES + cell]
        slack = header[ROUNDING] if header[ROUNDING] < width * share else width * share
        at_start = before <= slack
        at_end = after <= slack
        before = Coordinate(0) if at_start else (width if at_end else before)
        after = Coordinate(0) if at_end else (width if at_start else after)
        return cell, before, after, width

    return jit(index_cell if locator.indexed else node_cell)


def _quotient_type(locator: Locator) -> Cast:
    return np.float64 if locator.coordinate is np.int64 else locator.coordinate


def _build_fraction(jit: Compiler, locator: Locator) -> Formula:
    """`fraction(before, after, width)`: how far across its cell a position counts as being."""
    Coordinate, Weight, Quotient = locator.coordinate, locator.weight, _quotient_type(locator)
    almost_one = np.nextafter(Weight(1), Weight(0))
    # Taylor's series of sin(pi t / 2), exact to float64 on [0, 1]. Unlike a library's cosine, it
    # vectorises and is the same on every device.
    c = tuple(
        Weight((-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1))
        for k in range(11)
    )

    def straight(t: Number) -> Number:
        return t

    def cosine(t: Number) -> Number:
        s = t * t
        tail = c[5] + s * (c[6] + s * (c[7] + s * (c[8] + s * (c[9] + s * c[10]))))
        sine = t * (c[0] + s * (c[1] + s * (c[2] + s * (c[3] + s * (c[4] + s * tail)))))
        return sine * sine

    ease = jit(cosine if locator.method == "cosine" else straight)

    def fraction(before: Number, after: Number, width: Number) -> Number:
        t = ease(Weight(Quotient(before) / Quotient(width)))
        # Narrowing must not put a position at a node: that would hide a missing neighbour.
        t = t if t < almost_one else almost_one
        return t if after > Coordinate(0) else Weight(1)

    return jit(fraction)


def _build_cubic(
    jit: Compiler, locator: Locator, Index: Cast, find_cell: Formula, fraction: Formula
) -> Formula:
    """Hermite with three-point slopes, in the equal form of a blend of two parabolas.

    One passes through the cell and the node before it, the other through the cell and the node
    after it. An end cell has only one of them.
    """
    Weight, Quotient = locator.weight, _quotient_type(locator)
    taps, zero, one = locator.taps, Weight(0), Weight(1)

    def even_width(marks: Pointer, cell: Number, width: Number) -> Number:
        return one

    def uneven_width(marks: Pointer, cell: Number, width: Number) -> Number:
        return Weight(Quotient(marks[NODES + cell + 1] - marks[NODES + cell]) / Quotient(width))

    relative_width = jit(even_width if locator.indexed else uneven_width)

    def cubic(x: Number, header: Numbers, marks: Pointer, size: Number) -> Numbers:
        cell, before, after, width = find_cell(x, header, marks, size)
        t = fraction(before, after, width)
        is_first = cell == Index(0)
        is_last = cell == Index(size - Index(2))
        left = relative_width(marks, cell - Index(not is_first), width)
        right = relative_width(marks, cell + Index(not is_last), width)
        sag = t * (t - one)
        left_bend = sag * (zero if is_first else (one if is_last else one - t)) / (one + left)
        right_bend = sag * (one if is_first else (zero if is_last else t)) / (one + right)
        w0 = left_bend / left
        w3 = right_bend / right
        w1 = (one - t) - left_bend - w0 + right_bend
        w2 = t + left_bend - right_bend - w3
        # At either end the stencil slides inward, so that every tap is a real node.
        slid_back = Index(cell + Index(taps - 1)) > size
        first = Index(cell - Index(not is_first) - Index(slid_back))
        return first, (
            w1 if is_first else (zero if slid_back else w0),
            w2 if is_first else (w0 if slid_back else w1),
            w3 if is_first else (w1 if slid_back else w2),
            zero if is_first else (w2 if slid_back else w3),
        )

    return jit(cubic)
