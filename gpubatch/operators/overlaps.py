"""Tabulates how much of each source cell lies in each target cell, for a whole axis."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.formulas.dialect import on_host
from gpubatch.formulas.intervals import build_overlap, is_nearer_behind
from gpubatch.formulas.slots import BAND_COUNT, BAND_FIRST, BAND_SIZE
from gpubatch.formulas.spec import StencilSpec
from gpubatch.operators.axis_table import AxisTable
from gpubatch.operators.cells import Cells, bounds_of, whole_turns
from gpubatch.operators.periods import one_turn, unroll


def bands_of(table: AxisTable, numbers: Array) -> tuple[Array, Array]:
    """The first source cell of each of these target cells, or its state; and how many follow."""
    firsts, counts = (table.parameters[BAND_SIZE * numbers + k] for k in (BAND_FIRST, BAND_COUNT))
    return firsts.astype(np.int64), counts.astype(np.int64)


def target_bounds(cells: Cells, period: float | None, rounding: float) -> Array:
    """On a circle they follow each other with no jump, so that neighbours read neighbours."""
    with _naming("positions"):
        bounds = bounds_of(cells.centres, cells.target, period, cells.pole, rounding)
        if period is None or not len(bounds):
            return bounds
        sign, rising = one_turn(cells.centres.astype(np.float64), period, rounding)
        return np.asarray(bounds + whole_turns(sign * rising - cells.centres, period)[:, None])


def tabulate(
    spec: StencilSpec, nodes: Array, cells: Cells, period: Any, rounding: float, state: int | None
) -> AxisTable:
    """An uncovered cell gets `state`, or with None, the nearest source cell."""
    targets = target_bounds(cells, period, rounding)
    with _naming("nodes"):
        sources, sign, shift, cycle = _line_up(nodes, cells, period, rounding, targets)
    targets = np.sort(sign * targets, axis=1)

    # An instant on a bound is in the cell that starts there.
    sides: Any = 2 * ["left" if sign > 0 else "right"] if cells.instants else ["right", "left"]
    firsts = np.searchsorted(sources[:, 1], targets[:, 0], sides[0])
    counts = np.maximum(np.searchsorted(sources[:, 0], targets[:, 1], sides[1]) - firsts, 0)
    owners = np.repeat(np.arange(len(targets)), counts)
    members = np.arange(len(owners)) - (np.cumsum(counts) - counts - firsts)[owners]
    weights = _measure(sources[members], targets[owners], rounding, cells)
    kept = np.flatnonzero(weights)
    if spec.method.adds:
        weights[kept] /= _measure(sources, sources, rounding, cells)[members[kept]]
    else:
        weights[kept] /= np.bincount(owners, weights)[owners[kept]]

    # One more weight, of 1, serves every cell that takes its nearest neighbour's value.
    firsts = _nearest(sources, targets.mean(axis=1), sign) if state is None else firsts
    counts, starts = np.ones_like(firsts), np.full_like(firsts, len(weights))
    covered, at, number = np.unique(owners[kept], return_index=True, return_counts=True)
    firsts[covered], starts[covered] = members[kept[at]], kept[at]
    counts[covered] = kept[at + number - 1] - kept[at] + 1
    served = np.arange(len(targets)) if state is None else covered

    size = len(sources)
    if period is not None:
        # Of the turns laid out, only the part that is read stays.
        start = int(firsts[served].min()) if served.size else 0
        size = int((firsts + counts)[served].max(initial=start + 1)) - start
        firsts, shift = firsts - start, (shift + start) % cycle
    bands = np.zeros((len(targets), BAND_SIZE))
    bands[:, BAND_FIRST] = state or 0
    bands[served] = np.stack([firsts, counts, starts + bands.size], 1)[served]
    parameters = np.concatenate([bands.ravel(), weights, [1]])
    return AxisTable(spec, size, parameters, shift, cycle, int(counts.max(initial=1)))


@contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot make cells of the {what}: {error}") from None


def _line_up(
    nodes: Array, cells: Cells, period: float | None, rounding: float, targets: Array
) -> tuple[Array, int, int, int]:
    """Source cells times a sign, so that they rise; on a circle, for turns that hold `targets`."""
    if cells.pole and np.abs(nodes).max() > cells.pole + rounding:
        raise ValueError(f"they are latitudes, but run from {nodes[0]:g} to {nodes[-1]:g}")
    if cells.instants:
        bounds = np.stack([nodes, nodes], 1).astype(float)
    else:
        bounds = bounds_of(nodes, cells.source, period, cells.pole, rounding)
    if period is None:
        sign, shift, cycle = 1 if nodes[-1] >= nodes[0] else -1, 0, len(nodes)
        sources = np.sort(sign * bounds, axis=1)
    else:
        rising, sign, shift, cycle, _, _ = unroll(nodes, period, 0, rounding)
        if cycle < len(nodes):  # the last node repeats the first, and may hold half its cell
            turns = whole_turns(nodes[-1] - nodes[:1].astype(float), period)
            both = [bounds[0], bounds[-1] - turns]
            bounds[0] = np.min(both), np.max(both)
        stored = (np.arange(cycle) + shift) % cycle
        turn = np.sort(sign * bounds[stored], axis=1)
        turn += whole_turns(rising[:cycle] - sign * nodes[stored].astype(float), period)[:, None]
        reached = (sign * targets - turn[0, 0]) // period if targets.size else np.zeros(1)
        turns = np.arange(reached.min() - 1, reached.max() + 2)
        sources = (turn + period * turns[:, None, None]).reshape(-1, 2)
    if (np.diff(sources, axis=0) < 0).any():
        raise ValueError("their bounds do not follow each other in the nodes' order")
    return sources, sign, shift, cycle


def _measure(sources: Array, targets: Array, rounding: float, cells: Cells) -> Array:
    if cells.instants:
        return np.ones(len(sources))
    low, high, lengths = build_overlap(on_host)(sources.T, targets.T, rounding)
    if cells.pole:
        middles, halves = (x * (np.pi / 2 / cells.pole) / 2 for x in (low + high, lengths))
        # Half of sin(high) - sin(low), in a form that does not cancel near the poles.
        return np.asarray(np.cos(middles) * np.sin(halves))
    return np.asarray(lengths)


def _nearest(sources: Array, middles: Array, sign: int) -> Array:
    after = np.minimum(np.searchsorted(sources[:, 1], middles, "right"), len(sources) - 1)
    before = np.maximum(after - 1, 0)
    back, onward = middles - sources[before, 1], sources[after, 0] - middles
    return np.where(is_nearer_behind(back, onward, sign), before, after)
