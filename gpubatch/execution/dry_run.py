"""Finds what a plan reads, by running its operator with no values read and no kernel launched."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Edges, Region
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
from gpubatch.planning.blocks import block_region, grid_of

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

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What a worker reads only once is not a cost of each slab."""
        reads, self.reads = self.reads, defaultdict(list)
        made = super().once(key, make)
        reads.update({x: [] for x in self.reads if x not in reads})
        self.reads = reads
        return made

    def view(self, region: Region) -> None:
        return None

    def _decoded(self, use: Hashable, variable: Variable, region: Region, dtype: Any) -> Array:
        self.reads[variable].append(region)
        return super()._decoded(use, variable, region, dtype)


class _Blind(Reader):
    def knows(self, number: int) -> bool:
        return False


def watch_reads(plan: Plan, slabs: Iterable[Region]) -> Reads:
    """The regions that some slabs read of the variables of the plan's first field.

    A variable that is read once and kept has none.
    """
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


def sample_slabs(plan: Plan, most: int) -> tuple[list[Region], float]:
    """Some slabs, and how many times their size the whole output has."""
    grid = grid_of(shape := plan.field.shape, plan.slab)
    count = min(most, total := math.prod(grid))
    # Steps that share no rhythm, so that the sample lies along no edge or diagonal of the output.
    steps = np.sqrt(2 + math.e * np.arange(len(grid)))
    indices = ((0.5 + k * steps) % 1 * grid for k in range(count))
    chosen = np.ndindex(grid) if count == total else {tuple(map(int, x)) for x in indices}
    slabs = [block_region(shape, plan.slab, index) for index in chosen]
    return slabs, math.prod(shape) / sum(math.prod(shape_of(x)) for x in slabs)
