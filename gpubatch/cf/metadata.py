"""Rewrites or drops the attributes that describe the old grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpubatch.cf import cell_methods, conventions, geography
from gpubatch.cf.axes import AxisKind, ResolvedAxis
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Dataset, Variable

# By the start of an attribute's name.
_OF_ANY_GRID = ("multiscales", "tracking_id")
_OF_THE_MAP = (
    *("grid_label", "nominal_resolution", "spatial_resolution", "GeoTransform", "spatial:"),
    *("geospatial_lat", "geospatial_lon", "geospatial_bounds", "proj:transform", "proj:shape"),
)
_OF_A_RASTER = ("res", "transform", "grid", "resolution")  # by the whole name, as the next are
_OF_THE_PROJECTION = ("crs", "crs_wkt", "spatial_ref", "proj:code", "proj:epsg", "proj:wkt2")
_OF_A_MESH = (
    *("mesh", "location", "stagger", "grid_mapping_name", "CDI_grid_type", "grid_type"),
    *("number_of_grid_in_reference", "number_of_grid_used", "uuidOfHGrid", "grid_file_uri"),
    *("MAP_PROJ", "DX", "DY"),
)
_OF_TIMES = ("frequency", "time_coverage_")
_OF_LEVELS = ("geospatial_vertical",)
_EVEN = 1e-4  # of a step


def true_attrs(attrs: Mapping[str, Any], axes: Sequence[AxisKind]) -> dict[str, Any]:
    """Of a data set or a variable."""
    starts, names = list(_OF_ANY_GRID), list[str]()
    for axis in axes if attrs else ():
        if cell_methods.is_horizontal(axis):
            starts, names = [*starts, *_OF_THE_MAP], [*names, *_OF_A_RASTER]
            if not isinstance(axis, ResolvedAxis):
                names += _OF_A_MESH
            if not isinstance(axis, ResolvedAxis) or len(axis.labels.dims) > 1:
                names += _OF_THE_PROJECTION
        else:
            starts += _OF_TIMES if cell_methods.is_temporal(axis) else _OF_LEVELS
    kept = {k: x for k, x in attrs.items() if not (k in names or str(k).startswith(tuple(starts)))}
    if isinstance(ome := kept.get("ome"), Mapping) and "multiscales" in ome:
        del kept["ome"]
    return kept


def with_history(attrs: Mapping[str, Any], fields: Sequence[Field]) -> dict[str, Any]:
    """The line has no date, so that a job's output is the same whenever it runs."""
    steps = [x for field in fields for x in field.steps]
    done = [f"{x.operator.method} along {', '.join(y.dim for y in x.axes)}" for x in steps]
    done += [f"{y.method} onto {y.target.description}" for x in fields if (y := x.regrid)]
    line, earlier = f"gpubatch: {'; '.join(dict.fromkeys(done))}", attrs.get("history")
    if isinstance(earlier, list):
        return {**attrs, "history": [*earlier, line]}
    return {**attrs, "history": f"{str(earlier).rstrip()}\n{line}" if earlier else line}


def with_true_measures(
    attrs: Mapping[str, Any], axes: Sequence[ResolvedAxis], source: Dataset, present: set[str]
) -> dict[str, Any]:
    """One in another file stays true unless an axis is in space."""
    if "cell_measures" not in attrs:
        return dict(attrs)
    in_space = not all(map(cell_methods.is_temporal, axes))
    pairs = conventions.pairs_in(attrs, "cell_measures").items()
    kept = [
        f"{k}: {x}" for k, x in pairs if x in present or not (in_space or x in source.variables)
    ]
    others = {key: x for key, x in attrs.items() if key != "cell_measures"}
    return {**attrs, "cell_measures": " ".join(kept)} if kept else others


def with_true_mappings(
    fields: list[Field], copied: dict[str, Variable], axes: Sequence[ResolvedAxis], source: Dataset
) -> tuple[list[Field], dict[str, Variable]]:
    """Positions bring their own grid mapping. Without one, a warp has none, and a grid its old."""
    if not (moved := [axis for axis in axes if cell_methods.is_horizontal(axis)]):
        return fields, copied
    found = (_mappings_of(x.labels, x.source_dataset) for x in moved if x.source_dataset)
    brought = next((x for x in found if x), [])[:1]
    old = {x.name: x for field in fields for x in _mappings_of(field.values, source)}
    kept = list(old.values())
    if brought or any(len(axis.labels.dims) > 1 for axis in moved):
        kept = brought
        named = {"grid_mapping": brought[0].name} if brought else {}

        def renamed(attrs: Mapping[str, Any]) -> dict[str, Any]:
            return {key: x for key, x in attrs.items() if key != "grid_mapping"} | named

        fields = [replace(x, attrs=renamed(x.attrs)) for x in fields]
        copied = {name: x for name, x in copied.items() if name not in old}
    for mapping in (x for x in kept if x.name in copied or x in brought):
        attrs = {key: x for key, x in mapping.attrs.items() if key != "GeoTransform"}
        if "GeoTransform" in mapping.attrs:
            attrs |= _geotransform(fields[0], copied)
        copied = {**copied, mapping.name: replace(mapping, attrs=attrs)}
    return fields, copied


def _mappings_of(variable: Variable, dataset: Dataset | None) -> list[Variable]:
    """rioxarray may list one only among the coordinates."""
    if not (held := dataset.variables if dataset and variable.attrs else {}):
        return []
    named = str(variable.attrs.get("grid_mapping", "")).replace(":", " ").split()
    listed = [held[x] for x in str(variable.attrs.get("coordinates", "")).split() if x in held]
    marks = {"grid_mapping_name", "crs_wkt", "spatial_ref"}
    found = [held[x] for x in named if x in held and held[x].dims != (x,)]
    return found or [x for x in listed if not x.dims and marks & set(x.attrs)]


def _geotransform(field: Field, coordinates: Mapping[str, Variable]) -> dict[str, str]:
    """GDAL's, of the outer corner and the steps, if the grid is even."""
    lines = [x for dim in field.dims if (x := coordinates.get(dim)) and x.dims == (dim,)]
    found = [[x for x in lines if _runs_along(x) == letter] for letter in "XY"]
    if not all(found):
        found = [[x for x in lines if x.name == dim] for dim in field.dims[:-3:-1]]
    parts = []
    for line, *_ in found if len(found) == 2 and all(found) else ():
        centres = line.read().astype(float) if line.is_numeric else np.zeros(0)
        step = (centres[-1] - centres[0]) / (len(centres) - 1) if len(centres) > 1 else 0
        if step and np.allclose(np.diff(centres), step, rtol=_EVEN, atol=0):
            parts.append((float(centres[0] - step / 2), float(step)))
    if len(parts) < 2:
        return {}
    (west, width), (north, height) = parts
    return {"GeoTransform": " ".join(map(str, (west, width, 0.0, north, 0.0, height)))}


def _runs_along(coordinate: Variable) -> str | None:
    names = (coordinate.attrs.get("axis"), coordinate.name.upper(), geography.kind_of(coordinate))
    letters = {"X": "X", "Y": "Y", geography.LONGITUDE: "X", geography.LATITUDE: "Y"}
    return next((letters[x] for x in names if x in letters), None)
