"""What every kind of grid can say of its cells, which are numbered in C order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.grids.cache import Cache, cached
from gpubatch.grids.geometry.polygons import caps_of
from gpubatch.grids.geometry.vectors import lengths, normalised

type Degrees = Callable[[], tuple[Array, Array]]  # reads longitudes and latitudes

PATCH_SIDE = 32
PATCHES_AT_ONCE = 32


class Caps(NamedTuple):
    middles: Array
    radii: Array  # as chords; NaN where there is nothing


class Grid(ABC):
    """Neighbouring cells form patches, so that those near some place are found with no search."""

    description: str
    covers_globe = False  # for certain
    cell_area: float | None = None  # on the unit sphere, if all have one that polygons only near

    def __init__(self, shape: Shape) -> None:
        self.shape, self.size, self.cache = shape, math.prod(shape), Cache()

    @abstractmethod
    def centres(self, cells: Array) -> Array:
        """Unit vectors; NaN for a cell that has no place."""

    @abstractmethod
    def polygons(self, cells: Array) -> Array:
        """Their corners. Repeated cells have them all the same."""

    def corners(self, cells: Array) -> Array:
        """The four of each quadrilateral, without the points along its curved edges."""
        points = self.polygons(cells)
        return points[:, :: points.shape[1] // 4]

    def count_once(self, cells: Array) -> Array:
        """Those that do not repeat another."""
        return cells

    def x_directions(self, region: Region) -> Array:
        """Unit vectors along the grid's first axis. Its second is a quarter turn to the left."""
        raise ValueError(f"{self.description} has no axes for vectors to follow")

    def outline(self) -> Iterator[Array]:
        """Batches of cells that between them reach as far as the grid does."""
        return self.cells_in(np.arange(self.patch_count))

    @property
    def patch_count(self) -> int:
        return math.prod(-(-size // PATCH_SIDE) for size in self.shape)

    def patches(self, numbers: Array) -> Array:
        """A row of cells for each, padded with -1. These are squares of a 2-D grid."""
        rows, columns = self.shape
        down, across = np.divmod(numbers[:, None, None], -(-columns // PATCH_SIDE))
        j = down * PATCH_SIDE + np.arange(PATCH_SIDE)[:, None]
        i = across * PATCH_SIDE + np.arange(PATCH_SIDE)
        cells = np.where((j < rows) & (i < columns), j * columns + i, -1)
        return cells.reshape(len(numbers), -1)

    def cells_in(self, patches: Array) -> Iterator[Array]:
        """In batches."""
        for start in range(0, len(patches), PATCHES_AT_ONCE):
            cells = self.patches(patches[start : start + PATCHES_AT_ONCE])
            if len(cells := self.count_once(cells[cells >= 0])):
                yield cells

    @cached
    def patch_caps(self) -> Caps:
        return self._caps_of(np.arange(self.patch_count))

    def _caps_of(self, patches: Array) -> Caps:
        found = Caps(np.empty((len(patches), 3)), np.empty(len(patches)))
        for start in range(0, len(patches), PATCHES_AT_ONCE):
            points = self._points_in(patches[part := slice(start, start + PATCHES_AT_ONCE)])
            found.middles[part], found.radii[part] = caps_of(points)
        return found

    def _points_in(self, patches: Array) -> Array:
        """The corners of all the cells of each."""
        cells = self.patches(patches)
        polygons = self.polygons(np.where(cells < 0, cells[:, :1], cells).ravel())
        return polygons.reshape(len(cells), -1, 3)

    @cached
    def typical_area(self) -> float:
        """Of a cell, on the unit sphere: a rough figure, for sizing work."""
        cells = np.random.default_rng(0).integers(self.size, size=256)
        radii = caps_of(self.polygons(cells))[1]
        radii = radii[radii > 0]
        return 2 * float(np.median(radii)) ** 2 if len(radii) else 4 * math.pi / self.size


def cells_of(region: Region, shape: Shape) -> Array:
    """The numbers of a region's cells, in C order."""
    cells = np.zeros((), np.int64)
    for part, size in zip(region, shape, strict=True):
        cells = cells[..., None] * size + np.arange(part.start, part.stop)
    return cells.ravel()


def middles_of(polygons: Array) -> Array:
    return normalised(np.nansum(polygons, axis=-2))


def along_sphere(steps: Array, centres: Array) -> Array:
    """The directions of short steps from some centres."""
    steps = steps - centres * np.einsum("...k,...k", steps, centres)[..., None]
    return normalised(np.where(lengths(steps)[..., None] > 0, steps, np.nan))
