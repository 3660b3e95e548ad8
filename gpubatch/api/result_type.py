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


def encoding_for(
    computed: DType, values: Any, dtype: Any, method: Method, off_grids: Sequence[Any]
) -> Encoding:
    """As in a job, integers round, and only the values' own type holds back an overshoot."""
    if (dtype := computed if dtype is None else np.dtype(dtype)) == computed:
        return Encoding(dtype)
    if dtype.kind not in ("c" if computed.kind == "c" else "iufc"):
        raise TypeError(f"dtype cannot be {dtype} where the result is {computed}")
    is_own = getattr(values, "dtype", None) in (dtype, dtype.newbyteorder())
    clips = is_own and not _grows(dtype, method, off_grids)
    return Encoding(dtype, clip=(np.iinfo(dtype).min, np.iinfo(dtype).max) if clips else None)


def delivered(result: Any, encoding: Encoding, out: Any) -> Any:
    """A result in that encoding, and in `out` if there is one."""
    if (dtype := encoding.stored) != result.dtype:
        convert = partial(_converted, encoding=encoding)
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


def _converted(result: Any, encoding: Encoding) -> Any:
    backend, dtype = backend_of(result), encoding.stored
    held, out = np.asarray(backend.to_host(result)), np.empty(result.shape, dtype)
    if dtype.kind in "iu" and held.dtype.kind == "f":
        if np.isnan(held).any():
            raise OffGridError.with_no_marker(dtype)
        held = held.clip(*encoding.clip) if encoding.clip else held
    cast(held, Encoding(held.dtype), encoding, out)
    return backend.library.asarray(out)
