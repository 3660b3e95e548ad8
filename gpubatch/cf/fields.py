"""Lines up one variable with the axes: its output's dimensions and type, and its operator."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, Shape
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import Arrangement, Geometry
from gpubatch.arrays.views import Outline
from gpubatch.cf import cell_methods, conventions, times
from gpubatch.cf.alignment import check_same_labels
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.levels import Columns
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.errors import JobRefusedError, refusal
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.operators.antialias import gives_cells
from gpubatch.operators.chain import Chain
from gpubatch.operators.contract import Operator
from gpubatch.operators.fills import is_numeric
from gpubatch.operators.kinds import operator_for

if TYPE_CHECKING:
    from gpubatch.cf.horizontal.located import Located
    from gpubatch.grids.grid import Grid


@dataclass(frozen=True, eq=False)
class Positions:
    """An array that an operator takes beside its values: one variable, or a formula of several."""

    variables: tuple[Variable, ...]
    dims: tuple[str, ...]  # that they are lined up with
    combine: Callable[[list[Array]], Array] | None = None
    fill: Callable[[list[Array], Array], None] | None = None  # the same, into the host's memory


@dataclass(frozen=True, eq=False)
class Field:
    """A variable to interpolate."""

    values: Variable
    positions: tuple[Positions, ...]
    operator: Operator
    dims: tuple[str, ...]  # of the output, as the next two are
    attrs: dict[str, Any]
    encoding: Encoding
    steps: tuple["Step", ...] = ()  # that the operator is made of
    regrid: "GridStep | None" = None  # after those
    components: tuple["Field", ...] = ()  # of a vector, if it is the eastward or northward one

    @property
    def methods(self) -> list[Method]:
        return [x.operator.method for x in self.steps] + (
            [self.regrid.method] if self.regrid else []
        )

    @property
    def off_grids(self) -> list[Any]:
        rules = [axis.rules.off_grid for step in self.steps for axis in step.axes]
        return rules + ([self.regrid.off_grid] if self.regrid else [])

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def shape(self) -> Shape:
        return self.operator.shape

    @property
    def batch_dims(self) -> list[str]:
        return [
            x for x, kept in zip(self.dims, self.operator.sources, strict=True) if kept is not None
        ]

    @property
    def variables(self) -> list[Variable]:
        """All that is read."""
        return [self.values, *(x for each in self.positions for x in each.variables)]


@dataclass(frozen=True, eq=False)
class Step(Field):
    """Axes that one kernel does together. After the first step, `values` holds no data."""

    operator: AlongAxes
    axes: tuple[ResolvedAxis, ...] = ()  # in the order of the values' dimensions
    columns: Columns | None = None

    @property
    def targets(self) -> list[Variable]:
        """Each axis's positions."""
        return [each.variables[0] for each in self.positions[: len(self.axes)]]


class GridStep(NamedTuple):
    values: Variable  # as the axes leave them
    operator: Operator
    located: "Located"
    target: "Grid"
    method: Method
    treatment: Treatment
    off_grid: Any
    weights: Any = None  # of a file


def outline_of(field: Field) -> Variable:
    """Its output as the next step sees it, with no data."""
    return Variable(field.name, field.dims, Outline(field.shape, field.operator.dtype), field.attrs)


def resolve_field(
    values: Variable,
    methods: dict[ResolvedAxis, Method],
    source: Dataset,
    treatment: Treatment,
    known: dict[Hashable, AlongAxes],
) -> Field:
    if len(set(values.dims)) < len(values.dims):
        raise JobRefusedError(f"'{values.name}' repeats a dimension: {values.dims}")
    if values.data.dtype == np.int64 and conventions.counts_time(values.attrs):
        # xarray stores "not a time" so, and declares nothing.
        values = replace(values, attrs={"_FillValue": times.NOT_A_TIME, **values.attrs})
    steps, given = list[Step](), values
    for axes in _steps_of(values, methods):
        steps.append(last := _resolve_step(given, axes, methods[axes[0]], source, treatment, known))
        given = outline_of(last)
    first, *later = steps
    is_filled = first.columns and is_numeric(first.axes[0].rules.off_grid)
    if is_filled and not all(step.operator.method.copies_bits for step in later):
        raise JobRefusedError(
            f"axes.{first.axes[0].dim}: a number for off_grid would be blended into neighbouring "
            "columns by the other axes. Set this axis's off_grid to nan, clamp or extrapolate."
        )
    positions = tuple(each for step in steps for each in step.positions)
    operator = reduce(Chain, list[Operator](step.operator for step in steps))
    return Field(values, positions, operator, last.dims, last.attrs, last.encoding, tuple(steps))


def steps_among(axes: Sequence[ResolvedAxis], source: Dataset) -> list[list[ResolvedAxis]]:
    """The axes that a variable must have all of or none: a latitude with a longitude, and pairs."""
    batch = set(source.dims) - {axis.dim for axis in axes}

    def links(axis: ResolvedAxis) -> set[Any]:
        is_unnamed = not axis.positions.named
        dims = () if is_unnamed or axis.columns else axis.positions.dims
        return {
            axis.dim,
            *dims,
            *[("on the map",)] * bool(axis.place),
            *[("unnamed",)] * is_unnamed,
        } - batch

    steps: list[list[ResolvedAxis]] = []
    for axis in axes:
        linked = [x for x in steps if any(links(axis) & links(other) for other in x)]
        steps = [*(x for x in steps if x not in linked), [*itertools.chain(*linked), axis]]
    return steps


def _steps_of(values: Variable, methods: dict[ResolvedAxis, Method]) -> list[list[ResolvedAxis]]:
    """A per-column axis comes first. Of the others, neighbours with one method go together."""
    shared = sorted((x for x in methods if not x.columns), key=lambda x: values.dims.index(x.dim))
    steps = [
        list(x) for _, x in itertools.groupby((x for x in methods if x in shared), methods.get)
    ]
    batch = set(values.dims) - {axis.dim for axis in methods}
    for one, other in itertools.combinations(steps, 2):
        ours, theirs = (
            {dim for x in axes for dim in (x.dim, *_with_names(x.positions, values, shared).dims)}
            for axes in (one, other)
        )
        if paired := (ours & theirs) - batch:
            raise JobRefusedError(
                f"axes: {one[0].dim} and {other[0].dim} both run along '{min(paired)}', so they "
                "need the same method, with no axis of another method written between them"
            )
    return [[axis] for axis in methods if axis.columns] + steps


def _resolve_step(
    values: Variable,
    axes: list[ResolvedAxis],
    method: Method,
    source: Dataset,
    treatment: Treatment,
    known: dict[Hashable, AlongAxes],
) -> Step:
    axes = sorted(axes, key=lambda axis: values.dims.index(axis.dim))
    targets = {x.dim: _with_names(x.positions, values, axes) for x in axes}
    batch = {dim: size for dim, size in values.sizes.items() if dim not in targets}
    for axis in axes:
        shared = [dim for dim in batch if dim in axis.positions.dims]
        check_same_labels(shared, source, axis.source_dataset, f"axes.{axis.dim}.to")
    sizes = _output_sizes(values, targets, batch)
    dims = tuple(sizes)
    geometry = Geometry(
        tuple(values.dims.index(axis.dim) for axis in axes),
        tuple(values.dims.index(dim) if dim in batch else None for dim in dims),
    )
    shapes = tuple(tuple(x.sizes.get(dim, 1) for dim in dims) for x in targets.values())
    layout = Arrangement(geometry, shapes, tuple(sizes.values()))
    positions = [Positions((x,), dims) for x in targets.values()]
    if columns := axes[0].columns:
        columns = columns if method.takes_cells else replace(columns, bounds={})
        for term in columns.terms.values():
            if any(values.sizes[dim] != size for dim, size in term.sizes.items()):
                raise JobRefusedError(
                    f"the nodes '{term.name}', {term.sizes}, do not fit '{values.name}', "
                    f"{values.sizes}"
                )
        positions.append(
            Positions(
                tuple(columns.variables),
                values.dims,
                columns.combiner(1 + geometry.axes[0]),
                columns.filler(),
            )
        )
    try:
        # Like variables share an operator, whose tables take most of a small call's time.
        key = (*axes, method, treatment, values.dims, values.shape, values.encoding)
        if not (operator := known.get(key)):
            specs = [axis.spec(values, method) for axis in axes]
            operator = known[key] = operator_for(layout, specs, method, values.encoding, treatment)
    except (ValueError, TypeError) as error:
        raise refusal(error, f"'{values.name}'") from None

    attrs = conventions.computed_attrs(
        values.attrs, operator.encoding, blended=not method.copies_bits
    )
    attrs = cell_methods.extended(attrs, axes, method) if gives_cells(method) else attrs
    parts = (tuple(positions), operator, dims, attrs, operator.encoding)
    return Step(values, *parts, axes=tuple(axes), columns=columns)


def _with_names(positions: Variable, values: Variable, axes: list[ResolvedAxis]) -> Variable:
    """Positions that have no dimension names line up by their shape, as in `approx1`."""
    if positions.named:
        return positions
    rank = len(positions.dims)
    if rank == len(values.dims):
        return replace(positions, dims=values.dims)
    if rank in (1, len(axes)):
        return replace(positions, dims=tuple(axis.dim for axis in axes[:rank]))
    raise JobRefusedError(
        f"the positions in '{positions.name}' have shape {positions.shape} and no dimension names, "
        f"so they cannot be lined up with '{values.name}', of shape {values.shape}"
    )


def _output_sizes(
    values: Variable, positions: dict[str, Variable], batch: dict[str, int]
) -> dict[str, int]:
    """New dimensions stand where the first of the axes that use them stood."""
    sizes: dict[str, int] = {}
    for dim in values.dims:
        if dim in batch:
            sizes[dim] = batch[dim]
            continue
        for new, size in positions[dim].sizes.items():
            if new not in batch and sizes.get(new, 1) == 1:
                sizes[new] = size
    for axis, variable in positions.items():
        for dim, size in variable.sizes.items():
            if size != sizes[dim] and (variable.named or size != 1):
                raise JobRefusedError(
                    f"axes.{axis}.to: '{variable.name}' has {size} positions along '{dim}', "
                    f"but the output of '{values.name}' has {sizes[dim]}"
                )
    return sizes
