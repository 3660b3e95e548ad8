"""The CF attributes that say how a variable is packed, and what marks a missing value."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubatch.arrays import DType
from gpubatch.arrays.encoding import Encoding

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_Unsigned")
MISSING_ATTRIBUTES = ("_FillValue", "missing_value")


def encoding_of(dtype: DType, attrs: Mapping[str, Any]) -> Encoding:
    if dtype.kind not in "biufc":
        return Encoding(dtype)
    stored = dtype = dtype.newbyteorder("=")
    if dtype.kind in "iu" and "_Unsigned" in attrs:
        kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
        stored = np.dtype(f"{kind}{dtype.itemsize}")
    given = [x for key in MISSING_ATTRIBUTES if key in attrs for x in np.ravel(attrs[key])]
    missing = dict.fromkeys(_as_stored(number, dtype, stored) for number in given)
    scale = float(np.ravel(attrs.get("scale_factor", 1))[0])
    offset = float(np.ravel(attrs.get("add_offset", 0))[0])
    return Encoding(stored, tuple(x for x in missing if x is not None), scale, offset)


def _as_stored(number: Any, dtype: DType, stored: DType) -> Any:
    """The stored value that a marker means, or None if no stored value can equal it."""
    number = float(number) if isinstance(number, str) else np.asarray(number).item()
    if number != number:
        return None
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return dtype.type(number)
    for kind in (stored, dtype) if dtype.kind in "iu" else ():
        if np.iinfo(kind).min <= number <= np.iinfo(kind).max and number == int(number):
            return kind.type(number).view(stored)
    return None
