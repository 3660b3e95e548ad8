"""Takes arrays that are on a device straight to an operator's kernel."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gpubatch.api.arguments import as_array, is_aligned, on_host, readable
from gpubatch.api.request import Request, operator_of, times_as_numbers
from gpubatch.arrays import Array, DType, Shape
from gpubatch.arrays.encoding import floating_type
from gpubatch.arrays.geometry import laid_out_like
from gpubatch.arrays.regions import whole
from gpubatch.arrays.views import Outline
from gpubatch.backends.backend import Backend, Kernel
from gpubatch.backends.program import Call
from gpubatch.backends.registry import backend_of, open_backend
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.planning.workload import MOST_COPIED_BYTES

_MOST_REMEMBERED = 64
_SHORT_COLUMN = 1024
_MOST_REMEMBERED_NODES = 2**14


class _Prepared(NamedTuple):
    operator: AlongAxes
    kernel: Kernel
    forms: list[tuple[int, DType, Shape]]  # of each axis's positions, with their place in the call
    cell_numbers: list[Any] | None  # which stand for positions between cells


# By all that a call decides before it looks at its values or positions.
_remembered: dict[Hashable, _Prepared] = {}


def interpolate_now(holder: Backend, request: Request, out: Any, threads: int | None) -> Any:
    """`holder` is the backend on whose device the values are, and the result will be."""
    library, values = holder.library, request.values
    backend = holder if request.device is None else open_backend(request.device)
    if backend is not holder and library is not np:
        raise ValueError(
            f"values is on {holder.description}, so device cannot be {request.device!r}"
        )
    if request.method.prefiltered:  # which takes more than one kernel
        return _in_chunks(request, out, threads)
    if type(values) is not np.ndarray:
        if _is_large_and_masked(values):
            return _in_chunks(request, out, threads)
        values = as_array(values, library, "values")
    given, nodes, columns = _positions_and_nodes(request, values, library)
    if library is not np:
        named = [("values", values), ("nodes", columns), ("out", out), *(("pos", x) for x in given)]
        for name, array in named:
            if isinstance(array, library.ndarray):
                holder.check(array, name)

    key = _signature((holder, backend, backend.current), request, values, given, nodes, columns)
    if (prepared := _remembered.get(key)) is None:
        prepared = _prepare(backend, library, *operator_of(request, values, given, nodes, columns))
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered.update({key: prepared} if key else {})
    operator, kernel, forms, aligned = prepared

    if aligned is None:
        aligned = [readable(given[k], dtype).reshape(shape) for k, dtype, shape in forms]
    if columns is not None:
        columns = readable(columns, operator.spec.stencils[0].column)
    if operator.may_refuse:
        own = None if columns is None else holder.to_host(columns)[None]
        operator.check([holder.to_host(x)[None] for x in aligned], own)

    read = [values, *aligned] if columns is None else [values, *aligned, columns]
    direct = out is not None and takes_result(out, library, operator, read)
    in_place = operator.reads_in_place and values.dtype.isnative and is_aligned(values)
    copied = 0 if in_place or library is not np else values.nbytes
    if backend is not holder:
        copied = sum(x.nbytes for x in read) + math.prod(operator.shape) * operator.dtype.itemsize
    if copied > MOST_COPIED_BYTES:
        return _in_chunks(request, out, threads)
    values = values if in_place else _readable_copy(library, operator, values)
    result = out
    if not direct:
        result = laid_out_like(
            library.empty(operator.shape, operator.dtype), values, operator.geometry
        )
    if result.size and backend is holder:
        kernel.launch(Call(values, aligned, result, columns), threads)
    elif result.size:
        backend.new_context(is_brief=True).run(kernel, Call(values, aligned, result, columns))
    if out is not None and result is not out:
        out[...] = result
    return result if out is None else out


def _positions_and_nodes(
    request: Request, values: Any, library: Any
) -> tuple[list[Any], list[Any], Any]:
    """Also gives any per-column nodes. What becomes a table is on the host."""
    given, nodes, columns, takes_cells = [], [], None, request.method.takes_cells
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
        given.append(
            on_host(positions, "pos") if takes_cells else as_array(positions, library, "pos")
        )
    return given, nodes, columns


def _prepare(backend: Backend, library: Any, operator: AlongAxes, order: list[int]) -> _Prepared:
    dtypes = (np.dtype(spec.position) for spec in operator.spec.stencils)
    forms, numbers = list(zip(order, dtypes, operator.layout.position_shapes, strict=True)), None
    if operator.method.takes_cells:
        numbers = [np.arange(math.prod(x), dtype=dtype).reshape(x) for _, dtype, x in forms]
        numbers = [*map(library.asarray, numbers)]
    kernel = backend.compile(operator.program)
    backend.wait()  # for the tables, which another stream may read
    return _Prepared(operator, kernel, forms, numbers)


def _is_large_and_masked(values: Any) -> bool:
    if not isinstance(values, np.ma.MaskedArray):
        return False
    nbytes = values.size * floating_type(values.dtype).itemsize
    return nbytes > MOST_COPIED_BYTES and bool(np.ma.is_masked(values))


def _in_chunks(request: Request, out: Any, threads: int | None) -> Any:
    from gpubatch.api.lazy import interpolate_in_chunks

    result = interpolate_in_chunks(request, threads)
    if out is None:
        return result
    takes_result(out, backend_of(result).library, result, [])
    out[...] = result
    return out


def _is_one_short_column(request: Request, values: Any, nodes: Any, positions: Any) -> bool:
    """Then its nodes need no table, which would take five times as long as the call."""
    is_line = type(nodes) is type(values) is np.ndarray and values.ndim == len(request.axes) == 1
    if not is_line or request.method.needs_even or request.device not in (None, "cpu"):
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
    place: Hashable, request: Request, values: Any, given: list[Any], nodes: list[Any], columns: Any
) -> Hashable:
    """Equal for calls with one operator. None where finding that out would cost as much as one."""
    key = [place, request.axes, request.method, request.skips, values.shape, values.dtype]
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


def takes_result(
    out: Any, library: Any, result: AlongAxes | Array | Outline, read: list[Any]
) -> bool:
    """Check `out`, and say whether a kernel can write straight into it."""
    shape, dtype = result.shape, result.dtype
    if not isinstance(out, library.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a plain {library.__name__} array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}")
    if library is np and not out.flags.writeable:
        raise ValueError("out is read-only")
    return is_aligned(out) and not any(library.may_share_memory(out, array) for array in read)
