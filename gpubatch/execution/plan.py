"""How each variable is cut, for a cluster of a given size."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes
from numpy.typing import NDArray

from gpubatch.errors import JobRefusedError, suggest
from gpubatch.kernels.geometry import Shape
from gpubatch.labels.fields import Field
from gpubatch.labels.variable import Variable
from gpubatch.planning import blocks
from gpubatch.planning.blocks import Region, Workload


@dataclass(frozen=True, eq=False)
class FieldPlan:
    field: Field
    chunks: Shape
    block: Shape

    @property
    def block_count(self) -> int:
        return blocks.count_blocks(self.field.shape, self.block)

    def indices(self) -> Iterator[Shape]:
        return blocks.block_indices(self.field.shape, self.block)

    def region(self, index: Shape) -> Region:
        return blocks.block_region(self.field.shape, self.block, index)


def plan_fields(
    fields: list[Field], chunks: Mapping[str, int], memory_per_thread: int, threads: int
) -> list[FieldPlan]:
    """`chunks` is what the job asks for; `threads` counts those of all workers."""
    dims = list(dict.fromkeys(dim for field in fields for dim in field.dims))
    requested = {}
    for name, size in chunks.items():
        dim = name if name in dims else f"dim_{name}"
        if dim not in dims:
            raise JobRefusedError(
                f"output.chunks: the output has no dimension '{name}'. {suggest(name, dims)}"
            )
        requested[dim] = size
    return [_plan(field, requested, memory_per_thread, threads) for field in fields]


def _plan(field: Field, requested: dict[str, int], memory: int, threads: int) -> FieldPlan:
    work = _workload(field)
    by_number = {
        number: requested[dim] for number, dim in enumerate(field.dims) if dim in requested
    }
    chunks = blocks.choose_chunks(work, by_number)
    least = work.memory(blocks.smallest_block(work, chunks))
    if least > memory:
        raise JobRefusedError(
            f"the smallest block of '{field.name}' needs {format_bytes(least)}, but each thread "
            f"has {format_bytes(memory)}. Raise cluster.memory, lower cluster.threads, or set "
            f"output.chunks below {dict(zip(field.dims, chunks, strict=True))} along a batch "
            "dimension."
        )
    return FieldPlan(field, chunks, blocks.choose_block(work, chunks, memory, threads))


def _workload(field: Field) -> Workload:
    values, work = field.values, field.interpolation
    stored, batch = values.data.chunks, field.batch_dims

    def member_bytes(variable: Variable, itemsize: int) -> int:
        count = math.prod(size for dim, size in variable.sizes.items() if dim not in batch)
        return count * max(itemsize, int(variable.data.dtype.itemsize))

    own_positions = sum(
        member_bytes(positions, locator.position(0).itemsize)
        for positions, locator in zip(field.positions, work.locators, strict=True)
        if not field.is_shared(positions)
    )
    return Workload(
        field.shape,
        work.dtype.itemsize,
        tuple(None if source is None else stored[source] for source in work.geometry.sources),
        member_bytes(values, work.dtype.itemsize) + own_positions,
        math.prod(stored) * values.data.dtype.itemsize,
    )


def region_of(variable: Variable, field: Field, region: Region) -> Region:
    """The part of the values or positions that a region of the output needs."""
    batch = field.batch_dims
    return tuple(
        region[field.dims.index(dim)] if dim in batch and size > 1 else slice(0, size)
        for dim, size in variable.sizes.items()
    )


def align(positions: NDArray[Any], variable: Variable, field: Field) -> NDArray[Any]:
    """A view of positions with the output's dimensions, in the output's order."""
    order = [variable.dims.index(dim) for dim in field.dims if dim in variable.dims]
    index = tuple(slice(None) if dim in variable.dims else None for dim in field.dims)
    return positions.transpose(order)[(*index, ...)]


def read_positions(field: Field, axis: int, region: Region) -> NDArray[Any]:
    """One axis's positions for a region of the output, as its kernel takes them."""
    variable, locator = field.positions[axis], field.interpolation.locators[axis]
    positions = align(variable.read(region_of(variable, field, region)), variable, field)
    return positions.astype(locator.position, order="C", copy=False)
