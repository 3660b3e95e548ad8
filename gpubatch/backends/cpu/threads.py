"""Shares a large call among cores. However it is cut, the result has the same bits."""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

from gpubatch.arrays.geometry import Geometry
from gpubatch.backends.program import Call

_FEWEST_OUTPUTS = 2**17  # for a thread: fewer take less time than waking it
_MOST_THREADS = 256
_PARTS_PER_THREAD = 8
_FEWEST_SHARING = 16
_PAGE = 4096


def usable_threads() -> int:
    """Every core, unless the caller is itself one of several threads."""
    return _cores() if threading.current_thread() is threading.main_thread() else 1


def threads_for(outputs: int, most: int | None = None) -> int:
    if outputs < 2 * _FEWEST_OUTPUTS:
        return 1
    return min(most or usable_threads(), _MOST_THREADS, outputs // _FEWEST_OUTPUTS)


def share_out(
    run: Callable[[Call], None], call: Call, geometry: Geometry, threads: int, *, is_sparse: bool
) -> None:
    """Threads take parts in turn, so that a slow core holds up little."""
    # Each part of a sparse matrix may go over all the values.
    shape, strides, wanted = (
        call.out.shape,
        call.out.strides,
        threads * (is_sparse or _PARTS_PER_THREAD),
    )

    def is_shared(dim: int) -> bool:
        if call.nodes is None:
            return all(x.shape[dim] == 1 for x in call.positions)
        return (source := geometry.sources[dim]) is None or call.nodes.shape[source] == 1

    sharing = math.prod(size for dim, size in enumerate(shape) if is_shared(dim))

    def most_parts(dim: int) -> int:
        """A part should be long in memory, and have many outputs for each cell that it finds."""
        worthwhile = sharing // _FEWEST_SHARING if is_shared(dim) else wanted
        return int(min(wanted, shape[dim], worthwhile, shape[dim] * abs(strides[dim]) // _PAGE))

    dim = max(
        range(len(shape)), key=lambda k: (most_parts(k), shape[k] >= threads, abs(strides[k]))
    )
    count = max(threads, min(most_parts(dim), call.out.size // _FEWEST_OUTPUTS))
    ends = sorted({shape[dim] * k // count for k in range(count + 1)})
    parts = deque(slice(*x) for x in itertools.pairwise(ends))

    turn = threading.Lock()

    def work() -> None:
        while True:
            with turn:
                if not parts:
                    return
                steps = parts.popleft()
            run(_part(call, geometry, dim, steps))

    with turn:
        try:
            helpers = [_pool().submit(work) for _ in range(threads - 1)]
        except RuntimeError:  # Python is exiting, or may start no more threads
            parts.clear()
            return run(call)
    try:
        work()
    finally:
        with turn:
            parts.clear()
        wait(helpers)
    for helper in helpers:
        helper.result()


def _part(call: Call, geometry: Geometry, dim: int, steps: slice) -> Call:
    def cut(array: Any, along: int | None) -> Any:
        if array is None or along is None or array.shape[along] == 1:
            return array
        return array[(slice(None),) * along + (steps,)]

    return call._replace(
        values=cut(call.values, geometry.sources[dim]),
        nodes=cut(call.nodes, geometry.sources[dim]),
        positions=[cut(x, dim) for x in call.positions],
        out=cut(call.out, dim),
    )


@cache
def _cores() -> int:
    """Those that the process may use, or what a batch system has set."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(given) if given.isdecimal() and int(given) else usable or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, "gpubatch")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its threads
