"""Interpolation of arrays in memory."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpubatch.api.arrays import as_array, is_aligned, is_cupy, on_host, readable
from gpubatch.kernels.coverage import on_grid
from gpubatch.kernels.cpu.launch import CpuKernel
from gpubatch.kernels.geometry import Shape, arrange
from gpubatch.kernels.interpolation import Interpolation, make_fills
from gpubatch.kernels.methods import DType, Method, result_type
from gpubatch.kernels.ruler import make_ruler


def approx1(
    values: ArrayLike,
    pos: ArrayLike,
    *,
    axis: int = -1,
    nodes: ArrayLike | None = None,
    method: Method = "linear",
    off_grid: complex = math.nan,
    out: Any = None,
) -> Any:
    """Interpolate a NumPy or CuPy array along one axis; every other dimension is a batch.

    Args:
        values: The data, in any memory order.
        pos: Where values are wanted. 1-D positions are shared by the batch. Positions with the
            values' number of dimensions broadcast against the batch.
        axis: The interpolated axis.
        nodes: Where the values sit, strictly rising or falling. By default 0, 1, 2 and so on.
        method: `nearest`, `lower`, `linear`, `cosine` or `cubic`.
        off_grid: The result at a position beyond the first or the last node.
        out: An array of the result's shape and type to write into.

    Returns:
        An array of the same kind as `values`, with the positions' length along `axis`.
    """
    return _approx(values, (pos,), (axis,), (nodes,), method, off_grid, out)


def approx2(
    values: ArrayLike,
    pos0: ArrayLike,
    pos1: ArrayLike,
    *,
    axes: tuple[int, int] = (-2, -1),
    nodes: Sequence[ArrayLike | None] | None = None,
    method: Method = "linear",
    off_grid: complex = math.nan,
    out: Any = None,
) -> Any:
    """Interpolate a NumPy or CuPy array along two axes; every other dimension is a batch.

    `pos0` runs along `axes[0]` and `pos1` along `axes[1]`. They broadcast to one shape: 2-D for a
    grid or warp shared by the batch, 1-D for shared scattered points, or with the values' number
    of dimensions for positions that vary over the batch. For a regrid, pass `y[:, None]` and
    `x[None, :]`. `nodes` has an entry for each axis. The rest is as in `approx1`.
    """
    nodes = (None, None) if nodes is None else nodes
    for name, given in (("axes", axes), ("nodes", nodes)):
        if len(given) != 2:
            raise ValueError(f"{name} must have an entry for each of two axes, not {len(given)}")
    return _approx(values, (pos0, pos1), tuple(axes), nodes, method, off_grid, out)


def _approx(values: Any, *arguments: Any) -> Any:
    if not is_cupy(values):
        return _approx_with(np, values, *arguments)
    with values.device:
        return _approx_with(sys.modules["cupy"], values, *arguments)


def _approx_with(
    library: Any,
    values: Any,
    positions: Sequence[Any],
    axes: tuple[int, ...],
    nodes: Sequence[Any],
    method: str,
    off_grid: complex,
    out: Any,
) -> Any:
    values = as_array(values, library, "values")
    positions = [as_array(position, library, "pos") for position in positions]
    dtype = result_type(values.dtype, method)
    geometry, shapes, out_shape = arrange(values.shape, tuple(p.shape for p in positions), axes)
    values = readable(values, dtype)

    # Kernels read neighbours along their last axis together, so it should be the densest.
    order = sorted(range(len(axes)), key=lambda k: -abs(values.strides[geometry.axes[k]]))
    geometry = geometry._replace(axes=tuple(geometry.axes[k] for k in order))
    rulers, aligned = [], []
    for k, axis in zip(order, geometry.axes, strict=True):
        given = None if nodes[k] is None else on_host(nodes[k], "nodes")
        rulers.append(make_ruler(values.shape[axis], given, positions[k].dtype, dtype, method))
        aligned.append(readable(positions[k], rulers[-1].locator.position).reshape(shapes[k]))

    fills = make_fills(dtype, off_grid)
    has_no_fill = dtype.kind not in "fc" and off_grid != off_grid
    if has_no_fill and not on_grid(rulers, [on_host(p, "pos") for p in aligned]).all():
        raise ValueError(
            f"some positions are off the grid or NaN, and {dtype} has no NaN to put there; "
            "set off_grid to a number"
        )

    direct = out is not None and _takes_result(out, library, out_shape, dtype, (values, *aligned))
    result = out if direct else _empty(library, out_shape, dtype, like=values)
    _kernel(library)(Interpolation(geometry, rulers, method, dtype, fills))(values, aligned, result)
    if out is None or direct:
        return result
    out[...] = result
    return out


def _kernel(library: Any) -> Any:
    if library is np:
        return CpuKernel
    from gpubatch.kernels.cuda.launch import CudaKernel

    return CudaKernel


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
