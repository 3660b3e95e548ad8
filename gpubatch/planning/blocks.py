"""Cuts an output into stored chunks, and groups the chunks into blocks."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from gpubatch.kernels.geometry import Shape

Region: TypeAlias = tuple[slice, ...]

MIN_CHUNK_BYTES = 4 * 2**20
MAX_CHUNK_BYTES = 32 * 2**20
MAX_CHUNK_INPUT_BYTES = 64 * 2**20  # what one output chunk may need read, however small it is
MIN_BLOCK_BYTES = 16 * 2**20  # read and written; in less, a task's overhead shows
# One scheduler hands out every block. Growing them with the cluster keeps its load the same.
BLOCK_BYTES_PER_THREAD = 2 * 2**20
# An array's buffer, the codec's own copy of it, and its compressed form.
_COPIES_IN_FLIGHT = 3


class Workload(NamedTuple):
    """One variable's sizes. All tuples follow the output's dimensions."""

    shape: Shape
    itemsize: int
    stored: tuple[int | None, ...]  # the input's chunk along each batch dimension, else None
    member_input_bytes: int  # of values and own positions, for one member of the batch
    stored_chunk_bytes: int

    @property
    def batch(self) -> list[int]:
        return [dim for dim, chunk in enumerate(self.stored) if chunk is not None]

    def input_bytes(self, piece: Shape) -> int:
        return self.member_input_bytes * math.prod(piece[dim] for dim in self.batch)

    def output_bytes(self, piece: Shape) -> int:
        return self.itemsize * math.prod(piece)

    def memory(self, block: Shape) -> int:
        """The bytes that a thread needs to process a block."""
        arrays = self.input_bytes(block) + self.output_bytes(block)
        return _COPIES_IN_FLIGHT * arrays + 2 * self.stored_chunk_bytes


def choose_chunks(work: Workload, requested: Mapping[int, int]) -> Shape:
    """The output's chunks. They depend on the job alone, never on the cluster."""
    whole = tuple(max(size, 1) for size in work.shape)
    chunks = tuple(
        min(size, requested.get(dim) or stored or size)
        for dim, (size, stored) in enumerate(zip(whole, work.stored, strict=True))
    )
    batch = [dim for dim in work.batch if dim not in requested]
    others = [dim for dim in range(len(whole)) if dim not in work.batch and dim not in requested]

    def writable(piece: Shape) -> bool:
        return work.output_bytes(piece) <= MAX_CHUNK_BYTES

    def modest(piece: Shape) -> bool:
        return writable(piece) and work.input_bytes(piece) <= MAX_CHUNK_INPUT_BYTES

    ones = (1,) * len(whole)
    chunks = _shrink(_shrink(chunks, ones, batch, modest), ones, others, writable)
    return _grow(chunks, whole, batch, lambda x: work.output_bytes(x) >= MIN_CHUNK_BYTES, modest)


def smallest_block(work: Workload, chunks: Shape) -> Shape:
    """One chunk along the batch dimensions, and all of the others."""
    return tuple(
        chunk if dim in work.batch else max(size, 1)
        for dim, (size, chunk) in enumerate(zip(work.shape, chunks, strict=True))
    )


def choose_block(work: Workload, chunks: Shape, memory: int, threads: int) -> Shape:
    """A whole number of chunks, so that each stored object has one writer.

    It covers an input chunk, so that none is decoded over and over, unless that would take more
    than `memory` or leave one of the `threads` with no block.
    """
    unit = smallest_block(work, chunks)
    whole = tuple(max(size, 1) for size in work.shape)
    covering = tuple(
        min(size, -(-(stored or 1) // step) * step)
        for size, stored, step in zip(whole, work.stored, unit, strict=True)
    )

    def allowed(block: Shape) -> bool:
        return work.memory(block) <= memory and count_blocks(whole, block) >= threads

    def worth_a_task(block: Shape) -> bool:
        enough = max(MIN_BLOCK_BYTES, BLOCK_BYTES_PER_THREAD * threads)
        return work.input_bytes(block) + work.output_bytes(block) >= enough

    block = _shrink(covering, unit, work.batch, allowed)
    return _grow(block, whole, work.batch, worth_a_task, allowed)


def count_blocks(shape: Shape, block: Shape) -> int:
    return math.prod(-(-size // step) for size, step in zip(shape, block, strict=True))


def block_indices(shape: Shape, block: Shape) -> Iterator[Shape]:
    counts = [-(-size // step) for size, step in zip(shape, block, strict=True)]
    return itertools.product(*map(range, counts))


def block_region(shape: Shape, block: Shape, index: Shape) -> Region:
    return tuple(
        slice(at * step, min(size, (at + 1) * step))
        for size, step, at in zip(shape, block, index, strict=True)
    )


def _resized(piece: Shape, dim: int, size: int) -> Shape:
    return (*piece[:dim], size, *piece[dim + 1 :])


def _shrink(piece: Shape, unit: Shape, dims: list[int], fits: Callable[[Shape], bool]) -> Shape:
    """Cut down outer dimensions first, in whole units, and evenly where a small factor allows."""
    for dim in dims:
        while piece[dim] > unit[dim] and not fits(piece):
            units = -(-piece[dim] // unit[dim])
            factor = next((factor for factor in (2, 3, 5, 7) if units % factor == 0), 2)
            piece = _resized(piece, dim, -(-units // factor) * unit[dim])
    return piece


def _grow(
    piece: Shape,
    whole: Shape,
    dims: list[int],
    enough: Callable[[Shape], bool],
    fits: Callable[[Shape], bool],
) -> Shape:
    """Double inner dimensions first."""
    for dim in reversed(dims):
        while piece[dim] < whole[dim] and not enough(piece):
            larger = _resized(piece, dim, min(whole[dim], 2 * piece[dim]))
            if not fits(larger):
                return piece
            piece = larger
    return piece
