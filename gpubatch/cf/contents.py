"""Decides what the output holds: what is interpolated, what is copied and what is left out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from gpubatch.cf import conventions, metadata, roles, times
from gpubatch.cf.axes import AxisKind, ResolvedAxis
from gpubatch.cf.axis_resolution import resolve_axes
from gpubatch.cf.choosing import OLD_GRID, choose
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.coordinates import new_coordinates
from gpubatch.cf.fields import Field, resolve_field
from gpubatch.cf.masking import without_idle_fill
from gpubatch.cf.nodes import Opener
from gpubatch.cf.selection import without_halos
from gpubatch.cf.transform import Transform
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import Operation
from gpubatch.errors import JobRefusedError

if TYPE_CHECKING:
    from gpubatch.cf.horizontal.step import Horizontal

MAX_COPIED_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Contents:
    source: Dataset
    axes: list[ResolvedAxis]
    fields: list[Field]
    copied: list[Variable]  # as stored; new coordinates among them
    attrs: Mapping[str, Any]
    left_out: dict[str, str]  # with the reason for each
    conclusions: list[Conclusion]
    horizontal: "Horizontal | None" = None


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
    axes, horizontal = resolve_axes(operation, source, opener), None
    if transform := _transform_of(operation, source, opener):
        axes = transform.axes
    concluded += [x for axis in axes for x in axis.conclusions]
    if operation.grid:
        from gpubatch.cf.horizontal.step import Horizontal

        horizontal = Horizontal(operation, source, opener)
    chosen, reasons = choose(operation, variables, source, axes, horizontal)
    if horizontal:
        horizontal.aim(list(chosen))
    fields, known = list[Field](), dict[Any, Any]()

    def field_of(values: Variable, handling: roles.Handling) -> Field:
        methods = {x: y for x, y in handling.methods.items() if isinstance(x, ResolvedAxis)}

        def along_axes(given: Variable) -> Field:
            if transform:
                return transform.field_of(given, methods[axes[0]], handling.treatment)
            return resolve_field(given, methods, source, handling.treatment, known)

        if not horizontal or len(methods) == len(handling.methods):
            return along_axes(values)
        return horizontal.field_of(values, handling, along_axes if methods else lambda _: None)

    for values, handling in chosen.items():
        values = values if values.is_numeric else times.as_counts(values)
        if (field := field_of(values, handling)).operator.dtype.kind in "iub":
            field = field_of(values := _with_fill_if_needed(field, source, leaves_gaps), handling)
        fields.append(field)
        concluded += [*handling.conclusions, *_how_decoded(values)]

    sizes, moved = _common_sizes(fields), {axis.dim for axis in axes}
    coordinates = transform.coordinates if transform else new_coordinates(axes, fields, source)
    kinds = list[AxisKind](axes)
    if horizontal:
        concluded += horizontal.conclusions(fields)
        kinds.append(horizontal.kind_of(horizontal.sources[0]))
        moved |= horizontal.dims
        coordinates = {
            name: x for name, x in coordinates.items() if not horizontal.dims & set(x.dims)
        }
        for variable in horizontal.variables:
            if any(variable.name == field.name for field in fields):
                raise JobRefusedError(
                    f"grid.to: the target has a coordinate '{variable.name}', and that is also a "
                    "variable of the input. Rename one, or leave it out of input.variables."
                )
            coordinates[variable.name] = variable
            sizes = variable.sizes | sizes
    for dim in sizes.keys() & source.variables.keys() - (
        coordinates.keys() if horizontal else set()
    ):
        if not source.variables[dim].dims:
            raise JobRefusedError(
                f"the positions run along '{dim}', but the input has only one '{dim}'"
            )
    copied, left_out = dict(coordinates), dict.fromkeys(source.groups, "it is another group")
    for name, variable in source.variables.items():
        if variable in chosen or name in coordinates:
            continue
        is_old = reasons.get(name) == OLD_GRID
        if (
            reason := OLD_GRID
            if is_old
            else _why_not_copied(variable, moved, sizes, source, most_copied)
        ):
            left_out[name] = reasons.get(name, reason)
        else:
            copied[name] = variable
            sizes |= variable.sizes
    fields, kept = (
        (fields, copied)
        if horizontal
        else metadata.with_true_mappings(fields, copied, axes, source)
    )
    left_out |= dict.fromkeys(copied.keys() - kept.keys(), "it is the old grid's mapping")

    present = {*kept, *(field.name for field in fields)}
    others = conventions.bounds_variables(Dataset(coordinates))
    others |= {x.name for x in horizontal.variables} if horizontal else set()
    added = [name for name, x in coordinates.items() if x.dims != (name,) and name not in others]
    added += kept.keys() - copied.keys()

    def true_of(field: Field) -> Field:
        own = [x for x in added if set(kept[x].dims) <= set(field.dims)]
        attrs = metadata.with_true_measures(field.attrs, axes, source, present)
        attrs = metadata.true_attrs(attrs, kinds)
        if horizontal and field.regrid:  # a name that was the old grid's may now be the new one's
            attrs = conventions.with_coordinates(attrs, present - others, [])
            own += horizontal.regridding.target.auxiliary
        return replace(field, attrs=conventions.with_coordinates(attrs, present, own))

    attrs = metadata.with_history(metadata.true_attrs(source.attrs, kinds), fields)
    return Contents(
        source,
        axes,
        list(map(true_of, fields)),
        [_naming_only(x, present) for x in kept.values()],
        conventions.with_coordinates(attrs, present, []),
        {**left_out, **source.unreadable},
        concluded,
        horizontal,
    )


def _transform_of(operation: Operation, source: Dataset, opener: Opener) -> Transform | None:
    settings = operation.transform
    return Transform(settings, operation.off_grid, source, opener) if settings else None


def _naming_only(variable: Variable, present: set[str]) -> Variable:
    if "coordinates" not in variable.attrs:
        return variable
    return replace(variable, attrs=conventions.with_coordinates(variable.attrs, present, []))


def _with_fill_if_needed(
    field: Field, source: Dataset, leaves_gaps: Callable[[Field], bool]
) -> Variable:
    """The values of a field that copies integers."""
    values = field.values
    if values.default_fill is not None:
        return values if leaves_gaps(field) else without_idle_fill(values)
    is_flag = field.operator.dtype.kind == "b"
    is_map = bool(field.regrid) or (not is_flag and roles.is_map_of_classes(values, source))
    lacks_fill = is_map and not field.encoding.missing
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


def _why_not_copied(
    variable: Variable,
    moved: set[str],
    sizes: dict[str, int],
    source: Dataset,
    most: float,
) -> str | None:
    if moved & set(variable.dims):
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
