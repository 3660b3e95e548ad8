"""TIFF, OME-TIFF and GeoTIFF files."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gpubatch.arrays.source import Source
from gpubatch.arrays.views import Stacked
from gpubatch.cf.groups import UnknownGroupError
from gpubatch.cf.spacing import even_step
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable
from gpubatch.config.values import public
from gpubatch.io.inputs.raw_array import RawArray, c_strides
from gpubatch.io.inputs.tiff_segments import GDAL_NODATA, TiffSegments, nodata_of
from gpubatch.io.location import Location

_FILES = "file"  # the dimension along which those of a glob are stacked
_DIMS = {"S": "band", "I": "page", "Q": "page"}  # any other axis keeps tifffile's letter
_COLOURS = tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR  # 8 bits, but no classes
_UNITS = {"µm": "micrometer", "um": "micrometer", "micron": "micrometer", "\\u00B5m": "micrometer"}


def open_tiff(location: Location, group: list[str]) -> dict[str, Dataset]:
    paths, images, seen = sorted(location.files(), key=_by_number), {}, set[str]()
    if not paths:
        raise FileNotFoundError
    for path in paths:
        if path not in seen:
            images[public(path)], parts = _open_image(location, path, group)
            seen |= parts
    if others := seen - set(paths):
        raise ValueError(f"its image goes on in {min(others)}; give a glob that matches every part")
    if not location.is_glob or len(images) == 1 < len(paths):
        return images
    return _together(images)


def _by_number(path: str) -> list[Any]:
    """So that 10.tif follows 9.tif."""
    return [int(x) if k % 2 else x for k, x in enumerate(re.split(r"(\d+)", path))]


@contextmanager
def _refusing_damage(path: str) -> Iterator[None]:
    """Where a chain of pages breaks off, tifffile only logs it, and goes on with those it has."""
    logger, errors, thread = logging.getLogger("tifffile"), [], threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        is_damage = record.thread == thread and record.levelno >= logging.ERROR
        errors.extend([record.getMessage()] * is_damage)
        return not is_damage

    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
        if errors:
            raise ValueError(f"{public(path)} is truncated or corrupt: {errors[0]}")


def _open_image(location: Location, path: str, group: list[str]) -> tuple[Dataset, set[str]]:
    """One series of a file, and the files that hold its pages."""
    with _refusing_damage(path), ExitStack() as stack:
        # Only by its path does tifffile find the other files of an OME-TIFF.
        file = stack.enter_context(location.filesystem()[0].open(path))
        tiff = stack.enter_context(tifffile.TiffFile(file if location.is_remote else path))
        names = [f"series_{k}" for k in range(len(tiff.series))]
        if not names:
            raise ValueError(f"{public(path)} holds no image")
        if (name := "/".join(group) or names[0]) not in names:
            raise UnknownGroupError(name, names)
        series = tiff.series[names.index(name)]
        if not group and any(x.keyframe.is_mask for x in tiff.series[1:]):
            raise ValueError(
                f"{public(path)} has a mask band, which is not read. Give the masked pixels a "
                f"nodata value instead, or set input.group to {name} to take them for data."
            )
        data, parts = _source(location, path, series)
        is_palette = series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE
        # GDAL goes on calling an image grey if it gets its colours after its pixels.
        is_palette |= tiff.is_geotiff and "ColorMap" in series.keyframe.tags
        # ImageJ stores the colours that it shows intensities in as a palette too.
        role = "label" if is_palette and not (tiff.is_imagej or tiff.is_ome) else None
        role = "plain" if series.keyframe.photometric in _COLOURS else role
        values = Variable(LONE_ARRAY, _dims(series.axes), data, role=role)
        if name == names[0] and (tiff.is_geotiff or GDAL_NODATA in series.keyframe.tags):
            from gpubatch.io.inputs.geotiff import georeferenced

            variables = georeferenced(values, nodata_of(series.keyframe), location, path)
        else:
            variables = [values]
            for dim, (step, units) in _spacings(tiff, names.index(name)).items():
                if dim in values.dims:
                    attrs = {"units": _UNITS.get(units, units)}
                    nodes = float(step) * np.arange(values.sizes[dim])
                    variables.append(Variable(dim, (dim,), nodes, attrs))
    others = tuple(x for x in names if x != name)
    return Dataset({x.name: x for x in variables}, groups=others), parts


def _source(location: Location, path: str, series: Any) -> tuple[Source, set[str]]:
    if not series.is_truncated and any(page is None for page in series):
        raise ValueError(f"some planes of {public(path)} are not there, or are in a lost file")
    paths = [path] * len(series)
    if series.is_multifile:
        paths = [str(Path(path).with_name(x.parent.filename)) for x in series]
    if series.is_multifile or series.dataoffset is None:
        return TiffSegments(location, paths, series), set(paths)
    if series.dataoffset + series.nbytes > series.parent.filehandle.size:
        raise ValueError(f"{public(path)} is truncated")
    dtype = series.dtype.newbyteorder(series.parent.byteorder)
    strides = c_strides(series.shape, dtype.itemsize)
    return RawArray(location, path, series.dataoffset, series.shape, dtype, strides), {path}


def _dims(axes: str) -> tuple[str, ...]:
    names = [_DIMS.get(letter, letter.lower()) for letter in axes]
    return tuple(f"{x}_{k}" if names.count(x) > 1 else x for k, x in enumerate(names))


def _spacings(tiff: Any, number: int) -> dict[str, tuple[Any, str]]:
    """The size of a pixel and its unit, by dimension, where OME or ImageJ states them."""
    if tiff.is_ome:
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"].get("Image", [])
        pixels = (images if isinstance(images, list) else [images])[number]["Pixels"]
        keys = {dim: f"PhysicalSize{dim.upper()}" for dim in "zyx"} | {"t": "TimeIncrement"}
        return {
            dim: (pixels[key], pixels.get(f"{key}Unit", "s" if dim == "t" else "µm"))
            for dim, key in keys.items()
            if pixels.get(key)
        }
    if (stated := tiff.imagej_metadata or {}).get("unit", "pixel") in ("pixel", "pixels"):
        return {}
    across, down = tiff.pages.first.resolution
    steps = {"z": stated.get("spacing", 1), "y": 1 / down, "x": 1 / across}
    return {dim: (x, stated.get(f"{dim}unit", stated["unit"])) for dim, x in steps.items()}


def _together(images: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Like images are stacked. Neighbouring parts of a map are left to be joined."""
    (first_name, first), *others = images.items()
    ours, is_moved = first.variables[LONE_ARRAY], False
    for name, other in others:
        theirs = other.variables[LONE_ARRAY]
        described = [
            {key: (x.dims, repr(x.attrs)) for key, x in image.variables.items()}
            for image in (first, other)
        ]
        if described[0] != described[1]:
            raise ValueError(
                f"{first_name} and {name} differ in their dimensions, units, nodata, packing or "
                "coordinate system. Narrow the glob."
            )
        lines = [x for x in first.variables.values() if x.dims and x is not ours]
        is_same = all(np.array_equal(x.read(), other.variables[x.name].read()) for x in lines)
        is_moved |= not is_same
        if is_same and (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise ValueError(
                f"{first_name} holds {ours.data.dtype} of shape {ours.shape}, but {name} holds "
                f"{theirs.data.dtype} of shape {theirs.shape}. Narrow the glob."
            )
    if is_moved:
        _check_edge_to_edge(images)
        return dict(images)
    data = Stacked([x.variables[LONE_ARRAY].data for x in images.values()])
    values = replace(ours, dims=(_FILES, *ours.dims), data=data)
    return {first_name: replace(first, variables={**first.variables, LONE_ARRAY: values})}


def _check_edge_to_edge(images: Mapping[str, Dataset]) -> None:
    """A gap between maps would be interpolated across as if it were one wide pixel."""
    for dim in "yx":
        lines = [x.read() for image in images.values() if (x := image.coordinate(dim))]
        if lines and len(nodes := np.unique(np.concatenate(lines))) > 1 and not even_step(nodes):
            raise ValueError(
                f"the images do not lie edge to edge along '{dim}' with pixels of one size. "
                "Narrow the glob, or make a mosaic of them first."
            )
