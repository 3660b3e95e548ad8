"""What CF attributes say about a variable, and which of them survive interpolation."""

import re
from collections.abc import Mapping
from typing import Any

from gpubatch.cf.packing import MISSING_ATTRIBUTES, PACKING_ATTRIBUTES
from gpubatch.cf.variable import Dataset, Variable

_RANGES = ("actual_range", "valid_range", "valid_min", "valid_max")
_BOUNDS = ("bounds", "climatology")
_FLAGS = ("flag_values", "flag_masks", "flag_meanings")
_EAST = ("degrees_east", "degree_east", "degrees_E", "degree_E", "degreesE", "degreeE")
_NORTH = ("degrees_north", "degree_north", "degrees_N", "degree_N", "degreesN", "degreeN")
_SYNONYMS = {
    **dict.fromkeys(_EAST, "degrees east"),
    **dict.fromkeys(_NORTH, "degrees north"),
    "degree": "degrees",
    **dict.fromkeys(("mb", "mbar", "millibar", "millibars"), "hPa"),
    **dict.fromkeys(("meter", "meters", "metre", "metres"), "m"),
    **dict.fromkeys(("gregorian", "proleptic_gregorian"), "standard"),
}


def is_longitude(attrs: Mapping[str, Any]) -> bool:
    return attrs.get("units") in _EAST or attrs.get("standard_name") == "longitude"


def is_latitude(attrs: Mapping[str, Any]) -> bool:
    """Of the Earth, or of a grid with a rotated pole."""
    named = attrs.get("standard_name") in ("latitude", "grid_latitude")
    return named or bool(re.fullmatch(r"(?i)degrees?[_ ]?n(orth)?", str(attrs.get("units"))))


def is_categorical(variable: Variable) -> bool:
    is_boolean = variable.data.dtype.kind == "b" or variable.attrs.get("dtype") == "bool"
    return is_boolean or any(key in variable.attrs for key in _FLAGS)


def bounds_variables(dataset: Dataset) -> set[str]:
    variables = dataset.variables.values()
    return {str(v.attrs[key]) for v in variables for key in _BOUNDS if key in v.attrs}


def describing_variables(dataset: Dataset) -> set[str]:
    """Coordinates, their bounds and the terms of their formulas."""
    listed = [
        str(v.attrs.get(key, ""))
        for v in dataset.variables.values()
        for key in ("coordinates", "formula_terms")
    ]
    return {*dataset.dims, *bounds_variables(dataset), *" ".join(listed).split()}


def counts_time(attrs: Mapping[str, Any]) -> bool:
    return bool(re.match(r"(day|hour|minute|\w*second)s( since .*)?$", str(attrs.get("units"))))


def disagreement(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """How two coordinates' stated units or calendars differ, if they do."""
    for key in ("units", "calendar"):
        if first.get(key) and second.get(key):
            a, b = (str(attrs[key]).strip() for attrs in (first, second))
            plainer, fuller = sorted((_SYNONYMS.get(x, x) for x in (a, b)), key=len)
            if plainer != fuller and not (plainer == "degrees" and fuller.startswith("degrees ")):
                return f"{key} '{a}' and '{b}'"
    return None


def lasting_attrs(attrs: Mapping[str, Any], *, blended: bool = False) -> dict[str, Any]:
    """The attributes that still hold of decoded values on a new grid."""
    dropped = [*PACKING_ATTRIBUTES, *MISSING_ATTRIBUTES, *_RANGES, *_BOUNDS, "formula_terms"]
    dropped += [*_FLAGS, "dtype"] if blended else []
    return {key: value for key, value in attrs.items() if key not in dropped}


def units_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """What bounds inherit from their coordinate."""
    return {key: attrs[key] for key in ("units", "calendar") if key in attrs}


def without_bounds(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attrs.items() if key not in _BOUNDS}


def with_coordinates(
    attrs: Mapping[str, Any], present: set[str], added: list[str]
) -> dict[str, Any]:
    """Attributes whose `coordinates` lists only variables that the output has."""
    kept = [name for name in str(attrs.get("coordinates", "")).split() if name in present]
    others = {key: value for key, value in attrs.items() if key != "coordinates"}
    names = " ".join(dict.fromkeys([*kept, *added]))
    return {**others, "coordinates": names} if names else others
