"""What CF attributes say about a variable, and which of them survive interpolation."""

import re
from collections.abc import Mapping
from typing import Any

from gpubatch.arrays.encoding import Encoding
from gpubatch.cf.packing import LIMIT_ATTRIBUTES, MISSING_ATTRIBUTES, PACKING_ATTRIBUTES
from gpubatch.cf.variable import Dataset, Variable

_RANGES = ("actual_range", "unpacked_valid_range", *LIMIT_ATTRIBUTES)
_BOUNDS = ("bounds", "climatology")
_FLAGS = ("flag_values", "flag_masks", "flag_meanings")
CAM_TERMS = {"a": "A_var", "b": "B_var", "ps": "PS_var", "p0": "P0_var"}
FORMULA_ATTRIBUTES = ("formula_terms", *CAM_TERMS.values())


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
        for key in ("coordinates", *FORMULA_ATTRIBUTES)
    ]
    return {*dataset.dims, *bounds_variables(dataset), *" ".join(listed).split()}


def pairs_in(attrs: Mapping[str, Any], key: str) -> dict[str, str]:
    """An attribute of the form `area: cell_area volume: cell_volume`."""
    return dict(re.findall(r"(\w+)\s*:\s*(\S+)", str(attrs.get(key, ""))))


def counts_time(attrs: Mapping[str, Any]) -> bool:
    return bool(re.match(r"(day|hour|minute|\w*second)s( since .*)?$", str(attrs.get("units"))))


def lasting_attrs(attrs: Mapping[str, Any], *, blended: bool = False) -> dict[str, Any]:
    """The attributes that still hold of decoded values on a new grid."""
    dropped = [*PACKING_ATTRIBUTES, *MISSING_ATTRIBUTES, *_RANGES, *_BOUNDS, *FORMULA_ATTRIBUTES]
    dropped += [*_FLAGS, "dtype"] if blended else []
    return {key: value for key, value in attrs.items() if key not in dropped}


def computed_attrs(
    attrs: Mapping[str, Any], encoding: Encoding, *, blended: bool
) -> dict[str, Any]:
    """Those that last, with the markers of an operator's output."""
    found = lasting_attrs(attrs, blended=blended)
    if markers := list(map(int, encoding.missing)):
        found["_FillValue"] = markers[0]
        if others := sorted(set(markers) - {markers[0]}):
            found["missing_value"] = others
    return found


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
