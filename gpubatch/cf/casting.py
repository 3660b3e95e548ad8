"""`output.dtype`: how computed values are stored."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.encoding import Encoding
from gpubatch.cf.fields import Field
from gpubatch.cf.masking import may_hold, without_idle_fill
from gpubatch.cf.packing import MISSING_ATTRIBUTES
from gpubatch.errors import JobRefusedError, LostValueError


def stored_as(field: Field, wanted: str | None, leaves_gaps: Callable[[Field], bool]) -> Field:
    """An integer type packs values as the input did, and gets a marker if any can be missing."""
    computed, given = field.operator.encoding, field.values.encoding
    if wanted is None:
        return field
    dtype = given.stored if wanted == "same" else np.dtype(wanted)
    if dtype == computed.stored or dtype.kind == "b":
        return field
    if computed.stored.kind == "c" and dtype.kind != "c":
        raise JobRefusedError(f"output.dtype: {dtype} cannot hold the complex '{field.name}'")
    attrs = {k: x for k, x in field.attrs.items() if k not in (*MISSING_ATTRIBUTES, "dtype")}
    if dtype.kind not in "iu":
        return replace(field, attrs=attrs, encoding=Encoding(dtype))
    if given.packed:
        attrs |= {"scale_factor": given.scale, "add_offset": given.offset}
    limits, markers = np.iinfo(dtype), tuple[int, ...]()
    given = without_idle_fill(field.values).encoding if given.stored.kind != "f" else given
    own = [int(x) for x in given.missing if limits.min <= x <= limits.max and x % 1 == 0]
    has_gaps = given.stored.kind == "f" or given.missing or computed.missing
    if has_gaps or (computed.stored.kind == "f" and leaves_gaps(field)):
        attrs["_FillValue"] = own[0] if own else int(limits.min or limits.max)
        markers = (attrs["_FillValue"],)
    # A sum or an extrapolation that does not fit is no overshoot, and must fail.
    fills = field.off_grids
    grows = any(x.adds for x in field.methods) or "extrapolate" in fills or bool(field.components)
    grows |= any(isinstance(x, int | float) and (x < limits.min or x > limits.max) for x in fills)
    clip = None
    if dtype == given.stored and not (given.packed or grows):
        # A marker that may be data must not turn into its neighbour.
        free = own or [x for x in markers if not may_hold(field.values, x)]
        clip = limits.min + (limits.min in free), limits.max - (limits.max in free)
    encoding = Encoding(dtype, markers, given.scale, given.offset, clip=clip)
    return replace(field, attrs=attrs, encoding=encoding)


def cast(values: Array, computed: Encoding, target: Encoding, out: Array) -> None:
    """For what kernels do not write: copied integers and float16, complex numbers and vectors."""
    missing = np.isin(values, computed.missing) if computed.missing else values != values
    is_whole, marker = out.dtype.kind in "iu", (*target.missing, np.nan)[0]
    values = (values - target.offset) / target.scale if target.packed else values
    values = np.rint(values) if is_whole and values.dtype.kind == "f" else values
    with np.errstate(all="ignore"):
        out[...] = values
    lost = (out != values) | (out == marker) if is_whole else np.isinf(out) & ~np.isinf(values)
    if (lost := lost & ~missing).any():
        raise LostValueError.of(values[lost].flat[0], out.dtype)
    if missing.any():
        out[missing] = marker
