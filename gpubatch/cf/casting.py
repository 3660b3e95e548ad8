"""`output.dtype`: how computed values are stored."""

from dataclasses import replace

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.encoding import Encoding
from gpubatch.cf.fields import Field
from gpubatch.errors import JobRefusedError, LostValueError


def stored_as(field: Field, wanted: str | None) -> Field:
    """An integer type packs values as the input did, and gets a marker for missing ones."""
    computed, given = field.operator.encoding, field.values.encoding
    if wanted is None or (dtype := np.dtype(wanted)) == computed.stored:
        return field
    if computed.stored.kind == "c" and dtype.kind != "c":
        raise JobRefusedError(f"output.dtype: {dtype} cannot hold the complex '{field.name}'")
    attrs = {
        k: x for k, x in field.attrs.items() if k not in ("_FillValue", "missing_value", "dtype")
    }
    if dtype.kind not in "iu":
        return replace(field, attrs=attrs, encoding=Encoding(dtype))
    if given.packed:
        attrs |= {"scale_factor": given.scale, "add_offset": given.offset}
    limits, markers = np.iinfo(dtype), tuple[int, ...]()
    if computed.stored.kind == "f" or computed.missing:
        own = [int(x) for x in given.missing if limits.min <= x <= limits.max and x % 1 == 0]
        attrs["_FillValue"] = own[0] if own else int(limits.min or limits.max)
        markers = (attrs["_FillValue"],)
    return replace(field, attrs=attrs, encoding=Encoding(dtype, markers, given.scale, given.offset))


def cast(values: Array, computed: Encoding, target: Encoding, out: Array) -> None:
    """For types that kernels do not write: copied integers and float16, and complex numbers."""
    missing = np.isin(values, computed.missing) if computed.missing else values != values
    is_whole, marker = out.dtype.kind in "iu", (*target.missing, np.nan)[0]
    values = np.rint(values) if is_whole and values.dtype.kind == "f" else values
    with np.errstate(all="ignore"):
        out[...] = values
    lost = (out != values) | (out == marker) if is_whole else np.isinf(out) & ~np.isinf(values)
    if (lost := lost & ~missing).any():
        raise LostValueError.of(values[lost].flat[0], out.dtype)
    if missing.any():
        out[missing] = marker
