"""Types of the Python subset that both Numba and CuPy compile.

Code in the subset wraps every literal in its type, casts every mixed operation, indexes tuples
only by constants, and uses no chained comparison, decorator, local array or library call.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

Number: TypeAlias = Any  # a machine scalar
Pointer: TypeAlias = Any  # indexed without bounds; a negative index reaches backwards
Cast: TypeAlias = Any  # a NumPy scalar type, called to convert
Numbers: TypeAlias = tuple[Any, ...]
Formula: TypeAlias = Callable[..., Any]

MAX_AXES = 3


class Compiler(Protocol):
    """Makes a formula callable from others on one device, and has that device's mathematics."""

    floor: Formula

    def __call__(self, function: Formula) -> Formula: ...
