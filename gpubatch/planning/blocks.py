"""Cuts an output into stored chunks, groups those into slabs, and groups slabs into blocks.

A slab is what a thread holds at once, and a block is one task.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from gpubatch.arrays import Region, Shape
from gpubatch.planning.workload import Limits, Workload

MIN_CHUNK_BYTES = 4 * 2**20
MAX_CHUNK_BYTES = 32 * 2**20
MAX_CHUNK_INPUT_BYTES = 64 * 2**20  # what one output chunk may need read, however small it is
MIN_SLAB_BYTES = 16 * 2**20  # read and written; in less, Python's overhead shows
MIN_BLOCK_BYTES = 128 * 2**20  # a task costs Dask 3 ms, in which a thread moves 6 MB
FEWEST_BLOCKS_PER_THREAD = 16  # so that threads finish together, and a stop loses little
_PLENTY_OF_BLOCKS = 256  # on a large cluster, more would wait for the scheduler
# One scheduler hands out every block. Growing them with the cluster keeps its load the same.
BLOCK_BYTES_PER_THREAD = 2 * 2**20
_WINDOW_SLACK = 4  # times the estimate: a rotated piece of an image needs more than its area


def choose_chunks(work: Workload, requested: Mapping[int, int]) -> Shape:
    """The output's chunks. They depend on the job alone, never on the cluster."""
    work, whole = work._replace(variables=1), work.whole
    chunks = tuple(
        min(size, requested.get(dim, natural))
        for dim, (size, natural) in enumerate(zip(whole, work.natural, strict=True))
    )
    free = [dim for dim in work.order if dim not in requested]
    reads_less = [dim for dim in free if dim in (*work.batch, *work.scaling)]

    def writable(piece: Shape) -> bool:
        return work.output_bytes(piece) <= MAX_CHUNK_BYTES

    def modest(piece: Shape) -> bool:
        return writable(piece) and work.window_bytes(piece) <= MAX_CHUNK_INPUT_BYTES

    ones = (1,) * len(whole)
    chunks = shrink(shrink(chunks, ones, reads_less, modest), ones, free, writable)
    return _grow(chunks, whole, free, lambda x: work.output_bytes(x) >= MIN_CHUNK_BYTES, modest)


def choose_shards(
    work: Workload, chunks: Shape, requested: Mapping[int, int]
) -> tuple[Shape, Shape]:
    """Chunks that divide the shards, and the shards."""
    shards = tuple(requested.get(dim, chunk) for dim, chunk in enumerate(chunks))
    chunks = tuple(
        next(size for size in range(min(chunk, shard), 0, -1) if shard % size == 0)
        for chunk, shard in zip(chunks, shards, strict=True)
    )
    # No larger than the array needs.
    sizes = zip(shards, work.whole, chunks, strict=True)
    return chunks, tuple(min(shard, -(-size // chunk) * chunk) for shard, size, chunk in sizes)


def choose_slab(work: Workload, unit: Shape, limits: Limits, threads: int) -> Shape:
    """A whole number of `unit`s, the stored objects, so that each of those has one writer.

    It covers an input chunk, so that none is decoded over and over, unless that would pass the
    limits or leave one of the `threads` with no slab.
    """
    whole = work.whole
    unit = tuple(map(min, unit, whole))
    covering = tuple(
        min(size, -(-natural // step) * step)
        for size, natural, step in zip(whole, work.covering or work.natural, unit, strict=True)
    )

    together = min(work.together, work.members(whole))

    def allowed(slab: Shape) -> bool:
        fits = work.fits(slab, work.window_bytes(slab), limits)
        return fits and count_blocks(whole, slab) >= threads

    def is_enough(slab: Shape) -> bool:
        return work.moved_bytes(slab) >= MIN_SLAB_BYTES and work.members(slab) >= together

    return _grow(shrink(covering, unit, work.order, allowed), whole, work.order, is_enough, allowed)


def choose_block(work: Workload, slab: Shape, threads: int) -> Shape:
    """A whole number of slabs. One that is small for want of memory stays a block by itself."""
    if work.moved_bytes(slab) < MIN_SLAB_BYTES / 4:
        return slab
    fewest = max(threads, min(FEWEST_BLOCKS_PER_THREAD * threads, _PLENTY_OF_BLOCKS))
    enough = max(MIN_BLOCK_BYTES, BLOCK_BYTES_PER_THREAD * threads)
    return _grow(
        slab,
        work.whole,
        work.order,
        lambda block: work.moved_bytes(block) >= enough,
        lambda block: count_blocks(work.whole, block) >= fewest,
    )


def choose_window(work: Workload, slab: Shape, limits: Limits) -> int | None:
    """How many bytes of values a slab may hold at once; None if the least is too much."""
    members = work.members(slab)
    most = max(_WINDOW_SLACK * work.window_bytes(slab), MAX_CHUNK_INPUT_BYTES)
    sizes = range(members * work.stencil_bytes, min(most, members * work.member_bytes) + 1)
    fitting = bisect.bisect(sizes, False, key=lambda size: not work.fits(slab, size, limits))
    return sizes[fitting - 1] if fitting else None


def count_blocks(shape: Shape, block: Shape) -> int:
    return math.prod(grid_of(shape, block))


def grid_of(shape: Shape, block: Shape) -> Shape:
    return tuple(-(-size // step) for size, step in zip(shape, block, strict=True))


def block_indices(shape: Shape, block: Shape) -> Iterator[Shape]:
    return itertools.product(*map(range, grid_of(shape, block)))


def block_region(shape: Shape, block: Shape, index: Shape) -> Region:
    return tuple(
        slice(at * step, min(size, (at + 1) * step))
        for size, step, at in zip(shape, block, index, strict=True)
    )


def doublings(piece: Shape, whole: Shape) -> list[Shape]:
    """Each piece that is twice as long along one dimension."""
    pairs = enumerate(zip(piece, whole, strict=True))
    return [_resized(piece, dim, min(size, 2 * n)) for dim, (n, size) in pairs if n < size]


def _resized(piece: Shape, dim: int, size: int) -> Shape:
    return (*piece[:dim], size, *piece[dim + 1 :])


def shrink(piece: Shape, unit: Shape, dims: Sequence[int], fits: Callable[[Shape], bool]) -> Shape:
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
    dims: Sequence[int],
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
