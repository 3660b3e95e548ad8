"""Decides what the output holds: what is interpolated, what is copied and what is left out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpubatch.cf import conventions, metadata, roles, times
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.axis_resolution import resolve_axes
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.coordinates import new_coordinates
from gpubatch.cf.fields import Field, resolve_field
from gpubatch.cf.masking import without_idle_fill
from gpubatch.cf.nodes import Opener
from gpubatch.cf.selection import without_halos
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import Operation
from gpubatch.errors import JobRefusedError

MAX_COPIED_BYTES = 16 * 2**20
NODES, BOUNDS = "it holds an axis's nodes or positions", "it holds the old cells' bounds"


@dataclass(frozen=True)
class Contents:
    source: Dataset
    axes: list[ResolvedAxis]
    fields: list[Field]
    copied: list[Variable]  # as stored; new coordinates among them
    attrs: Mapping[str, Any]
    left_out: dict[str, str]  # with the reason for each
    conclusions: list[Conclusion]


def resolve_contents(
    operation: Operation,
    source: Dataset,
    opener: Opener,
    variables: list[str] | None = None,
    most_copied: float = MAX_COPIED_BYTES,
    leaves_gaps: Callable[[Field], bool] = lambda _field: True,
) -> Contents:
    """`leaves_gaps` says whether some output would be missing even if no value were."""
    source, concluded = without_halos(source, operation.axes)
    axes = resolve_axes(operation, source, opener)
    concluded += [x for axis in axes for x in axis.conclusions]
    chosen, reasons = _choose(operation, variables, source, axes)
    fields, known = list[Field](), dict[Any, Any]()
    for values, (methods, treatment, drawn) in chosen.items():
        values = values if values.is_numeric else times.as_counts(values)
        field = resolve_field(values, methods, source, treatment, known)
        if field.operator.dtype.kind in "iu":
            values = _with_fill_if_needed(field, source, leaves_gaps)
            field = resolve_field(values, methods, source, treatment, known)
        fields.append(field)
        concluded += [*drawn, *_how_decoded(values)]

    sizes = _common_sizes(fields)
    coordinates = new_coordinates(axes, fields, source)
    for dim in sizes.keys() & source.variables.keys():
        if not source.variables[dim].dims:
            raise JobRefusedError(
                f"the positions run along '{dim}', but the input has only one '{dim}'"
            )
    copied, left_out = dict(coordinates), dict.fromkeys(source.groups, "it is another group")
    for name, variable in source.variables.items():
        if variable in chosen or name in coordinates:
            continue
        if reason := _why_not_copied(variable, axes, sizes, source, most_copied):
            left_out[name] = reasons.get(name, reason)
        else:
            copied[name] = variable
            sizes |= variable.sizes
    fields, kept = metadata.with_true_mappings(fields, copied, axes, source)
    left_out |= dict.fromkeys(copied.keys() - kept.keys(), "it is the old grid's mapping")

    present = {*kept, *(field.name for field in fields)}
    bounds = conventions.bounds_variables(Dataset(coordinates))
    added = [name for name, x in coordinates.items() if x.dims != (name,) and name not in bounds]
    added += kept.keys() - copied.keys()

    def true_of(field: Field) -> Field:
        attrs = metadata.with_true_measures(field.attrs, axes, source, present)
        attrs = metadata.true_attrs(attrs, axes)
        return replace(field, attrs=conventions.with_coordinates(attrs, present, added))

    attrs = metadata.with_history(metadata.true_attrs(source.attrs, axes), fields)
    return Contents(
        source,
        axes,
        list(map(true_of, fields)),
        [_naming_only(x, present) for x in kept.values()],
        conventions.with_coordinates(attrs, present, []),
        {**left_out, **source.unreadable},
        concluded,
    )


def _naming_only(variable: Variable, present: set[str]) -> Variable:
    if "coordinates" not in variable.attrs:
        return variable
    return replace(variable, attrs=conventions.with_coordinates(variable.attrs, present, []))


def _choose(
    job: Operation, names: list[str] | None, source: Dataset, axes: list[ResolvedAxis]
) -> tuple[dict[Variable, roles.Handling], dict[str, str]]:
    """The variables to interpolate, and why each of the others cannot be."""
    for name in job.method if isinstance(job.method, dict) else ():
        source.require(name, "method")
    named = [source.require(name, "input.variables") for name in names or ()]
    chosen, reasons, bounds = {}, dict[str, str](), conventions.bounds_variables(source)
    hints = [f"input.group may name one of {', '.join(source.groups)}"] if source.groups else []
    for name, x in source.variables.items():
        reason = _why_unfit(x, axes)
        if x not in named:
            reason = (
                NODES if any(x in y.uses for y in axes) else BOUNDS if name in bounds else reason
            )
        if not reason and (x in named or not named):
            handling = roles.handling_of(job, x, axes, source)
            if reason := roles.why_not_divisible(x, handling, source):
                hints.append(f"'{name}' is left out, since {reason}")
            else:
                chosen[x] = handling
        if reason and x in named:
            raise JobRefusedError(f"input.variables: cannot interpolate '{name}': {reason}")
        reasons |= {name: reason} if reason else {}
    if not chosen:
        dims = " and ".join(axis.dim for axis in axes)
        problem = f"the input has no numeric variable to interpolate along {dims}"
        raise JobRefusedError("; ".join([problem, *hints]))
    return {x: chosen[x] for x in named or chosen}, reasons


def _with_fill_if_needed(
    field: Field, source: Dataset, leaves_gaps: Callable[[Field], bool]
) -> Variable:
    """The values of a field that copies integers."""
    values = field.values
    if values.default_fill is not None:
        return values if leaves_gaps(field) else without_idle_fill(values)
    lacks_fill = not field.encoding.missing and roles.is_map_of_classes(values, source)
    return roles.with_spare_fill(values) if lacks_fill and leaves_gaps(field) else values


def _how_decoded(values: Variable) -> list[Conclusion]:
    encoding, found = values.encoding, []
    if encoding.limits:
        ends = sorted(float(x) * encoding.scale + encoding.offset for x in encoding.limits)
        text = f"is missing outside its valid range, {ends[0]:g} to {ends[1]:g}"
        found.append(Conclusion(values.name, "limits", text, alters=False))
    if encoding.floating.itemsize > 4 >= 2 * encoding.stored.itemsize:
        text = "is unpacked to float64, since float32 would lose its steps"
        found.append(Conclusion(values.name, "float64", text))
    return found


def _why_unfit(variable: Variable, axes: list[ResolvedAxis]) -> str | None:
    if lacking := [dim for axis in axes for dim in axis.needs if dim not in variable.dims]:
        return f"it lacks the dimension '{lacking[0]}'"
    is_decoded_time = variable.data.dtype.kind in "MmO" and times.is_time(variable)
    return None if variable.is_numeric or is_decoded_time else "it is not numeric"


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
