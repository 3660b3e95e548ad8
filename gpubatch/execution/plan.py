"""How variables are grouped and cut, for a cluster of a given size."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes

from gpubatch.arrays.regions import Region, Shape
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.config.schema import Output
from gpubatch.errors import JobRefusedError, suggest
from gpubatch.planning import blocks
from gpubatch.planning.workload import Extra, Limits, Workload

MOST_IN_A_GROUP = 8
_SCATTERED_CHUNKS = 4  # that scattered points are expected to hold at once
_COPIES_OF_EXTRAS = 4  # stored, decoded, in order, and the codec's
_WINDOW_SEARCH_BYTES = 24  # for each position: its first node, and the chunks that that touches
_CAST_BYTES = 24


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

    def slabs(self, region: Region) -> Iterator[Region]:
        starts = (range(x.start, x.stop, step) for x, step in zip(region, self.slab, strict=True))
        for corner in itertools.product(*starts):
            index = tuple(at // step for at, step in zip(corner, self.slab, strict=True))
            yield blocks.block_region(self.field.shape, self.slab, index)


def plan_fields(fields: list[Field], output: Output, limits: Limits, threads: int) -> list[Plan]:
    """`threads` counts those of all workers."""
    chunks, shards = (_by_dim(fields, key, getattr(output, key)) for key in ("chunks", "shards"))
    for dim in chunks.keys() & shards.keys():
        if shards[dim] % chunks[dim]:
            raise JobRefusedError(
                f"output.shards: {shards[dim]} along '{dim}' "
                f"is not a multiple of the chunk, {chunks[dim]}"
            )

    def plan(group: tuple[Field, ...]) -> list[Plan]:
        field = group[0]
        work = workload_of(field)._replace(
            variables=len(group), cast_itemsize=_CAST_BYTES * bool(output.dtype)
        )
        sizes = blocks.choose_chunks(work, _by_number(field, chunks))
        unit = None
        if shards:
            sizes, unit = blocks.choose_shards(work, sizes, _by_number(field, shards))
        slab = blocks.choose_slab(work, unit or sizes, limits, threads)
        window = blocks.choose_window(work, slab, limits)
        if len(group) > 1 and (window or 0) < work.window_bytes(slab):
            return plan(group[: len(group) // 2]) + plan(group[len(group) // 2 :])
        if window is None:
            raise JobRefusedError(_why_too_large(field, work, slab, limits, bool(shards)))
        block = blocks.choose_block(work, slab, threads)
        return [Plan(group, work, sizes, unit, slab, window, block)]

    return [each for group in group_fields(fields) for each in plan(group)]


def group_fields(fields: list[Field]) -> list[tuple[Field, ...]]:
    alike: dict[object, list[Field]] = {}
    for field in fields:
        work, values = field.interpolation, field.values
        edges = tuple(along.tobytes() for along in values.edges)
        key = (
            values.dims,
            edges,
            values.data.dtype.itemsize,
            work.dtype,
            work.recipe,
            work.fills.tobytes(),
        )
        alike.setdefault(key, []).append(field)
    size = MOST_IN_A_GROUP
    return [tuple(x[at : at + size]) for x in alike.values() for at in range(0, len(x), size)]


def workload_of(field: Field) -> Workload:
    values, work, batch = field.values, field.interpolation, field.batch_dims
    stored = dict(zip(values.dims, values.chunks, strict=True))
    natural = {
        dim: stored[dim] if dim in batch else size
        for dim, size in zip(field.dims, field.shape, strict=True)
    }

    # Where axes have a new dimension each, a piece of the output is taken to need a like piece of
    # the input. For unsorted positions that is wrong, and costs passes but never memory.
    new_dims = [dim for dim in field.dims if dim not in batch]
    scaling = []
    if len(new_dims) == len(field.axes) and not field.columns:
        for dim, axis in zip(new_dims, field.axes, strict=True):
            scaling.append(field.dims.index(dim))
            natural[dim] = math.ceil(natural[dim] * stored[axis.dim] / values.sizes[axis.dim])

    itemsize = work.dtype.itemsize
    member = itemsize * math.prod(work.recipe.sizes)
    stored_member = itemsize * math.prod(stored[axis.dim] for axis in field.axes)
    is_own = not all(map(field.is_shared, field.positions))
    expected = member if scaling or is_own else min(member, _SCATTERED_CHUNKS * stored_member)
    stencil = member if field.columns else itemsize * math.prod(x.reach for x in work.tables)
    if is_own and member <= blocks.MAX_CHUNK_INPUT_BYTES:
        scaling = []  # members differ, so together they may need all of it
        natural |= {dim: field.shape[field.dims.index(dim)] for dim in new_dims}

    def extra(variable: Variable, nbytes: int) -> Extra:
        return Extra(
            tuple(field.dims.index(x) for x, size in variable.sizes.items() if size > 1), nbytes
        )

    extras = [
        extra(
            positions,
            _COPIES_OF_EXTRAS * np.dtype(locator.position).itemsize + _WINDOW_SEARCH_BYTES,
        )
        for positions, locator in zip(field.positions, work.locators, strict=True)
    ]
    if field.columns:
        spanned = {dim for term in field.columns.terms.values() for dim in term.dims}
        dims = tuple(field.dims.index(dim) for dim in batch if dim in spanned)
        numbers = work.recipe.sizes[0] * (3 if field.columns.bounds else 1)
        extras.append(Extra(dims, _COPIES_OF_EXTRAS * field.columns.dtype.itemsize * numbers))
    if work.dtype.kind not in "fc":
        extras.append(Extra(tuple({dim for x in extras for dim in x.dims}), 8))  # the probe
    return Workload(
        field.shape,
        itemsize,
        tuple(max(1, size) for size in natural.values()),
        tuple(field.dims.index(dim) for dim in batch),
        tuple(scaling),
        member,
        max(expected, stencil),
        stencil,
        max(
            variable.chunk_bytes
            for variable in field.variables
            if not isinstance(variable.data, np.ndarray) or variable is values
        ),
        tuple(extras),
    )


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
