"""Decides which grid each variable of a data set is on."""

import difflib
import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from gpubatch.arrays.views import Outline
from gpubatch.cf import conventions, geography
from gpubatch.cf.geography import LATITUDE, LONGITUDE
from gpubatch.cf.horizontal import mappings, meshes, per_cell
from gpubatch.cf.horizontal.located import Located, degrees_in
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
_Made = TypeVar("_Made")
_AGREEMENT = 0.05  # of a cell, between a grid mapping and the coordinates of each cell
_FLOAT32_CHORD = 1e-6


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
        probes = [*data, *(x.uses[0] for x in reversed(self._meshes)), *(x for _, x in self._pairs)]
        lines = [x for x in variables.values() if x.dims == (x.name,)]
        for some in ([x for x in lines if x.is_numeric], *([x] for x in lines)):
            outline = Outline(tuple(x.shape[0] for x in some), np.dtype(float))
            probes.append(Variable("", tuple(x.name for x in some), outline))
        return [x for x in dict.fromkeys(map(self.grid_of, probes)) if x]

    def _once(self, make: Callable[..., _Made], *arguments: Any) -> _Made:
        if (key := (make, *arguments)) not in self._known:
            self._known[key] = make(*arguments)
        made: _Made = self._known[key]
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
        kinds = {
            x: kind for x in found if (kind := geography.kind_of(x)) and not mappings.is_rotated(x)
        }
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
            raise ValueError(
                f"it may be at {' or '.join(repr(x.name) for x in candidates)}, and has no "
                "`coordinates` attribute to say which. Set grid.from.latitude and longitude."
            )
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
        for located in fixed:
            if tuple(map(sizes.get, located.dims)) == located.grid.shape:
                return located
        for located in fixed:
            rank = len(shape := located.grid.shape)
            for start in reversed(range(len(sizes) - rank + 1)):
                if variable.shape[start : start + rank] == shape:
                    dims = variable.dims[start : start + rank]
                    return self._known.setdefault((located, dims), replace(located, dims=dims))
        return None
