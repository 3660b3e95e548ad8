"""What follows from an input that is OME-Zarr: its background, and an output that is one too."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpubatch.cf import units
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.contents import Contents
from gpubatch.cf.pyramid import coarser, halvings
from gpubatch.cf.spacing import even_step
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable
from gpubatch.config.schema import Job
from gpubatch.errors import JobRefusedError


class _NoImageError(Exception):
    """Why OME-Zarr cannot describe an output."""


def transformations(scale: Any, translation: Any) -> list[dict[str, Any]]:
    parts = {"scale": scale, "translation": translation}
    return [{"type": kind, kind: x.tolist()} for kind, x in parts.items()]


def with_background(job: Job, source: Dataset) -> tuple[Job, list[Conclusion]]:
    """Off an image's grid is 0, unless the job says otherwise."""
    if source.image_path is None or "off_grid" in job.model_fields_set:
        return job, []
    job = job.model_copy(update={"off_grid": 0.0})
    job.model_fields_set.discard("off_grid")  # so that missing the image wholly is still refused
    return job, [Conclusion(LONE_ARRAY, "background", "is an image, so off the grid is 0")]


def as_ome(job: Job, contents: Contents) -> Contents:
    """With the metadata of OME-Zarr 0.5 and any coarser levels, if the input is an image."""
    try:
        if contents.source.image_path is None:
            raise _NoImageError("the input is not OME-Zarr")
        return _described(job, contents)
    except _NoImageError as reason:
        if job.output.levels > 1:
            raise JobRefusedError(f"output.levels needs an OME-Zarr output, but {reason}") from None
        if contents.source.image_path is None:
            return contents
        plain = "NetCDF" if job.output.is_netcdf else "Zarr"
        said = Conclusion(LONE_ARRAY, "not OME", f"is written as plain {plain}, since {reason}")
        return replace(contents, conclusions=[*contents.conclusions, said])


def _described(job: Job, contents: Contents) -> Contents:
    if job.output.is_netcdf:
        raise _NoImageError("the path ends in .nc")
    if job.output.zarr_format != 3:
        raise _NoImageError("OME-Zarr 0.5 needs zarr_format 3")
    stated, field = contents.source.attrs["ome"], contents.fields[0]
    (multiscale,) = stated["multiscales"]
    scales = multiscale["datasets"][0]["coordinateTransformations"][0]["scale"]
    given = {x["name"]: (x, scale) for x, scale in zip(multiscale["axes"], scales, strict=True)}
    for axis in contents.axes:  # a lone pixel has no step, but may have a width
        if axis.position_bounds is not None and len(axis.position_bounds) == 1:
            given[axis.dim] = given[axis.dim][0], float(np.ptp(axis.position_bounds))
    if field.dims != tuple(dim for dim in given if dim in field.dims):
        raise _NoImageError(f"its dimensions, {', '.join(field.dims)}, are not the image's")
    copied = {x.name: x for x in contents.copied}
    axes, scale, start = zip(*(_line(*given[x], copied.get(x)) for x in field.dims), strict=True)
    space = [x["name"] for x in axes if x.get("type") == "space"]
    if not 2 <= len(space) <= 3:
        raise _NoImageError("an image has two or three axes in space")
    if job.output.levels > (
        most := max(field.shape[field.dims.index(x)] for x in space).bit_length()
    ):
        raise JobRefusedError(f"output.levels: the output is one pixel at {most} levels")

    fields, datasets = [], []
    for level in range(job.output.levels):
        factors = halvings(field, space, level)
        fields.append(coarser(field, factors, level, job) if level else field)
        wider = np.array([factors.get(dim, 1) for dim in field.dims])
        steps = transformations(wider * scale, start + (wider - 1) / 2 * scale)
        datasets.append({"path": fields[-1].name, "coordinateTransformations": steps})
    name = {"name": multiscale["name"]} if multiscale["name"] else {}
    ome: dict[str, Any] = {
        "version": "0.5",
        "multiscales": [{**name, "axes": list(axes), "datasets": datasets}],
    }
    changed = {*job.input.select, *(x.dim for x in contents.axes)}
    if "omero" in stated and not any(given[x][0].get("type") == "channel" for x in changed):
        # Its default view names planes that may be gone.
        ome["omero"] = {key: x for key, x in stated["omero"].items() if key != "rdefs"}
    if "image-label" in stated:
        ome["image-label"] = {k: x for k, x in stated["image-label"].items() if k != "source"}
    attrs = {key: x for key, x in contents.attrs.items() if key != "omero"}
    return replace(contents, fields=fields, attrs=attrs | {"ome": ome})


def _line(
    axis: Mapping[str, Any], scale: float, coordinate: Variable | None
) -> tuple[dict[str, Any], float, float]:
    """An axis of the output, its scale and its translation. `scale` is the input's."""
    axis = dict(axis)
    if axis.get("type") == "channel":
        return axis, 1, 0
    if coordinate is None or coordinate.dims != (axis["name"],) or not coordinate.is_numeric:
        raise _NoImageError(f"it has no one coordinate along '{axis['name']}'")
    nodes = coordinate.read().astype(float)
    conversion = units.conversion(coordinate.attrs, {"units": axis.get("unit", "")})
    if conversion and units.stated(coordinate.attrs):
        nodes = nodes * conversion.factor
    else:
        axis.pop("unit", None)
    if (scale := even_step(nodes) if len(nodes) > 1 else scale) <= 0:
        raise _NoImageError(f"'{axis['name']}' does not rise in even steps")
    return axis, float(scale), float(nodes[0])
