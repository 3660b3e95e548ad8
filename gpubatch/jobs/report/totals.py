"""The sizes of cells, and the weights that make totals before and after comparable."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.variable import Variable
from gpubatch.jobs.report.figures import Totals, View
from gpubatch.jobs.report.pair import Pair
from gpubatch.jobs.report.scales import axis_scale
from gpubatch.jobs.report.slices import Index, Measure, tally
from gpubatch.operators.cells import bounds_of

EARTH_KM = 6371
_MOST_CELLS = 2**21  # along an axis, whose bounds are held in memory


class Sizes(NamedTuple):
    """Of one side's cells: whole, and the part that the other side covers."""

    whole: Measure
    shared: Measure


class Cells(NamedTuple):
    before: Sizes
    after: Sizes
    units: str


def keeps_totals(pair: Pair) -> bool:
    """A mode, a mean of angles and a turned component keep none; given weights may keep any."""
    method, grid = pair.method, pair.field.regrid
    is_plain = not (pair.turn or pair.field.components or (grid and grid.weights))
    return method.takes_cells and not method.copies_bits and is_plain


def tallied(pair: Pair, at: str, sides: Sequence[Variable], cells: Cells | None) -> View:
    """A view with the figures of both sides, and as yet no pictures."""
    if not cells:
        notes = ["The axis has too many cells to total here."] * keeps_totals(pair)
        return View(at, {"Input": tally(sides[0]), "Output": tally(sides[1])}, notes=notes)
    old, new, measure = cells
    if adds := pair.method.adds:
        before = tally(sides[0], lambda index: old.shared(index) / old.whole(index))
        after = tally(sides[1], lambda index: new.shared(index) > 0)
    else:
        before, after = tally(sides[0], old.shared), tally(sides[1], new.shared)
    notes = ["Totals are over the part of this slice that both sides cover."]
    if before.gross:
        share = abs(after.total - before.total) / before.gross
        notes.append(f"They differ by {share:.4%} of the input's total magnitude.")
    if before.missing:
        notes.append(
            "Missing input can change a total: an output cell that holds a gap is left out "
            "whole, or with missing: skip, is made from the rest."
        )
    totals = (
        Totals(pair.units, None) if adds else Totals(f"{pair.units} {measure}".strip(), measure)
    )
    return View(at, {"Input": before, "Output": after}, notes=notes, totals=totals)


def cells_along(pair: Pair, positions: Sequence[Variable]) -> Cells | None:
    """Of axes whose nodes are shared."""
    sizes = [pair.before.sizes[x.dim] for x in pair.axes] + [x.shape[0] for x in positions]
    if not keeps_totals(pair) or max(sizes) > _MOST_CELLS:
        return None
    old, new, stated = {}, {}, []
    for axis, given, size in zip(pair.axes, positions, sizes, strict=False):
        nodes = np.arange(size) if axis.nodes is None else axis.nodes
        old[axis.dim], new[given.dims[0]] = lengths(axis, nodes, axis.node_bounds, given.read())
        stated.append(units_of(axis))
    is_on_the_earth = sorted(stated) == ["rad", "sin(latitude)"]
    factor, measure = (EARTH_KM**2, "km²") if is_on_the_earth else (1, " \u00d7 ".join(stated))
    return Cells(_product(old, factor), _product(new, factor), measure)


def units_of(axis: ResolvedAxis) -> str:
    if axis.are_instants or axis.timeline:
        return "samples" if axis.are_instants else "s"
    if axis.place and (axis.pole or axis.rules.period):
        return "sin(latitude)" if axis.pole else "rad"
    return axis_scale(axis).units or f"unit of {axis.dim}"


def lengths(
    axis: ResolvedAxis, nodes: Array, stated: Array | None, positions: Array
) -> tuple[Array, Array]:
    """For the old cells and the new, two rows: their lengths, and those that both cover."""
    period, pole = axis.rules.period, axis.pole
    slack = 1e-6 * (period or 0)
    new = bounds_of(positions, axis.position_bounds, period, pole, slack)
    if axis.are_instants:
        order = np.sort(nodes)
        held = np.diff(np.searchsorted(order, new), axis=1)[:, 0]
        inside = _covered(nodes[:, None] + [0.0, 1], new, None) > 0
        return np.array([np.ones(len(nodes)), inside]), np.array([held, held])
    old = bounds_of(nodes, stated, period, pole, slack)
    unit = axis.timeline.tick / 1e9 if axis.timeline else 1
    if axis.place and pole:
        old, new = (np.sin(x * math.pi / 2 / pole) for x in (old, new))
    elif axis.place and period:
        unit = math.tau / axis.place.turn
    ours, theirs = (
        float(unit) * np.array([np.ptp(x, axis=1), _covered(x, y, period)])
        for x, y in ((old, new), (new, old))
    )
    if period:  # a cell that repeats another counts once
        for sizes, bounds in ((ours, old), (theirs, new)):
            starts = np.round(bounds[:, 0] / period, 6) % 1
            sizes[1] *= np.isin(range(len(starts)), np.unique(starts.round(6), True)[1])
    return ours, theirs


def _covered(cells: Array, others: Array, period: float | None) -> Array:
    """The length of each cell that lies in any of the others."""
    if period:
        cells = cells - cells[:, :1] // period * period
        others = others - others[:, :1] // period * period
        others = np.concatenate([others + turn * period for turn in (-1, 0, 1)])
    low, high = others[others[:, 0].argsort()].T
    high = np.maximum.accumulate(high)
    low = np.maximum(low, np.append(-np.inf, high[:-1]))
    below = np.cumsum(high - low)
    marks, amounts = np.c_[low, high].ravel(), np.c_[below - (high - low), below].ravel()
    return np.asarray(np.ptp(np.interp(cells, marks, amounts), axis=1))


def _product(along: dict[str, Array], factor: float) -> Sizes:
    def measure(row: int) -> Measure:
        def of(index: Index) -> Array:
            return np.asarray(factor * math.prod(x[row, index[dim]] for dim, x in along.items()))

        return of

    return Sizes(measure(0), measure(1))
