"""Finds the cells of one grid that may meet some cells or points of another."""

from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.grids.geometry.graticule import points_in_caps
from gpubatch.grids.geometry.vectors import to_degrees
from gpubatch.grids.grid import Caps, Grid
from gpubatch.grids.rectilinear import Rectilinear


def is_graticule(grid: Grid) -> TypeGuard[Rectilinear]:
    """Whether its cells lie between meridians and parallels."""
    return isinstance(grid, Rectilinear) and grid.crs is None


def is_plain_graticule(grid: Grid) -> TypeGuard[Rectilinear]:
    return is_graticule(grid) and not grid.x.has_halo


class TreeSearch:
    """Among any caps. Those of like size share a tree, so that a few large ones cost little."""

    def __init__(self, caps: Caps) -> None:
        self._caps, self._groups = caps, list(_by_size(caps))

    def pairs(self, caps: Caps) -> tuple[Array, Array]:
        """The numbers of those that meet: among the given caps, and among its own."""
        found = [np.empty((2, 0), np.int64)]
        for theirs, other in _by_size(caps):
            for ours, tree in self._groups:
                reach = caps.radii[theirs].max() + self._caps.radii[ours].max()
                near = other.sparse_distance_matrix(tree, 1.001 * reach, output_type="ndarray")
                a, b = theirs[near["i"]], ours[near["j"]]
                found.append(
                    np.stack([a, b])[:, near["v"] <= 1.001 * (caps.radii[a] + self._caps.radii[b])]
                )
        given, own = np.concatenate(found, axis=1)
        order = np.argsort(given * len(self._caps.radii) + own)
        return given[order], own[order]

    def near(self, caps: Caps) -> Array:
        """The numbers of the given caps that may meet any of its own."""
        is_near, placed = np.zeros(len(caps.radii), np.bool_), np.flatnonzero(caps.radii >= 0)
        for ours, tree in self._groups:
            reach = 1.001 * (caps.radii[placed] + self._caps.radii[ours].max())
            distances, _ = tree.query(
                caps.middles[placed], distance_upper_bound=reach.max(initial=0)
            )
            is_near[placed] |= distances <= reach
        return np.flatnonzero(is_near)


class GraticuleSearch:
    """Among a region of a graticule, with no tree. `pairs` are with its centres."""

    def __init__(self, grid: Rectilinear, region: Region) -> None:
        (rows, y), (columns, x) = grid.y.in_order(region[0]), grid.x.in_order(region[1])
        self._box = x[0, 0], y[0, 0], x[:, 1].max(), y[:, 1].max()
        east = grid.x.all_nodes[columns]
        east = east + 360 * np.rint((x.mean(axis=1) - east) / 360)
        self._lines = np.radians(east), np.sin(np.radians(grid.y.all_nodes[rows]))
        rows, columns = rows - region[0].start, columns - region[1].start
        self._cells = (rows[:, None] * len(columns) + columns).ravel()

    def pairs(self, caps: Caps) -> tuple[Array, Array]:
        given, own = points_in_caps(*caps, *self._lines)
        return given, self._cells[own]

    def near(self, caps: Caps) -> Array:
        (west, south, east, north), (x, y) = self._box, to_degrees(caps.middles)
        reach = 2.002 * np.arcsin(np.minimum(caps.radii / 2, 1))
        with np.errstate(invalid="ignore"):
            half = np.degrees(np.arcsin(np.sin(reach) / np.cos(np.radians(y))))
        reach = np.degrees(reach)
        half = np.where(abs(y) + reach < 90, half, 180)
        is_across = (x + half - west) % 360 <= east - west + 2 * half
        return np.flatnonzero(is_across & (y + reach >= south) & (y - reach <= north))


def _by_size(caps: Caps) -> Iterator[tuple[Array, Any]]:
    from scipy.spatial import KDTree

    if len(placed := np.flatnonzero(caps.radii >= 0)):
        usual = 1.5 * np.median(caps.radii[placed]) + 1e-12
        doublings = np.ceil(np.log2(np.maximum(caps.radii[placed] / usual, 1)))
        for size in np.unique(doublings):
            members = placed[doublings == size]
            yield members, KDTree(caps.middles[members], balanced_tree=False, compact_nodes=False)
