"""The coordinates that the positions bring to the output."""

from dataclasses import replace

import numpy as np

from gpubatch.arrays.views import Selected
from gpubatch.cf import conventions, times
from gpubatch.cf.alignment import check_same_coordinate
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.bounds import read_bounds
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable
from gpubatch.operators.antialias import gives_cells
from gpubatch.operators.axis_table import cell_rounding
from gpubatch.operators.cells import bounds_of

_OF_OLD_NODES = ("res", "resolution", "step", "point_spacing", "formula")


def new_coordinates(
    axes: list[ResolvedAxis], fields: list[Field], source: Dataset
) -> dict[str, Variable]:
    """Shared positions, and the labels that another store has for their dimensions."""
    old_dims = {axis.dim for axis in axes}
    staying = {name: x for name, x in source.variables.items() if not old_dims & set(x.dims)}
    coordinates: dict[str, Variable] = {}
    labels: dict[str, Variable] = {}
    for axis in axes:
        steps = [step for field in fields for step in field.steps if axis in step.axes]
        field = next(x for x in fields if steps[0] in x.steps)
        positions = steps[0].targets[steps[0].axes.index(axis)]
        new_dims = [dim for dim in positions.dims if dim not in steps[0].batch_dims]
        for name, variable in _labels_beside(axis, new_dims, source).items():
            if variable.dims == (name,):
                check_same_coordinate(
                    labels.get(name, staying.get(name)), variable, f"axes.{axis.dim}.to"
                )
            if name not in staying and not any(name == other.name for other in fields):
                labels[name] = variable
        if any(x.operator.layout.varies_over_batch(x.axes.index(axis)) for x in steps):
            continue

        sizes = dict(zip(field.steps[-1].dims, field.steps[-1].shape, strict=True))
        dims = tuple(dim for dim in new_dims if positions.sizes[dim] == sizes[dim])
        if any(other.labels is axis.labels for other in axes[: axes.index(axis)]):
            continue
        others = [other.labels for other in axes if other.labels is not axis.labels]
        taken = {LONE_ARRAY, *coordinates, *(x.name for x in fields), *(x.name for x in others)}
        taken |= {name for name, x in staying.items() if x is not axis.labels and dims != (name,)}
        taken |= {dim for dim in sizes if dims != (dim,)}
        wishes = (axis.labels.name, axis.dim, f"{axis.dim}_position")
        name = next((x for x in wishes if x not in taken), f"{axis.dim}_position_{len(taken)}")
        # Positions are copied as they are stored, so only the nodes' attributes are sifted.
        stale = (*_OF_OLD_NODES, *("standard_name", "long_name") * axis.is_flipped)
        attrs = {
            k: x for k, x in conventions.lasting_attrs(axis.node_attrs).items() if k not in stale
        }
        attrs |= conventions.without_bounds(axis.labels.attrs)
        data = axis.labels.data
        if dims != positions.dims:
            data = Selected(data, [None if dim in dims else 0 for dim in positions.dims])
        coordinates[name] = coordinate = Variable(name, dims, data, attrs)
        if axis.are_periods or any(gives_cells(step.operator.method) for step in steps):
            beside = [x for x in staying.values() if x.name != axis.labels.attrs.get("bounds")]
            used = {dim: size for x in beside for dim, size in x.sizes.items()} | sizes
            taken = {*coordinates, *(x.name for x in beside), *(x.name for x in fields)}
            if bounds := _bounds_used(axis, coordinate, taken, used):
                coordinates[name] = replace(coordinate, attrs={**attrs, "bounds": bounds.name})
                coordinates[bounds.name] = bounds
    return labels | coordinates


def _bounds_used(
    axis: ResolvedAxis, coordinate: Variable, taken: set[str], sizes: dict[str, int]
) -> Variable | None:
    """The target cells, where they can be stated beside the coordinate."""
    stated, labels = axis.label_bounds, axis.labels
    name = stated.name if stated else f"{coordinate.name}_bnds"
    vertex = next(x for x in (*(stated.dims if stated else ()), "bnds") if x not in labels.dims)
    is_duration = labels.data.dtype.kind == "m"
    if name in taken or sizes.get(vertex, 2) != 2 or len(coordinate.dims) != 1 or is_duration:
        return None
    units = conventions.units_of(coordinate.attrs)
    if stated and stated.dims == (*coordinate.dims, vertex):
        attrs = conventions.without_bounds(stated.attrs)
        return replace(stated, attrs=units | attrs if stated.is_numeric else attrs)
    line = None if labels.is_numeric else axis.timeline
    centres = (axis.positions if line else labels).read().ravel()
    given = read_bounds(stated, labels, line) if stated else None
    factor = abs(axis.positions.conversion[0])
    period, pole = axis.rules.period and axis.rules.period / factor, axis.pole / factor
    rounding = cell_rounding(float(np.abs(centres).max(initial=0)), period, centres.dtype)
    bounds = bounds_of(centres, given, period, pole, rounding)
    falls = np.median(np.diff(centres.astype(float))) < 0 if len(centres) > 1 else False
    bounds = bounds[:, ::-1] if falls else bounds
    if line:
        microseconds = np.rint(bounds * line.tick / 1000).astype(np.int64) + line.origin // 1000
        bounds, counted = times.count_times(microseconds, None)
        units = {"units": counted, "calendar": line.calendar}
    return Variable(name, (*coordinate.dims, vertex), bounds, units)


def _labels_beside(axis: ResolvedAxis, dims: list[str], source: Dataset) -> dict[str, Variable]:
    if (dataset := axis.source_dataset) is None or dataset is source:
        return {}
    names = [*dims, *str(axis.labels.attrs.get("coordinates", "")).split()]
    found = [dataset.variables[name] for name in names if name in dataset.variables]
    return {
        x.name: replace(x, attrs=conventions.without_bounds(x.attrs)) if x.attrs else x
        for x in found
        if x.dims and set(x.dims) <= set(dims) and (x.name not in dims or x.dims == (x.name,))
    }
