"""`approx1`, `approx2` and `approx3` on Dask arrays."""

from typing import Any

import dask.array as da
import numpy as np

from gpubatch.api.arguments import as_array, is_lazy, times_as_numbers
from gpubatch.api.eager import Request
from gpubatch.arrays.geometry import arrange, with_columns
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.fields import resolve_field
from gpubatch.cf.levels import Columns
from gpubatch.cf.variable import Dataset, Variable, numbered_dims
from gpubatch.execution.array import array_of
from gpubatch.formulas.methods import floating_type


def interpolate_later(request: Request) -> Any:
    """Gives the arrays numbered dimensions, and takes the path that named ones do."""
    values = as_lazy_or_numpy(request.values, "values")
    pairs = list(map(times_as_numbers, request.nodes, request.positions, request.rules))
    nodes = [None if x is None else as_lazy_or_numpy(x, "nodes") for x, _ in pairs]
    positions = [as_lazy_or_numpy(y, "pos") for _, y in pairs]
    geometry, shapes, out_shape = arrange(
        values.shape, tuple(x.shape for x in positions), request.axes
    )
    dims, columns = numbered_dims(values.ndim), None
    if len(nodes) == 1 and nodes[0] is not None and nodes[0].ndim > 1:
        out_shape = with_columns(out_shape, values.shape, nodes[0].shape, geometry.axes[0])
        columns = Columns(
            {"nodes": _without_ones("nodes", nodes[0], dims, geometry.axes)}, None, {}
        )

    sizes = dict(zip(geometry.sources, out_shape, strict=True))
    values = da.broadcast_to(
        values, [sizes.get(dim, size) for dim, size in enumerate(values.shape)]
    )
    # With fewer new dimensions than axes, the first axes' places are the ones that remain.
    new = iter(sorted(geometry.axes))
    out_dims = tuple(dims[next(new) if source is None else source] for source in geometry.sources)
    axes = []
    for axis, given, x, shape, rules in zip(
        geometry.axes, nodes, positions, shapes, request.rules, strict=True
    ):
        where = Variable("pos", out_dims, x.reshape(shape), named=False)
        shared = None if given is None or columns else np.asarray(given)
        axes.append(ResolvedAxis(dims[axis], shared, columns, {}, where, where, rules))
    variable = Variable("values", dims, values)
    field = resolve_field(variable, axes, Dataset({}), request.method, request.skips, out_dims)
    return array_of(field)


def as_lazy_or_numpy(data: Any, name: str) -> Any:
    if not is_lazy(data):
        return as_array(data, np, name)
    array = da.asarray(data)
    if not isinstance(array._meta, np.ndarray) or np.isnan(array.shape).any():
        raise TypeError(f"{name} must be a Dask array of NumPy chunks whose sizes are known")
    if isinstance(array._meta, np.ma.MaskedArray):
        return da.ma.filled(array.astype(floating_type(array.dtype)), np.nan)
    return array


def _without_ones(name: str, array: Any, dims: tuple[str, ...], kept: tuple[int, ...]) -> Variable:
    real = [dim for dim, size in enumerate(array.shape) if size != 1 or dim in kept]
    index = tuple(slice(None) if dim in real else 0 for dim in range(array.ndim))
    return Variable(name, tuple(dims[dim] for dim in real), array[index])
