"""How variables are grouped and cut, for a cluster of a given size."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from dask.utils import format_bytes

from gpubatch.arrays import Region, Shape
from gpubatch.backends.program import can_read
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.config.schema import Output
from gpubatch.errors import JobRefusedError, suggest
from gpubatch.planning import blocks
from gpubatch.planning.workload import Limits, Workload

_MOST_STACKED = 8
_CAST_BYTES = 24  # for each value that is cast on the host


@dataclass(frozen=True, eq=False)
class Plan:
    """Variables that one kernel call does together, sharing its search for cells."""

    fields: tuple[Field, ...]
    work: Workload
    chunks: Shape
    shards: Shape | None
    slab: Shape
    window: float  # the bytes of values that a slab may hold at once
    block: Shape
    cached: frozenset[Variable] = frozenset()  # of which a worker keeps every chunk that it decodes

    @property
    def field(self) -> Field:
        """Any of them stands for all."""
        return self.fields[0]

    @property
    def block_count(self) -> int:
        return blocks.count_blocks(self.field.shape, self.block)

    @property
    def memory(self) -> int:
        """The most that one thread holds."""
        return self.work.host_memory(self.slab, int(self.window))

    def indices(self) -> Iterator[Shape]:
        return blocks.block_indices(self.field.shape, self.block)

    def region(self, index: Shape) -> Region:
        return blocks.block_region(self.field.shape, self.block, index)

    def reading(self, sources: Mapping[Variable, Any]) -> Self:
        """The same, with these variables read from other sources."""
        if not sources:
            return self

        def moved(x: Variable) -> Variable:
            return replace(x, data=sources[x]) if x in sources else x

        # Those of the first field serve all.
        positions = tuple(
            replace(x, variables=tuple(map(moved, x.variables))) for x in self.field.positions
        )
        fields = (replace(x, values=moved(x.values), positions=positions) for x in self.fields)
        return replace(self, fields=tuple(fields))

    def slabs(self, block: Shape) -> Iterator[Shape]:
        """The indices of those in the block at an index."""
        parts = zip(self.region(block), self.slab, strict=True)
        return itertools.product(*(range(x.start // step, -(-x.stop // step)) for x, step in parts))


def plan_in_chunks(field: Field, window: float = math.inf) -> Plan:
    """With a block for each default chunk, and no limit on memory but `window`."""
    chunks = blocks.choose_chunks(work := workload_of(field), {})
    window = max(window, work.members(chunks) * work.stencil_bytes)
    return Plan((field,), work, chunks, None, chunks, window, chunks)


def plan_fields(
    fields: list[Field],
    output: Output,
    limits: Limits,
    threads: int,
    most_stacked: int = _MOST_STACKED,
    cuts: Mapping[str, tuple[Shape, Shape | None]] = {},
) -> list[Plan]:
    """`threads` counts those of all workers. `cuts` are chunks and shards that are already set."""
    chunks, shards = (_by_dim(fields, key, getattr(output, key)) for key in ("chunks", "shards"))
    for dim in chunks.keys() & shards.keys():
        if shards[dim] % chunks[dim]:
            raise JobRefusedError(
                f"output.shards: {shards[dim]} along '{dim}' "
                f"is not a multiple of the chunk, {chunks[dim]}"
            )

    def plan(group: tuple[Field, ...]) -> list[Plan]:
        field = group[0]
        stored, is_direct = field.encoding.stored, field.operator.writes(field.encoding)
        growth = max(0, stored.itemsize - is_direct * field.operator.dtype.itemsize)
        cast = len(group) * growth + _CAST_BYTES * (not is_direct) + 2 * growth
        work = workload_of(field)._replace(variables=len(group), cast_itemsize=cast)
        sizes = blocks.choose_chunks(work, _by_number(field, chunks))
        unit = None
        if shards:
            sizes, unit = blocks.choose_shards(work, sizes, _by_number(field, shards))
        sizes, unit = cuts.get(field.name, (sizes, unit))
        slab = blocks.choose_slab(work, unit or sizes, limits, threads)
        window = blocks.choose_window(work, slab, limits)
        if len(group) > 1 and (window or 0) < work.window_bytes(slab):
            return plan(group[: len(group) // 2]) + plan(group[len(group) // 2 :])
        if window is None:
            raise JobRefusedError(_why_too_large(field, work, slab, limits, bool(shards)))
        block = blocks.choose_block(work, slab, threads)
        return [Plan(group, work, sizes, unit, slab, window, block)]

    alike: dict[object, list[Field]] = {}
    for field in fields:
        values, operator = field.values, field.operator
        edges = tuple(along.tobytes() for along in values.edges)
        # Values that are decoded on the host take more room, so they are not stacked.
        alone = None if can_read(values.encoding, operator.dtype) else field.name
        key = (values.dims, edges, values.encoding.stored, operator.signature, alone)
        alike.setdefault((key, cuts.get(field.name)), []).append(field)
    stacks = (
        x[at : at + most_stacked] for x in alike.values() for at in range(0, len(x), most_stacked)
    )
    return [each for stack in stacks for each in plan(tuple(stack))]


def workload_of(field: Field) -> Workload:
    read = [x for x in field.variables if x is field.values or not isinstance(x.data, np.ndarray)]
    work = field.operator.workload(field.values.chunks)
    return work._replace(stored_chunk_bytes=max(x.chunk_bytes for x in read))


def _by_dim(fields: list[Field], key: str, given: Mapping[str, int]) -> dict[str, int]:
    dims = list(dict.fromkeys(dim for field in fields for dim in field.dims))
    sizes = {}
    for name, size in given.items():
        if (dim := name if name in dims else f"dim_{name}") not in dims:
            raise JobRefusedError(
                f"output.{key}: the output has no dimension '{name}'. {suggest(name, dims)}"
            )
        sizes[dim] = size
    return sizes


def _by_number(field: Field, sizes: Mapping[str, int]) -> dict[int, int]:
    return {number: sizes[dim] for number, dim in enumerate(field.dims) if dim in sizes}


def _why_too_large(
    field: Field, work: Workload, block: Shape, limits: Limits, sharded: bool
) -> str:
    least = work.members(block) * work.stencil_bytes
    needed, room, remedy = (
        work.host_memory(block, least),
        limits.host,
        "Raise cluster.memory, lower",
    )
    if needed <= room:
        needed, room, remedy = work.device_memory(block, least), limits.device, "On this GPU, lower"
    key, sizes = "shards" if sharded else "chunks", dict(zip(field.dims, block, strict=True))
    smaller = f"set output.{key} below {sizes}"
    if 2 * work.stored_chunk_bytes > limits.host:
        smaller = f"store the input in chunks smaller than {format_bytes(work.stored_chunk_bytes)}"
    return (
        f"the smallest block of '{field.name}' needs {format_bytes(needed)}, but each thread has "
        f"{format_bytes(int(room))}. {remedy} cluster.threads, or {smaller}."
    )
