"""Lines up one variable with the axes: its output's dimensions, type and kernel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpubatch.arrays.geometry import Geometry
from gpubatch.arrays.regions import Shape
from gpubatch.cf import conventions, times
from gpubatch.cf.alignment import check_same_labels
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.levels import Columns
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.errors import JobRefusedError
from gpubatch.formulas.methods import averages, copies_bits, floating_type, result_type
from gpubatch.operators.along_axes import Interpolation
from gpubatch.operators.cells import check_grid


@dataclass(frozen=True, eq=False)
class Field:
    """A variable to interpolate. Its kernel takes a stack of them, along a first dimension."""

    values: Variable
    positions: tuple[Variable, ...]  # for each axis, in the order of the values' dimensions
    dims: tuple[str, ...]
    shape: Shape
    attrs: dict[str, Any]
    method: str
    interpolation: Interpolation
    columns: Columns | None
    axes: tuple[ResolvedAxis, ...]

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def batch_dims(self) -> list[str]:
        interpolated = [axis.dim for axis in self.axes]
        return [dim for dim in self.values.dims if dim not in interpolated]

    @property
    def variables(self) -> list[Variable]:
        """All that is read."""
        return [
            self.values,
            *self.positions,
            *(self.columns.variables if self.columns else ()),
        ]

    def is_shared(self, positions: Variable) -> bool:
        return all(positions.sizes.get(dim, 1) == 1 for dim in self.batch_dims)


def resolve_field(
    values: Variable,
    axes: list[ResolvedAxis],
    source: Dataset,
    method: str,
    skips: bool,
    dims: tuple[str, ...] | None = None,
) -> Field:
    """`dims` are the output's, where the caller has already lined the positions up with them."""
    if len(set(values.dims)) < len(values.dims):
        raise JobRefusedError(f"'{values.name}' repeats a dimension: {values.dims}")
    axes = sorted(axes, key=lambda axis: values.dims.index(axis.dim))
    positions = {
        axis.dim: axis.positions if dims else _with_names(axis.positions, values, axes)
        for axis in axes
    }
    batch = {dim: size for dim, size in values.sizes.items() if dim not in positions}
    for axis in axes:
        shared = [dim for dim in batch if dim in axis.positions.dims]
        check_same_labels(shared, source, axis.source_dataset, f"axes.{axis.dim}.to")
    sizes = _output_sizes(values, positions, batch)
    sizes = {dim: sizes[dim] for dim in dims or sizes}
    geometry = Geometry(
        tuple(1 + values.dims.index(axis.dim) for axis in axes),
        (0, *(1 + values.dims.index(dim) if dim in batch else None for dim in sizes)),
    )
    columns = axes[0].columns
    if columns and not averages(method):
        columns = replace(columns, bounds={})
    for term in columns.terms.values() if columns else ():
        if any(values.sizes[dim] != size for dim, size in term.sizes.items()):
            raise JobRefusedError(
                f"the nodes '{term.name}', {term.sizes}, do not fit '{values.name}', {values.sizes}"
            )

    if values.data.dtype == np.int64 and conventions.counts_time(values.attrs):
        # xarray stores "not a time" so, and declares nothing.
        values = replace(values, attrs={"_FillValue": times.NOT_A_TIME, **values.attrs})
    encoding = values.encoding
    try:
        stored = floating_type(encoding.stored) if encoding.packed else encoding.stored
        dtype = result_type(stored, method)
        is_exact = dtype.kind not in "fc"
        marker = int(encoding.missing[0]) if is_exact and encoding.missing else None
        if averages(method):
            shapes = [(1, *(x.sizes.get(dim, 1) for dim in sizes)) for x in positions.values()]
            check_grid(geometry, shapes)
        specs = [axis.spec(values.sizes[axis.dim], method) for axis in axes]
        work = Interpolation(geometry, specs, method, dtype, skips=skips, marker=marker, coded=True)
    except (ValueError, TypeError) as error:
        raise JobRefusedError(f"'{values.name}': {error}") from None

    attrs = conventions.lasting_attrs(values.attrs, blended=not copies_bits(method))
    if marker is not None:
        attrs["_FillValue"] = marker
        if others := sorted({int(other) for other in encoding.missing} - {marker}):
            attrs["missing_value"] = others
    return Field(
        values,
        tuple(positions.values()),
        tuple(sizes),
        tuple(sizes.values()),
        attrs,
        method,
        work,
        columns,
        tuple(axes),
    )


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
