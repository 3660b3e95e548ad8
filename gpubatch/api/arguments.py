"""Takes callers' arrays to the forms that kernels read, copying only what they cannot."""

from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.encoding import floating_type
from gpubatch.backends.registry import backend_of


def is_lazy(array: object) -> bool:
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


def as_array(data: Any, library: Any, name: str) -> Any:
    """`data` as an array of a backend's library."""
    if type(data) is np.ndarray and library is np:
        return data
    if (own := backend_of(data).library) not in (np, library):
        raise TypeError(
            f"{name} is a {own.__name__} array but values is not; put both on one device"
        )
    if is_lazy(data):
        raise TypeError(f"{name} is a Dask array but values is not; compute it first")
    return library.asarray(filled(data) if np.ma.is_masked(data) else data)


def filled(masked: Any) -> Any:
    return masked.astype(floating_type(masked.dtype)).filled(np.nan)


def on_host(data: Any, name: str) -> Array:
    array: Array = as_array(backend_of(data).to_host(data), np, name)
    return array


def is_aligned(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.aligned


def readable(array: Any, dtype: Any) -> Any:
    """The array itself if a kernel can read it as `dtype`, and otherwise a converted copy."""
    return array if array.dtype == dtype and is_aligned(array) else array.astype(dtype)
