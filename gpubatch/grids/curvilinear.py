"""Grids with a latitude and a longitude for each row and column."""

import itertools

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.grids.cache import cached
from gpubatch.grids.geometry.quadrilaterals import around, extrapolate
from gpubatch.grids.geometry.vectors import lengths, normalised, to_vectors
from gpubatch.grids.grid import PATCH_SIDE, Degrees, Grid, along_sphere, middles_of
from gpubatch.grids.stated import StatedCorners
from gpubatch.grids.topology import repeats_of
from gpubatch.operators.unfolding import Topology

_ROWS_AT_ONCE = 64
_SAMPLED = 256
_SLIVER = 1e-3  # its width, as a share of its length


class Curvilinear(Grid):
    """`falls` is whether a 1-D coordinate falls along each dimension, if that was looked into."""

    def __init__(
        self,
        shape: Shape,
        centres: Degrees,
        corners: Degrees | None,
        topology: Topology,
        falls: tuple[bool, ...] | None = None,
    ) -> None:
        super().__init__(shape)
        self._read, self.topology, self._falls = centres, topology, falls
        self._stated = corners and StatedCorners(corners, self.cache)
        joins = " with a periodic seam" * topology.is_periodic
        joins += " and a fold" * bool(topology.first or topology.last)
        self.description = f"a curvilinear grid of {shape[0]} x {shape[1]}{joins}"

    @cached
    def surrounded(self) -> tuple[Array, Array]:
        """The centres with one more all round, and which of them are of real cells.

        The others are extrapolated, and so are those beside the missing cells of a land block.
        """
        (height, width), topology = self.shape, self.topology
        longitudes, latitudes = self._read()
        out = np.full((height + 2, width + 2, 3), np.nan)
        inner = out[1:-1, 1:-1]
        for start in range(0, height, _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            inner[part] = to_vectors(longitudes[part], latitudes[part])
        inner[_placeholders(longitudes, latitudes)] = np.nan
        if self._stated and len(lost := np.flatnonzero(np.isnan(inner[..., 0]))):
            inner[*np.divmod(lost, width)] = middles_of(self._stated.polygons(lost))
        if topology.is_periodic:
            out[1:-1, [0, -1]] = inner[
                topology.stored(np.arange(height)[:, None], np.r_[-1, width])
            ]
        for fold, j in ((topology.first, -1), (topology.last, height)):
            if fold:
                out[j + 1] = inner[topology.stored(np.array(j), np.arange(-1, width + 1))]
        is_real = ~np.isnan(out[..., 0])
        extrapolate(out)
        extrapolate(out.swapaxes(0, 1))
        return out, is_real

    def centres(self, cells: Array) -> Array:
        centres, is_real = self.surrounded()
        j, i = np.divmod(cells, self.shape[1])
        return np.where(is_real[j + 1, i + 1, None], centres[j + 1, i + 1], np.nan)

    def polygons(self, cells: Array) -> Array:
        if self._stated:
            return _with_pivots(self._stated.polygons(cells))
        j, i = np.divmod(cells, self.shape[1])
        polygons = around(self._derived_corners(), j, i)
        polygons[~self.surrounded()[1][j + 1, i + 1]] = np.nan
        return _with_pivots(polygons)

    @cached
    def _derived_corners(self) -> Array:
        centres = self.surrounded()[0]
        corners = np.empty((len(centres) - 1, centres.shape[1] - 1, 3))
        for start in range(0, len(corners), _ROWS_AT_ONCE):
            rows = centres[start : start + _ROWS_AT_ONCE + 1]
            rows = rows[1:] + rows[:-1]
            corners[start : start + _ROWS_AT_ONCE] = normalised(rows[:, 1:] + rows[:, :-1])
        return corners

    def count_once(self, cells: Array) -> Array:
        if self.topology.is_periodic:
            j, i = self.topology.stored(*np.divmod(cells, self.shape[1]))
            cells = cells[j * self.shape[1] + i == cells]
        if self.topology.first or self.topology.last or not len(repeats := self._repeats()):
            return cells
        return np.asarray(cells[~np.isin(cells, repeats)])

    @cached
    def _repeats(self) -> Array:
        return repeats_of(*self._read(), self.topology.columns)

    def x_directions(self, region: Region) -> Array:
        (rows, columns), centres = region, self.surrounded()[0]
        part = centres[rows.start + 1 : rows.stop + 1, columns.start : columns.stop + 2]
        return along_sphere(self._x_sign() * (part[:, 2:] - part[:, :-2]), part[:, 1:-1])

    @cached
    def _x_sign(self) -> int:
        """A mirrored grid may have been flipped along either axis, and only coordinates tell."""
        if self._falls is None:
            return 1
        y_sign, x_sign = (-1 if x else 1 for x in self._falls)
        j, i = np.random.default_rng(0).integers(self.shape, size=(_SAMPLED, 2)).T
        a, b, _, d = around(self.surrounded()[0], j + 1, i + 1).swapaxes(0, 1)
        if x_sign * y_sign * np.nansum(np.sign((np.cross(b - a, d - a) * a).sum(axis=1))) < 0:
            raise ValueError(
                f"cannot tell which way vectors point on {self.description}: its y axis is to the "
                "right of its x axis. Give the flipped dimension a 1-D coordinate that falls."
            )
        return x_sign

    @cached
    def quadrilaterals(self) -> "Quadrilaterals":
        return Quadrilaterals(self)


class Quadrilaterals(Grid):
    """Those between the surrounded centres of a grid."""

    def __init__(self, grid: Curvilinear) -> None:
        super().__init__((grid.shape[0] + 1, grid.shape[1] + 1))
        self._centres, self._topology = grid.surrounded()[0], grid.topology

    def centres(self, cells: Array) -> Array:
        return middles_of(self.polygons(cells))

    def polygons(self, cells: Array) -> Array:
        return around(self._centres, *np.divmod(cells, self.shape[1]))

    def _points_in(self, patches: Array) -> Array:
        """Each corner once, and not for each of its four quadrilaterals."""
        (rows, columns), steps = self.shape, np.arange(PATCH_SIDE + 1)
        down, across = np.divmod(patches[:, None, None], -(-columns // PATCH_SIDE))
        j = np.minimum(down * PATCH_SIDE + steps[:, None], rows)
        numbers = j * (columns + 1) + np.minimum(across * PATCH_SIDE + steps, columns)
        return np.asarray(self._centres.reshape(-1, 3).take(numbers.reshape(len(j), -1), axis=0))

    def count_once(self, cells: Array) -> Array:
        rows, columns, *_ = self._topology
        if (len(rows) + 1, len(columns) + 1) == self.shape:  # there is no halo
            return cells
        j, i = np.divmod(cells, self.shape[1])
        is_kept = (rows.start <= j) & (j <= rows.stop) & (columns.start <= i) & (i <= columns.stop)
        return np.asarray(cells[is_kept])


def _with_pivots(polygons: Array) -> Array:
    """Makes a sliver of the cell at a fold's pivot, since a sum shares out a value by area.

    That cell is folded onto itself, so its opposite corners coincide.
    """
    if polygons.shape[1] == 4:
        maybe = np.flatnonzero(abs(polygons[:, 0, 2] - polygons[:, 2, 2]) < 1e-12)
        a, b, c, d = polygons[maybe].swapaxes(0, 1)
        is_pivot = lengths(a - c) + lengths(b - d) < 1e-6 * lengths(a - b)
        tips = normalised((a + b) / 2 + _SLIVER * np.cross(a, b))
        polygons[maybe[is_pivot], 2:] = tips[is_pivot, None]
    return polygons


def _placeholders(longitudes: Array, latitudes: Array) -> Array:
    """Ocean models write one point, such as (0, 0), all over the land blocks that they skip."""
    across = (longitudes[:, 1:] == longitudes[:, :-1]) & (latitudes[:, 1:] == latitudes[:, :-1])
    down = (longitudes[1:] == longitudes[:-1]) & (latitudes[1:] == latitudes[:-1])
    blocks, found = across[1:] & across[:-1] & down[:, 1:], np.zeros(longitudes.shape, np.bool_)
    for j, i in itertools.product((slice(1, None), slice(-1)), repeat=2):
        found[j, i] |= blocks
    # A swath's lost scan is only one row deep, but has the same number for both coordinates.
    if (is_fill := (longitudes == latitudes) & (abs(latitudes) < 90)).any():
        for part in (slice(1, None), slice(-1)):
            found[:, part] |= across & is_fill[:, part]
            found[part] |= down & is_fill[part]
    return found
