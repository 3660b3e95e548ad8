"""How far a grid reaches, in longitude and latitude or on a map."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.grids.geometry.graticule import boxes_of
from gpubatch.grids.geometry.vectors import to_degrees
from gpubatch.grids.grid import Grid
from gpubatch.grids.rectilinear import Rectilinear, transformed

_SAMPLED = 2**14
_SECTORS = 180
_NO_GAP = 1e-3  # degrees


class Box(NamedTuple):
    west: float
    south: float
    east: float
    north: float

    @property
    def goes_round(self) -> bool:
        return self.east - self.west >= 360 - _NO_GAP

    @property
    def is_global(self) -> bool:
        return self.goes_round and self.south < 0 < self.north


def extent_of(grids: Iterable[Grid], lowest: float) -> Box:
    """In degrees. Its west is from `lowest` on, unless only the outermost cell is beyond that."""
    spans, south, north, slack = np.empty((0, 2)), 90.0, -90.0, 0.0
    for grid in grids:
        if is_plainly_global(grid):
            return Box(lowest, -90, lowest + 360, 90)
        for boxes in _boxes(grid):
            if len(boxes := boxes[~np.isnan(boxes[:, 0])]):
                spans = _merged(np.concatenate([spans, boxes[:, ::2] - boxes[:, :1] // 360 * 360]))
                south, north = min(south, boxes[:, 1].min()), max(north, boxes[:, 3].max())
                slack = max(slack, float(np.median(boxes[:, 2] - boxes[:, 0])))
        grid.cache.clear()
    if not len(spans):
        raise ValueError("none of its cells has a place on the Earth")
    spans = _merged(np.concatenate([spans, spans + 360]))
    starts = np.flatnonzero((spans[:, 0] >= 360) & (np.arange(len(spans)) > 0))
    gaps = spans[starts, 0] - spans[starts - 1, 1]
    if not len(gaps) or gaps.max() <= _NO_GAP:
        return Box(lowest, south, lowest + 360, north)
    west = (spans[starts[gaps.argmax()], 0] - lowest + slack) % 360 + lowest - slack
    return Box(west, south, west + 360 - gaps.max(), north)


def extent_on_map(grids: Iterable[Grid], crs: str) -> Box | None:
    """In its units, or None if some part has no place on that map."""
    lows, highs = [], []
    for grid in grids:
        if isinstance(grid, Rectilinear) and grid.crs == crs:
            corners = [(grid.x.bounds, grid.y.bounds)]
        else:
            polygons = (grid.polygons(cells) for cells in grid.outline())
            points = (to_degrees(x[~np.isnan(x[..., 0])]) for x in polygons)
            corners = (transformed(None, crs, *x) for x in points)  # type: ignore[assignment]
        for x, y in corners:
            if x.size:
                lows.append((x.min(), y.min()))
                highs.append((x.max(), y.max()))
        grid.cache.clear()
    ends = [*np.min(lows, axis=0), *np.max(highs, axis=0)] if lows else [np.nan]
    return Box(*ends) if np.isfinite(ends).all() else None


def is_plainly_global(grid: Grid) -> bool:
    """A sample spares a large grid the making of all its cells."""
    if grid.size < _SAMPLED or isinstance(grid, Rectilinear):
        return False
    centres = grid.centres(np.random.default_rng(0).integers(grid.size, size=_SAMPLED))
    east, north = to_degrees(centres[~np.isnan(centres[:, 0])])
    return bool(
        np.histogram(east, _SECTORS, (-180, 180))[0].all() and north.min() < 0 < north.max()
    )


def _boxes(grid: Grid) -> Iterable[Array]:
    if isinstance(grid, Rectilinear) and grid.crs is None:
        (west, east), y = grid.x.bounds.T, grid.y.bounds
        west, east = (west - 1, east + 1) if grid.x.is_closed else (west, east)
        return [np.stack(np.broadcast_arrays(west, y.min(), east, y.max()), 1)]
    return (np.degrees(boxes_of(grid.polygons(cells))) for cells in grid.outline())


def _merged(spans: Array) -> Array:
    spans = spans[spans[:, 0].argsort()]
    reached = np.maximum.accumulate(spans[:, 1])
    starts = np.flatnonzero(np.append(True, spans[1:, 0] > reached[:-1]))
    return np.stack([spans[starts, 0], reached[np.append(starts[1:], len(spans)) - 1]], 1)
