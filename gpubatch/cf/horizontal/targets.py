"""The grid that a job asks for, and the coordinates that describe it in the output."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import shape_of
from gpubatch.arrays.views import Computed
from gpubatch.cf import conventions, geography
from gpubatch.cf.horizontal import mappings
from gpubatch.cf.horizontal.finding import LOOKED_FOR, Finder
from gpubatch.cf.horizontal.located import Located, read_degrees
from gpubatch.cf.nodes import Opener
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.grid_schema import GridTarget
from gpubatch.grids.extent import Box, extent_of, extent_on_map
from gpubatch.grids.geometry.vectors import to_degrees
from gpubatch.grids.grid import Grid, cells_of
from gpubatch.grids.lines import Line
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.unstructured import Healpix, Unstructured

MAPPING, STATION = "crs", "station"
_MOST_ALONG_A_SIDE = 10**7
_MOST_PLACED = 2**18  # cells, which take 80 bytes each
_ON_AN_EDGE = 1e-3  # of a cell, so that an edge in float32 adds no row
_NORTH = {"standard_name": "latitude", "long_name": "latitude", "units": "degrees_north"}
_EAST = {"standard_name": "longitude", "long_name": "longitude", "units": "degrees_east"}
_GEOGRAPHIC = {
    "grid_mapping_name": "latitude_longitude",
    "crs_wkt": 'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]',
}


class TargetGrid(NamedTuple):
    dims: tuple[str, ...]
    grid: Grid
    variables: list[Variable]  # its coordinates, their bounds and its mapping
    mapping: str | None = MAPPING
    has_cells: bool = True

    @property
    def auxiliary(self) -> list[str]:
        """What a variable on it lists as its `coordinates`."""
        on_it = (x for x in self.variables if set(x.dims) <= set(self.dims))
        return [x.name for x in on_it if x.dims != (x.name,)]


def resolve_target(given: GridTarget, sources: Sequence[Located], opener: Opener) -> TargetGrid:
    if given.like:
        return _like(opener(given.like, "grid.to.like"), given.like.variable)
    if given.points:
        return _stations(opener(given.points, "grid.to.points"))
    if given.healpix is not None:
        return _healpix(given.healpix)
    grids, step = [x for located in sources for x in located.grids], given.resolution
    assert step
    crs: Any = mappings.parse_crs(given.crs) if given.crs else None
    is_geographic = crs is None or mappings.is_plainly_geographic(crs)
    if given.bounds:
        box = Box(*given.bounds)
        box = box._replace(east=box.east + 360) if box.east < box.west else box
    elif crs is None or is_geographic:
        box = extent_of(grids, -180 if crs else sources[0].lowest)
        lowest = -180 if crs else 0
        box = _outwards(Box(lowest, -90, lowest + 360, 90) if box.is_global else box, step)
        box = box._replace(south=90 - step) if box.south >= 90 else box  # it is all at the pole
    else:
        box = _outwards(_on_map(grids, crs), step)
    y, x = _edges(box.south, box.north, step), _edges(box.west, box.east, step)
    if is_geographic or crs.is_geographic:
        y, x = np.unique(y.clip(-90, 90)), np.unique(np.minimum(x, x[0] + 360))
    return _projected(y[::-1], x, crs, step) if crs else _graticule(y, x)


def _outwards(box: Box, step: float) -> Box:
    lows = [step * math.floor(x / step + _ON_AN_EDGE) for x in box[:2]]
    return Box(*lows, *(step * math.ceil(x / step - _ON_AN_EDGE) for x in box[2:]))


def _edges(low: float, high: float, step: float) -> Array:
    if (count := max(1, math.ceil((high - low) / step - 1e-9))) > _MOST_ALONG_A_SIDE:
        raise ValueError(
            f"a resolution of {step:g} gives {count:,} cells from {low:g} to {high:g}. "
            "It is in the units of the grid: degrees, or those of its crs."
        )
    return np.round(low + step * np.arange(count + 1.0), 11)


def _on_map(grids: list[Grid], crs: Any) -> Box:
    """A source that covers the globe gives the area that the map is made for."""
    is_global = extent_of(grids, -180).is_global
    if box := None if is_global else extent_on_map(grids, crs.to_wkt()):
        return box
    if not (area := crs.area_of_use):
        raise ValueError("the source reaches where that crs has no map, so give its `bounds`")
    from pyproj import Transformer

    onto = Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    return Box(*onto.transform_bounds(area.west, area.south, area.east, area.north, 101))


def _axis(
    name: str, edges: Array, attrs: dict[str, Any], **kind: Any
) -> tuple[Line, list[Variable]]:
    bounds = np.stack([edges[:-1], edges[1:]], 1)
    centres, attrs = np.round(bounds.mean(axis=1), 11), {**attrs, "bounds": f"{name}_bnds"}
    variables = [
        Variable(name, (name,), centres, attrs),
        Variable(attrs["bounds"], (name, "bnds"), bounds),
    ]
    return Line(centres, bounds, **kind), variables


def _mapping(attrs: dict[str, Any]) -> Variable:
    return Variable(MAPPING, (), np.zeros((), np.int32), attrs)


def _graticule(y: Array, x: Array) -> TargetGrid:
    rows, north = _axis("lat", y, {**_NORTH, "axis": "Y"}, pole=90)
    columns, east = _axis("lon", x, {**_EAST, "axis": "X"}, period=360)
    return TargetGrid(
        ("lat", "lon"), Rectilinear(rows, columns), [*north, *east, _mapping(_GEOGRAPHIC)]
    )


def _projected(y: Array, x: Array, crs: Any, step: float) -> TargetGrid:
    stated = {attrs.get("axis"): attrs for attrs in crs.cs_to_cf()}
    if not {"X", "Y"} <= stated.keys():
        raise ValueError(f"{crs.name} is not a map, nor latitude and longitude")
    for attrs in stated.values():
        attrs["units"] = {"metre": "m", "degree": "degrees"}.get(attrs["units"], attrs["units"])
    rows, north = _axis("y", y, stated["Y"], pole=90 * crs.is_geographic)
    columns, east = _axis("x", x, stated["X"], period=360 if crs.is_geographic else None)
    wkt = None if mappings.is_plainly_geographic(crs) else crs.to_wkt()
    grid = Rectilinear(rows, columns, wkt, "projected" if wkt else "")
    corner = " ".join(str(float(k)) for k in (x[0], step, 0, y[0], 0, -step))
    attrs = {key: list(k) if isinstance(k, tuple) else k for key, k in crs.to_cf().items()}
    with warnings.catch_warnings(action="ignore"):  # that PROJ's strings say less than WKT does
        attrs["proj_params"] = crs.to_proj4() or ""  # for CDO
    attrs |= {"spatial_ref": attrs["crs_wkt"], "GeoTransform": corner}
    return TargetGrid(
        ("y", "x"),
        grid,
        [*north, *east, *(_places(grid, ("y", "x")) if wkt else ()), _mapping(attrs)],
    )


def _healpix(level: int) -> TargetGrid:
    grid = Healpix(2**level, nested=True)
    attrs = {"grid_mapping_name": "healpix", "refinement_level": level, "indexing_scheme": "nested"}
    attrs |= {"healpix_nside": 2**level, "healpix_order": "nest"}  # as ICON and CDO have them

    cells = Computed(grid.shape, np.dtype(np.int64), partial(cells_of, shape=grid.shape))
    index = Variable("cell", ("cell",), cells, {"standard_name": "healpix_index"})
    return TargetGrid(("cell",), grid, [index, *_places(grid, ("cell",)), _mapping(attrs)])


def _places(grid: Grid, dims: tuple[str, ...]) -> list[Variable]:
    """Each cell's centre and corners, for tools that do not know the mapping, if they are few."""
    found = []
    for k, (name, attrs) in enumerate((("lon", _EAST), ("lat", _NORTH))):
        centres, corners = (
            Computed((*grid.shape, *more), np.dtype(float), partial(_angles, grid, k))
            for more in ((), (4,))
        )
        found.append(Variable(name, dims, centres, {**attrs, "bounds": f"{name}_bnds"}))
        found.append(Variable(f"{name}_bnds", (*dims, "vertices"), corners))
    return found if grid.size <= _MOST_PLACED else []


def _angles(grid: Grid, which: int, region: Region) -> Array:
    cells = cells_of(region[: len(grid.shape)], grid.shape)
    if len(region) == len(grid.shape):
        points = grid.centres(cells)
    else:
        points = grid.corners(cells)
        turns = np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 1]) * points[:, 0]
        points = np.where(turns.sum(-1)[:, None, None] < 0, points[:, ::-1], points)[:, region[-1]]
    east, north = to_degrees(points)
    return (east % 360 if isinstance(grid, Healpix) else east, north)[which].reshape(
        shape_of(region)
    )


def _stations(table: Dataset) -> TargetGrid:
    """`table` has a variable for each column."""
    east, north = (
        next(x for x in table.variables.values() if x.attrs.get("standard_name") == name)
        for name in ("longitude", "latitude")
    )
    grid = Unstructured(north.shape, partial(read_degrees, north.dims, east, north))
    grid.description = f"{grid.size:,} points"
    return TargetGrid(north.dims, grid, [*table.variables.values()], None, has_cells=False)


def _like(dataset: Dataset, name: str | None) -> TargetGrid:
    finder = Finder(dataset)
    found = [finder.grid_of(dataset.require(name, "grid.to.like"))] if name else finder.grids()
    if not (located := next(iter(found), None)):
        raise ValueError(f"found no grid there. {LOOKED_FOR}")
    if located.moves_along:
        raise ValueError(f"it is {located.description}")
    uses = {x.name: x for x in located.uses}
    labels = filter(None, map(dataset.coordinate, located.dims))
    uses = {x.name: x for x in labels if not geography.kind_of(x)} | uses
    mapping = located.mapping
    if not mapping and isinstance(grid := located.grid, Rectilinear) and grid.crs is None:
        uses[MAPPING] = mapping = _mapping(_GEOGRAPHIC)

    def on_its_own(x: Variable) -> Variable:
        attrs = conventions.with_coordinates(x.attrs, set(uses), [])
        return replace(
            x, attrs=attrs if attrs.get("bounds") in uses else conventions.without_bounds(attrs)
        )

    variables = list(map(on_its_own, uses.values()))
    return TargetGrid(located.dims, located.grid, variables, mapping.name if mapping else None)
