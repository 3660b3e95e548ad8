"""Takes callers' arrays to the forms that kernels read, copying only what they cannot."""

import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.formulas.methods import floating_type
from gpubatch.operators.axis_table import Rules


def is_cupy(array: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def is_lazy(array: object) -> bool:
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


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


def times_as_numbers(nodes: Any, positions: Any, rules: Rules) -> tuple[Any, Any]:
    """Counts of the finer of their two units, if the nodes are times."""
    if nodes is None or is_cupy(nodes) or is_cupy(positions):
        return nodes, positions
    nodes, positions = (x if is_lazy(x) else as_array(x, np, "") for x in (nodes, positions))
    if nodes.dtype.kind not in "Mm":
        return nodes, positions
    if positions.dtype.kind != nodes.dtype.kind:
        raise TypeError(f"nodes are {nodes.dtype}, so positions must be too, not {positions.dtype}")
    if rules.period is not None or rules.log:
        raise ValueError("an axis of times can have no period and no log scale")
    finer = np.promote_types(nodes.dtype, positions.dtype)
    for times in (x for x in (nodes, positions) if not is_lazy(x)):
        if not np.array_equal(times.astype(finer).astype(times.dtype), times, equal_nan=True):
            raise ValueError(f"some times are too distant for {finer}; give both in a coarser unit")
    nodes, positions = (x.astype(finer).view(np.int64) for x in (nodes, positions))
    if nodes.ndim == 1:
        return nodes, positions
    # Per-column nodes are floats. Counted from nearby, those are exact over 2**53 units.
    origin, not_a_time = nodes.max(), np.iinfo(np.int64).min
    nodes, positions = (np.where(x == not_a_time, np.nan, x - origin) for x in (nodes, positions))
    return nodes, positions
