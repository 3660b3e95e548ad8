"""Takes NumPy and CuPy arrays straight to the kernels."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubatch.api.arrays import as_array, is_aligned, is_cupy, on_host, readable, times_as_numbers
from gpubatch.kernels import survey
from gpubatch.kernels.cells import Cells, check_grid
from gpubatch.kernels.cpu.launch import CpuKernel
from gpubatch.kernels.geometry import Shape, arrange, with_columns
from gpubatch.kernels.interpolation import Call, Interpolation
from gpubatch.kernels.methods import DType, averages, result_type
from gpubatch.kernels.ruler import AxisSpec, Ruler, Rules
from gpubatch.kernels.windows import is_in_stored_order, stretches


class Request(NamedTuple):
    values: Any
    positions: list[Any]
    axes: tuple[int, ...]
    nodes: list[Any]
    rules: list[Rules]
    method: str
    skips: bool


def interpolate_now(request: Request, out: Any) -> Any:
    if not is_cupy(request.values):
        return _interpolate(np, CpuKernel, request, out)
    from gpubatch.kernels.cuda.launch import CudaKernel

    with request.values.device:
        return _interpolate(sys.modules["cupy"], CudaKernel, request, out)


def _interpolate(library: Any, kernel_class: Any, request: Request, out: Any) -> Any:
    values = as_array(request.values, library, "values")
    nodes, positions = zip(
        *map(times_as_numbers, request.nodes, request.positions, request.rules), strict=True
    )
    given = [as_array(position, library, "pos") for position in positions]
    dtype = result_type(values.dtype, request.method)
    geometry, shapes, out_shape = arrange(values.shape, tuple(p.shape for p in given), request.axes)
    values, columns = readable(values, dtype), None
    if len(nodes) == 1 and nodes[0] is not None and np.ndim(nodes[0]) > 1:
        columns = as_array(nodes[0], library, "nodes")
        out_shape = with_columns(out_shape, values.shape, columns.shape, geometry.axes[0])

    # Kernels read neighbours along their last axis together, so it should be the densest.
    order = sorted(range(len(given)), key=lambda k: -abs(values.strides[geometry.axes[k]]))
    geometry = geometry._replace(axes=tuple(geometry.axes[k] for k in order))
    specs = []
    for k, axis in zip(order, geometry.axes, strict=True):
        shared = None if nodes[k] is None or columns is not None else on_host(nodes[k], "nodes")
        kind = shared if columns is None else columns.dtype
        specs.append(AxisSpec(values.shape[axis], kind, given[k].dtype, request.rules[k]))
    if averages(request.method):
        check_grid(geometry, shapes)
        for at, k in enumerate(order):
            specs[at] = specs[at]._replace(cells=Cells(on_host(positions[k], "pos").ravel()))
            given[k] = library.asarray(np.arange(given[k].size))
    work = Interpolation(geometry, specs, request.method, dtype, skips=request.skips)
    aligned = [
        readable(given[k], locator.position).reshape(shapes[k])
        for k, locator in zip(order, work.locators, strict=True)
    ]
    if columns is not None:
        columns = readable(columns, work.locators[0].column)
    if work.forbids or not work.can_mark_missing:
        _check_positions(work, aligned, columns, order)

    read = [values, *aligned, *([] if columns is None else [columns])]
    direct = out is not None and _takes_result(out, library, out_shape, dtype, read)
    result = out if direct else _empty(library, out_shape, dtype, like=values)
    for axis, ruler in zip(geometry.axes, work.rulers, strict=True):
        values = values if is_in_stored_order(ruler) else _unrolled(library, values, axis, ruler)
    kernel_class(work)(Call(values, aligned, result, columns))
    if out is None or direct:
        return result
    out[...] = result
    return out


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


def _unrolled(library: Any, values: Any, axis: int, ruler: Ruler) -> Any:
    """A copy with a periodic axis in its ruler's order."""
    shape, lead = (
        (*values.shape[:axis], ruler.size, *values.shape[axis + 1 :]),
        (slice(None),) * axis,
    )
    line = _empty(library, shape, values.dtype, like=values)
    for stored, local in stretches(ruler, 0, ruler.size):
        line[(*lead, local)] = values[(*lead, stored)]
    return line


def _empty(library: Any, shape: Shape, dtype: DType, like: Any) -> Any:
    fortran = like.flags.f_contiguous and not like.flags.c_contiguous
    return library.empty(shape, dtype, "F" if fortran else "C")


def _takes_result(out: Any, library: Any, shape: Shape, dtype: DType, read: Sequence[Any]) -> bool:
    """Check `out`, and say whether a kernel can write straight into it."""
    if not isinstance(out, library.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a plain {library.__name__} array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}")
    if library is np and not out.flags.writeable:
        raise ValueError("out is read-only")
    return is_aligned(out) and not any(library.may_share_memory(out, array) for array in read)
