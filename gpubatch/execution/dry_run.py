"""Finds what a plan reads, by running its operator with no values read and no kernel launched."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Edges, Region, Shape
from gpubatch.arrays.regions import shape_of, span
from gpubatch.backends.backend import Buffers, Kernel, ThreadContext
from gpubatch.backends.program import Call
from gpubatch.backends.registry import open_backend
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.errors import OffGridError
from gpubatch.execution.plan import Plan
from gpubatch.execution.reading import Reader, parts_needed
from gpubatch.operators.contract import Target

Reads = Mapping[Variable, list[Region]]


class _IdleContext(ThreadContext):
    def __init__(self) -> None:
        buffers = Buffers(np.zeros)  # which take no memory until they are written
        super().__init__(open_backend("cpu"), buffers, buffers)

    def run(self, kernel: Kernel, call: Call) -> None:
        pass


class _Watcher(Reader):
    """Notes each read. It reads positions, which decide the rest, but no values."""

    def __init__(self, field: Field) -> None:
        super().__init__([field], _IdleContext(), {})
        self.reads: dict[Variable, list[Region]] = defaultdict(list)

    def read(self, region: Region, out: Array) -> None:
        self.reads[self._values[0]].append(region)

    def view(self, region: Region) -> None:
        return None

    def _decoded(self, use: Hashable, variable: Variable, region: Region, dtype: Any) -> Array:
        self.reads[variable].append(region)
        return super()._decoded(use, variable, region, dtype)


class _Blind(Reader):
    def knows(self, number: int) -> bool:
        return False


def watch_reads(plan: Plan, slabs: Iterable[Region]) -> Reads:
    """The regions that some slabs read of the variables of the plan's first field."""
    watcher, operator = _Watcher(plan.field), plan.field.operator
    for slab in slabs:
        memory = watcher.context.host.take("out", (1, *shape_of(slab)), operator.dtype)
        with suppress(OffGridError):  # the run will say so
            target = Target(memory, [operator.encoding], [])
            operator.apply(slab, watcher, target, plan.window / len(plan.fields))
    return watcher.reads


def widest_reads(plan: Plan, slabs: Iterable[Region]) -> Reads:
    """The regions that they would read wherever their positions lay. It reads none."""
    reader, reads = _Blind([plan.field], _IdleContext(), {}), defaultdict(list)
    for slab in slabs:
        for variable, part in parts_needed(plan.field, slab, reader):
            reads[variable].append(part)
    return reads


def decoded_size(regions: Sequence[Region], edges: Edges) -> int:
    """How many elements are decoded, since a chunk is decoded whole for each region in it."""
    return sum(
        math.prod(
            int(along[x.stop] - along[x.start])
            for x, along in zip(span(region, edges), edges, strict=True)
        )
        for region in regions
    )


def sample_slabs(plan: Plan, flags: Array, most: int) -> tuple[list[Region], float]:
    """Some slabs of the flagged blocks, and how many times their size all of those have."""
    rng, blocks = np.random.default_rng(0), np.flatnonzero(flags)
    chosen: dict[Shape, Region] = {}
    # One from each equal share of the blocks, so that no part of the output goes unseen.
    for share in np.array_split(blocks, min(most, len(blocks))):
        inside = list(plan.slabs(tuple(map(int, np.unravel_index(rng.choice(share), flags.shape)))))
        for k in rng.permutation(len(inside))[: max(1, most // len(blocks))]:
            chosen[inside[k]] = plan.slab_region(inside[k])
    total = len(blocks) / flags.size * math.prod(plan.field.shape)
    return [*chosen.values()], total / sum(math.prod(shape_of(x)) for x in chosen.values())
