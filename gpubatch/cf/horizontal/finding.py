"""Decides which grid each variable of a data set is on."""

import difflib
import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpubatch.arrays.views import Outline
from gpubatch.cf import conventions, geography, units
from gpubatch.cf.geography import LATITUDE, LONGITUDE
from gpubatch.cf.horizontal import mappings, meshes, per_cell
from gpubatch.cf.horizontal.located import Located, check_degrees, degrees_in
from gpubatch.cf.horizontal.per_cell import Pair
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.grid_schema import GridSource
from gpubatch.grids.geometry.vectors import lengths, to_vectors
from gpubatch.grids.rectilinear import Rectilinear

LOOKED_FOR = (
    "Looked for a latitude and a longitude (by units, standard name or usual name) along its "
    "dimensions, a grid mapping with x and y coordinates, a UGRID or MPAS mesh, and HEALPix."
)
HOW_TO_GIVE = (
    "Give it with grid.from: {path: FILE}, {latitude: NAME, longitude: NAME}, {crs: EPSG:CODE} "
    "or {healpix: nested}."
)
_AGREEMENT = 0.05  # of a cell, between a grid mapping and the coordinates of each cell
_FLOAT32_CHORD = 1e-6


class _AmbiguousError(ValueError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"it may be at {' or '.join(map(repr, names))}, and has no "
            "`coordinates` attribute to say which. Set grid.from.latitude and longitude."
        )


class Finder:
    """Variables that are on one grid get the same answer."""

    def __init__(self, dataset: Dataset, given: GridSource | None = None) -> None:
        self.dataset, self._given = dataset, given or GridSource.model_validate({})
        self._known: dict[Hashable, Any] = {}

    @cached_property
    def describing(self) -> set[str]:
        """The variables that describe some grid, and so hold no data."""
        found = {x.name for pair in self._pairs for x in pair} | meshes.mesh_variables(self.dataset)
        found |= {x.name for located in self._meshes for x in located.uses}
        found |= {name for name, x in self.dataset.variables.items() if mappings.is_mapping(x)}
        return found | conventions.bounds_variables(self.dataset)

    def grid_of(self, variable: Variable) -> Located | None:
        """A latitude and a longitude for each cell outrank those along one dimension each."""
        if not variable.dims:
            return None
        given, dataset = self._given, self.dataset
        mapping, axes = mappings.mapping_of(variable, dataset), mappings.axes_of(variable, dataset)
        if given.crs:
            return axes and self._once(mappings.locate_mapped, *axes, given.crs, dataset)
        is_healpix = mapping is not None and "healpix" in str(mapping.attrs).lower()
        if not given.latitude:
            if on_mesh := [x for x in self._meshes if x.dims[0] in variable.dims]:
                return on_mesh[0]
            if given.healpix or is_healpix:
                return self._healpix(variable, mapping)
        lines, cells = self._lines_of(variable), self._pair_of(variable)
        axes = axes if mapping and not given.latitude else None
        # A satellite's own track may be given beside the grid of its pictures.
        if cells and (plane := axes or lines):
            cells = cells if {x.dims[0] for x in plane} <= set(cells[1].dims) else None
        if axes and mapping:
            try:
                mapped: Located = self._once(mappings.locate_mapped, *axes, mapping, dataset)
                if not cells or self._once(_agree, mapped, self._settled(cells)):
                    return mapped
            except ValueError:
                if not cells:
                    raise
        if angles := cells or lines:
            self._once(check_degrees, *self._settled(angles))
        if cells:
            return self._once(per_cell.locate_cells, cells, self._settled(cells), dataset)
        if lines:
            return self._once(mappings.locate_graticule, *lines, dataset)
        return None if given.latitude else self._healpix(variable, None)

    def grids(self) -> list[Located]:
        """All that it has, whether or not any variable is on them, from the one with most data."""
        variables = self.dataset.variables
        data = [x for name, x in variables.items() if name not in self.describing and x.is_numeric]
        data.sort(key=lambda x: -math.prod(x.shape))
        given, found = self._given, list[Located | None]()
        if not given.latitude and (folded := per_cell.scrip_in_rows(self.dataset)):
            found += Finder(folded).grids()
        for x in data:
            with suppress(_AmbiguousError):  # each of the grids that it may be on is listed below
                found.append(self.grid_of(x))
        found += () if given.latitude or given.crs else reversed(self._meshes)
        latitudes = sorted((x for _, x in self._pairs), key=lambda x: "bounds" not in x.attrs)
        probes, errors = [*latitudes], []
        lines = [x for x in variables.values() if x.dims == (x.name,)]
        for some in ([x for x in lines if x.is_numeric], *([x] for x in lines)):
            outline = Outline(tuple(x.shape[0] for x in some), np.dtype(float))
            probes.append(Variable("", tuple(x.name for x in some), outline))
        for x in probes:
            try:
                found.append(self.grid_of(x))
            except ValueError as error:  # a probe may span dimensions that no data does
                errors.append(error)
        if errors and not any(found):
            raise errors[0]
        return [x for x in dict.fromkeys(found) if x]

    def _once[Made](self, make: Callable[..., Made], *arguments: Any) -> Made:
        if (key := (make, *arguments)) not in self._known:
            self._known[key] = make(*arguments)
        made: Made = self._known[key]
        return made

    def _healpix(self, variable: Variable, mapping: Variable | None) -> Located | None:
        found = mappings.locate_healpix(variable, mapping, self._given.healpix, self.dataset)
        known: Located | None = found and self._known.setdefault(("healpix", found.dims), found)
        return known

    @cached_property
    def _meshes(self) -> list[Located]:
        return meshes.locate_meshes(self.dataset)

    @cached_property
    def _geographic(self) -> tuple[list[Variable], list[Variable]]:
        """The longitudes and the latitudes."""
        dataset, given = self.dataset, self._given
        if given.latitude and given.longitude:
            east = dataset.require(given.longitude, "grid.from.longitude")
            return [east], [dataset.require(given.latitude, "grid.from.latitude")]
        bounds = conventions.bounds_variables(dataset)
        found = [x for name, x in dataset.variables.items() if x.dims and name not in bounds]
        kinds = {x: kind for x in found if (kind := geography.kind_of(x))}
        kinds = {x: kind for x, kind in kinds.items() if not mappings.is_rotated(x, dataset)}
        longitudes, latitudes = ([x for x in kinds if kinds[x] == y] for y in (LONGITUDE, LATITUDE))
        return longitudes, latitudes

    @cached_property
    def _pairs(self) -> list[Pair]:
        """Each latitude, with the longitude on its dimensions whose name is most like its own."""
        longitudes, latitudes = self._geographic
        found = []
        for north in latitudes:
            if beside := [x for x in longitudes if x.sizes == north.sizes]:
                found.append((max(beside, key=partial(likeness, north)), north))
        return found

    def _settled(self, variables: tuple[Variable, ...]) -> Any:
        return self._once(per_cell.without_repeats, variables, self.dataset)

    def _pair_of(self, variable: Variable) -> Pair | None:
        dims = set(variable.dims)
        fitting = [
            x
            for x in self._pairs
            if x[1].dims[-1] in dims and set(self._settled(x)[1].dims) <= dims
        ]
        most = max((len(self._settled(x)[1].dims) for x in fitting), default=0)
        fitting = [x for x in fitting if len(self._settled(x)[1].dims) == most]
        north = self._chosen(variable, [x for _, x in fitting])
        return next((x for x in fitting if x[1] is north), None)

    def _lines_of(self, variable: Variable) -> Pair | None:
        paired, found = {x for pair in self._pairs for x in pair}, []
        for candidates in self._geographic:
            unpaired = [x for x in candidates if x not in paired and x.dims[-1] in variable.dims]
            lines = [x for x in (self._settled((y,))[0] for y in unpaired) if len(x.dims) == 1]
            found.append(self._chosen(variable, [x for x in lines if x.dims == (x.name,)] or lines))
        east, north = found
        return (east, north) if east and north and east.dims != north.dims else None

    def _chosen(self, variable: Variable, candidates: list[Variable]) -> Variable | None:
        listed = [variable.name, *str(variable.attrs.get("coordinates", "")).split()]
        candidates = [x for x in candidates if x.name in listed] or candidates
        if len(candidates) > 1 and any(
            not np.array_equal(candidates[0].read(), x.read(), equal_nan=True)
            for x in candidates[1:]
        ):
            raise _AmbiguousError([x.name for x in candidates])
        return next(iter(candidates), None)


def likeness(one: Variable, other: Variable) -> float:
    return difflib.SequenceMatcher(None, one.name.lower(), other.name.lower()).ratio()


def _agree(mapped: Located, cells: Pair) -> bool:
    """Whether a mapping puts some cells where their own coordinates, if any, do."""
    grid, (east, north) = mapped.grid, cells
    assert isinstance(grid, Rectilinear)
    if set(north.dims) != set(mapped.dims):
        return False
    j, i = (np.linspace(0, size - 1, 5).astype(int) for size in grid.shape)
    sampled = []
    for x in cells:
        rows = [
            tuple(
                slice(k, k + 1) if dim == mapped.dims[0] else slice(0, n)
                for dim, n in x.sizes.items()
            )
            for k in j
        ]
        sampled.append(np.stack([x.read(row).ravel()[i] for row in rows]) * degrees_in(x))
    misses = lengths(to_vectors(*sampled) - grid.centres(j[:, None] * grid.shape[1] + i))
    slack = _FLOAT32_CHORD if east.dtype.itemsize < 8 else 0
    return not (misses > slack + _AGREEMENT * math.sqrt(grid.typical_area())).any()


class FinderInAnother:
    """For grids that another file holds, whose dimensions may have other names."""

    def __init__(self, dataset: Dataset, other: Dataset, given: GridSource) -> None:
        self._grids, self._own = Finder(other, given).grids(), Finder(dataset)
        self._other = other
        self._known: dict[Hashable, Located] = {}
        if not self._grids:
            raise ValueError(f"found no grid in {given.path}. {LOOKED_FOR}")

    @property
    def describing(self) -> set[str]:
        return self._own.describing

    def grids(self) -> list[Located]:
        return self._grids

    def grid_of(self, variable: Variable) -> Located | None:
        sizes, fixed = variable.sizes, [x for x in self._grids if not x.moves_along]
        if named := [x for x in fixed if tuple(map(sizes.get, x.dims)) == x.grid.shape]:
            located = _likeliest(variable, [x for x in named if {*x.dims} == {*named[0].dims}])
            for dim in located.dims:
                _check_labels(self._own.dataset.coordinate(dim), self._other.coordinate(dim))
            return located
        for located in fixed:
            rank = len(shape := located.grid.shape)
            for start in reversed(range(len(sizes) - rank + 1)):
                if variable.shape[start : start + rank] == shape:
                    dims = variable.dims[start : start + rank]
                    found = _likeliest(variable, [x for x in fixed if x.grid.shape == shape])
                    return self._known.setdefault((found, dims), replace(found, dims=dims))
        return None


def _likeliest(variable: Variable, fitting: list[Located]) -> Located:
    """The one that it names; or else the one with bounds, as ICON's has among its other centres."""
    listed = str(variable.attrs.get("coordinates", "")).split()
    fitting = [x for x in fitting if x.name in listed] or fitting
    first, *rest = [x for x in fitting if any("bounds" in y.attrs for y in x.uses)] or fitting
    cells = np.linspace(0, first.grid.size - 1, 25).astype(int)
    for other in (x for x in rest if x.dims == first.dims or x.grid.shape == first.grid.shape):
        misses = lengths(first.grid.centres(cells) - other.grid.centres(cells))
        if (misses > _FLOAT32_CHORD + _AGREEMENT * math.sqrt(first.grid.typical_area())).any():
            raise _AmbiguousError([first.name, other.name])
    return first


def _check_labels(ours: Variable | None, theirs: Variable | None) -> None:
    """Cells are matched by position, which is wrong if one file was flipped, rolled or moved."""
    if not (ours and theirs and ours.is_numeric and theirs.is_numeric) or ours.role == "plain":
        return
    own, other = (x.read().astype(float) for x in (ours, theirs))
    gaps = own - other
    if geography.kind_of(ours) == LONGITUDE:
        gaps = (gaps + 180) % 360 - 180
    if len(own) < 2 or not (abs(gaps) > _AGREEMENT * np.median(abs(np.diff(other)))).any():
        return
    if own[0] in (0, 1) and (np.diff(own) == 1).all() and not np.array_equal(own, np.sort(other)):
        return  # it only counts the cells
    unit = units.stated(ours.attrs)
    if (unit and unit == units.stated(theirs.attrs)) or (own.argsort() != other.argsort()).any():
        raise ValueError(
            f"'{ours.name}' runs from {own[0]:g} to {own[-1]:g}, but has other values, or another "
            f"order, in grid.from.path: from {other[0]:g} to {other[-1]:g}. Make them the same."
        )
