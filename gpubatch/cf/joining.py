"""Joins files end to end along the one dimension whose coordinate differs between them."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import contiguous_chunks
from gpubatch.arrays.views import ConcatenatedArray
from gpubatch.cf import times, units
from gpubatch.cf.packing import LIMIT_ATTRIBUTES, MISSING_ATTRIBUTES, PACKING_ATTRIBUTES
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.planning.blocks import block_indices, block_region


def join(files: Mapping[str, Dataset]) -> Dataset:
    (first_name, first), *others = files.items()
    if not others:
        return first
    for name, other in others:
        if odd := set(first.variables) ^ set(other.variables):
            raise ValueError(f"only one of {first_name} and {name} has '{min(odd)}'")
        for x in first.variables.values():
            if _is_another_mapping(x, other.variables[x.name]):
                raise ValueError(
                    f"{first_name} and {name} are in different coordinate systems, by their "
                    f"grid mapping '{x.name}'. Narrow the glob, or regrid each on its own."
                )
    labels = {
        dim: _labels([x.variables[dim] for x in files.values()])
        for dim in first.dims
        if first.coordinate(dim)
    }
    differing = [dim for dim, x in labels.items() if not all(np.array_equal(x[0], y) for y in x)]
    if len(differing) != 1:
        raise ValueError(
            "files are joined along the dimension whose coordinate differs, so exactly one must, "
            f"but {' and '.join(differing) or 'none'} do. Narrow the glob, or join them first."
        )
    (dim,) = differing

    names, spans = list(files), labels[dim]
    falling = any(len(span) > 1 and span[-1] < span[0] for span in spans)
    order = sorted(
        (k for k, span in enumerate(spans) if len(span)), key=lambda k: spans[k][0], reverse=falling
    )
    for before, after in itertools.pairwise(order):
        if (
            (spans[after][0] >= spans[before][-1])
            if falling
            else (spans[after][0] <= spans[before][-1])
        ):
            raise ValueError(f"{names[before]} and {names[after]} overlap along '{dim}'")
    ordered = [files[names[k]] for k in order]
    variables = {name: _join_variable(name, dim, ordered) for name in first.variables}
    return replace(ordered[0], variables=variables)


def _is_another_mapping(ours: Variable, theirs: Variable) -> bool:
    if math.prod(ours.shape) > 1 or str(ours.attrs) == str(theirs.attrs):
        return False
    from gpubatch.cf.horizontal import mappings  # slow to import, and seldom needed

    return mappings.is_mapping(ours) and not mappings.mean_the_same(ours, theirs)


def _labels(parts: list[Variable]) -> list[Array]:
    if not (
        times.is_time(parts[0]) and any(units.disagreement(parts[0].attrs, x.attrs) for x in parts)
    ):
        return [part.read() for part in parts]
    line = times.Timeline.of(*parts)
    return [line.attach(part).read() for part in parts]


def _join_variable(name: str, dim: str, files: list[Dataset]) -> Variable:
    parts = [file.variables[name] for file in files]
    first = parts[0]
    if any(x.dims != first.dims or x.sizes | {dim: 0} != first.sizes | {dim: 0} for x in parts):
        raise ValueError(f"'{name}' has other dimensions in some of the files")
    if dim not in first.dims:
        if first.dims != (name,) and not _all_equal(parts):
            raise ValueError(
                f"'{name}' differs between the files, but has no '{dim}' to join along"
            )
        return first

    if name == files[0].variables[dim].attrs.get("bounds"):
        parts = [
            _with_units_of(x, file.variables[dim]) for x, file in zip(parts, files, strict=True)
        ]
    if clashes := [clash for x in parts if (clash := units.disagreement(parts[0].attrs, x.attrs))]:
        if not times.is_time(parts[0]):
            raise ValueError(f"'{name}' states different {clashes[0]} in the files")
        return _join_times(parts, dim)

    # Each file may be packed in its own way.
    decodes = any((x.encoding, x.data.dtype) != (first.encoding, first.data.dtype) for x in parts)
    dtype = np.result_type(*(x.dtype if decodes else x.data.dtype for x in parts))
    dropped = (*PACKING_ATTRIBUTES, *MISSING_ATTRIBUTES, *LIMIT_ATTRIBUTES) if decodes else ()
    axis = first.dims.index(dim)
    starts = np.cumsum([0, *(x.shape[axis] for x in parts)])
    along = np.concatenate(
        [[0], *(x.edges[axis][1:] + at for x, at in zip(parts, starts, strict=False))]
    )
    seams = tuple(starts if k == axis else x[[0, -1]] for k, x in enumerate(first.edges))
    edges = tuple(along if k == axis else x for k, x in enumerate(first.edges))
    stored = [x.data for x in parts if x.shape[axis]]
    data = ConcatenatedArray(seams, dtype, partial(_fetch, parts, axis, decodes), edges, stored)
    attrs = {key: x for key, x in first.attrs.items() if key not in dropped}
    return replace(
        first, data=data, attrs=attrs, default_fill=None if decodes else first.default_fill
    )


def _all_equal(parts: list[Variable]) -> bool:
    first = parts[0]
    slab = contiguous_chunks(first.shape, first.data.dtype.itemsize)
    for index in block_indices(first.shape, slab):
        ours = first.read(region := block_region(first.shape, slab, index))
        if not all(np.array_equal(ours, x.read(region), first.is_numeric) for x in parts[1:]):
            return False
    return True


def _with_units_of(bounds: Variable, coordinate: Variable) -> Variable:
    inherited = {
        key: coordinate.attrs[key] for key in ("units", "calendar") if key in coordinate.attrs
    }
    return replace(bounds, attrs={**inherited, **bounds.attrs})


def _join_times(parts: list[Variable], dim: str) -> Variable:
    line = times.Timeline.of(*parts)._replace(tick=1000, origin=0)
    microseconds = np.concatenate([line.attach(x).read() for x in parts], parts[0].dims.index(dim))
    counts, counted = times.count_times(microseconds, parts[0])
    attrs = {key: x for key, x in parts[0].attrs.items() if key not in MISSING_ATTRIBUTES}
    return replace(parts[0], data=counts, default_fill=None, attrs=attrs | {"units": counted})


def _fetch(parts: list[Variable], axis: int, decodes: bool, index: Shape, region: Region) -> Array:
    part = parts[index[axis]]
    return part.read(region) if decodes else np.asarray(part.data[region])
