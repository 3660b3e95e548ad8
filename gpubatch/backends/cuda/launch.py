"""Lays a call's loops out over a grid of GPU threads."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from gpubatch.backends.cuda.kernels import Variant
from gpubatch.backends.cuda.transpile import table_argument
from gpubatch.backends.operands import (
    Loop,
    Operands,
    column_loops,
    index_type,
    loops_of,
    word_strides,
)
from gpubatch.formulas.dialect import MAX_AXES
from gpubatch.formulas.spec import KernelSpec

THREADS_PER_BLOCK = 256
_MOST_MEMBERS_PER_THREAD = 16
_THREADS_TO_FILL_A_GPU = 2**20
_MOST_GRID_ROWS = 65535
_WARP = 32


class Launch(NamedTuple):
    variant: Variant
    grid: tuple[int, int]
    arguments: tuple[Any, ...]  # those between the values and the first positions


@lru_cache(maxsize=256)
def launch_for(operands: Operands, spec: KernelSpec) -> Launch:
    if operands.nodes:
        loops, steps = column_loops(operands, spec)
        tables, rows, spare = [steps], 1, 0
    else:
        loops, tables, rows = _point_loops(operands, spec)
        spare = MAX_AXES - len(spec.stencils)
    Index, shape = index_type(operands, spec), [loop.size for loop in loops]
    out, values, *others = word_strides(loops, spec)
    tables = [shape, out, values, *tables, *others, *[[0] * len(loops)] * spare]
    return Launch(
        Variant(spec.blend, spec.stencils, len(loops), Index),
        (-(-math.prod(shape) // THREADS_PER_BLOCK), rows),
        (Index(math.prod(shape)), *(table_argument(items, Index) for items in tables)),
    )


def _point_loops(operands: Operands, spec: KernelSpec) -> tuple[list[Loop], list[list[int]], int]:
    """Neighbouring threads write neighbouring memory, and the grid's rows share out the batch."""
    loops, once, (out_word, word, *_) = loops_of(operands), Loop.once(len(spec.sizes)), spec.units
    outside_a_warp = [
        loop
        for depth, loop in enumerate(loops)
        if loop.shared and math.prod(inner.size for inner in loops[depth + 1 :]) >= _WARP
    ]
    batch = max(outside_a_warp, key=lambda loop: loop.size, default=once)
    loops = [loop for loop in loops if loop is not batch] or [once]
    points = math.prod(loop.size for loop in loops)
    per_thread = min(_MOST_MEMBERS_PER_THREAD, points * batch.size // _THREADS_TO_FILL_A_GPU)
    per_thread = max(per_thread, -(-batch.size // _MOST_GRID_ROWS))
    members = [batch.size, per_thread, batch.out // out_word, batch.values // word]
    steps = [*(step // word for step in operands.axis_strides()), 0, 0][:MAX_AXES]
    return loops, [members, steps], -(-batch.size // per_thread)
