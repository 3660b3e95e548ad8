"""Overlap-weighted means, sums and modes, from every pair of a source cell and a target cell."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.reference.grids import ALWAYS_ON, round_the_circle, rounding_of

_PAIRS_AT_ONCE = 2**20


class Bounds(NamedTuple):
    """An axis's cells, each as a last dimension of two. None stands for midpoints."""

    source: Array | None = None  # for every node
    target: Array | None = None  # for each position that is asked for
    pole: float = 0  # of latitudes
    instants: bool = False


class Shares(NamedTuple):
    """Each pair of cells that overlap, in the order of the targets."""

    targets: Array
    sources: Array
    weights: Array
    off_grid: Array
    wholes: Array  # the weight that each pair's source would have if all of it were covered


def midpoints(centres: Array, period: float | None = None) -> Array:
    """The cells round all of an axis's nodes or positions."""
    x = centres.astype(np.float64)
    if period is None:
        at, grid = x, np.sort(x)
    else:
        at, grid, _ = round_the_circle(x, centres, period, _slack(centres, period))
    grid = np.pad(grid, 1, "reflect", reflect_type="odd")
    own = np.searchsorted((grid[:-1] + grid[1:]) / 2, at).clip(1, len(grid) - 2)
    halves = np.stack([grid[own - 1], grid[own + 1]], -1) / 2 + grid[own, None] / 2
    return np.asarray(halves if period is None else halves + (x - grid[own])[:, None])


def axis_shares(
    positions: Array, nodes: Array, bounds: Bounds, off_grid: Any, period: float | None
) -> Shares:
    given = [x for x in (bounds.source, bounds.target) if x is not None]
    origin: Any = 0
    if all(x.dtype.kind != "f" for x in (positions, nodes, *given)):
        origin = np.int64(0 if period or bounds.pole else nodes[0])
    slack = _slack(nodes - origin, period, positions, *given)

    def cells(centres: Array, stated: Array | None) -> Array:
        return _cells(centres - origin, None if stated is None else stated - origin, period, slack)

    source = cells(nodes, np.stack([nodes, nodes], 1) if bounds.instants else bounds.source)
    target = cells(positions, bounds.target)
    if pole := bounds.pole:
        source, target = source.clip(-pole, pole), target.clip(-pole, pole)
    stored = np.arange(len(nodes))
    if period is not None:
        stored = np.unique(round_the_circle(positions, nodes, period, slack)[2])
        if len(stored) < len(nodes):
            twin = source[-1] - round((float(nodes[-1]) - float(nodes[0])) / period) * period
            source[0] = min(source[0, 0], twin[0]), max(source[0, 1], twin[1])
        source, target = (x - x[:, :1] // period * period for x in (source[stored], target))
        source = np.concatenate([source + turn * period for turn in (-1, 0, 1)])
        stored = np.tile(stored, 3)
    order = np.argsort(-source.sum(axis=1), kind="stable")  # so that a tie goes to the greater
    source, stored = source[order], stored[order]

    def measure(low: Array, high: Array) -> Array:
        if pole:
            low, high = (np.sin(x.astype(np.longdouble) * np.pi / 2 / pole) for x in (low, high))
        return np.ones(low.shape) if bounds.instants else (high - low).astype(np.float64)

    found, step = [], max(1, _PAIRS_AT_ONCE // len(source))
    for start in range(0, len(target), step):
        some = target[start : start + step, None]
        low, high = np.maximum(some[..., 0], source[:, 0]), np.minimum(some[..., 1], source[:, 1])
        narrower = np.minimum(np.ptp(some, axis=-1), np.ptp(source, axis=-1))
        overlaps = high - low > np.minimum(slack, narrower / 100)
        if bounds.instants:
            overlaps = (some[..., 0] <= source[:, 0]) & (source[:, 0] < some[..., 1])
        weights = np.where(overlaps, measure(low, high), 0)
        if off_grid in ALWAYS_ON:
            bare = np.flatnonzero(~overlaps.any(axis=1))
            middle = some[bare].mean(axis=-1)
            weights[bare, np.maximum(source[:, 0] - middle, middle - source[:, 1]).argmin(1)] = 1
        rows, columns = np.nonzero(weights)
        found.append((start + rows, columns, weights[rows, columns]))
    targets, sources, weights = map(np.concatenate, zip(*found, strict=True))
    off = ~np.isin(np.arange(len(target)), targets)
    return Shares(targets, stored[sources], weights, off, measure(*source[sources].T))


def aggregate(
    values: Any, axes: Sequence[int], shares: Sequence[Shares], method: str, least: float | None
) -> Array:
    """With the values' dimensions. With a `least` valid share, missing values are skipped."""
    if method == "sum":
        shares = [x._replace(weights=x.weights / x.wholes) for x in shares]
    wanted = [np.arange(size) for size in values.shape]
    shape = list(values.shape)
    for axis, along in zip(axes, shares, strict=True):
        wanted[axis], shape[axis] = np.unique(along.sources), len(along.off_grid)
    dtype = np.result_type(values.dtype, np.float64)
    if not all(map(len, wanted)):
        return np.full(shape, math.nan, dtype)
    held = values[np.ix_(*wanted)].astype(dtype)

    def summed(terms: Array) -> Array:
        for axis, along in zip(axes, shares, strict=True):
            terms = _sum(terms, axis, along, wanted[axis])
        return terms

    valid = ~np.isnan(held) if least is not None else np.ones(held.shape, bool)
    total, weight = summed(np.where(valid, held, 0)), summed(valid.astype(np.float64))
    result = total if method == "sum" else total / weight
    if method == "mode":
        result, most = np.full(shape, math.nan), np.zeros(shape)
        for label in np.unique(held[held == held]):
            own = summed((held == label).astype(np.float64))
            wins = own > most * (1 + 1e-9)
            result[wins], most[wins] = label, own[wins]
        result[summed((valid & np.isnan(held)).astype(np.float64)) > 0] = math.nan
    is_enough = weight >= (least or 0) * (1 - 1e-6) * summed(np.ones(held.shape))
    return np.where(is_enough & (weight > 0), result, math.nan)


def _sum(held: Array, axis: int, along: Shares, nodes: Array) -> Array:
    terms = np.moveaxis(held, axis, -1)[..., np.searchsorted(nodes, along.sources)] * along.weights
    sums = np.zeros((*terms.shape[:-1], len(along.off_grid)), held.dtype)
    covered, starts = np.unique(along.targets, return_index=True)
    sums[..., covered] = np.add.reduceat(terms, starts, axis=-1)
    return np.moveaxis(sums, -1, axis)


def _cells(centres: Array, stated: Array | None, period: float | None, slack: float) -> Array:
    if stated is None:
        return midpoints(centres, period)
    cells, x = np.sort(stated.astype(np.float64).reshape(-1, 2)), centres[:, None]
    if period is None:
        return cells
    holds = (cells[:, :1] - slack <= x) & (x <= cells[:, 1:] + slack)
    widths = np.ptp(cells, axis=1)[:, None]
    if len(cells) > 1 and widths[holds].sum() > 1.25 * period:
        holds &= (widths <= period / 2) | (abs(cells - x) > slack).all(axis=1, keepdims=True)
    return np.sort(np.where(holds, cells, cells + np.round((x - cells) / period) * period))


def _slack(nodes: Array, period: float | None, *others: Array) -> float:
    """The longest overlap that is only rounding."""
    largest = np.array([float(np.abs(nodes).max()) + (period or 0)])
    return max(rounding_of(nodes, *others), 8 * rounding_of(largest))
