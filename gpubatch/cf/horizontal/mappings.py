"""Grids that are given by coordinates along two dimensions, and perhaps a CF grid mapping."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gpubatch.cf import geography, units
from gpubatch.cf.geography import LATITUDE, LONGITUDE
from gpubatch.cf.horizontal.located import Located, degrees_in, line_of, lowest_of, with_caps
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.grids.geometry.vectors import EARTH_RADIUS, lengths, to_vectors
from gpubatch.grids.rectilinear import Rectilinear, transformed
from gpubatch.grids.unstructured import Healpix

_MARKS = {"grid_mapping_name", "crs_wkt", "spatial_ref"}
_DATUM_KEYS = {"horizontal_datum_name", "towgs84", "longitude_of_prime_meridian"}
_UNPROJECTED = ("latitude_longitude", "rotated_latitude_longitude", "healpix")
_REMARKS = {"GeoTransform", "long_name", "comment", "history", "coordinates", "_FillValue"}
_SAME_DATUM = 5  # metres, which NAD83 is within everywhere
_MOST_FALSE = 1e8  # metres of false easting or northing
_ALONG = {
    "X": re.compile(
        r"(projection_x_(angular_)?coordinate|grid_longitude|longitude|x_?c?\d*|r?lon|easting)"
    ),
    "Y": re.compile(
        r"(projection_y_(angular_)?coordinate|grid_latitude|latitude|y_?c?\d*|r?lat|northing)"
    ),
}


def is_mapping(variable: Variable) -> bool:
    return not _MARKS.isdisjoint(variable.attrs) and math.prod(variable.shape) <= 1


def mapping_of(variable: Variable, dataset: Dataset) -> Variable | None:
    """The one that it names, or else the data set's only one, if that could be its own."""
    named = str(variable.attrs.get("grid_mapping", "")).replace(":", " ").split()
    found = {name: x for name, x in dataset.variables.items() if is_mapping(x)}
    if own := [found[name] for name in named if name in found]:
        return own[0]
    if len(found) != 1:
        return None
    (only,) = found.values()
    axes = axes_of(variable, dataset) if _is_projection(only.attrs) else None
    return None if axes and all(map(geography.kind_of, axes)) else only


def _wkt_of(attrs: Mapping[str, Any]) -> str:
    return str(attrs.get("crs_wkt") or attrs.get("spatial_ref") or "").strip()


def _is_projection(attrs: Mapping[str, Any]) -> bool:
    name = attrs.get("grid_mapping_name")
    return str(name) not in _UNPROJECTED if name else _wkt_of(attrs).startswith("PROJ")


def mean_the_same(one: Variable, other: Variable) -> bool:
    """Whether two grid mappings are of one coordinate system, however they word it."""
    keys = {*one.attrs, *other.attrs} - _REMARKS
    if all(str(one.attrs.get(k)) == str(other.attrs.get(k)) for k in keys):
        return True
    try:
        return bool(parse_crs(one.attrs).equals(parse_crs(other.attrs), ignore_axis_order=True))
    except ValueError:
        return False


def locate_graticule(east: Variable, north: Variable, dataset: Dataset) -> Located:
    x, along = line_of(east, dataset, degrees_in(east), LONGITUDE)
    y, down = line_of(north, dataset, degrees_in(north), LATITUDE)
    grid, dims = Rectilinear(with_caps(y, x), x), (*north.dims, *east.dims)
    return Located(north.name, dims, (grid,), (*down, *along), lowest=lowest_of(x.nodes))


def axes_of(variable: Variable, dataset: Dataset) -> tuple[Variable, Variable] | None:
    """The coordinates of its dimensions that are an x and a y."""
    found = {}
    for x in (x for dim in variable.dims if (x := dataset.coordinate(dim)) and x.is_numeric):
        words = [str(x.attrs.get("standard_name")), x.name.lower()]
        for letter, pattern in _ALONG.items():
            if x.attrs.get("axis") == letter or any(map(pattern.fullmatch, words)):
                found[letter] = x
    return (found["X"], found["Y"]) if len({*found.values()}) == 2 else None


def parse_crs(given: str | Mapping[str, Any]) -> Any:
    """A job's text, or the attributes of a grid mapping, as pyproj's CRS."""
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        return CRS.from_user_input(given) if isinstance(given, str) else CRS.from_cf(dict(given))
    except KeyError as error:
        raise ValueError(f"its grid mapping lacks {error}") from None
    except CRSError as error:
        raise ValueError(f"that is not a coordinate system that pyproj knows: {error}") from None


def is_plainly_geographic(crs: Any) -> bool:
    """Whether its coordinates are the usual latitude and longitude, to within metres."""
    if not crs.is_geographic or crs.is_derived or crs.prime_meridian.longitude:
        return False
    # A model's sphere says how large its Earth is, and not that its places are elsewhere.
    is_sphere = crs.ellipsoid.semi_major_metre == crs.ellipsoid.semi_minor_metre
    return is_sphere or crs.name == "WGS 84" or _datum_shift(crs) < _SAME_DATUM


def _datum_shift(crs: Any) -> float:
    """The most, in metres, that places where it is used are from those of WGS 84."""
    from pyproj import CRS
    from pyproj.exceptions import ProjError

    area = crs.area_of_use
    if not area and (code := crs.to_authority(min_confidence=60)):  # older WKT states no area
        area = CRS.from_authority(*code).area_of_use
    west, south, east, north = area.bounds if area else (-180, -80, 180, 80)
    x, y = np.meshgrid(
        np.linspace(west, east + 360 * (east < west), 9), np.linspace(south, north, 9)
    )
    x = (x + 180) % 360 - 180
    try:
        moved = to_vectors(*transformed(crs.to_wkt(), None, x, y))
    except ProjError:  # it is of another planet
        return 0
    return float(np.nan_to_num(lengths(moved - to_vectors(x, y))).max()) * EARTH_RADIUS


def _crs_of(mapping: Variable, east: Variable, north: Variable) -> Any:
    """None for a latitude and longitude with no datum to heed, which spares importing pyproj."""
    attrs, wkt = dict(mapping.attrs), _wkt_of(mapping.attrs)
    if attrs.get("grid_mapping_name") == "latitude_longitude":
        if not re.match(r'GEOG\w+\["WGS 84"', wkt) and (wkt or _DATUM_KEYS & attrs.keys()):
            with suppress(ValueError):
                return crs if (crs := parse_crs(attrs)).is_geographic else None
        return None
    crs = parse_crs(attrs)
    if wkt or not crs.is_projected:
        return crs
    # CF gives these in the coordinates' units, and pyproj reads them as metres.
    lines = {"false_easting": east, "false_northing": north}
    metres = {k: float(attrs[k]) * _factor(x, crs, attrs) for k, x in lines.items() if k in attrs}
    if any(abs(x) > _MOST_FALSE for x in metres.values()):  # they were in metres after all
        return crs
    return crs if all(attrs[k] == x for k, x in metres.items()) else parse_crs(attrs | metres)


def locate_mapped(
    east: Variable, north: Variable, given: str | Variable, dataset: Dataset
) -> Located:
    mapping = None if isinstance(given, str) else given
    crs = parse_crs(given) if isinstance(given, str) else _crs_of(given, east, north)
    if crs is None or is_plainly_geographic(crs):
        return locate_graticule(east, north, dataset)
    attrs, kinds = mapping.attrs if mapping else {}, (LONGITUDE, LATITUDE)
    (x, along), (y, down) = (
        line_of(line, dataset, _factor(line, crs, attrs), kind if crs.is_geographic else None)
        for line, kind in zip((east, north), kinds, strict=True)
    )
    name = "projected" if not crs.is_geographic else "rotated" if crs.is_derived else crs.name
    grid = Rectilinear(with_caps(y, x), x, crs.to_wkt(), name)
    uses = (*down, *along, *([mapping] if mapping else []))
    return Located(north.name, (*north.dims, *east.dims), (grid,), uses, mapping)


def _factor(line: Variable, crs: Any, mapping: Mapping[str, Any]) -> float:
    """From a coordinate's units to its system's."""
    if crs.is_geographic:
        return degrees_in(line)
    if angle := units.angle_of(line.attrs):  # a geostationary satellite's scanning angles
        if "perspective_point_height" not in mapping:
            raise ValueError(f"'{line.name}' is in {line.attrs['units']}, but its map is not")
        return float(mapping["perspective_point_height"]) * math.tau / angle.turn
    unit = crs.axis_info[0]
    if units.stated(line.attrs) in (None, unit.unit_name):
        return 1
    if not (conversion := units.conversion(line.attrs, {"units": "m"})):
        raise ValueError(f"'{line.name}' is in {line.attrs['units']}, which is not a length")
    return float(conversion.factor / unit.unit_conversion_factor)


def is_rotated(variable: Variable, dataset: Dataset) -> bool:
    place, long_name = geography.geographic(variable), str(variable.attrs.get("long_name"))
    is_said = variable.name.lower().startswith(("rlat", "rlon")) or "rotated" in long_name.lower()
    if not (place and place.is_rotated):
        return is_said and len(variable.dims) == 1
    # ICON calls each cell's true latitude `grid_latitude`, but not in CF's plain degrees.
    angle = units.angle_of(variable.attrs)
    may_be_true = angle and (angle.towards or angle.turn != 360)
    has_pole = any("grid_north_pole_latitude" in x.attrs for x in dataset.variables.values())
    return is_said or has_pole or variable.dims == (variable.name,) or not may_be_true


def locate_healpix(
    variable: Variable, mapping: Variable | None, order: str | None, dataset: Dataset
) -> Located | None:
    """By CF's grid mapping or ICON's, or by the job's word. Twelve cells have only one order."""
    attrs, dim, size = mapping.attrs if mapping else {}, variable.dims[-1], variable.shape[-1]
    nside = math.isqrt(size // 12)
    if "refinement_level" in attrs or "healpix_nside" in attrs:
        level = attrs.get("refinement_level")
        nside = int(attrs["healpix_nside"]) if level is None else 2 ** int(level)
    order = order or attrs.get("indexing_scheme") or attrs.get("healpix_order")
    is_said = "grid_mapping" in variable.attrs and "cell:" in str(
        variable.attrs.get("cell_methods")
    )
    if not (order or (size == 12 and is_said and not mapping)):
        return None
    if str(order or "nest") not in ("nest", "nested", "ring"):
        raise ValueError(f"its HEALPix cells are in the order '{order}', and not nested or ring")
    named = (
        x for x in dataset.variables.values() if x.attrs.get("standard_name") == "healpix_index"
    )
    index = next(named, None) or dataset.coordinate(dim)
    dim, pixels = index.dims[0] if index else dim, index.read().astype(np.int64) if index else None
    if dim not in variable.dims or (pixels is None and size != 12 * nside**2):
        if mapping:
            return None
        raise ValueError(f"'{dim}' has {size} cells, which is not 12 times a square")
    if pixels is not None and len(pixels) == 12 * nside**2 and (np.diff(pixels) == 1).all():
        pixels = None  # they may count from 1
    if pixels is not None and not 0 <= pixels.min() <= pixels.max() < 12 * nside**2:
        raise ValueError(f"'{dim}' does not number HEALPix cells of nside {nside}")
    grid = Healpix(nside, nested=order != "ring", pixels=pixels)
    return Located(dim, (dim,), (grid,), tuple(x for x in (mapping, index) if x), mapping, lowest=0)
