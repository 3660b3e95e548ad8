"""Between xarray's variables, which are decoded, and ours, which are as stored."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from gpubatch.api.lazy import any_array, as_source
from gpubatch.arrays.held import OnGpu
from gpubatch.arrays.regions import whole
from gpubatch.arrays.views import mapped
from gpubatch.cf import times
from gpubatch.cf.conventions import units_of
from gpubatch.cf.fields import Field
from gpubatch.cf.masking import netcdf_default_fill
from gpubatch.cf.packing import (
    LIMIT_ATTRIBUTES,
    MISSING_ATTRIBUTES,
    PACKING_ATTRIBUTES,
    encoding_of,
    numbers_in,
)
from gpubatch.cf.variable import Dataset, Variable

_MOVED_TO_ENCODING = (
    "coordinates",
    "bounds",
    "climatology",
    "formula_terms",
    "grid_mapping",
    "cell_measures",
)
_DECODING_ERROR_NS = 10**4


def dataset_of(source: xr.Dataset) -> Dataset:
    variables = {}
    for name, x in source.variables.items():
        attrs = {key: x.encoding[key] for key in _MOVED_TO_ENCODING if key in x.encoding} | x.attrs
        data, fill = as_source(any_array(x.data, f"'{name}'")), None
        if "dtype" in x.encoding and x.dtype.kind in "iuf":
            attrs, fill = _left_unmasked(x, attrs, "source" in {**source.encoding, **x.encoding})
        elif x.dtype.kind == "f" and _has_packed_limits(attrs):
            problem = f"'{name}' has lost the packing that its valid range is in"
            warnings.warn(f"{problem}, so interp ignores that range", stacklevel=3)
            attrs = {key: value for key, value in attrs.items() if key not in LIMIT_ATTRIBUTES}
        elif x.dtype.kind == "M" and x.dims == (name,) and x.encoding.get("dtype") == "f4":
            data, attrs = _as_stored_times(data, attrs, x.encoding)
        dims = tuple(map(str, x.dims))
        variables[str(name)] = Variable(str(name), dims, data, attrs, default_fill=fill)
    return Dataset(variables, source.attrs)


def _has_packed_limits(attrs: Mapping[str, Any]) -> bool:
    """xarray's operations keep attributes, but drop the encoding that gives them their meaning."""
    dtypes = [np.asarray(attrs[key]).dtype for key in LIMIT_ATTRIBUTES if key in attrs]
    return any(x.kind in "iu" and x.itemsize <= 2 for x in dtypes) and "scale_factor" not in attrs


def _as_stored_times(
    decoded: Any, attrs: dict[str, Any], encoding: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """As the float32 counts that they came from, whose rounding can then be allowed for."""
    stated = attrs | units_of(encoding)
    if " since " not in str(stated.get("units")):
        return decoded, attrs
    unit, zero, _ = times.scale_of(Variable("", (), np.zeros((), "f4"), stated))
    counts = (decoded.astype("M8[us]").view(np.int64) - zero // 1000) / (unit / 1000)
    is_unchanged = (abs(counts.astype("f4") - counts) * unit <= _DECODING_ERROR_NS).all()
    return (counts.astype("f4"), stated) if is_unchanged else (decoded, attrs)


def _left_unmasked(
    variable: "xr.Variable[Any, Any]", attrs: dict[str, Any], is_from_file: bool
) -> tuple[dict[str, Any], Any]:
    """The markers, limits and default fill that xarray does not apply, as decoded values."""
    encoding, dtype = variable.encoding, np.dtype(variable.encoding["dtype"])
    if dtype.kind not in "iuf":
        return attrs, None
    is_netcdf = is_from_file and "chunks" not in encoding  # which only Zarr has
    fill = netcdf_default_fill(dtype, encoding | attrs) if is_netcdf else None
    limits = None
    if not encoding.keys().isdisjoint(PACKING_ATTRIBUTES):
        limits = encoding_of(dtype, encoding | attrs, None, True).limits
        attrs = {key: x for key, x in attrs.items() if key not in LIMIT_ATTRIBUTES}
    if variable.dtype.kind != "f":
        attrs |= {"valid_range": list(limits)} if limits else {}
        return attrs, fill if variable.dtype == dtype else None

    def unpacked(stored: Any) -> float:
        """With xarray's own steps, and so its rounding."""
        value = np.array([stored], variable.dtype)
        value *= encoding.get("scale_factor", 1)
        value += encoding.get("add_offset", 0)
        return float(value[0])

    # xarray compares a marker before rounding it to the stored type, so it finds none of these.
    given = [x for key in MISSING_ATTRIBUTES for x in numbers_in(encoding, key) if x == x]
    if missed := [x for x in given if dtype.char == "f" and float(dtype.type(x)) != x]:
        attrs = attrs | {
            "missing_value": [*numbers_in(attrs, "missing_value"), *map(unpacked, missed)]
        }
    if limits:
        room = 0 if dtype.kind == "f" else 0.25
        attrs["valid_range"] = sorted(map(unpacked, (limits[0] - room, limits[1] + room)))
    return attrs, fill and unpacked(dtype.type(fill))


def result_of(field: Field, data: Any, given: Variable) -> "xr.Variable[Any, Any]":
    attrs = _without_coordinates(field.attrs)
    if not given.is_numeric:
        restore = partial(times.from_counts, given.data.dtype, times.scale_of(given).calendar)
        data = mapped(data, restore, given.data.dtype)
        attrs = {k: x for k, x in attrs.items() if k not in ("units", "calendar", "_FillValue")}
    return xr.Variable(field.dims, data, attrs, fastpath=given.is_numeric)


def decoded(variable: Variable) -> "xr.Variable[Any, Any]":
    data = variable.data
    is_encoded = {*PACKING_ATTRIBUTES, *MISSING_ATTRIBUTES, "dtype"} & set(variable.attrs)
    is_index = variable.dims == (variable.name,)
    if isinstance(data, OnGpu) and not (is_index or is_encoded or times.is_time(variable)):
        data = data.array
    data = data if hasattr(data, "ndim") else np.asarray(data[whole(variable.shape)])
    raw = xr.Variable(variable.dims, data, _without_coordinates(variable.attrs))
    if raw.dtype.isnative and not (is_encoded or times.is_time(variable)):
        return raw  # decoding would take a third of a small call
    return xr.decode_cf(xr.Dataset({"it": raw}), decode_timedelta=False)["it"].variable


def _without_coordinates(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attrs.items() if key != "coordinates"}
