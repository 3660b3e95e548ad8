"""Sparse matrices that take one grid's cells to another's."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import shape_of, within
from gpubatch.grids.geometry.graticule import overlaps_with
from gpubatch.grids.geometry.polygons import caps_of, overlaps_of
from gpubatch.grids.geometry.vectors import compiled, to_degrees
from gpubatch.grids.grid import Caps, Grid, cells_of
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.search import GraticuleSearch, TreeSearch, is_graticule, is_plain_graticule
from gpubatch.grids.tiles import Table, Tile
from gpubatch.grids.unstructured import Unstructured
from gpubatch.operators.sparse import Rows

WITH_SHARES = "with shares"
_ENTRIES_IN_A_TILE = 2**20
_POLYGONS_AT_ONCE = 2**15


class Entries(NamedTuple):
    points: Array  # of the target, numbered within a tile
    cells: Array  # of the source
    weights: Array
    wholes: Any = None  # the areas of those cells, where they are needed


_NO_ENTRIES = Entries(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))


class Weights(Table):
    """A tile has the `starts` of its rows, and their `cells` and `weights`."""

    def __init__(self, source: Grid, target: Grid, density: float) -> None:
        """`density` is about how many entries a row has."""
        super().__init__(source, target, _ENTRIES_IN_A_TILE / max(density, 8))
        self.density = density

    def rows(self, region: Region, *, adds: bool) -> Rows:
        shape, tiles = shape_of(region), list(self.tiles_over(region))
        counts = np.empty(shape, np.int64)
        for part, held, tile in tiles:
            own = np.diff(tile["starts"]).reshape(shape_of(held))
            counts[within(part, region)] = own[within(part, held)]
        starts = np.append(0, counts.cumsum())
        found = Rows(starts, np.empty(starts[-1], tiles[0][2]["cells"].dtype), np.empty(starts[-1]))
        for part, held, tile in tiles:
            ours, theirs = (cells_of(within(part, x)[:-1], shape_of(x)) for x in (region, held))
            weights = tile["shares" if adds else "weights"]
            _copy_rows(Rows(tile["starts"], tile["cells"], weights), theirs, found, ours)
        return found

    def describe(self, region: Region, row: int) -> str:
        east, north = to_degrees(self.target.centres(cells_of(region, self.target.shape)[[row]]))
        return f"({north[0]:g}, {east[0]:g})"

    def _tile_of(self, region: Region, batches: Iterable[Entries]) -> dict[str, Array]:
        """Entries keep their order within a row, which is then the order of the sums."""
        batches = [*batches, _NO_ENTRIES]
        points = np.concatenate([x.points for x in batches])
        starts, order = _by_row(points, math.prod(shape_of(region)))
        index = np.int32 if self.source.size < 2**31 else np.int64
        tile = {
            "starts": starts,
            "cells": np.concatenate([x.cells for x in batches], dtype=index, casting="unsafe")[
                order
            ],
            "weights": np.concatenate([x.weights for x in batches])[order],
        }
        if batches[0].wholes is not None:
            tile["shares"] = tile["weights"] / np.concatenate([x.wholes for x in batches])[order]
        return tile


class PointWeights(Weights):
    """The nearest cell of an unstructured source, or if `blended`, a triangle of its centres."""

    source: Unstructured

    def __init__(self, source: Unstructured, target: Grid, blended: bool) -> None:
        super().__init__(source, target, 3)
        self._blended, self.variant = blended, "linear" if blended else "nearest"

    def _compute(self, region: Region) -> Tile:
        points = self.target.centres(cells_of(region, self.target.shape))
        cells, weights = self.source.weights_at(points, blended=self._blended)
        at = np.nonzero(weights)
        return self._tile_of(region, [Entries(at[0].copy(), cells[at], weights[at])])


class Overlaps(Weights):
    """Its tiles also have the area that is `covered`, and `WITH_SHARES`, those of source cells."""

    def __init__(self, source: Grid, target: Grid) -> None:
        ratio = min(target.typical_area() / source.typical_area(), source.size)
        super().__init__(source, target, (1 + math.sqrt(ratio)) ** 2)

    def covered(self, region: Region) -> Array:
        """On the unit sphere."""
        out = np.empty(shape_of(region))
        for part, held, tile in self.tiles_over(region):
            out[within(part, region)] = tile["covered"].reshape(shape_of(held))[within(part, held)]
        return out

    def _compute(self, region: Region) -> Tile:
        find = self._from_graticule if is_graticule(self.source) else self._between_polygons
        found = self._onto_graticule(region) if is_plain_graticule(self.target) else find(region)
        if area := self.source.cell_area:
            found = (
                x._replace(weights=x.weights * area / x.wholes, wholes=np.full(len(x.cells), area))
                for x in found
            )
        tile = self._tile_of(
            region, (x if self.variant == WITH_SHARES else x._replace(wholes=None) for x in found)
        )
        tile["covered"] = _normalise(tile["starts"], tile["weights"])
        return tile

    def _onto_graticule(self, region: Region) -> Iterator[Entries]:
        source, target = self.source, self.target
        assert isinstance(target, Rectilinear)
        lines = _graticule(target, region)
        for cells in source.cells_in(GraticuleSearch(target, region).near(source.patch_caps())):
            own, points, areas, wholes = overlaps_with(source.polygons(cells), *lines)
            yield Entries(
                points,
                cells[own],
                areas,
                wholes[own] if self.variant == WITH_SHARES or source.cell_area else None,
            )

    def _from_graticule(self, region: Region) -> Iterator[Entries]:
        source, targets = self.source, cells_of(region, self.target.shape)
        assert isinstance(source, Rectilinear)
        lines = _graticule(source, None)
        heights = np.ptp(np.sin(np.radians(source.y.all_bounds)), axis=1)
        widths = np.radians(np.ptp(source.x.all_bounds, axis=1))
        for start in range(0, len(targets), _POLYGONS_AT_ONCE):
            polygons = self.target.polygons(targets[start : start + _POLYGONS_AT_ONCE])
            points, cells, areas, _ = overlaps_with(polygons, *lines)
            j, i = np.divmod(cells, source.shape[1])
            yield Entries(start + points, cells, areas, heights[j] * widths[i])

    def _between_polygons(self, region: Region) -> Iterator[Entries]:
        targets = self.target.polygons(cells_of(region, self.target.shape))
        search = TreeSearch(Caps(*caps_of(targets)))
        for cells in self.source.cells_in(search.near(self.source.patch_caps())):
            polygons = self.source.polygons(cells)
            own, points = search.pairs(Caps(*caps_of(polygons)))
            areas, wholes = overlaps_of(polygons, targets, own, points)
            kept = np.flatnonzero(areas)
            yield Entries(points[kept], cells[own[kept]], areas[kept], wholes[kept])


class GivenWeights(Weights):
    """Those of a file, which `read` gives with their rows numbered over the whole target."""

    def __init__(
        self, source: Grid, target: Grid, read: Callable[[], Iterator[Entries]], count: int
    ) -> None:
        super().__init__(source, target, max(1, count / target.size))
        self.read = read

    def _compute(self, region: Region) -> Tile:
        places, cells = np.full(self.target.size, -1), cells_of(region, self.target.shape)
        places[cells] = np.arange(len(cells))

        def within_tile(batch: Entries) -> Entries:
            kept = np.flatnonzero((places[batch.points] >= 0) & (batch.weights != 0))
            return Entries(places[batch.points[kept]], batch.cells[kept], batch.weights[kept])

        tile = self._tile_of(region, map(within_tile, self.read()))
        return {**tile, "shares": tile["weights"]}


def _graticule(grid: Rectilinear, region: Region | None) -> tuple[Array, Array, Array, Array]:
    """As `overlaps_with` takes it, with the cells numbered within the region or the whole."""
    y, x = region or (None, None)
    (parallels, rows), (meridians, columns) = grid.y.partition(y), grid.x.partition(x)
    width = x.stop - x.start if x else grid.shape[1]
    rows, columns = (rows - (y.start if y else 0)) * width, columns - (x.start if x else 0)
    return np.radians(meridians), np.radians(parallels), columns, rows


@compiled
def _by_row(points: Array, count: int) -> tuple[Array, Array]:
    """Where each row starts, and the order that sorts the entries, by counting."""
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(points), np.int64)
    for point in points:
        starts[point + 2] += 1
    for k in range(count + 1):
        starts[k + 1] += starts[k]
    for entry, point in enumerate(points):
        order[starts[point + 1]] = entry
        starts[point + 1] += 1
    return starts[:-1], order


@compiled
def _normalise(starts: Array, weights: Array) -> Array:
    """Makes each row add up to 1, and gives what it added up to."""
    totals = np.zeros(len(starts) - 1)
    for k in range(len(totals)):
        for entry in range(starts[k], starts[k + 1]):
            totals[k] += weights[entry]
        for entry in range(starts[k], starts[k + 1]):
            weights[entry] /= totals[k]
    return totals


@compiled
def _copy_rows(source: Rows, theirs: Array, target: Rows, ours: Array) -> None:
    for k in range(len(ours)):
        shift = target.starts[ours[k]] - source.starts[theirs[k]]
        for entry in range(source.starts[theirs[k]], source.starts[theirs[k] + 1]):
            target.cells[entry + shift] = source.cells[entry]
            target.weights[entry + shift] = source.weights[entry]
