"""OME-Zarr 0.4 and 0.5: one level of an image, with its axes as dimensions and coordinates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpubatch.cf.ome import transformations
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable
from gpubatch.io.inputs.levels import check_level

_OWN_KEYS = ("multiscales", "omero", "image-label")  # which 0.4 has at the top, and 0.5 in `ome`


def as_image(group: Dataset, level: int, open_array: Callable[[str], Variable]) -> Dataset:
    """The image that a group describes, or else the group. Its metadata takes the form of 0.5."""
    stated = group.attrs.get("ome", group.attrs)
    if not (multiscale := _multiscale(stated)):
        check_level(level, 1)
        return group
    if (version := str(stated.get("version", multiscale.get("version", "0.4")))) not in (
        "0.4",
        "0.5",
    ):
        raise ValueError(f"it is OME-Zarr {version}, and only 0.4 and 0.5 are read as images")
    levels, axes = multiscale["datasets"], multiscale["axes"]
    check_level(level, len(levels))
    array, dims = open_array(path := levels[level]["path"]), tuple(x["name"] for x in axes)
    if len(array.dims) != len(dims):
        raise ValueError(f"its metadata names {len(dims)} axes, but '{path}' has {len(array.dims)}")
    scale, translation = _placement(len(dims), levels[level], multiscale)
    # Zarr's fill value is an image's background, and never means missing.
    attrs = {k: x for k, x in array.attrs.items() if k != "_FillValue" or k in _attrs_of(array)}
    role = "label" if "image-label" in stated else None
    variables = {LONE_ARRAY: Variable(LONE_ARRAY, dims, array.data, attrs, role=role)}
    for axis, size, step, start in zip(axes, array.shape, scale, translation, strict=True):
        if axis.get("type") != "channel":
            dim, units = axis["name"], {"units": axis["unit"]} if axis.get("unit") else {}
            variables[dim] = Variable(dim, (dim,), start + step * np.arange(size), units)

    own = {"path": path, "coordinateTransformations": transformations(scale, translation)}
    ome = {key: stated[key] for key in _OWN_KEYS if key in stated}
    ome["multiscales"] = [{"name": multiscale.get("name"), "axes": axes, "datasets": [own]}]
    attrs = {key: x for key, x in group.attrs.items() if key not in _OWN_KEYS} | {"ome": ome}
    groups = tuple(set(group.groups) - {x["path"].partition("/")[0] for x in levels})
    return replace(
        group, variables=variables, attrs=attrs, groups=tuple(sorted(groups)), image_path=path
    )


def _attrs_of(array: Variable) -> Any:
    return getattr(array.data, "array", array.data).attrs


def _multiscale(stated: Any) -> Any:
    """The first, if it has named axes. Pyramids of maps use the same key for something else."""
    found = stated.get("multiscales") if isinstance(stated, Mapping) else None
    first = found[0] if found and isinstance(found, list) else None
    axes = first.get("axes") if isinstance(first, Mapping) and "datasets" in first else None
    return first if axes and all(isinstance(x, Mapping) for x in axes) else None


def _placement(rank: int, *owners: Mapping[str, Any]) -> tuple[Any, Any]:
    """The scale and the translation that these owners' transformations come to, in turn."""
    scale, translation = np.ones(rank), np.zeros(rank)
    for each in (x for owner in owners for x in owner.get("coordinateTransformations") or ()):
        if (kind := each["type"]) == "identity":
            continue
        if kind not in ("scale", "translation") or np.shape(each.get(kind)) != (rank,):
            raise ValueError(f"its transformation {each} is no scale or translation of {rank} axes")
        if kind == "scale":
            scale, translation = scale * each[kind], translation * each[kind]
        else:
            translation = translation + each[kind]
    return scale, translation
