"""The subset of Python that every backend compiles.

Code in the subset wraps every literal in its type, casts every mixed operation, indexes tuples
only by constants, and uses no chained comparison, decorator, local array or library call.
A variable keeps the type of its first value, `/` is for floats, `//` and `%` are for unsigned
integers, and `for` takes a range with no step. An `if` on a constant is settled as it compiles.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

type Number = Any  # a machine scalar
type Pointer = Any  # indexed without bounds; a negative index reaches backwards
type Cast = Any  # a NumPy scalar type, called to convert
type Numbers = tuple[Any, ...]
type Formula = Callable[..., Any]

MAX_AXES = 3


class Compiler(Protocol):
    """Makes a formula callable from others on one device, and has that device's mathematics."""

    floor: Formula
    rint: Formula
    where: Formula

    def __call__(self, function: Formula) -> Formula: ...


class _Interpreter:
    """Runs a formula uncompiled. One that chooses only with `where` takes whole arrays."""

    floor: Formula = np.floor
    rint: Formula = np.rint
    where: Formula = staticmethod(np.where)

    def __call__(self, function: Formula) -> Formula:
        return function


on_host = _Interpreter()
