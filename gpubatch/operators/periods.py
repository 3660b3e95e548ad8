"""Lays the nodes of a periodic axis out along a line."""

from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array

REGIONAL_GAP = 1.5  # times the next widest


class Line(NamedTuple):
    """Its node `k` is the stored node `(k + shift) % cycle`."""

    rising: Array  # times `sign`
    sign: int
    shift: int
    cycle: int
    base: float  # positions are turned to lie within one period from here
    is_closed: bool


def unroll(nodes: Array, period: float, margin: int, rounding: float) -> Line:
    """A closed line goes on for `margin` more nodes at each end, for stencils at the seam."""
    given = nodes.astype(np.float64)
    if not np.isfinite(given).all():
        raise ValueError("nodes must be finite")
    sign, rising = one_turn(given, period, rounding)
    if len(rising) > 1 and rising[-1] - rising[0] >= period - rounding:
        rising = rising[:-1]  # the last node repeats the first
    cycle, gaps = len(rising), np.diff(rising, append=rising[0] + period)
    widest = int(gaps.argmax())
    is_closed = cycle > 1 and gaps[widest] <= REGIONAL_GAP * np.delete(gaps, widest).max()
    if is_closed:
        order = np.arange(-margin, cycle + 1 + margin)
    else:
        order = np.arange(cycle) + (widest + 1) % cycle
    line = rising[order % cycle] + period * (order // cycle)
    base = rising[0] if is_closed else line[0] - gaps[widest] / 2
    return Line(line, sign, int(order[0]), cycle, float(base), bool(is_closed))


def one_turn(nodes: Array, period: float, rounding: float) -> tuple[int, Any]:
    """The direction in which the nodes go round at most once, and the nodes without their jump."""
    # Two nodes go round either way; the way that needs no jump is tried first.
    for sign in (1, -1) if nodes[-1] >= nodes[0] else (-1, 1):
        jumps = np.cumsum(np.diff(sign * nodes, prepend=sign * nodes[0]) < 0)
        rising = sign * nodes + period * jumps
        if (np.diff(rising) > 0).all() and rising[-1] - rising[0] <= period + rounding:
            return sign, rising
    raise ValueError(
        f"coordinates from {nodes[0]:g} to {nodes[-1]:g} must go round the period, {period:g}, in "
        "one direction and at most once; if they are not periodic, set the period to none"
    )
