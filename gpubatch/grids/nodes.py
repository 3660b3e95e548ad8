"""Data on the nodes of a mesh, whose faces say where it has values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Shape
from gpubatch.grids.cache import cached
from gpubatch.grids.geometry.vectors import east_and_north, normalised
from gpubatch.grids.grid import Degrees
from gpubatch.grids.unstructured import Unstructured


class MeshNodes(Unstructured):
    """Its cells are the median dual, so between them they cover the faces and nothing else.

    A node has a wedge of each of its faces, out to the middles of that face and of two edges.
    """

    def __init__(self, shape: Shape, nodes: Degrees, faces: Callable[[], Array]) -> None:
        super().__init__(shape, nodes)
        self._read_faces, self.is_voronoi = faces, False
        self.description = f"an unstructured grid of {self.size:,} nodes"

    @cached
    def _twins(self) -> Array:
        """The node that stands for each, or -1 if it has no place. One more is for padding."""
        twins, order = np.full(self.size + 1, -1, np.min_scalar_type(-self.size)), self._in_order()
        twins[order] = order
        if len(copies := np.flatnonzero((twins[:-1] < 0) & ~np.isnan(self._centres()[:, 0]))):
            twins[copies] = order[self._nearest(self.centres(copies), 1)[:, 0]]
        return twins

    @cached
    def _mesh(self) -> tuple[Array, Any]:
        """The faces, with their padding last, and a sparse row of face corners for each node."""
        from scipy.sparse import csr_array

        faces = self._twins()[self._read_faces()]
        # Some files pad a face by repeating a node.
        faces[:, 1:][(faces[:, 1:] == faces[:, :-1]) | (faces[:, 1:] == faces[:, :1])] = -1
        gappy = np.flatnonzero(((faces[:, :-1] < 0) & (faces[:, 1:] >= 0)).any(axis=1))
        order = (faces[gappy] < 0).argsort(kind="stable")
        faces[gappy] = np.take_along_axis(faces[gappy], order, 1)
        corners = np.flatnonzero((faces >= 0) & (faces[:, 2:3] >= 0))
        entries = np.ones(len(corners), np.bool_), (faces.take(corners), corners)
        return faces, csr_array(entries, shape=(self.size + 1, faces.size))

    def _wedges(self, cells: Array) -> tuple[Array, Array, Array, Array]:
        """Anticlockwise round each cell in turn: which cell, a node, a face's middle and a node."""
        (all_faces, corners), own = self._mesh(), self.centres(cells)
        found = corners[self._twins()[cells]].tocoo()
        cell, (face, k) = found.row, np.divmod(found.col, all_faces.shape[1])
        faces = all_faces.take(face, axis=0)
        is_node = faces >= 0
        middles = np.einsum("fnk,fn->fk", self.centres(faces.clip(0)), is_node)
        ends = faces[np.arange(len(k)), (k + np.array([[1], [-1]])) % is_node.sum(axis=1)]
        steps = self.centres(ends) - own[cell]
        x, y = (np.einsum("efk,fk->ef", steps, axis[cell]) for axis in east_and_north(own))
        is_clockwise = x[0] * y[1] < x[1] * y[0]
        (first, last), x, y = (np.where(is_clockwise, v[::-1], v) for v in (ends, x, y))
        order = np.argsort(8.0 * cell + np.arctan2(y[0], x[0]), kind="stable")
        # A repeated face counts once.
        order = order[np.diff(np.stack([cell, first, last])[:, order], prepend=-1).any(axis=0)]
        return cell[order], first[order], middles[order], last[order]

    def polygons(self, cells: Array) -> Array:
        cell, first, middles, last = self._wedges(cells)
        own, starts = self.centres(cells)[cell], np.flatnonzero(np.diff(cell, prepend=-1))
        following = np.arange(1, len(cell) + 1)
        following[np.flatnonzero(np.diff(cell, append=-1))] = starts
        # Where no face follows, as at a coast, the outline goes back along the edge to the node.
        is_kept = (first[following] != last)[:, None] | [True, True, False, False]
        points = np.stack([own + self.centres(first), middles, own + self.centres(last), own], 1)
        cell = cell.repeat(is_kept.sum(axis=1))
        counts = np.bincount(cell, minlength=len(cells))
        out = np.full((len(cells), counts.max(initial=3), 3), np.nan)
        out[np.arange(out.shape[1]) < counts[:, None]] = normalised(points[is_kept])
        return out
