"""Takes arrays that are on a device straight to an operator's kernel."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from gpubatch.api.arguments import as_array, is_aligned, on_host, readable
from gpubatch.api.request import Request, operator_of, times_as_numbers
from gpubatch.arrays import DType, Shape
from gpubatch.arrays.geometry import laid_out_like
from gpubatch.arrays.regions import whole
from gpubatch.backends.backend import Backend, Kernel
from gpubatch.backends.program import Call
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.planning.workload import MOST_COPIED_BYTES

_MOST_REMEMBERED = 64
_SHORT_COLUMN = 1024
_MOST_REMEMBERED_NODES = 2**14


# By all that a call decides before it looks at its values or positions.
_remembered: dict[Hashable, tuple[AlongAxes, Kernel, list[tuple[int, DType, Shape]]]] = {}


def interpolate_now(backend: Backend, request: Request, out: Any, threads: int | None) -> Any:
    library = backend.library
    values, given, nodes, columns = as_array(request.values, library, "values"), [], [], None
    for labels, positions, rules in zip(
        request.nodes, request.positions, request.rules, strict=True
    ):
        if _is_one_short_column(request, values, labels, positions):
            columns = labels
        elif labels is not None:
            labels, positions = times_as_numbers(labels, positions, rules)
            if len(request.axes) == 1 and np.ndim(labels) > 1:
                labels = columns = as_array(labels, library, "nodes")
            else:
                labels = on_host(labels, "nodes")
        nodes.append(labels)
        given.append(as_array(positions, library, "pos"))

    key = _signature(request, values, given, nodes, columns) if library is np else None
    if (prepared := _remembered.get(key)) is None:
        operator, order = operator_of(request, values, given, nodes, columns)
        dtypes = (np.dtype(spec.position) for spec in operator.spec.stencils)
        forms = list(zip(order, dtypes, operator.layout.position_shapes, strict=True))
        prepared = operator, backend.compile(operator.program), forms
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered.update({key: prepared} if key else {})
    operator, kernel, forms = prepared

    if request.method.takes_cells:
        given = [library.asarray(np.arange(x.size)) for x in given]
    aligned = [readable(given[k], dtype).reshape(shape) for k, dtype, shape in forms]
    if columns is not None:
        columns = readable(columns, operator.spec.stencils[0].column)
    if operator.may_refuse:
        own = None if columns is None else backend.to_host(columns)[None]
        operator.check([backend.to_host(x)[None] for x in aligned], own)

    read = [values, *aligned] if columns is None else [values, *aligned, columns]
    direct = out is not None and _takes_result(out, library, operator, read)
    in_place = operator.reads_in_place and values.dtype.isnative and is_aligned(values)
    if not in_place and library is np and values.nbytes > MOST_COPIED_BYTES:
        from gpubatch.api.lazy import interpolate_in_chunks

        result = interpolate_in_chunks(request, threads)
    else:
        values = values if in_place else _readable_copy(library, operator, values)
        result = out
        if not direct:
            result = laid_out_like(
                library.empty(operator.shape, operator.dtype), values, operator.geometry
            )
        if result.size:
            kernel.launch(Call(values, aligned, result, columns), threads)
    if out is not None and result is not out:
        out[...] = result
    return result if out is None else out


def _is_one_short_column(request: Request, values: Any, nodes: Any, positions: Any) -> bool:
    """Then its nodes need no table, which would take five times as long as the call."""
    if not (type(nodes) is type(values) is np.ndarray and values.ndim == len(request.axes) == 1):
        return False
    positions, (rules,), size = as_array(positions, np, "pos"), request.rules, nodes.size
    return (
        nodes.shape == values.shape
        and 1 < size <= _SHORT_COLUMN >= positions.size
        and nodes.dtype.char == "d"  # in float32, the two could round at an end differently
        and positions.dtype.kind in "fi"
        and not (rules.log or rules.period is not None or request.method.takes_cells)
        # Nodes that are not sound get their message from the table.
        and math.isfinite(span := nodes.item(-1) - nodes.item(0))
        and np.count_nonzero((np.greater if span > 0 else np.less)(nodes[1:], nodes[:-1]))
        == size - 1
    )


def _signature(
    request: Request, values: Any, given: list[Any], nodes: list[Any], columns: Any
) -> Hashable:
    """Equal for calls with one operator. None where finding that out would cost as much as one."""
    key = [request.axes, request.method, request.skips, values.shape, values.dtype]
    for labels, positions, rules in zip(nodes, given, request.rules, strict=True):
        # As text, in which 0 and -0.0 differ.
        key += positions.shape, positions.dtype, repr(rules.off_grid), repr(rules.period), rules.log
        key.append(labels is not None and (labels.shape, labels.dtype))
        centres = positions if request.method.takes_cells else None
        for array in (labels if columns is None else None, centres):
            if isinstance(array, np.ndarray):
                if array.size > _MOST_REMEMBERED_NODES:
                    return None
                key.append(array.tobytes())
    return tuple(key)


def _readable_copy(library: Any, operator: AlongAxes, values: Any) -> Any:
    """Aligned, in the machine's byte order, and with each periodic axis laid out along a line."""
    window, place = operator.whole_window(), (whole(values.shape), operator.geometry.axes)
    order = "F" if values.flags.f_contiguous else "C"
    line = library.empty(window.array_shape(*place), values.dtype.newbyteorder("="), order)
    window.fill(line, *place, lambda region, part: part.__setitem__(..., values[region]))
    return line


def _takes_result(out: Any, library: Any, operator: AlongAxes, read: list[Any]) -> bool:
    """Check `out`, and say whether a kernel can write straight into it."""
    shape, dtype = operator.shape, operator.dtype
    if not isinstance(out, library.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a plain {library.__name__} array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}")
    if library is np and not out.flags.writeable:
        raise ValueError("out is read-only")
    return is_aligned(out) and not any(library.may_share_memory(out, array) for array in read)
