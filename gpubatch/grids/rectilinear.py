"""Grids of rows and columns in some coordinate system: of latitude and longitude, or a map's."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.grids.cache import cached
from gpubatch.grids.geometry.polygons import caps_of
from gpubatch.grids.geometry.quadrilaterals import around
from gpubatch.grids.geometry.vectors import east_and_north, to_degrees, to_vectors
from gpubatch.grids.grid import PATCH_SIDE, Caps, Grid, along_sphere
from gpubatch.grids.lines import Line
from gpubatch.operators.unfolding import Topology

_LONGEST_EDGE = math.radians(1)  # that is taken for a great circle
_MOST_CUTS = 16
_MOST_SAMPLED = 512  # cells along each axis


class Rectilinear(Grid):
    """`crs` is WKT, or None for latitude and longitude. The lines are in its units."""

    def __init__(self, y: Line, x: Line, crs: str | None = None, name: str = "") -> None:
        super().__init__((y.size, x.size))
        self.y, self.x, self.crs, self.topology = y, x, crs, Topology(y.kept, x.kept)
        self.covers_globe = x.is_closed and y.caps == (-90, 90)
        self.description = f"a {name or 'latitude and longitude'} grid of {y.size} x {x.size}"

    def vectors_at(self, y: Array, x: Array) -> Array:
        return to_vectors(*transformed(self.crs, None, x, y))

    def coordinates_of(self, points: Array) -> tuple[Array, Array]:
        """Their y and x."""
        return transformed(None, self.crs, *to_degrees(points))[::-1]

    def centres(self, cells: Array) -> Array:
        j, i = np.divmod(cells, self.shape[1])
        return self.vectors_at(self.y.all_nodes[j], self.x.all_nodes[i])

    def polygons(self, cells: Array) -> Array:
        j, i = np.divmod(cells, self.shape[1])
        cuts = math.ceil(min(math.sqrt(self.typical_area()) / _LONGEST_EDGE, _MOST_CUTS))
        rows, columns = (slice(k.min(), k.max() + 1) for k in (j, i))
        edges = self.y.edges(rows), self.x.edges(columns)
        if cuts > 1 or edges[0] is None or edges[1] is None or np.ptp(j) * np.ptp(i) > 3 * len(j):
            polygons = self._outlines(self.y.all_bounds[j], self.x.all_bounds[i], cuts)
        else:  # projecting is slow, and neighbours share their corners
            corners = self.vectors_at(edges[0][:, None], edges[1])
            polygons = around(corners, j - rows.start, i - columns.start)
        polygons[np.isnan(polygons[..., 0]).any(axis=1)] = np.nan
        return polygons

    def _outlines(self, y: Array, x: Array, cuts: int) -> Array:
        rising = np.arange(cuts) / cuts
        u = np.concatenate([rising, np.ones(cuts), 1 - rising, np.zeros(cuts)])
        v = np.roll(u, cuts)
        return self.vectors_at(y[:, :1] * (1 - v) + y[:, 1:] * v, x[:, :1] * (1 - u) + x[:, 1:] * u)

    def count_once(self, cells: Array) -> Array:
        columns = cells % self.shape[1]
        return np.asarray(cells[(self.x.kept.start <= columns) & (columns < self.x.kept.stop)])

    @cached
    def typical_area(self) -> float:
        j, i = np.random.default_rng(0).integers(self.shape, size=(256, 2)).T
        radii = caps_of(self._outlines(self.y.all_bounds[j], self.x.all_bounds[i], 1))[1]
        radii = radii[radii > 0]
        return 2 * float(np.median(radii)) ** 2 if len(radii) else 4 * math.pi / self.size

    @cached
    def patch_caps(self) -> Caps:
        """From their outlines, but for those that are partly off the Earth."""
        y, x = (_spans(line) for line in (self.y, self.x))
        outlines = self._outlines(np.repeat(y, len(x), axis=0), np.tile(x, (len(y), 1)), 2)
        middles, radii = caps_of(outlines)
        radii *= 1.1
        lost = np.isnan(outlines[..., 0])
        doubtful = np.flatnonzero(lost.any(axis=1) & ~lost.all(axis=1))
        middles[doubtful], radii[doubtful] = self._caps_of(doubtful)
        return Caps(middles, np.where(radii > 0.5, 2, radii))

    def outline(self) -> Iterator[Array]:
        """The border, the poles, and a sample that finds the limb of a satellite's disc."""
        (height, width), poles = self.shape, np.array([[0, 0, 1.0], [0, 0, -1]])
        rows, columns = np.arange(height), np.arange(width)
        yield from (columns, (height - 1) * width + columns, rows * width, rows * width + width - 1)
        y, x = self.coordinates_of(poles)
        yield self.y.nearest(y) * width + self.x.nearest(x)
        if np.isnan(self.centres(np.r_[0, width - 1, self.size - width, self.size - 1])).any():
            for j in rows[:: -(-height // _MOST_SAMPLED)]:
                yield j * width + columns[:: -(-width // _MOST_SAMPLED)]

    def x_directions(self, region: Region) -> Array:
        y, x = self.y.all_nodes[region[0], None], self.x.all_nodes[region[1]]
        if self.crs is None:
            return east_and_north(self.vectors_at(y, x))[0]
        ahead, behind = (self.vectors_at(y, x + k * self.x.spacing / 8) for k in (1, -1))
        return along_sphere(ahead - behind, (ahead + behind) / 2)


def _spans(line: Line) -> Array:
    """The bounds of each patch along it."""
    starts, (low, high) = np.arange(0, line.size, PATCH_SIDE), line.all_bounds.T
    return np.stack([np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)], 1)


def transformed(source: str | None, target: str | None, x: Array, y: Array) -> tuple[Array, Array]:
    """From one system to another. NaN where there is no such place."""
    if source == target:
        return x, y
    x, y = _transformer(source, target).transform(*np.broadcast_arrays(x, y))
    is_real = np.isfinite(x) & np.isfinite(y)
    return np.where(is_real, x, np.nan), np.where(is_real, y, np.nan)


@lru_cache(maxsize=16)
def _transformer(source: str | None, target: str | None) -> Any:
    from pyproj import Transformer

    return Transformer.from_crs(source or "EPSG:4326", target or "EPSG:4326", always_xy=True)
