"""What is missing besides the markers that a variable declares."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType
from gpubatch.arrays.regions import contiguous_chunks, pieces, regular_edges, whole
from gpubatch.cf import conventions
from gpubatch.cf.packing import LIMIT_ATTRIBUTES, encoding_of, numbers_in
from gpubatch.cf.variable import Dataset, Variable

# What the NetCDF library stores where nothing was written. In 8 bits, every value is data.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
MOST_INSPECTED_BYTES = 64 * 2**20


def netcdf_default_fill(dtype: DType, attrs: Mapping[str, Any]) -> Any:
    code, is_packed = dtype.str[1:], "scale_factor" in attrs or "add_offset" in attrs
    is_unsigned = str(attrs.get("_Unsigned")).lower() == "true"
    if "_FillValue" in attrs or is_unsigned or (code == "u2" and not is_packed):
        return None
    return _DEFAULT_FILLS.get(code)


def with_masks(dataset: Dataset, mask: str) -> Dataset:
    """Decides where limits and default fills apply: nowhere if `mask` is `declared`."""
    variables = dataset.variables.values()
    if all(
        x.default_fill is None and x.attrs.keys().isdisjoint(LIMIT_ATTRIBUTES) for x in variables
    ):
        return dataset
    describing = conventions.describing_variables(dataset)
    lines = {x.name: x for x in variables if len(x.dims) < 2}
    labels = {name: x for name, x in lines.items() if name in describing}
    exempt = {*labels, *conventions.bounds_variables(Dataset(labels))}

    def masked(x: Variable) -> Variable:
        # Limits on coordinates are often those of another range of longitudes, or of other times.
        has_limits = not x.attrs.keys().isdisjoint(LIMIT_ATTRIBUTES) and x.name not in exempt
        if mask == "declared" or (x.name in exempt and x.data.dtype.kind != "f"):
            return x if x.default_fill is None else replace(x, default_fill=None)
        return replace(x, has_limits=True) if has_limits else x

    return dataset.mapped(masked)


def with_fill_declared(variable: Variable) -> Variable:
    """For a copy in a format that has no default fill."""
    fill = variable.default_fill
    if fill is None or variable.is_lazy or variable.dims in ((), (variable.name,)):
        return variable
    if "missing_value" in variable.attrs or not may_hold(variable, fill):
        return variable
    return replace(
        variable, attrs={**variable.attrs, "_FillValue": variable.data.dtype.type(fill).item()}
    )


def with_marker(dataset: Dataset, marker: float | str | None, names: set[str]) -> Dataset:
    """Adds `input.missing_value` to the named variables. It settles what 0 means in all."""

    def marked(variable: Variable) -> Variable:
        attrs = dict(variable.attrs)
        if marker != "none" and variable.name in names and variable.data.dtype.kind in "iufc":
            stated = numbers_in(attrs, "missing_value")
            attrs["missing_value"] = [*stated, marker] if stated else marker
        return replace(variable, attrs=attrs, zero_is_ambiguous=False)

    return dataset if marker is None else dataset.mapped(marked)


def without_idle_fill(variable: Variable) -> Variable:
    """So that integers with no gaps stay integers when xarray reads the output."""
    fill = variable.default_fill
    return (
        variable
        if fill is None or may_hold(variable, fill)
        else replace(variable, default_fill=None)
    )


def may_hold(variable: Variable, stored: Any) -> bool:
    """Only a small variable is read to find out."""
    if variable.is_lazy or variable.nbytes > MOST_INSPECTED_BYTES:
        return True
    return any((x == variable.encoding.stored.type(stored)).any() for x in _slabs(variable))


def is_masked(variable: Variable) -> bool:
    """Whether limits or a default fill hide any value. It may read them all."""
    if not variable.is_numeric or not (variable.default_fill or variable.encoding.limits):
        return False
    encoding, declared = variable.encoding, encoding_of(variable.data.dtype, variable.attrs).missing
    for raw in _slabs(variable):
        masked = np.isin(raw, encoding.missing)
        masked |= encoding.beyond_limits(raw) if encoding.limits else False
        if (masked & ~np.isin(raw, declared)).any():
            return True
    return False


def _slabs(variable: Variable) -> Iterator[Array]:
    shape, dtype = variable.shape, variable.data.dtype
    slab = contiguous_chunks(shape, dtype.itemsize)
    slab = slab if variable.is_in_memory else tuple(map(max, slab, variable.chunks))
    for _, region in pieces(whole(shape), regular_edges(shape, slab)):
        native = np.asarray(variable.data[region], dtype.newbyteorder("="))
        yield native.view(variable.encoding.stored)
