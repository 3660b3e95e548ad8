"""Decides what the output holds: what is interpolated, what is copied and what is left out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpubatch.cf import conventions
from gpubatch.cf.axes import Opener, ResolvedAxis, resolve_axes
from gpubatch.cf.coordinates import new_coordinates
from gpubatch.cf.fields import Field, resolve_field
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import Operation
from gpubatch.errors import JobRefusedError
from gpubatch.formulas.methods import METHODS
from gpubatch.formulas.spec import Method

MAX_COPIED_BYTES = 16 * 2**20
_MOST_INSPECTED_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Contents:
    source: Dataset
    axes: list[ResolvedAxis]
    fields: list[Field]
    copied: list[Variable]  # as stored; new coordinates among them
    attrs: Mapping[str, Any]
    left_out: dict[str, str]  # with the reason for each


def resolve_contents(
    operation: Operation,
    source: Dataset,
    opener: Opener,
    variables: list[str] | None = None,
    most_copied: float = MAX_COPIED_BYTES,
) -> Contents:
    axes = resolve_axes(operation, source, opener)
    chosen, skips = _choose(operation, variables, source, axes), operation.missing == "skip"
    known: dict[Any, Any] = {}
    fields = [resolve_field(x, _methods(operation, x, axes), source, skips, known) for x in chosen]
    sizes = _common_sizes(fields)
    coordinates = new_coordinates(axes, fields, source)
    for dim in sizes.keys() & source.variables.keys():
        if not source.variables[dim].dims:
            raise JobRefusedError(
                f"the positions run along '{dim}', but the input has only one '{dim}'"
            )

    copied, left_out = dict(coordinates), dict.fromkeys(source.groups, "it is a subgroup")
    for name, variable in source.variables.items():
        if variable in chosen or name in coordinates:
            continue
        if reason := _why_not_copied(variable, axes, sizes, source, most_copied):
            left_out[name] = _why_not_interpolated(variable, source, axes) or reason
        else:
            copied[name] = variable
            sizes |= variable.sizes

    present = {*copied, *(field.name for field in fields)}
    bounds = conventions.bounds_variables(Dataset(coordinates))
    auxiliary = [
        name for name, x in coordinates.items() if x.dims != (name,) and name not in bounds
    ]
    return Contents(
        source,
        axes,
        [
            replace(f, attrs=conventions.with_coordinates(f.attrs, present, auxiliary))
            for f in fields
        ],
        [
            replace(v, attrs=conventions.with_coordinates(v.attrs, present, []))
            for v in copied.values()
        ],
        conventions.with_coordinates(source.attrs, present, []),
        left_out,
    )


def _choose(
    job: Operation, names: list[str] | None, source: Dataset, axes: list[ResolvedAxis]
) -> list[Variable]:
    for name in job.method if isinstance(job.method, dict) else ():
        source.require(name, "method")
    if names is None:
        variables = source.variables.values()
        if chosen := [v for v in variables if not _why_not_interpolated(v, source, axes)]:
            return chosen
        dims = " and ".join(axis.dim for axis in axes)
        raise JobRefusedError(f"the input has no numeric variable to interpolate along {dims}")
    chosen = [source.require(name, "input.variables") for name in dict.fromkeys(names)]
    for variable in chosen:
        if reason := _why_unfit(variable, axes):
            raise JobRefusedError(
                f"input.variables: cannot interpolate '{variable.name}': {reason}"
            )
    return chosen


def _why_unfit(variable: Variable, axes: list[ResolvedAxis]) -> str | None:
    if lacking := [dim for axis in axes for dim in axis.needs if dim not in variable.dims]:
        return f"it lacks the dimension '{lacking[0]}'"
    return None if variable.is_numeric else "it is not numeric"


def _why_not_interpolated(v: Variable, source: Dataset, axes: list[ResolvedAxis]) -> str | None:
    if any(v in axis.uses for axis in axes):
        return "it holds an axis's nodes or positions"
    if v.name in conventions.bounds_variables(source):
        return "it holds the old cells' bounds"
    return _why_unfit(v, axes) or ("it is a longitude that may jump" if _may_jump(v) else None)


def _may_jump(variable: Variable) -> bool:
    """Blending 179 and -179 would give 0."""
    if not conventions.is_longitude(variable.attrs):
        return False
    if variable.nbytes > _MOST_INSPECTED_BYTES or hasattr(variable.data, "dask"):
        return True
    degrees = variable.read().astype(float)
    return any((abs(np.diff(degrees, axis=k)) > 180).any() for k in range(degrees.ndim))


def _why_not_copied(
    variable: Variable,
    axes: list[ResolvedAxis],
    sizes: dict[str, int],
    source: Dataset,
    most: float,
) -> str | None:
    if any(axis.dim in variable.dims for axis in axes):
        return "it is not in input.variables"
    if any(sizes.get(dim, size) != size for dim, size in variable.sizes.items()):
        return "its dimensions have other sizes in the output"
    describes = variable.dims == (variable.name,) or variable.name in conventions.bounds_variables(
        source
    )
    return "it is too large to copy" if variable.nbytes > most and not describes else None


def _methods(
    job: Operation, values: Variable, axes: list[ResolvedAxis]
) -> dict[ResolvedAxis, Method]:
    """A mapping by variable outranks an axis's own method, and that outranks the job's."""
    if isinstance(job.method, dict) and values.name in job.method:
        return dict.fromkeys(axes, METHODS[job.method[values.name]])
    general = "linear" if isinstance(job.method, dict) else job.method
    methods = {axis: METHODS[axis.method or general] for axis in axes}
    if conventions.is_categorical(values):
        return {axis: x if x.copies_bits else METHODS["nearest"] for axis, x in methods.items()}
    return methods


def _common_sizes(fields: list[Field]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for field in fields:
        for dim, size in zip(field.dims, field.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise JobRefusedError(
                    f"'{dim}' has size {size} in '{field.name}' but {sizes[dim]} in another "
                    "variable. Choose ones that agree with input.variables."
                )
    return sizes
