"""Grids whose cells come in no order that says which are neighbours."""

from collections.abc import Callable
from typing import Any

import healpix
import numpy as np

from gpubatch.arrays import Array, Shape
from gpubatch.grids.cache import cached
from gpubatch.grids.geometry.neighbours import MOST_CORNERS, triangles_of, voronoi_cells
from gpubatch.grids.geometry.polygons import caps_of, hold
from gpubatch.grids.geometry.vectors import lengths, to_vectors
from gpubatch.grids.grid import PATCH_SIDE, Degrees, Grid, middles_of
from gpubatch.grids.stated import StatedCorners

PATCH = PATCH_SIDE**2
_AT_ONCE = 2**17
_SAME_PLACE = 2**26  # a HEALPix resolution of 10 cm
_NEIGHBOURS = (17, 68, 272, 1088)  # tried in turn
_MAY_HOLD = 8  # of the nearest cells


class Unstructured(Grid):
    """With no corners, its cells are the Voronoi cells of its centres."""

    def __init__(
        self,
        shape: Shape,
        centres: Degrees | None,
        corners: Degrees | None = None,
        faces: Callable[[], Array] | None = None,
    ) -> None:
        super().__init__(shape)
        self._read, self._stated = centres, corners and StatedCorners(corners, self.cache, faces)
        self.is_voronoi = not corners  # if so, only the nearest cell can hold a point
        derived = "" if corners else ", with no corners"
        self.description = f"an unstructured grid of {self.size:,} cells{derived}"

    @cached
    def _centres(self) -> Array:
        out = np.full((self.size, 3), np.nan)
        angles = [x.ravel() for x in self._read()] if self._read else None
        for start in range(0, self.size, _AT_ONCE):
            part = out[start : start + _AT_ONCE]
            if angles:
                part[...] = to_vectors(*(x[start : start + _AT_ONCE] for x in angles))
            if self._stated and len(lost := np.flatnonzero(np.isnan(part[:, 0]))):
                part[lost] = middles_of(self._stated.polygons(start + lost))
        return out

    def centres(self, cells: Array) -> Array:
        return self._centres().take(cells, axis=0)

    @cached
    def _in_order(self) -> Array:
        """The cells that have a place, each place once, along a space-filling curve."""
        keys = np.full(self.size, -1)
        for start in range(0, self.size, _AT_ONCE):
            part = self.centres(np.arange(start, min(start + _AT_ONCE, self.size)))
            placed = np.flatnonzero(~np.isnan(part[:, 0]))
            keys[start + placed] = healpix.vec2pix(_SAME_PLACE, *part[placed].T, nest=True)
        order = keys.argsort(kind="stable")
        if len(order := order[np.diff(keys[order], prepend=-1) > 0]) < 3 and not self._stated:
            raise ValueError("fewer than three of its points have a place of their own")
        return np.asarray(order)

    @property
    def patch_count(self) -> int:
        return -(-len(self._in_order()) // PATCH)

    def patches(self, numbers: Array) -> Array:
        order, at = self._in_order(), numbers[:, None] * PATCH + np.arange(PATCH)
        return np.where(at < len(order), order.take(at, mode="clip"), -1)

    @cached
    def _tree(self) -> Any:
        """Of the centres in order."""
        from scipy.spatial import KDTree

        centres = self.centres(self._in_order())
        return KDTree(centres, leafsize=16, balanced_tree=False, compact_nodes=False)

    def _nearest(self, points: Array, count: int) -> Array:
        """By their places in the tree."""
        return np.asarray(self._tree().query(points, range(1, min(count, self._tree().n) + 1))[1])

    def polygons(self, cells: Array) -> Array:
        if self._stated:
            return self._stated.polygons(cells)
        centres, out = self.centres(cells), np.full((len(cells), MOST_CORNERS, 3), np.nan)
        left = np.flatnonzero(~np.isnan(centres[:, 0]))
        for count in _NEIGHBOURS:
            if len(left):
                neighbours = self._nearest(centres[left], count)
                out[left], is_open = voronoi_cells(self._tree().data, neighbours)
                left = left[is_open & (neighbours.shape[1] == count)]
        return out[:, : max(3, (~np.isnan(out[..., 0])).any(axis=0).sum())].copy()

    def weights_at(self, points: Array, *, blended: bool) -> tuple[Array, Array]:
        """For each point, the nearest cell or those of its triangle, and their weights.

        The weights are 0 if no cell holds it.
        """
        cells, order = np.zeros((len(points), 3), np.int64), self._in_order()
        weights, radii = np.zeros((len(points), 3)), np.full(len(points), np.nan)
        left = np.flatnonzero(~np.isnan(points[:, 0]))
        neighbours = self._nearest(points[left], 12 if blended else _MAY_HOLD)
        cells[left, 0] = neighbours[:, 0]
        radii[left], widest = self._holders(
            points[left], neighbours[:, : 1 if self.is_voronoi else _MAY_HOLD]
        )
        if not self.is_voronoi:
            # Among long, thin cells, many centres may be nearer than that of the holder.
            seen = lengths(self._tree().data[neighbours[:, :_MAY_HOLD][:, -1]] - points[left])
            again = left[np.isnan(radii[left]) & (seen < 1.5 * widest)]
            farther = self._nearest(points[again], _NEIGHBOURS[1])[:, _MAY_HOLD:]
            radii[again] = self._holders(points[again], farther)[0]
        left, neighbours = (x[~np.isnan(radii[left])] for x in (left, neighbours))
        weights[left, 0] = 1
        for count in (*_NEIGHBOURS[1:], 0) if blended else ():
            found = triangles_of(self._tree().data, points[left], neighbours, radii[left])
            cells[left], weights[left], is_open = found
            if not (count and len(left := left[is_open])):
                break
            neighbours = self._nearest(points[left], count)
        return order[cells], weights

    def _holders(self, points: Array, neighbours: Array) -> tuple[Array, Array]:
        """The radius of the first to hold each point, or NaN; and the largest that was tried."""
        radii, widest = np.full(len(points), np.nan), np.zeros(len(points))
        outside = np.arange(len(points))
        for candidates in neighbours.T:
            if not len(outside):
                break
            polygons = self.polygons(self._in_order()[candidates[outside]])
            held, own = hold(polygons, points[outside]), caps_of(polygons)[1]
            widest[outside] = np.fmax(widest[outside], own)
            radii[outside[held]], outside = own[held], outside[~held]
        return radii, widest


class Healpix(Unstructured):
    """`pixels` are those that it has, if not all."""

    def __init__(self, nside: int, *, nested: bool, pixels: Array | None = None) -> None:
        super().__init__((12 * nside**2 if pixels is None else len(pixels),), None)
        self._nside, self._nested, self._pixels = nside, nested, pixels
        self.is_voronoi = False
        self.cell_area, self.covers_globe = np.pi / 3 / nside**2, pixels is None and nside > 1
        self.description = f"a {'nested' if nested else 'ring'} HEALPix grid of {self.size:,} cells"

    def centres(self, cells: Array) -> Array:
        return self._within(cells, np.array(0.5), np.array(0.5))

    def polygons(self, cells: Array) -> Array:
        """Their edges are not great circles, so large ones are cut into several."""
        return self._outlines(cells, 16 if self._nside <= 8 else 4 if self._nside <= 128 else 1)

    def corners(self, cells: Array) -> Array:
        return self._outlines(cells, 1)

    def _outlines(self, cells: Array, cuts: int) -> Array:
        rising = np.arange(cuts) / cuts
        u = np.concatenate([rising, np.ones(cuts), 1 - rising, np.zeros(cuts)])
        return self._within(cells[:, None], u, np.roll(u, cuts))

    def pixels_at(self, points: Array) -> Array | None:
        """The cell that holds each point, with no search; None if it has only some pixels."""
        if self._pixels is not None:
            return None
        return np.asarray(healpix.vec2pix(self._nside, *points.T, nest=self._nested))

    def _within(self, cells: Array, u: Array, v: Array) -> Array:
        from chealpix import nest2vec_uv, ring2vec_uv

        pixels = cells if self._pixels is None else self._pixels[cells]
        find = nest2vec_uv if self._nested else ring2vec_uv
        points = np.stack(find(self._nside, *np.broadcast_arrays(pixels, u, v)), -1)
        points[np.isnan(points)] = 0  # it gives no x or y for a pole
        return points
