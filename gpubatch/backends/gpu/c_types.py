"""The types of generated C. A scalar's is its NumPy dtype."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType


@dataclass(frozen=True)
class PointerTo:
    """An array in the device's memory."""

    item: DType
    writable: bool = False


@dataclass(frozen=True)
class Table:
    """A short array that is passed by value, so that it needs no upload."""

    item: DType
    length: int


@dataclass(frozen=True)
class Struct:
    """A tuple."""

    fields: tuple["CType", ...]


type CType = DType | PointerTo | Table | Struct


def type_of(value: Any) -> CType:
    """The type of a NumPy scalar, of a 1-D array that is passed by value, or of a tuple of them."""
    if isinstance(value, tuple):
        return Struct(tuple(map(type_of, value)))
    dtype: DType = value.dtype
    return Table(dtype, len(value)) if value.ndim else dtype


def packed(value: Any) -> Array:
    """Such a value as one element, with the bytes that C gives its type."""
    return np.array([(value,)], [("value", _layout(type_of(value)))])


def _layout(ctype: CType) -> DType:
    if isinstance(ctype, Struct):
        return np.dtype([("", _layout(x)) for x in ctype.fields], align=True)
    assert not isinstance(ctype, PointerTo)
    return np.dtype((ctype.item, ctype.length)) if isinstance(ctype, Table) else ctype


def has_pointers(ctype: CType) -> bool:
    if isinstance(ctype, Struct):
        return any(map(has_pointers, ctype.fields))
    return isinstance(ctype, PointerTo)


def scalar_name(dtype: DType) -> str:
    """Integers' names, such as i32, are defined by each language's prelude."""
    if dtype.kind in "iu":
        return f"{dtype.kind}{8 * dtype.itemsize}"
    return {"?": "bool", "f": "float", "d": "double"}[dtype.char]


def literal(number: np.generic) -> str:
    """Exactly that number, in its type."""
    value: Any = number.item()
    if isinstance(value, float):
        suffix = "f" * (number.itemsize == 4)
        if math.isfinite(value):
            return f"({value.hex()}{suffix})"
        return f"({0.0 if math.isnan(value) else math.copysign(1, value)}{suffix} / 0.0{suffix})"
    # C has no literal for the least integer of a type.
    text = f"({value + 1} - 1)" if value < 0 else f"{value:d}{'u' * (value >= 2**63)}"
    return f"(({scalar_name(number.dtype)}){text})"
