"""The `dtype` of a function's result, where it is not the computed one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpubatch.api.arguments import is_lazy
from gpubatch.api.eager import takes_result
from gpubatch.arrays import DType
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.views import Outline
from gpubatch.backends.registry import backend_of
from gpubatch.cf.casting import cast
from gpubatch.errors import OffGridError
from gpubatch.formulas.spec import Method


def delivered(
    result: Any, values: Any, dtype: Any, out: Any, method: Method, off_grids: Sequence[Any]
) -> Any:
    """A result as `dtype`, and in `out`, where those are given.

    As in a job, integers round, and only the values' own type holds an overshoot at its limits.
    """
    if (dtype := result.dtype if dtype is None else np.dtype(dtype)) != result.dtype:
        if dtype.kind not in ("c" if result.dtype.kind == "c" else "iufc"):
            raise TypeError(f"dtype cannot be {dtype} where the result is {result.dtype}")
        clips = getattr(values, "dtype", None) == dtype and not _grows(dtype, method, off_grids)
        convert = partial(_converted, dtype=dtype, clips=clips)
        if is_lazy(result):
            result = result.map_blocks(convert, meta=result._meta.astype(dtype))
        else:
            result = convert(result)
    if out is None:
        return result
    if is_lazy(result):
        raise TypeError("a Dask result is lazy, so it cannot be written to `out`")
    takes_result(out, backend_of(result).library, Outline(result.shape, dtype), [])
    out[...] = result
    return out


def _grows(dtype: DType, method: Method, off_grids: Sequence[Any]) -> bool:
    """A sum, an extrapolation or a fill that does not fit is no overshoot, and must fail."""
    if dtype.kind not in "iu" or method.adds:
        return True
    limits = np.iinfo(dtype)
    return any(
        x == "extrapolate" if isinstance(x, str) else x.real < limits.min or x.real > limits.max
        for x in off_grids
    )


def _converted(result: Any, dtype: DType, clips: bool) -> Any:
    backend = backend_of(result)
    held, out = np.asarray(backend.to_host(result)), np.empty(result.shape, dtype)
    if dtype.kind in "iu" and held.dtype.kind == "f":
        if np.isnan(held).any():
            raise OffGridError(
                f"some results are off the grid or missing, and {dtype} has no missing value; "
                "set off_grid to a number or to clamp"
            )
        held = held.clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if clips else held
    cast(held, Encoding(held.dtype), Encoding(dtype), out)
    return backend.library.asarray(out)
