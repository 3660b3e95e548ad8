"""The cell of any grid that holds each of some points, and the areas of cells."""

import numpy as np

from gpubatch.arrays import Array
from gpubatch.grids.grid import Grid
from gpubatch.grids.lines import Line
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.search import is_graticule
from gpubatch.grids.unstructured import Healpix, Unstructured

_AT_ONCE = 2**14


class _Loose(Unstructured):
    """The cells of a grid, without their rows and columns."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid.shape, None)
        self._grid, self.is_voronoi = grid, False

    def centres(self, cells: Array) -> Array:
        """A halo's cells have none, since a file may leave their values out."""
        is_own = np.isin(cells, self._grid.count_once(cells))
        return np.where(is_own[:, None], self._grid.centres(cells), np.nan)

    def polygons(self, cells: Array) -> Array:
        return self._grid.polygons(cells)


def cells_at(grid: Grid, points: Array) -> Array:
    """-1 for a point that is in none."""
    if isinstance(grid, Rectilinear):
        y, x = grid.coordinates_of(points)
        j, i = _along(grid.y, y), _along(grid.x, x)
        return np.where((j < 0) | (i < 0), -1, j * grid.shape[1] + i)
    found, placed = np.full(len(points), -1), np.flatnonzero(~np.isnan(points[:, 0]))
    loose = grid if isinstance(grid, Unstructured) else _Loose(grid)
    for part in np.split(placed, range(_AT_ONCE, len(placed), _AT_ONCE)):
        if isinstance(grid, Healpix) and (pixels := grid.pixels_at(points[part])) is not None:
            found[part] = pixels
        elif len(part):
            cells, weights = loose.weights_at(points[part], blended=False)
            found[part] = np.where(weights[:, 0] > 0, cells[:, 0], -1)
    return found


def _along(line: Line, coordinates: Array) -> Array:
    cells, bounds = line.in_order()
    if line.period:
        coordinates = (coordinates - bounds[0, 0]) % line.period + bounds[0, 0]
    found = cells[np.searchsorted(bounds[:, 0], coordinates, "right") - 1]
    return np.where(line.holds(coordinates), found, -1)


def areas_of(grid: Grid, cells: Array) -> Array:
    """On the unit sphere; 0 for a cell that has no place."""
    if grid.cell_area:
        return np.full(cells.shape, grid.cell_area)
    if is_graticule(grid):
        j, i = np.divmod(cells, grid.shape[1])
        heights = np.ptp(np.sin(np.radians(grid.y.all_bounds)), axis=1)
        return np.asarray(heights[j] * np.radians(np.ptp(grid.x.all_bounds, axis=1))[i])
    distinct, order = np.unique(cells, return_inverse=True)
    areas = []
    for part in np.split(distinct, range(_AT_ONCE, len(distinct), _AT_ONCE)):
        polygons = grid.polygons(part)
        a, b, c = polygons[:, :1], polygons[:, 1:-1], polygons[:, 2:]  # a fan of triangles
        volumes = (a * np.cross(b - a, c - a)).sum(axis=-1)
        angles = np.arctan2(volumes, 1 + (a * b + b * c + c * a).sum(axis=-1))
        areas.append(2 * abs(np.nansum(angles, axis=1)))
    return np.asarray(np.concatenate(areas)[order]).reshape(cells.shape)
