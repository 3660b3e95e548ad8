"""GRIB files as one data set, with cfgrib's names and dimensions."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import cfgrib
import numpy as np
from cfgrib.dataset import DATA_ATTRIBUTES_KEYS, GLOBAL_ATTRIBUTES_KEYS, HASH_KEYS

from gpubatch.cf.groups import descend
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.io.inputs.grib_messages import Fields, GribArray
from gpubatch.io.location import Location

# Fields that differ in any of these cannot be one array.
_KINDS = dict.fromkeys(("paramId", "codes", "typeOfLevel", "stepType", "dataType", "gridType"))
_KINDS |= dict.fromkeys((*DATA_ATTRIBUTES_KEYS, *GLOBAL_ATTRIBUTES_KEYS, *HASH_KEYS))
_CODES = {
    1: ("table2Version", "indicatorOfParameter"),
    2: ("discipline", "parameterCategory", "parameterNumber"),
}
_SCANNING = ("iScansNegatively", "jPointsAreConsecutive")  # cfgrib takes no notice of these
# ecCodes places the rows of these northwards from the first point, whatever a message says.
_ALWAYS_NORTHWARDS = ("lambert", "polar_stereographic", "mercator")
# The other keys describe the grid or the packing, and would not be true of an output.
_KEPT = tuple(f"GRIB_{x}" for x in ("paramId", "shortName", "typeOfLevel", "stepType", "dataType"))
# Not every kind of grid has the key uvRelativeToGrid, which is this bit of these.
_FLAGS, _ALONG_GRID = "resolutionAndComponentFlags", 8
_WIND = re.compile(r"\d*([uv])")
_ALONG_MERIDIANS = ("regular_ll", "regular_gg", "reduced_ll", "reduced_gg")


def open_grib(location: Location, group: list[str]) -> dict[str, Dataset]:
    if location.is_remote:
        raise ValueError("GRIB is read only from a disk, so download it first")
    if not (paths := location.files()):
        raise FileNotFoundError
    keys = [*cfgrib.compute_index_keys(), "codes"]
    computed = cfgrib.COMPUTED_KEYS | {"codes": (_codes, None), "level:float": (_level, None)}
    index = cfgrib.FieldsetIndex.from_fieldset(Fields(paths), keys, computed)
    return {location.path: descend(lambda _: _dataset(index), group)}


def _codes(field: Any) -> str:
    """What tells apart the parameters that ecCodes does not know, whose paramId is always 0."""
    keys = _CODES[field["edition"]] if field["paramId"] == 0 else ()
    return "_".join(str(field[f"{key}:int"]) for key in keys)


def _level(field: Any) -> Any:
    """ecCodes cuts a pressure down to whole hectopascals."""
    level = field.context["level:float"]
    if field["edition"] != 2 or field["typeOfLevel"] != "isobaricInhPa":
        return level
    digits = field["scaleFactorOfFirstFixedSurface"] + 2
    exact = float(f"{field['scaledValueOfFirstFixedSurface']}e{-digits}")
    return exact if abs(exact - level) < 1 else level  # as where the factor is missing


def _dataset(index: Any) -> Dataset:
    """Unlike cfgrib's own, it keeps the variables whose levels or times differ from the first's."""
    keys = (*_SCANNING, "jScansPositively", "alternativeRowScanning", _FLAGS)
    options = {"errors": "ignore", "read_keys": keys}
    cubes = [(cfgrib.open_from_index(x, **options), x, tags) for x, tags in _kinds_in(index)]
    # cfgrib puts the coordinates first.
    names = [list(cube.variables)[-1] for cube, _, _ in cubes]
    counts, variables, unreadable = Counter(names), dict[str, Variable](), {}
    for (cube, own, tags), name in zip(cubes, names, strict=True):
        *_, field = cube.variables.values()
        name = "_".join([name, *tags]) if counts[name] > 1 else name
        name = next(x for x in _numbered(name) if x not in variables)
        if reason := _why_unreadable(field, own):
            unreadable[name] = reason
            continue
        renamed = _add_coordinates(dict(list(cube.variables.items())[:-1]), field, variables)
        places = {at: found[0] for at, found in field.data.field_id_index.items()}
        variables[name] = Variable(
            name,
            tuple(renamed[x] for x in field.dimensions),
            GribArray(field.data.shape, field.data.geo_ndim, places),
            _field_attrs(field.attributes, renamed),
        )
    for name, reason in unreadable.items() if not variables else ():
        raise ValueError(f"'{name}' cannot be read: {reason}")
    # The history has the time of opening.
    attrs = {key: x for key, x in cubes[0][0].attributes.items() if key != "history"}
    return Dataset(variables, attrs, unreadable=unreadable)


def _kinds_in(index: Any, tags: tuple[str, ...] = ()) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """The index of each array, and what tells it from the others of its parameter."""
    if not (key := next((x for x in _KINDS if len(index[x]) > 1), None)):
        yield index, tags
        return
    for value in index[key]:
        tag = [re.sub(r"\W", "_", str(value))] * (key != "paramId")
        yield from _kinds_in(index.subindex({key: value}), (*tags, *tag))


def _why_unreadable(field: Any, index: Any) -> str | None:
    attrs, has_rows = field.attributes, field.data.geo_ndim == 2
    if (grid := attrs["GRIB_gridType"]).endswith("sh"):
        return "it is spectral, so transform it to a grid first"
    if any(attrs.get(f"GRIB_{x}") for x in _SCANNING) and (has_rows or grid == "mercator"):
        return "its points are stored westwards or by columns"
    if attrs.get("GRIB_alternativeRowScanning") and not has_rows:
        return "its rows are stored in alternate directions"
    if grid in _ALWAYS_NORTHWARDS and not attrs["GRIB_jScansPositively"]:
        return "its projection's rows are stored southwards, and ecCodes would misplace them"
    used = {found[0] for found in field.data.field_id_index.values()}
    for path, _ in (x for _, found in index.iter_index() for x in found if x not in used):
        return f"{path} has a field with the time, step, level and member of another"
    return None


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))


def _add_coordinates(
    coordinates: Mapping[str, Any], field: Any, variables: dict[str, Variable]
) -> dict[str, str]:
    """Each gets the first name that is free, or has the same values. It gives the new names."""
    sizes = {dim: n for x in variables.values() for dim, n in x.sizes.items()}
    renamed = {
        dim: next(x for x in _numbered(dim) if sizes.get(x, size) == size)
        for dim, size in zip(field.dimensions, field.data.shape, strict=True)
        if dim not in coordinates
    }
    for name, coordinate in coordinates.items():  # those of dimensions come before their users
        values = np.asarray(coordinate.data)
        attrs = {key: x for key, x in coordinate.attributes.items() if key != "stored_direction"}
        for new in _numbered(name):
            dims = tuple((renamed | {name: new})[x] for x in coordinate.dimensions)
            held = variables.setdefault(new, Variable(new, dims, values, attrs))
            if held.dims == dims and np.array_equal(held.data, values):
                renamed[name] = new
                break
    return renamed


def _field_attrs(stated: Mapping[str, Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    attrs = {
        key: x
        for key, x in stated.items()
        if (key in _KEPT or not key.startswith("GRIB_")) and x != "unknown"
    }
    attrs["coordinates"] = " ".join(renamed[x] for x in stated["coordinates"].split())
    is_turned = stated["GRIB_gridType"] not in _ALONG_MERIDIANS
    is_turned &= bool(stated.get(f"GRIB_{_FLAGS}", 0) & _ALONG_GRID)
    if is_turned and (wind := _WIND.fullmatch(stated.get("GRIB_shortName", ""))):
        attrs["standard_name"] = "x_wind" if wind[1] == "u" else "y_wind"
    return attrs
