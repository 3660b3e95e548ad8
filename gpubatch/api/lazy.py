"""`approx*` a chunk at a time: on Dask arrays, and on large ones that need a copy."""

from typing import Any

import dask.array as da
import numpy as np

from gpubatch.api.arguments import as_array, filled, is_lazy, on_host
from gpubatch.api.request import Request, operator_of, times_as_numbers
from gpubatch.arrays.encoding import floating_type
from gpubatch.arrays.held import OnGpu, in_parts
from gpubatch.arrays.regions import shape_of, whole
from gpubatch.backends.registry import device_holding, open_backend
from gpubatch.cf.fields import Field, Positions
from gpubatch.cf.variable import Variable, numbered_dims
from gpubatch.execution.caller_arrays import array_of


def interpolate_in_chunks(request: Request, threads: int | None = None) -> Any:
    is_masked = isinstance(request.values, np.ma.MaskedArray) and np.ma.is_masked(request.values)
    values = request.values if is_masked else any_array(request.values, "values")
    pairs = list(map(times_as_numbers, request.nodes, request.positions, request.rules))
    nodes = [None if x is None else any_array(x, "nodes") for x, _ in pairs]
    given = [any_array(x, "pos") for _, x in pairs]
    columns = nodes[0] if len(nodes) == 1 and getattr(nodes[0], "ndim", 0) > 1 else None
    nodes = [x if x is None or x is columns else computed(x, "nodes") for x in nodes]
    given = [computed(x, "pos") for x in given] if request.method.takes_cells else given
    read = in_parts(values, filled, floating_type(values.dtype)) if is_masked else values
    operator, order = operator_of(request, read, given, nodes, columns)

    old, new = numbered_dims(values.ndim), numbered_dims(len(operator.shape))
    shapes = zip(order, operator.layout.position_shapes, strict=True)
    inputs = [Variable("pos", new, as_source(given[k].reshape(x))) for k, x in shapes]
    inputs += [] if columns is None else [Variable("nodes", old, as_source(columns))]
    positions = tuple(Positions((x,), x.dims) for x in inputs)
    shape = shape_of(operator.input_region(whole(operator.shape)))
    if is_masked:
        data, mask = (np.broadcast_to(x, shape) for x in (values.data, values.mask))
        read = in_parts(np.ma.MaskedArray(data, mask), filled, read.dtype)
    else:
        read = as_source(values if values.shape == shape else np.broadcast_to(values, shape))
    field = Field(Variable("values", old, read), positions, operator, new, {}, operator.encoding)
    return array_of(field, threads, request.device)


def any_array(data: Any, name: str) -> Any:
    """An array of NumPy or CuPy, or a Dask array of those."""
    if not is_lazy(data):
        return data if device_holding(data) == "cuda" else as_array(data, np, name)
    array = da.asarray(data)
    meta = da.utils.meta_from_array(array)
    if (
        not (isinstance(meta, np.ndarray) or device_holding(meta) == "cuda")
        or np.isnan(array.shape).any()
    ):
        raise TypeError(
            f"{name} must be a Dask array of NumPy or CuPy chunks whose sizes are known"
        )
    if isinstance(meta, np.ma.MaskedArray):
        return da.ma.filled(array.astype(floating_type(array.dtype)), np.nan)
    return array


def as_source(array: Any) -> Any:
    """One of those, in a form that gives NumPy's when it is read."""
    device = device_holding(da.utils.meta_from_array(array) if is_lazy(array) else array)
    return array if device == "cpu" else OnGpu(array, device, open_backend(device).to_host)


def computed(array: Any, name: str) -> Any:
    return on_host(array.compute() if is_lazy(array) else array, name)
