"""What people use today for a variation.

Both tools go one axis at a time, which on a grid is far faster than their forms for several axes.
"""

import importlib
import importlib.util

import xarray as xr
from scipy.interpolate import PchipInterpolator, interp1d

from gpubatch.arrays import Array
from gpubatch.formulas.methods import METHODS

from .stores import NOISE

# Neither has a cosine or a sinc, and their cubic is a spline with no mirrors at its ends: the
# nearest that they offer is only close.
_NEAREST = {"cosine": "linear", **dict.fromkeys(("cubic", "spline", "lanczos", "sinc"), "cubic")}
_SCIPY, _XARRAY = _NEAREST | {"lower": "previous"}, _NEAREST | {"lower": "zero"}


def is_installed(method: str) -> bool:
    """No usual tool has `sum` or `mode` by overlap."""
    if method == "conservative":
        return importlib.util.find_spec("xarray_regrid") is not None
    return not METHODS[method].takes_cells


def tolerance(method: str) -> dict[str, float]:
    return {"tolerance": 2 * NOISE} if method in _NEAREST else {}


def with_scipy(values: Array, axes: dict[int, tuple[Array, Array]], method: str) -> Array:
    """`axes` gives each one's nodes and positions."""
    for axis, (nodes, positions) in axes.items():
        if method == "pchip":
            values = PchipInterpolator(nodes, values, axis)(positions)
        else:
            kind = _SCIPY.get(method, method)
            values = interp1d(nodes, values, kind, axis, copy=False, assume_sorted=True)(positions)
    return values


def with_xarray(data: xr.Dataset, positions: dict[str, Array], method: str) -> xr.Dataset:
    if method == "conservative":
        importlib.import_module("xarray_regrid")  # adds the accessor
        return data.regrid.conservative(xr.Dataset(coords=positions), skipna=False)
    data = data.map(lambda x: x.astype("f4") if x.dtype == "f2" else x)  # as gpubatch gives it
    for dim, to in positions.items():
        data = data.interp({dim: to}, _XARRAY.get(method, method), assume_sorted=True)
    return data
