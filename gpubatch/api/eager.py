"""Takes NumPy and CuPy arrays straight to the kernels."""

import copy
import math
import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubatch.api.arguments import (
    as_array,
    is_aligned,
    is_cupy,
    on_host,
    readable,
    times_as_numbers,
)
from gpubatch.arrays.geometry import arrange, laid_out_like, with_columns
from gpubatch.arrays.regions import DType, Shape
from gpubatch.backends.cpu.cpu_backend import CpuKernel
from gpubatch.backends.cpu.threads import threads_for
from gpubatch.formulas.methods import averages, result_type
from gpubatch.operators import missing as survey
from gpubatch.operators.along_axes import Call, Interpolation
from gpubatch.operators.axis_table import AxisSpec, AxisTable, Rules
from gpubatch.operators.cells import Cells, check_grid
from gpubatch.operators.slice_maps import is_in_stored_order, stretches

_MOST_ROUTES = 64
_SHORT_COLUMN = 1024
_MOST_REMEMBERED_NODES = 2**14


class Request(NamedTuple):
    values: Any
    positions: Sequence[Any]
    axes: tuple[int, ...]
    nodes: Sequence[Any]
    rules: tuple[Rules, ...]
    method: str
    skips: bool


class _Route(NamedTuple):
    """All that a call decides before it looks at its values or positions."""

    work: Interpolation
    kernel: Any
    axes: list[tuple[int, Any, Shape]]  # in the kernel's order: number, and positions' type, shape
    out_shape: Shape
    unrolled: list[tuple[int, AxisTable]]


_routes: dict[Hashable, _Route] = {}


def interpolate_now(request: Request, out: Any, threads: int | None) -> Any:
    if not is_cupy(request.values):
        return _interpolate(np, request, out, threads)
    with request.values.device:
        return _interpolate(sys.modules["cupy"], request, out, threads)


def _interpolate(library: Any, request: Request, out: Any, threads: int | None) -> Any:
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
    if (route := _routes.get(key)) is None:
        route = _find_route(library, request, values, given, nodes, columns)
        if len(_routes) >= _MOST_ROUTES:
            _routes.clear()
        _routes.update({key: route} if key else {})
    work, kernel, axes, out_shape, unrolled = route

    if averages(request.method):
        given = [library.asarray(np.arange(x.size)) for x in given]
    values = readable(values, work.dtype)
    aligned = [readable(given[k], dtype).reshape(shape) for k, dtype, shape in axes]
    if columns is not None:
        columns = readable(columns, work.locators[0].column)
    if work.forbids or not work.can_mark_missing:
        _check_positions(work, aligned, columns, [k for k, _, _ in axes])

    read = [values, *aligned] if columns is None else [values, *aligned, columns]
    direct = out is not None and _takes_result(out, library, out_shape, work.dtype, read)
    for axis, table in unrolled:
        values = _unrolled(library, values, axis, table)
    result = out
    if not direct:
        result = laid_out_like(library.empty(out_shape, work.dtype), values, work.geometry)
    if library is np:
        kernel(Call(values, aligned, result, columns), threads_for(result.size, threads))
    else:
        kernel(Call(values, aligned, result, columns))
    if out is None or direct:
        return result
    out[...] = result
    return out


def _is_one_short_column(request: Request, values: Any, nodes: Any, positions: Any) -> bool:
    """Then its nodes need no ruler, which would take five times as long as the call."""
    if not (type(nodes) is type(values) is np.ndarray and values.ndim == len(request.axes) == 1):
        return False
    positions, (rules,), size = as_array(positions, np, "pos"), request.rules, nodes.size
    return (
        nodes.shape == values.shape
        and 1 < size <= _SHORT_COLUMN >= positions.size
        and nodes.dtype.char == "d"  # in float32, the two could round at an end differently
        and positions.dtype.kind in "fi"
        and not (rules.log or rules.period is not None or averages(request.method))
        # Nodes that are not sound get their message from the ruler.
        and math.isfinite(span := nodes.item(-1) - nodes.item(0))
        and np.count_nonzero((np.greater if span > 0 else np.less)(nodes[1:], nodes[:-1]))
        == size - 1
    )


def _signature(
    request: Request, values: Any, given: list[Any], nodes: list[Any], columns: Any
) -> Hashable:
    """Equal for calls with one route. None where finding that out would cost as much as a route."""
    key = [request.axes, request.method, request.skips, values.shape, values.strides, values.dtype]
    for labels, positions, rules in zip(nodes, given, request.rules, strict=True):
        # As text, in which 0 and -0.0 differ.
        key += positions.shape, positions.dtype, repr(rules.off_grid), repr(rules.period), rules.log
        key.append(labels is not None and (labels.shape, labels.dtype))
        for array in (labels if columns is None else None, averages(request.method) and positions):
            if isinstance(array, np.ndarray):
                if array.size > _MOST_REMEMBERED_NODES:
                    return None
                key.append(array.tobytes())
    return tuple(key)


def _find_route(
    library: Any, request: Request, values: Any, given: list[Any], nodes: list[Any], columns: Any
) -> _Route:
    dtype = result_type(values.dtype, request.method)
    geometry, shapes, out_shape = arrange(values.shape, tuple(p.shape for p in given), request.axes)
    if columns is not None:
        out_shape = with_columns(out_shape, values.shape, columns.shape, geometry.axes[0])
    if averages(request.method):
        check_grid(geometry, shapes)

    # Kernels read neighbours along their last axis together, so it should be the densest.
    order = sorted(range(len(given)), key=lambda k: -abs(values.strides[geometry.axes[k]]))
    geometry = geometry._replace(axes=tuple(geometry.axes[k] for k in order))
    specs = []
    for k, axis in zip(order, geometry.axes, strict=True):
        # Copies, because the route may outlive the caller's use of its arrays.
        kind = columns.dtype if columns is not None else copy.copy(nodes[k])
        cells = Cells(on_host(given[k], "pos").flatten()) if averages(request.method) else None
        specs.append(AxisSpec(values.shape[axis], kind, given[k].dtype, request.rules[k], cells))
    work = Interpolation(geometry, specs, request.method, dtype, skips=request.skips)
    kernel_class: Any = CpuKernel
    if library is not np:
        from gpubatch.backends.cuda.launch import CudaKernel

        kernel_class = CudaKernel
    tables = zip(geometry.axes, work.tables, strict=True)
    return _Route(
        work,
        kernel_class(work),
        [(k, np.dtype(x.position), shapes[k]) for k, x in zip(order, work.locators, strict=True)],
        out_shape,
        [(axis, table) for axis, table in tables if not is_in_stored_order(table)],
    )


def _check_positions(
    work: Interpolation, positions: list[Any], nodes: Any, order: list[int]
) -> None:
    positions = [on_host(position, "pos") for position in positions]
    probed = survey.probe(work, positions, None if nodes is None else on_host(nodes, "nodes"))
    if found := survey.first_forbidden(probed, work.as_given(positions)):
        position = ", ".join(str(found[order.index(k)]) for k in range(len(order)))
        raise ValueError(f"the position ({position}) is off the grid, and off_grid is 'error'")
    if not work.can_mark_missing and np.isnan(probed).any():
        raise ValueError(
            f"some positions are off the grid or NaN, and {work.dtype} has no NaN to put there; "
            "set off_grid to a number"
        )


def _unrolled(library: Any, values: Any, axis: int, table: AxisTable) -> Any:
    """A copy with a periodic axis in its ruler's order."""
    shape, lead = (
        (*values.shape[:axis], table.size, *values.shape[axis + 1 :]),
        (slice(None),) * axis,
    )
    line = library.empty(shape, values.dtype, "F" if values.flags.f_contiguous else "C")
    for stored, local in stretches(table, 0, table.size):
        line[(*lead, local)] = values[(*lead, stored)]
    return line


def _takes_result(out: Any, library: Any, shape: Shape, dtype: DType, read: Sequence[Any]) -> bool:
    """Check `out`, and say whether a kernel can write straight into it."""
    if not isinstance(out, library.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a plain {library.__name__} array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}")
    if library is np and not out.flags.writeable:
        raise ValueError("out is read-only")
    return is_aligned(out) and not any(library.may_share_memory(out, array) for array in read)
