"""The corners that a file gives its cells."""

from collections.abc import Callable

import numpy as np

from gpubatch.arrays import Array
from gpubatch.grids.cache import Cache, cached
from gpubatch.grids.geometry.vectors import to_vectors
from gpubatch.grids.grid import Degrees


class StatedCorners:
    """`read` gives a row of corners for each cell; or with `faces`, the nodes that those number.

    They are kept as they are stored, which takes a third to two thirds of the room of vectors.
    """

    def __init__(self, read: Degrees, cache: Cache, faces: Callable[[], Array] | None = None):
        self._read, self._faces, self.cache = read, faces, cache

    def polygons(self, cells: Array) -> Array:
        if self._faces:
            nodes, faces = self._mesh()
            return np.asarray(nodes.take(faces.take(cells, axis=0), axis=0))
        polygons = to_vectors(*(x.take(cells, axis=0) for x in self._angles()))
        # Corners that are all in one place are placeholders. One number rules out most cells.
        maybe = np.flatnonzero(polygons[:, 0, 0] == polygons[:, 1, 0])
        polygons[maybe[(polygons[maybe] == polygons[maybe, :1]).all(axis=(1, 2))]] = np.nan
        return polygons

    @cached
    def _angles(self) -> list[Array]:
        return [x.reshape(-1, x.shape[-1]) for x in self._read()]

    @cached
    def _mesh(self) -> tuple[Array, Array]:
        """A face's padding, -1, leads to a last node that is NaN."""
        assert self._faces
        return np.concatenate([to_vectors(*self._read()), np.full((1, 3), np.nan)]), self._faces()
