"""CF packing and missing values: how stored numbers stand for real ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import DType
from gpubatch.formulas.methods import floating_type

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_Unsigned")
MISSING_ATTRIBUTES = ("_FillValue", "missing_value")


class Encoding(NamedTuple):
    stored: DType  # signed or unsigned as the attributes say
    missing: tuple[Any, ...]  # in the stored type; NaN is not listed
    scale: float
    offset: float

    @classmethod
    def of(cls, dtype: DType, attrs: Mapping[str, Any]) -> "Encoding":
        if dtype.kind not in "biufc":
            return cls(dtype, (), 1, 0)
        stored = dtype = dtype.newbyteorder("=")
        if dtype.kind in "iu" and "_Unsigned" in attrs:
            kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
            stored = np.dtype(f"{kind}{dtype.itemsize}")
        given = [x for key in MISSING_ATTRIBUTES if key in attrs for x in np.ravel(attrs[key])]
        missing = [_as_stored(number, dtype, stored) for number in given]
        scale = float(np.ravel(attrs.get("scale_factor", 1))[0])
        offset = float(np.ravel(attrs.get("add_offset", 0))[0])
        return cls(stored, tuple(x for x in missing if x is not None), scale, offset)

    @property
    def packed(self) -> bool:
        return self.scale != 1 or self.offset != 0

    @property
    def decoded(self) -> DType:
        """The narrowest type that holds the real values, missing ones included."""
        return floating_type(self.stored) if self.packed or self.missing else self.stored

    def decode(self, raw: NDArray[Any], out: NDArray[Any]) -> None:
        """Write the real values to `out`, which may be `raw`. Integers keep their markers."""
        raw = raw.view(self.stored)
        masks = [raw == marker for marker in self.missing if out.dtype.kind in "fc"]
        if not np.may_share_memory(raw, out):
            out[...] = raw
        for mask in masks:
            out[mask] = np.nan
        if self.packed:
            out *= self.scale
            out += self.offset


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
