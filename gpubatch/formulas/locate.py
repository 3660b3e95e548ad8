"""Formulas that turn a position into a stencil: its first node, and weights from there on.

In place of a first node, a position with no stencil has a negative state. The smallest over the
axes decides the output. A two-tap stencil has one weight, that of its second node.
"""

import math

import numpy as np

from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.logarithm import build_log1p
from gpubatch.formulas.parameters import (
    BASE,
    COLUMN_AT,
    COLUMN_STEP,
    DENSITY,
    FIRST,
    FOUND_0,
    FOUND_1,
    FOUND_2,
    FOUND_3,
    FOUND_CELL,
    HIGH_REACH,
    HIGH_SNAP,
    HIGHEST,
    LAST,
    LOW_REACH,
    LOW_SNAP,
    LOWEST,
    MISSING,
    NODES,
    OFF_STATE,
    PERIOD,
    ROUNDING,
    ROUNDING_SHARE_OF_CELL,
    SIGN,
    StencilSpec,
)

_COUNTED = 6  # the last cells of a search are counted, which has no branch to mispredict


def read_header(m: Pointer) -> Numbers:
    """A ruler's scalars, loaded once so that a loop can keep them in registers."""
    return m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8], m[9], m[10], m[11], m[12], m[13]


def build_into_window(jit: Compiler, Index: Cast) -> Formula:
    """Counts a first node from the values at hand, which hold stencils up to `room`."""

    def into_window(first: Number, origin: Number, room: Number) -> Number:
        local = Index(first - origin)
        local = local if local > Index(0) else Index(0)
        local = local if local < room else room
        return first if first < Index(0) else local

    return jit(into_window)


def build_locate(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """`locate(position, header, marks, size)` gives `(first, weights)`."""
    Coordinate, place = locator.coordinate, build_place(jit, locator)
    extrapolates, exact = locator.extrapolates, Coordinate is np.int64
    stencil, distance = _build_stencil(jit, locator, Index), _build_distance(jit, locator)
    least_integer = np.int64(1 - 2**63)

    def float_is_missing(position: Number) -> Number:
        return position != position

    def is_not_a_time(position: Number) -> Number:
        return position < least_integer

    is_missing = jit(is_not_a_time if exact else float_is_missing)

    def locate(position: Number, header: Numbers, parameters: Pointer, size: Number) -> Numbers:
        given, x = place(position, header)
        beyond = Coordinate(0)
        if extrapolates:
            is_beyond = (given < header[LOW_REACH]) | (given > header[HIGH_REACH])
            beyond = distance(x, given) if is_beyond else beyond
        found = stencil(x, beyond, header, parameters, size)
        inside = (given >= header[LOWEST]) & (given <= header[HIGHEST])
        first = Index(found[0]) if inside else Index(header[OFF_STATE])
        return (Index(MISSING) if is_missing(position) else first), found[1]

    return jit(locate)


def build_place(jit: Compiler, locator: StencilSpec) -> Formula:
    """`place(position, header)` gives its coordinate, and the nearest one that is on the grid."""
    Coordinate, periodic, floor = locator.coordinate, locator.periodic, jit.floor

    def place(position: Number, header: Numbers) -> Numbers:
        given = Coordinate(position) * header[SIGN]
        if periodic:
            turned = given - header[PERIOD] * floor((given - header[BASE]) / header[PERIOD])
            given = turned if turned == turned else given
        # Whatever is off the grid, NaN included, moves to an end, so every read is in bounds.
        x = given if given > header[LOW_SNAP] else header[FIRST]
        x = x if x < header[HIGH_SNAP] else header[LAST]
        return given, x

    return jit(place)


def _build_distance(jit: Compiler, locator: StencilSpec) -> Formula:
    """`distance(start, end)`: how far on `end` is, on the axis's scale."""

    def linear(start: Number, end: Number) -> Number:
        return end - start

    if not locator.log:
        return jit(linear)
    zero, log1p = locator.coordinate(0), build_log1p(jit, locator.coordinate)

    def logarithmic(start: Number, end: Number) -> Number:
        low = start if start < end else end
        high = end if start < end else start
        # From the end nearer to zero, so that nothing cancels. Falling nodes are held negated.
        length = log1p((high - low) / (low if start > zero else -high))
        return length if start < end else -length

    return jit(logarithmic)


def build_node(jit: Compiler, locator: StencilSpec) -> Formula:
    """`node(header, marks, number)`. For per-column nodes, `marks` is the array of all columns."""
    Coordinate = locator.coordinate

    def shared_node(header: Numbers, parameters: Pointer, number: Number) -> Number:
        return parameters[NODES + number]

    def column_node(header: Numbers, parameters: Pointer, number: Number) -> Number:
        return (
            Coordinate(parameters[header[COLUMN_AT] + number * header[COLUMN_STEP]]) * header[SIGN]
        )

    def found_node(header: Numbers, parameters: Pointer, number: Number) -> Number:
        onward = number - header[FOUND_CELL]
        before = header[FOUND_0] if onward < 0 else header[FOUND_1]
        after = header[FOUND_3] if onward > 1 else header[FOUND_2]
        return after if onward > 0 else before

    return jit(found_node if locator.found else column_node if locator.column else shared_node)


def _build_stencil(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """`stencil(x, beyond, header, marks, size)` for a position `beyond` an `x` on the grid."""
    Coordinate, Weight = locator.coordinate, locator.weight
    none = (Weight(0),) * 4
    find_cell = _build_find_cell(jit, locator, Index)
    fraction = _build_fraction(jit, locator)

    def only_node(
        x: Number, beyond: Number, header: Numbers, parameters: Pointer, size: Number
    ) -> Numbers:
        return Index(size) - Index(1), none

    def nearest(
        x: Number, beyond: Number, header: Numbers, parameters: Pointer, size: Number
    ) -> Numbers:
        cell, before, after, _width = find_cell(x, header, parameters, size)
        onward = (before > after) | ((before == after) & (header[SIGN] > Coordinate(0)))
        return Index(cell + Index(onward)), none

    def lower(
        x: Number, beyond: Number, header: Numbers, parameters: Pointer, size: Number
    ) -> Numbers:
        cell, before, after, _width = find_cell(x, header, parameters, size)
        zero = Coordinate(0)
        onward = (after == zero) | ((before > zero) & (header[SIGN] < zero))
        return Index(cell + Index(onward)), none

    def two_taps(
        x: Number, beyond: Number, header: Numbers, parameters: Pointer, size: Number
    ) -> Numbers:
        cell, before, after, width = find_cell(x, header, parameters, size)
        return cell, (fraction(before, after, width, beyond), none[1], none[2], none[3])

    if locator.method in ("cubic", "pchip"):
        return _build_cubic(jit, locator, Index, find_cell, fraction)
    stencils = {
        "only node": only_node,
        "nearest": nearest,
        "lower": lower,
        "linear": two_taps,
        "cosine": two_taps,
    }
    return jit(stencils[locator.method])


def build_search(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """`search(x, header, marks, size)`: the cell of a coordinate that is on the grid."""
    Coordinate, node = locator.coordinate, build_node(jit, locator)

    def found_cell(x: Number, header: Numbers, parameters: Pointer, size: Number) -> Number:
        return header[FOUND_CELL]

    def search_cell(x: Number, header: Numbers, parameters: Pointer, size: Number) -> Number:
        cell = Index(0)
        candidates = Index(size - Index(1))
        if header[DENSITY] > Coordinate(0):
            # The guide only narrows the search, so it changes the speed alone.
            candidates = Index(parameters[NODES + size])
            cell = Index(
                parameters[NODES + size + 1 + Index((x - header[FIRST]) * header[DENSITY])]
            )
        while candidates > Index(_COUNTED):
            half = Index(candidates >> Index(1))
            cell = Index(cell + half * Index(node(header, parameters, cell + half) <= x))
            candidates = Index(candidates - half)
        passed = Index(0)
        for step in range(Index(1), candidates):
            passed = Index(passed + Index(node(header, parameters, cell + step) <= x))
        return Index(cell + passed)

    return jit(found_cell if locator.found else search_cell)


def _build_find_cell(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """`find_cell(...)` gives the cell, the distances to its two nodes, and its width."""
    Coordinate = locator.coordinate
    share, search = Coordinate(ROUNDING_SHARE_OF_CELL), build_search(jit, locator, Index)
    node, distance = build_node(jit, locator), _build_distance(jit, locator)
    # Other methods ask only whether anything is left of the cell, which needs no logarithm.
    remainder = _build_distance(
        jit, locator._replace(log=locator.log and locator.method == "nearest")
    )

    def index_cell(x: Number, header: Numbers, parameters: Pointer, size: Number) -> Numbers:
        last = Index(size - Index(2))
        cell = Index(x) if Index(x) < last else last
        before = x - Coordinate(cell)
        return cell, before, Coordinate(1) - before, Coordinate(1)

    def node_cell(x: Number, header: Numbers, parameters: Pointer, size: Number) -> Numbers:
        cell = search(x, header, parameters, size)
        start = node(header, parameters, cell)
        end = node(header, parameters, cell + 1)
        slack = (end - start) * share
        slack = header[ROUNDING] if header[ROUNDING] < slack else slack
        x = start if x - start <= slack else (end if end - x <= slack else x)
        return cell, distance(start, x), remainder(x, end), distance(start, end)

    return jit(index_cell if locator.indexed else node_cell)


def _quotient_type(locator: StencilSpec) -> Cast:
    return np.float64 if locator.coordinate is np.int64 else locator.coordinate


def _build_fraction(jit: Compiler, locator: StencilSpec) -> Formula:
    """`fraction(...)`: how far across its cell a position counts as being."""
    Coordinate, Weight, Quotient = locator.coordinate, locator.weight, _quotient_type(locator)
    extrapolates, floor = locator.extrapolates, jit.floor
    almost_one = np.nextafter(Weight(1), Weight(0))
    # Taylor's series of sin(pi t / 2), exact to float64 on [-1, 1]. Unlike a library's cosine,
    # it vectorises and is the same on every device.
    c = tuple(
        Weight((-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1))
        for k in range(11)
    )

    def straight(t: Number) -> Number:
        return t

    def cosine(t: Number) -> Number:
        if extrapolates:
            t = t - Weight(2) * floor(t * Weight(0.5) + Weight(0.5))
        s = t * t
        tail = c[5] + s * (c[6] + s * (c[7] + s * (c[8] + s * (c[9] + s * c[10]))))
        sine = t * (c[0] + s * (c[1] + s * (c[2] + s * (c[3] + s * (c[4] + s * tail)))))
        return sine * sine

    ease = jit(cosine if locator.method == "cosine" else straight)

    def fraction(before: Number, after: Number, width: Number, beyond: Number) -> Number:
        if extrapolates:
            before = before + beyond
        t = ease(Weight(Quotient(before) / Quotient(width)))
        # Narrowing must not put a position at a node: that would hide a missing neighbour.
        inside = t if t < almost_one else almost_one
        inside = inside if after > Coordinate(0) else Weight(1)
        return inside if beyond == Coordinate(0) else t

    return jit(fraction)


def _build_cubic(
    jit: Compiler, locator: StencilSpec, Index: Cast, find_cell: Formula, fraction: Formula
) -> Formula:
    """A stencil over a cell and its two neighbours.

    `cubic` is Hermite with three-point slopes, in the equal form of a blend of two parabolas. One
    passes through the cell and the node before it, the other through the cell and the node after
    it. An end cell has only one of them. `pchip` has the weights that `monotone.py` describes.
    """
    Weight, Quotient = locator.weight, _quotient_type(locator)
    taps, zero, one = locator.taps, Weight(0), Weight(1)
    monotone = locator.method == "pchip"

    node, distance = build_node(jit, locator), _build_distance(jit, locator)

    def even_width(header: Numbers, parameters: Pointer, cell: Number, width: Number) -> Number:
        return one

    def uneven_width(header: Numbers, parameters: Pointer, cell: Number, width: Number) -> Number:
        start = node(header, parameters, cell)
        own = distance(start, node(header, parameters, cell + 1))
        return Weight(Quotient(own) / Quotient(width))

    relative_width = jit(even_width if locator.indexed else uneven_width)

    def cubic(
        x: Number, beyond: Number, header: Numbers, parameters: Pointer, size: Number
    ) -> Numbers:
        cell, before, after, width = find_cell(x, header, parameters, size)
        t = fraction(before, after, width, beyond)
        is_first = cell == Index(0)
        is_last = cell == Index(size - Index(2))
        left = relative_width(header, parameters, cell - Index(not is_first), width)
        right = relative_width(header, parameters, cell + Index(not is_last), width)
        # At either end the stencil slides inward, so that every tap is a real node.
        slid_back = Index(cell + Index(taps - 1)) > size
        first = Index(cell - Index(not is_first) - Index(slid_back))
        if monotone:
            place = Weight(cell - first)
            return first, (t, zero if is_first else left, zero if is_last else right, place)
        sag = t * (t - one)
        left_bend = sag * (zero if is_first else (one if is_last else one - t)) / (one + left)
        right_bend = sag * (one if is_first else (zero if is_last else t)) / (one + right)
        w0 = left_bend / left
        w3 = right_bend / right
        w1 = (one - t) - left_bend - w0 + right_bend
        w2 = t + left_bend - right_bend - w3
        return first, (
            w1 if is_first else (zero if slid_back else w0),
            w2 if is_first else (w0 if slid_back else w1),
            w3 if is_first else (w1 if slid_back else w2),
            zero if is_first else (w2 if slid_back else w3),
        )

    return jit(cubic)
