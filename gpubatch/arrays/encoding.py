"""Packing and missing values: how stored numbers stand for real ones."""

from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType


class Encoding(NamedTuple):
    stored: DType
    missing: tuple[Any, ...] = ()  # markers, in the stored type; NaN is not listed
    scale: float = 1
    offset: float = 0

    @property
    def packed(self) -> bool:
        return self.scale != 1 or self.offset != 0

    @property
    def decoded(self) -> DType:
        """The narrowest type that holds the real values, missing ones included."""
        return floating_type(self.stored) if self.packed or self.missing else self.stored

    def decode(self, raw: Array, out: Array) -> None:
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


def floating_type(dtype: DType) -> DType:
    """The type that values are blended in."""
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise TypeError(f"values of type {dtype} cannot be interpolated; convert them to float64")
    if dtype.kind in "fc" and dtype.itemsize > 2:
        return dtype.newbyteorder("=")
    return np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)
