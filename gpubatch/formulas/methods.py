"""The methods, and the types that they compute in."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpubatch.arrays.regions import DType
from gpubatch.errors import suggest
from gpubatch.formulas.dialect import Cast

Method: TypeAlias = Literal[
    "nearest", "lower", "linear", "cosine", "cubic", "pchip", "conservative"
]

# How many neighbouring nodes each method reads along an axis; 0 for as many as a cell overlaps.
TAPS: dict[str, int] = {
    "nearest": 1,
    "lower": 1,
    "linear": 2,
    "cosine": 2,
    "cubic": 4,
    "pchip": 4,
    "conservative": 0,
}


class Element(NamedTuple):
    """One value as a kernel sees it: `parts` adjacent words, so complex needs no formulas."""

    word: Cast
    parts: int

    @property
    def word_bytes(self) -> int:
        return int(np.dtype(self.word).itemsize)

    @property
    def nbytes(self) -> int:
        return self.word_bytes * self.parts


def copies_bits(method: str) -> bool:
    """Whether every output of the method is one of its inputs."""
    if method not in TAPS:
        raise ValueError(f"{method!r} is not a method. {suggest(method, TAPS)}")
    return TAPS[method] == 1


def averages(method: str) -> bool:
    """Whether the method takes means over cells, not values at points."""
    return TAPS.get(method) == 0


def why_unsupported(method: str, axes: int, *, skips: bool = False) -> str | None:
    if skips and TAPS[method] > 2:
        return f"{method} cannot skip missing values; linear can"
    if method == "pchip" and axes > 1:
        return f"pchip works along one axis, not {axes}; use cubic, or one axis at a time"
    return None


def floating_type(dtype: DType) -> DType:
    """The type that values are blended in."""
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise TypeError(f"values of type {dtype} cannot be interpolated; convert them to float64")
    if dtype.kind in "fc" and dtype.itemsize > 2:
        return dtype.newbyteorder("=")
    return np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)


def result_type(dtype: DType, method: str) -> DType:
    """The type of the output, which is also the type that the kernel reads."""
    floating = floating_type(dtype)
    return dtype.newbyteorder("=") if copies_bits(method) else floating


def element_of(dtype: DType, method: str) -> Element:
    parts = 2 if dtype.kind == "c" else 1
    kind = "u" if copies_bits(method) else "f"
    return Element(np.dtype(f"{kind}{dtype.itemsize // parts}").type, parts)
