"""`approx*` a chunk at a time: on Dask arrays, and on large ones that need a copy."""

from typing import Any

import dask.array as da
import numpy as np

from gpubatch.api.arguments import as_array, is_lazy
from gpubatch.api.request import Request, operator_of, times_as_numbers
from gpubatch.arrays.encoding import floating_type
from gpubatch.arrays.regions import shape_of, whole
from gpubatch.cf.fields import Field, Positions
from gpubatch.cf.variable import Variable, numbered_dims
from gpubatch.execution.caller_arrays import array_of


def interpolate_in_chunks(request: Request, threads: int | None = None) -> Any:
    values = as_lazy_or_numpy(request.values, "values")
    pairs = list(map(times_as_numbers, request.nodes, request.positions, request.rules))
    nodes = [None if x is None else as_lazy_or_numpy(x, "nodes") for x, _ in pairs]
    given = [as_lazy_or_numpy(x, "pos") for _, x in pairs]
    columns = nodes[0] if len(nodes) == 1 and getattr(nodes[0], "ndim", 0) > 1 else None
    nodes = [x if x is None or x is columns else np.asarray(x) for x in nodes]
    given = [np.asarray(x) for x in given] if request.method.takes_cells else given
    operator, order = operator_of(request, values, given, nodes, columns)

    old, new = numbered_dims(values.ndim), numbered_dims(len(operator.shape))
    shapes = zip(order, operator.layout.position_shapes, strict=True)
    positions = [Positions((Variable("pos", new, given[k].reshape(x)),), new) for k, x in shapes]
    positions += [] if columns is None else [Positions((Variable("nodes", old, columns),), old)]
    if values.shape != (shape := shape_of(operator.input_region(whole(operator.shape)))):
        values = np.broadcast_to(values, shape)
    variable = Variable("values", old, values)
    return array_of(
        Field(variable, tuple(positions), operator, new, {}, operator.encoding), threads
    )


def as_lazy_or_numpy(data: Any, name: str) -> Any:
    if not is_lazy(data):
        return as_array(data, np, name)
    array = da.asarray(data)
    meta = da.utils.meta_from_array(array)
    if not isinstance(meta, np.ndarray) or np.isnan(array.shape).any():
        raise TypeError(f"{name} must be a Dask array of NumPy chunks whose sizes are known")
    if isinstance(meta, np.ma.MaskedArray):
        return da.ma.filled(array.astype(floating_type(array.dtype)), np.nan)
    return array
