"""`_FillValue` as xarray keeps it in Zarr v3 attributes, where a float is base64 of a double."""

import base64
import struct
from typing import Any

import numpy as np

from gpubatch.arrays import DType


def decode_fill(stored: Any, dtype: DType) -> Any:
    if dtype.kind == "c" and isinstance(stored, list):
        return complex(*(decode_fill(part, np.dtype(float)) for part in stored))
    if dtype.kind == "f" and isinstance(stored, str) and stored.endswith("="):
        return struct.unpack("<d", base64.standard_b64decode(stored))[0]
    return stored


def encode_fill(value: Any, dtype: DType) -> Any:
    if dtype.kind == "c":
        number = complex(value)
        return [encode_fill(part, np.dtype(float)) for part in (number.real, number.imag)]
    if dtype.kind == "f":
        return base64.standard_b64encode(struct.pack("<d", float(value))).decode()
    return value
