"""Lays a grid out flat, with the cells past its seam and its folds round it, for stencils."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import shape_of, shifted


class Fold(NamedTuple):
    """The cell (j, i) is also the cell (rows - j, columns - i)."""

    rows: int
    columns: int


class Topology(NamedTuple):
    rows: range  # that are not a halo
    columns: range
    is_periodic: bool = False
    first: Fold | None = None
    last: Fold | None = None

    def stored(self, j: Array, i: Array) -> tuple[Array, Array]:
        """The one cell that stands for each of these, which may lie past a seam or a fold."""
        j, i = np.broadcast_arrays(j, self._wrapped(i))
        for fold, outwards in ((self.first, -1), (self.last, 1)):
            if fold:
                past, mirrored = outwards * (2 * j - fold.rows), self._wrapped(fold.columns - i)
                turned = (past > 0) | (past == 0) & (mirrored < i)
                j, i = np.where(turned, fold.rows - j, j), np.where(turned, mirrored, i)
        return j, i

    def _wrapped(self, i: Array) -> Array:
        start = self.columns.start
        return start + (i - start) % len(self.columns) if self.is_periodic else i


class Copied(NamedTuple):
    """Part of a flat region that is made of other cells."""

    part: Region  # counted from the start of that region
    box: Region  # of the stored grid, that holds them
    cells: tuple[Array, Array]  # counted from the start of the box


class Unfolding:
    """`margin` is how many cells follow each edge that joins another."""

    def __init__(self, topology: Topology, margin: int = 0) -> None:
        rows, columns, is_periodic, first, last = self.topology = topology
        deep, wide = min(margin, len(rows) - 1), margin * is_periodic
        self.origin = (rows.start - deep * bool(first), columns.start - wide)
        self.shape: Shape = (len(rows) + deep * (bool(first) + bool(last)), len(columns) + 2 * wide)

    def flat_edges(self, axis: int, edges: Array) -> Array:
        kept = (self.topology.rows, self.topology.columns)[axis]
        inner = edges[(edges > kept.start) & (edges < kept.stop)] - self.origin[axis]
        return np.concatenate([[0], inner, [self.shape[axis]]])

    def core(self, region: Region) -> tuple[Region, Region]:
        """The stored box that a flat region holds as it is, and where. It may be empty."""
        wanted, box = shifted(region, [-x for x in self.origin]), []
        for part, kept in zip(wanted, (self.topology.rows, self.topology.columns), strict=True):
            start = min(max(part.start, kept.start), part.stop)
            box.append(slice(start, max(start, min(part.stop, kept.stop))))
        return tuple(box), shifted(tuple(box), [x.start for x in wanted])

    def copies(self, region: Region) -> Iterator[Copied]:
        """The rest of it, and a row that is folded onto itself."""
        (height, width), (rows, columns) = shape_of(region), self.core(region)[1]
        top, left = (part.start + x for part, x in zip(region, self.origin, strict=True))
        low, high, (_, _, _, first, last) = rows.start, rows.stop, self.topology
        low += bool(first and low < high and 2 * (top + low) == first.rows)
        high -= bool(last and low < high and 2 * (top + high - 1) == last.rows)
        for j in (slice(0, low), slice(low, high), slice(high, height)):
            for i in (slice(0, columns.start), columns, slice(columns.stop, width)):
                if j.start < j.stop and i.start < i.stop and (j, i) != (slice(low, high), columns):
                    cells = self.topology.stored(top + np.r_[j][:, None], left + np.r_[i])
                    box = tuple(slice(int(x.min()), int(x.max()) + 1) for x in cells)
                    yield Copied((j, i), box, (cells[0] - box[0].start, cells[1] - box[1].start))
