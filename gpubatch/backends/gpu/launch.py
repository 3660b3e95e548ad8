"""How a call's loops are shared among a GPU's threads."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers
from gpubatch.formulas.indexing import generate_offset

THREADS_PER_BLOCK = 256
WARP = 32
THREADS_TO_FILL_A_GPU = 2**20


class Launch(NamedTuple):
    """One kernel, `build(jit, *specialisation)`, and how it runs for some shapes and strides.

    The kernel's first parameter is its thread's number, which may be beyond `threads`. The others
    say by their names what they take:

    layout
        The field of that name.
    out, lost, values, positions, nodes, origins
        Those of the `Call`. Arrays are pointers to words.
    parameters, headers
        A pointer to each of the program's tables; and their first items, by value.
    constants
        As `slots.py` lists them.
    scratch
        Indices that a call's launches share.
    """

    build: Callable[..., Formula]
    specialisation: tuple[Hashable, ...]
    threads: int
    layout: Numbers  # of integers, and of tuples of them, which arrive in the type of indices
    scratch: int = 0  # how many it needs


class Grid:
    """Loops, outermost first, with a thread for each combination of their subscripts.

    So neighbouring threads take neighbouring steps of the innermost.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self.shape = list(sizes)

    @property
    def threads(self) -> int:
        return math.prod(self.shape)

    def share(self, depth: int | None, most: int, together: int = WARP) -> tuple[int, Numbers]:
        """Give each thread up to `most` steps of a loop, if enough threads remain to fill a GPU.

        A thread's steps lie apart, so that `together` threads in a row still touch adjacent
        memory. This gives how far apart, and the argument of `build_step_count`.
        """
        size = 1 if depth is None else self.shape[depth]
        lanes = 1
        if depth is not None:
            least = -(-together // math.prod(self.shape[depth + 1 :]))
            steps = max(1, min(most, self.threads // THREADS_TO_FILL_A_GPU, size // least))
            lanes = self.shape[depth] = -(-size // steps)
        steps = -(-size // lanes)
        picks = tuple(int(k == depth) for k in range(len(self.shape)))
        return lanes, (picks, steps, size - (steps - 1) * lanes)


def build_step_count(jit: Compiler, rank: int, Index: Cast) -> Formula:
    """`step_count(at, share)`: how many steps of a shared loop the thread at `at` takes."""
    offset = jit(generate_offset(rank, Index))

    def step_count(at: Numbers, share: Numbers) -> Number:
        picks, most, lanes_with_most = share
        return most - Index(offset(at, Index(0), picks) >= lanes_with_most)

    return jit(step_count)


def depth_of(loop: Any, loops: Sequence[Any]) -> int | None:
    """By identity, since two loops may be equal."""
    return next((depth for depth, x in enumerate(loops) if x is loop), None)
