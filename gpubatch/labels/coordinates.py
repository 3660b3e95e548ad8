"""The coordinates that the positions bring to the output."""

from dataclasses import replace

from gpubatch.labels import conventions
from gpubatch.labels.alignment import check_same_coordinate
from gpubatch.labels.arrays import Selected
from gpubatch.labels.axes import ResolvedAxis
from gpubatch.labels.fields import Field
from gpubatch.labels.variable import LONE_ARRAY, Dataset, Variable


def new_coordinates(
    axes: list[ResolvedAxis], fields: list[Field], source: Dataset
) -> dict[str, Variable]:
    """Shared positions, and the labels that another store has for their dimensions."""
    old_dims = {axis.dim for axis in axes}
    staying = {name: x for name, x in source.variables.items() if not old_dims & set(x.dims)}
    coordinates: dict[str, Variable] = {}
    labels: dict[str, Variable] = {}
    for axis in axes:
        uses = [(field, field.positions[field.axes.index(axis)]) for field in fields]
        field, positions = uses[0]
        new_dims = [dim for dim in positions.dims if dim not in field.batch_dims]
        for name, variable in _labels_beside(axis, new_dims, source).items():
            if variable.dims == (name,):
                check_same_coordinate(
                    labels.get(name, staying.get(name)), variable, f"axes.{axis.dim}.to"
                )
            if name not in staying and not any(name == other.name for other in fields):
                labels[name] = variable
        if not all(field.is_shared(positions) for field, positions in uses):
            continue

        sizes = dict(zip(field.dims, field.shape, strict=True))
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
        attrs = conventions.lasting_attrs(axis.node_attrs) | conventions.without_bounds(
            axis.labels.attrs
        )
        data = axis.labels.data
        if dims != positions.dims:
            data = Selected(data, [None if dim in dims else 0 for dim in positions.dims])
        coordinates[name] = Variable(name, dims, data, attrs)
    return labels | coordinates


def _labels_beside(axis: ResolvedAxis, dims: list[str], source: Dataset) -> dict[str, Variable]:
    if axis.home is None or axis.home is source:
        return {}
    names = [*dims, *str(axis.labels.attrs.get("coordinates", "")).split()]
    found = [axis.home.variables[name] for name in names if name in axis.home.variables]
    return {
        x.name: replace(x, attrs=conventions.without_bounds(x.attrs))
        for x in found
        if x.dims and set(x.dims) <= set(dims) and (x.name not in dims or x.dims == (x.name,))
    }
