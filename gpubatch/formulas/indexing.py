"""Formulas that are generated for a rank or a width, so that nothing loops over it at run time."""

import linecache
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from gpubatch.formulas.dialect import Cast, Formula


def generate_subscripts(rank: int, order: Literal["C", "F"], Index: Cast) -> Formula:
    """`subscripts(linear, shape)`: the subscripts of a linear index, as a tuple."""
    *faster, slowest = range(rank) if order == "F" else reversed(range(rank))
    # Unsigned division is cheaper on both devices, and the slowest dimension needs none.
    body = ["rest = Unsigned(linear)"]
    for dim in faster:
        body += [
            f"above{dim} = Unsigned(rest // Unsigned(shape[{dim}]))",
            f"at{dim} = Index(rest - above{dim} * Unsigned(shape[{dim}]))",
            f"rest = above{dim}",
        ]
    body += [f"at{slowest} = Index(rest)", f"return {''.join(f'at{k}, ' for k in range(rank))}"]
    Unsigned = np.dtype(f"u{np.dtype(Index).itemsize}").type
    return define("subscripts(linear, shape)", body, Index=Index, Unsigned=Unsigned)


def generate_offset(rank: int, Index: Cast) -> Formula:
    """`offset(at, base, strides)`: where the subscripts `at` lie, given `broadcast_strides`."""
    terms = "".join(f" + at[{dim}] * strides[{dim}]" for dim in range(rank))
    return define("offset(at, base, strides)", [f"return Index(base{terms})"], Index=Index)


@cache
def generate_loads(count: int, pitch: int = 1) -> Formula:
    """`loads(pointer, at)`: a tuple of numbers that lie `pitch` apart. Unused ones cost nothing."""
    items = "".join(f"pointer[at + {k * pitch}], " for k in range(count))
    return define("loads(pointer, at)", [f"return {items}"])


@cache
def generate_stores(count: int, pitch: int) -> Formula:
    """`stores(pointer, at, items)`: the reverse of `loads`."""
    body = [f"pointer[at + {k * pitch}] = items[{k}]" for k in range(count)]
    return define("stores(pointer, at, items)", [*body, "return"])


@cache
def generate_pick(count: int, start: int = 0) -> Formula:
    """`pick(items, k)`: `items[start + k]`, by selects. An index would spill it from registers."""
    body = [f"item = items[{start + k}] if k >= {k} else item" for k in range(1, count)]
    return define("pick(items, k)", [f"item = items[{start}]", *body, "return item"])


def broadcast_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides under which a dimension of size 1 adds nothing, whatever its subscript."""
    return tuple(0 if size == 1 else step for size, step in zip(shape, strides, strict=True))


def define(signature: str, body: list[str], **names: Any) -> Formula:
    """A function made of lines of source, which may use `names`."""
    lines = [f"def {signature}:\n", *(f"    {line}\n" for line in body)]
    source, name = "".join(lines), signature.partition("(")[0]
    filename = f"<gpubatch {name} {hash(source)}>"
    # The C generator works from source text, which `inspect` looks up here.
    linecache.cache[filename] = (len(source), None, lines, filename)
    exec(compile(source, filename, "exec"), namespace := {"__name__": __name__, **names})
    function: Formula = namespace[name]
    return function
