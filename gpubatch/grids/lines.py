"""One axis of a rectilinear grid."""

import math

import numpy as np

from gpubatch.arrays import Array
from gpubatch.operators.axis_table import Rules, cell_rounding, check_nodes
from gpubatch.operators.cells import bounds_of, whole_turns
from gpubatch.operators.periods import unroll

_EVEN = 1e-3  # of a step, over the whole axis
_GAP = 1e-3  # of a cell; stated bounds that are nearer than this meet


class Line:
    """`kept` leaves out a halo. `nodes` and `bounds` are without it, and rise within a cell."""

    def __init__(
        self,
        nodes: Array,
        bounds: Array | None = None,
        *,
        period: float | None = None,
        pole: float = 0,
        kept: range | None = None,
    ) -> None:
        self.size, self.stored, self.all_nodes = len(nodes), nodes, nodes.astype(float)
        self.period, self.pole, kept = period, pole, kept or range(len(nodes))
        check_nodes(nodes, len(nodes), Rules(period=period))
        dtypes = [x.dtype for x in (nodes, bounds) if x is not None]
        self.rounding = cell_rounding(float(np.abs(nodes).max()), period, *dtypes)
        if pole and np.abs(nodes).max() > pole + self.rounding:
            raise ValueError(f"latitudes run from {nodes[0]:g} to {nodes[-1]:g}")
        self.is_closed = False
        if period:
            line = unroll(nodes[kept.start : kept.stop], period, 0, self.rounding)
            bounds = None if line.cycle < len(kept) else bounds  # the two share one cell
            kept, self.is_closed = kept[: line.cycle], line.is_closed
        part = slice(kept.start, kept.stop)
        self.kept, self.nodes = kept, nodes[part]
        stated = None if bounds is None else bounds[part]
        twins = (np.arange(self.size) - kept.start) % len(kept)
        self.all_bounds = bounds_of(self.nodes, stated, period, pole, self.rounding)[twins]
        self.has_halo = len(kept) < self.size
        if period and self.has_halo:
            self.all_bounds += whole_turns(self.all_nodes - self.nodes[twins], period)[:, None]
        self.spacing = float(np.median(np.ptp(self.bounds, axis=1)))
        self.caps: tuple[float, float] | None = None  # out to here, the end rows' values hold

    @property
    def bounds(self) -> Array:
        return self.all_bounds[self.kept.start : self.kept.stop]

    @property
    def extent(self) -> tuple[float, float] | None:
        """Its outer bounds, if it has any, in the turn in which a periodic axis is laid out."""
        if self.is_closed:
            return None
        bounds = self.bounds
        if self.period and len(self.nodes) > 1:
            line = unroll(self.nodes, self.period, 0, self.rounding)
            cells = (np.arange(line.cycle) + line.shift) % line.cycle
            turns = whole_turns(line.sign * line.rising - self.nodes[cells], self.period)
            bounds = bounds[cells] + turns[:, None]
        return float(bounds.min()), float(bounds.max())

    def holds(self, coordinates: Array) -> Array:
        _, bounds = self.in_order()
        if self.period:
            coordinates = (coordinates - bounds[0, 0]) % self.period + bounds[0, 0]
        cells = np.searchsorted(bounds[:, 0], coordinates, "right") - 1
        return np.asarray((cells >= 0) & (coordinates <= bounds[cells, 1] + self.rounding))

    def reach_to(self, caps: tuple[float, float]) -> None:
        """Stretches the end cells to the poles that are among these ends."""
        self.caps = caps
        for side, cell in enumerate((self.all_nodes.argmin(), self.all_nodes.argmax())):
            if abs(caps[side]) == self.pole:
                self.all_bounds[cell, side] = caps[side]

    @property
    def step(self) -> float | None:
        """If indices can stand for it: it is even, does not go round, and has no polar caps."""
        if self.period or self.caps or self.size < 2:
            return None
        step = (self.all_nodes[-1] - self.all_nodes[0]) / (self.size - 1)
        misses = abs(self.all_nodes - self.all_nodes[0] - step * np.arange(self.size))
        return float(step) if misses.max() <= _EVEN * abs(step) else None

    def edges(self, part: slice) -> Array | None:
        """Of some cells in their stored order, if each starts where the last ends."""
        bounds = self.all_bounds[part]
        for starts, ends in (bounds.T, bounds.T[::-1]):
            if (starts[1:] == ends[:-1]).all():
                return np.append(starts, ends[-1])
        return None

    def in_order(self, part: slice | None = None) -> tuple[Array, Array]:
        """Some cells, or all but the halo, from the lowest; and their bounds with no jump."""
        part = part or slice(self.kept.start, self.kept.stop)
        cells, bounds = np.arange(part.start, part.stop), self.all_bounds[part]
        if self.period:
            middles = bounds.mean(axis=1)
            turned = np.sort(middles % self.period)
            gaps = np.diff(turned, prepend=turned[-1] - self.period)
            start = middles.min() if self.is_closed and len(cells) == len(self.kept) else None
            if start is None:
                start = middles[(middles % self.period == turned[gaps.argmax()]).argmax()]
            turns = np.floor((middles - start) / self.period + 1e-12)
            bounds = bounds - self.period * turns[:, None]
        order = bounds[:, 0].argsort(kind="stable")
        return cells[order], bounds[order]

    def partition(self, part: slice | None = None) -> tuple[Array, Array]:
        """Lines right round or from pole to pole, and the cell in each space, or -1."""
        cells, bounds = self.in_order(part)
        start = bounds[0, 0] if self.period else -self.pole
        end = start + (self.period or 2 * self.pole)
        slack = np.append(_GAP * np.ptp(bounds, axis=1), _GAP * np.ptp(bounds[-1]))
        has_gap = np.append(bounds[:, 0], end) - np.append(start, bounds[:, 1]) > slack
        lines = np.stack([np.append(start, bounds[:, 1]), np.append(bounds[:, 0], end)], 1)
        spaces = np.stack([np.full(len(cells) + 1, -1), np.append(cells, -1)], 1)
        is_kept = np.stack([has_gap, np.ones_like(has_gap)], 1)
        lines = np.maximum.accumulate(lines[is_kept].clip(start, end))
        lines[0] = start
        return lines, spaces[is_kept][:-1]

    def covered(self, other: "Line") -> Array:
        """How much of each cell the other's cells cover, in radians or in sines of latitude."""
        lines, spaces = other.partition()
        measure = np.radians if self.period else lambda x: np.sin(np.radians(x))
        below = np.append(0, np.cumsum(np.diff(measure(lines)) * (spaces >= 0)))
        turns = np.floor((self.all_bounds - lines[0]) / 360) if self.period else 0 * self.all_bounds
        ends = np.interp(measure(self.all_bounds - 360 * turns), measure(lines), below)
        shared = np.ptp(ends + turns * below[-1], axis=1)
        slack = math.radians(max(self.rounding, other.rounding))
        return np.where(
            shared > np.minimum(slack, np.ptp(measure(self.all_bounds), axis=1) / 100), shared, 0
        )

    def nearest(self, coordinates: Array) -> Array:
        return np.asarray(abs(np.nan_to_num(coordinates)[:, None] - self.all_nodes).argmin(axis=1))
