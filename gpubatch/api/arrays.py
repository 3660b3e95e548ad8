"""Takes callers' arrays to the forms that kernels read, copying only what they cannot."""

import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.kernels.methods import floating_type


def is_cupy(array: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def is_lazy(array: object) -> bool:
    return getattr(array, "__dask_graph__", lambda: None)() is not None


def as_array(data: Any, library: ModuleType, name: str) -> Any:
    """`data` as an array of `library`, which is NumPy or CuPy."""
    if type(data) is np.ndarray and library is np:
        return data
    if is_cupy(data) and library is np:
        raise TypeError(f"{name} is a CuPy array but values is not; put both on one device")
    if is_lazy(data):
        raise TypeError(f"{name} is a Dask array but values is not; compute it first")
    if np.ma.is_masked(data):
        data = data.astype(floating_type(data.dtype)).filled(np.nan)
    return library.asarray(data)


def on_host(data: Any, name: str) -> NDArray[Any]:
    array: NDArray[Any] = data.get() if is_cupy(data) else as_array(data, np, name)
    return array


def is_aligned(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.aligned


def readable(array: Any, dtype: Any) -> Any:
    """The array itself if a kernel can read it as `dtype`, and otherwise a converted copy."""
    return array if array.dtype == dtype and is_aligned(array) else array.astype(dtype)
