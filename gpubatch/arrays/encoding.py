"""Packing and missing values: how stored numbers stand for real ones."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType

_SINGLE_OVER_DOUBLE = 2**29  # a unit in the last place of float32, in those of float64
_ULPS_IN_A_STEP = 4


class Encoding(NamedTuple):
    stored: DType
    missing: tuple[Any, ...] = ()  # markers, in the stored type; NaN is not listed
    scale: float = 1
    offset: float = 0
    limits: tuple[Any, Any] | None = None  # stored values beyond them are missing
    clip: tuple[int, int] | None = None  # of an output: values beyond are moved to these

    @property
    def packed(self) -> bool:
        return self.scale != 1 or self.offset != 0

    @property
    def floating(self) -> DType:
        """The type that its values are blended in, which must tell packed steps apart."""
        dtype = floating_type(self.stored)
        if self.offset and self.stored.kind in "iu":
            largest = abs(self.offset) + abs(self.scale) * np.iinfo(self.stored).max
            if math.ulp(largest) * _SINGLE_OVER_DOUBLE > abs(self.scale) / _ULPS_IN_A_STEP:
                return np.dtype(np.float64)
        return dtype

    @property
    def decoded(self) -> DType:
        """The narrowest type that holds the real values, missing ones included."""
        return self.floating if self.packed or self.missing else self.stored

    def beyond_limits(self, raw: Array) -> Array:
        assert self.limits
        beyond: Array = (raw < self.limits[0]) | (raw > self.limits[1])
        return beyond

    def apply_limits(self, raw: Array) -> bool:
        """Mark the stored values that are beyond them, and say if any was not marked already."""
        if not self.limits or not (beyond := self.beyond_limits(raw)).any():
            return False
        for marker in self.missing:
            beyond &= raw != marker
        raw[beyond] = np.nan if self.stored.kind == "f" else self.missing[0]
        return bool(beyond.any())

    def decode(self, raw: Array, out: Array) -> None:
        """Write the real values to `out`, which may be `raw`. Integers keep their markers."""
        raw = raw.view(self.stored)
        masks = [raw == marker for marker in self.missing if out.dtype.kind in "fc"]
        masks += [self.beyond_limits(raw)] if self.limits and out.dtype.kind == "f" else []
        if not np.may_share_memory(raw, out):
            out[...] = raw
        for mask in masks:
            out[mask] = np.nan
        if self.packed:
            out *= self.scale
            out += self.offset


def floating_type(dtype: DType) -> DType:
    """The type that values are blended in."""
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise TypeError(f"values of type {dtype} cannot be interpolated; convert them to float64")
    if dtype.kind in "fc" and dtype.itemsize > 2:
        return dtype.newbyteorder("=")
    return np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)
