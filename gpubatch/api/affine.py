"""Affine transforms of arrays that have no names."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from gpubatch.api.approx import Device, Missing, OffGrid, skips_missing
from gpubatch.api.lazy import any_array, as_source, computed
from gpubatch.api.result_type import delivered, encoding_for
from gpubatch.backends.registry import device_named
from gpubatch.cf.transform import Transform
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable, numbered_dims
from gpubatch.config.transform_schema import TransformSettings
from gpubatch.errors import refusal
from gpubatch.execution.caller_arrays import array_of
from gpubatch.formulas.dialect import MAX_AXES
from gpubatch.formulas.methods import method_named
from gpubatch.formulas.spec import Treatment


def affine(
    values: ArrayLike,
    matrix: ArrayLike,
    *,
    axes: int | Sequence[int] | None = None,
    shape: int | Sequence[int] | Literal["same", "fit"] | None = None,
    method: str = "linear",
    off_grid: OffGrid = math.nan,
    missing: Missing = "propagate",
    dtype: DTypeLike | None = None,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """Turn, shear, scale or shift a NumPy, CuPy or Dask array; other dimensions are a batch.

    Parameters
    ----------
    values : array_like
    matrix : array_like
        Takes an output index to an input index, as in `scipy.ndimage.affine_transform`. For n axes
        it is n x n, n x (n+1) or (n+1) x (n+1). Dimensions before those are the values' first batch
        dimensions, and give each member its own.
    axes : int or sequence of int, optional
        In the order of the matrix's rows. By default the last n. A square matrix is taken for
        (n+1) x (n+1) if it has more rows than there can be axes, or than `shape` has sizes.
    shape : int, sequence of int or {"same", "fit"}, optional
        The output's sizes along `axes`. "fit" moves and sizes it to hold all of the input.
    method, off_grid, missing, dtype, out, device
        As in `approx1`, but for the methods between cells.

    Returns
    -------
    array
        Of the same kind as `values`. A lazy chunk depends only on the chunks that it touches.
    """
    try:
        array, matrices = any_array(values, "values"), computed(matrix, "matrix")
        if matrices.ndim < 2:
            raise ValueError(f"the matrix has shape {matrices.shape}, but needs rows and columns")
        shape = "same" if shape is None else shape
        if not isinstance(shape, str):
            shape = [*map(operator.index, shape if isinstance(shape, Iterable) else [shape])]
        if min(shape, default=1) <= 0 if isinstance(shape, list) else shape not in ("same", "fit"):
            raise ValueError(f"shape must be positive sizes, 'same' or 'fit', not {shape!r}")
        if axes is None:
            rows, columns = matrices.shape[-2:]
            most = len(shape) if isinstance(shape, list) else MAX_AXES
            most = min(most, array.ndim - (matrices.ndim - 2))
            axes = range(-min(array.ndim, rows - (rows == columns > most)), 0)
        dims = numbered_dims(array.ndim)
        named = [dims[k] for k in normalize_axis_tuple(axes, array.ndim, "axes")]
        if not 1 <= len(named) <= MAX_AXES:
            raise ValueError(f"give one, two or three axes, not {len(named)}")
        given = Variable(LONE_ARRAY, dims, as_source(array))
        stored = Variable("matrix", tuple(map(str, range(matrices.ndim))), matrices, named=False)
        settings = TransformSettings.model_construct(axes=named, matrix="matrix", shape=shape)
        source = Dataset({LONE_ARRAY: given, "matrix": stored})
        transform = Transform(settings, off_grid, source, lambda *_: source)
        field = transform.field_of(given, method_named(method), Treatment(skips_missing(missing)))
        encoding = encoding_for(
            field.operator.dtype, values, dtype, method_named(method), [off_grid]
        )
        if encoding.stored != field.operator.dtype and field.operator.writes(encoding):
            field = replace(field, encoding=encoding)
        result = array_of(field, device=device if device is None else device_named(device))
        return delivered(result, encoding, out)
    except (ValueError, TypeError) as error:
        raise refusal(error).with_traceback(error.__traceback__) from None
