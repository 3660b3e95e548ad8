"""Index mapping, generated for each rank so that nothing loops over dimensions at run time."""

import linecache
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gpubatch.formulas.dialect import Cast, Formula

Order = Literal["C", "F"]


def generate_subscripts(rank: int, order: Order, index_type: Cast) -> Formula:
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
    body += [
        f"at{slowest} = Index(rest)",
        f"return ({''.join(f'at{dim}, ' for dim in range(rank))})",
    ]
    return _define("subscripts", "linear, shape", body, f"{rank}{order}", index_type)


def generate_offset(rank: int, index_type: Cast) -> Formula:
    """`offset(at, base, strides)`: where the subscripts `at` lie, given `broadcast_strides`."""
    terms = "".join(f" + at[{dim}] * strides[{dim}]" for dim in range(rank))
    return _define("offset", "at, base, strides", [f"return Index(base{terms})"], rank, index_type)


def broadcast_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides under which a dimension of size 1 adds nothing, whatever its subscript."""
    return tuple(0 if size == 1 else step for size, step in zip(shape, strides, strict=True))


def _define(name: str, arguments: str, body: list[str], tag: object, index_type: Cast) -> Formula:
    lines = [f"def {name}({arguments}):\n", *(f"    {line}\n" for line in body)]
    source, filename = "".join(lines), f"<gpubatch {name} {tag}>"
    # CuPy compiles from source text, which `inspect` looks up here.
    linecache.cache[filename] = (len(source), None, lines, filename)
    unsigned = np.dtype(f"u{np.dtype(index_type).itemsize}").type
    namespace: dict[str, Any] = {"__name__": __name__, "Index": index_type, "Unsigned": unsigned}
    exec(compile(source, filename, "exec"), namespace)
    function: Formula = namespace[name]
    return function
