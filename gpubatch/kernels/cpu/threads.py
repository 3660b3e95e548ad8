"""Shares a large call among cores. However it is cut, the result has the same bits."""

import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

from gpubatch.kernels.geometry import Geometry
from gpubatch.kernels.interpolation import Call

_FEWEST_OUTPUTS = 2**17  # for a thread: fewer take less time than waking it
_MOST_THREADS = 256
_EVEN_ENOUGH = 8  # steps for each thread


def threads_for(outputs: int, most: int | None = None) -> int:
    """By default every core, unless the caller is itself one of several threads."""
    if outputs < 2 * _FEWEST_OUTPUTS:
        return 1
    if most is None:
        most = _cores() if threading.current_thread() is threading.main_thread() else 1
    return min(most, _MOST_THREADS, outputs // _FEWEST_OUTPUTS)


def share_out(run: Callable[[Call], None], call: Call, geometry: Geometry, threads: int) -> None:
    shape, strides = call.out.shape, call.out.strides

    def merit(dim: int) -> tuple[int, int]:
        """Equal shares first, and then the outermost in memory."""
        is_even = shape[dim] % threads == 0 or shape[dim] >= _EVEN_ENOUGH * threads
        return _EVEN_ENOUGH * threads if is_even else shape[dim], abs(strides[dim])

    dim = max(range(len(shape)), key=merit)
    ends = sorted({shape[dim] * k // threads for k in range(threads + 1)})
    mine, *others = (_part(call, geometry, dim, slice(*x)) for x in itertools.pairwise(ends))
    helpers = [_pool().submit(run, part) for part in others]
    try:
        run(mine)
    finally:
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
