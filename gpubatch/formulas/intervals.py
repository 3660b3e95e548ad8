"""Rules about the ends of axes and cells.

The host runs them on shared nodes, and kernels on each column's own.
"""

import numpy as np

from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers

ROUNDING_ULPS = 2
_ROUNDING_SHARE_OF_CELL = 0.01


def build_tolerance(jit: Compiler, Real: Cast) -> Formula:
    """`tolerance(rounding, width)`: how far from a cell's end is still at it."""
    share, where = Real(_ROUNDING_SHARE_OF_CELL), jit.where

    def tolerance(rounding: Number, width: Number) -> Number:
        return where(rounding < width * share, rounding, width * share)

    return jit(tolerance)


def build_power_of_two(jit: Compiler, Real: Cast) -> Formula:
    """The greatest that is not above a number, by Rump's method, scaled so as not to overflow."""
    digits, one = np.finfo(Real).nmant, Real(1)
    down, up = Real(2.0 ** -(digits + 1)), Real(2.0 ** (digits + 1))
    spread, shrink = Real(2**digits + 1), one - down

    def power_of_two(x: Number) -> Number:
        scaled = spread * (x * down if x > one else x)
        return (scaled - shrink * scaled) * (up if x > one else one)

    return jit(power_of_two)


def build_reach(jit: Compiler, Coordinate: Cast, Real: Cast) -> Formula:
    """`reach(node, distance)`: the furthest coordinate that is within `distance` of the node."""
    zero, unit = Coordinate(0), 2.0 ** -(np.finfo(Coordinate).nmant + 1)
    shrink, swell = Coordinate(1 - unit), Coordinate(unit + 2 * unit**2)

    def reach(node: Number, distance: Number) -> Number:
        end = Coordinate(node + distance)
        gone = Real(end) - node
        is_beyond = gone > distance if distance > Real(0) else gone < distance
        # The next float towards the node.
        nearer = end * shrink if (end > zero) == (distance > Real(0)) else end + end * swell
        return nearer if is_beyond else end

    return jit(reach)


def build_midpoints(jit: Compiler) -> Formula:
    """A cell's bounds, from its centre and its neighbours'. An end cell is symmetric."""
    two, where = np.float64(2), jit.where

    def midpoints(before: Number, own: Number, after: Number, ends: Numbers) -> Numbers:
        is_first, is_last = ends
        low = where(is_first, own - (after - own) / two, (before + own) / two)
        return low, where(is_last, own - (before - own) / two, (own + after) / two)

    return jit(midpoints)


def build_overlap(jit: Compiler) -> Formula:
    """Where two cells start to overlap, where they stop, and for how long.

    A sliver that is only rounding has no length, or it would spread a missing value.
    """
    tolerance, where = build_tolerance(jit, np.float64), jit.where

    def overlap(source: Numbers, target: Numbers, rounding: Number) -> Numbers:
        low, high = source
        start, stop = target
        narrower = where(high - low < stop - start, high - low, stop - start)
        start = where(low > start, low, start)
        stop = where(high < stop, high, stop)
        length = stop - start
        return start, stop, where(length > tolerance(rounding, narrower), length, np.float64(0))

    return jit(overlap)


def is_nearer_behind(behind: Number, ahead: Number, sign: Number) -> Number:
    """Compares distances along nodes that are held times `sign`. A tie goes to the greater."""
    return (behind < ahead) | ((behind == ahead) & (sign < 0))
