"""Keeps a job from reading an input more than a few times, however their chunks cross.

The cheapest remedy that will do is taken: keeping decoded chunks in memory, larger slabs of a
better shape, or a temporary copy of the input in small tiles.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import largest_chunk
from gpubatch.cf.variable import Variable
from gpubatch.execution.dry_run import Reads, decoded_size, sample_slabs, watch_reads, widest_reads
from gpubatch.execution.plan import Plan
from gpubatch.io.inputs.staging import StagedArray
from gpubatch.planning import blocks, tiles
from gpubatch.planning.workload import Limits

MOST_READS = 3  # times an input's size; a sample may miss the true figure by a third
WORTH_CACHING = 1.5  # times an input's size
NEGLIGIBLE_BYTES = 8 * 2**20  # however many times an input's size they are
_SAMPLED_SLABS = 6
_MOST_SLAB_MEMORY = 2**30  # of a reshaped slab, whose positions the driver reads to try it
_COPIES_WHILE_STAGING = 4  # of a block: as read, padded, in tiles, and the codec's


class Reading(NamedTuple):
    """What some slabs read of a variable."""

    regions: list[Region]
    nbytes: float  # decoded, by all the slabs that they stand for


class LimitedReads(NamedTuple):
    plans: list[tuple[Plan, Array]]
    staged: list[StagedArray]
    read_bytes: int


def reshaped(plan: Plan, limits: Limits, workers: int, threads: int) -> Plan:
    """With larger slabs, if those bring its reads within the limit and caching cannot."""
    if not plan.block_count or not (excess := _excess(plan)):
        return plan
    if workers <= MOST_READS and _size(plan) <= _spare(plan, limits, threads):
        return plan
    work, tried = plan.work, plan
    limits = limits._replace(host=min(limits.host, _MOST_SLAB_MEMORY))

    def with_slab(slab: Shape) -> Iterator[Plan]:
        window = blocks.choose_window(work, slab, limits, is_greedy=True) or 0
        is_shared_out = blocks.count_blocks(work.whole, slab) >= workers * threads
        if window >= work.window_bytes(slab) and is_shared_out:
            block = blocks.choose_block(work, slab, workers * threads)
            yield replace(plan, slab=slab, window=window, block=block)

    while excess:
        slabs = [tried.slab, *blocks.doublings(tried.slab, work.whole)]
        costs = {x: _excess(x) for slab in slabs[tried is not plan :] for x in with_slab(slab)}
        if not costs or min(costs.values()) >= excess:
            return plan
        excess = costs[tried := min(costs, key=costs.__getitem__)]
    return tried


def limit_reads(
    plans: list[tuple[Plan, Array]],
    limits: Limits,
    workers: int,
    threads: int,
    scratch_dir: Path | None,
) -> LimitedReads:
    """Has plans cache or stage what they would read too often. `scratch_dir` takes the copies."""
    staged: dict[int, StagedArray] = {}  # by the identity of the source, which plans may share
    limited, total = [], 0.0
    for plan, flags in plans:
        # Where one plan ends and the next begins, threads work on both.
        spare = _spare(plan, limits, threads) / min(len(plans), 2)
        cached, copies = set[Variable](), dict[Variable, StagedArray]()
        for x, (regions, nbytes) in sorted(_readings(plan, flags).items(), key=_most_first):
            fits = x.nbytes <= spare and (workers <= MOST_READS or not scratch_dir)
            if id(x.data) in staged:
                copies[x] = staged[id(x.data)]
            elif fits and nbytes > workers * x.nbytes * (WORTH_CACHING if workers == 1 else 1):
                cached.add(x)
                spare, total = spare - x.nbytes, total + workers * x.nbytes
            elif scratch_dir and _is_excessive(x, nbytes):
                folder = scratch_dir / f"staged-{len(staged)}"
                copies[x] = _staged(x, regions, limits, workers * threads, folder)
                staged[id(x.data)], total = copies[x], total + x.nbytes
            else:
                total += nbytes
        limited.append((replace(plan.reading(copies), cached=frozenset(cached)), flags))
    return LimitedReads(limited, [*staged.values()], int(total))


def _readings(plan: Plan, flags: Array | None = None) -> dict[Variable, Reading]:
    """For each stored variable, from a sample of the flagged blocks."""
    every = np.ones(blocks.grid_of(plan.field.shape, plan.block), np.bool_)
    slabs, scale = sample_slabs(plan, every if flags is None else flags, _SAMPLED_SLABS)

    def found(find: Callable[[Plan, list[Region]], Reads]) -> dict[Variable, Reading]:
        reads = dict(find(plan, slabs))
        reads |= {x.values: reads.get(plan.field.values, []) for x in plan.fields}
        return {
            x: Reading(parts, scale * decoded_size(parts, x.edges) * x.data.dtype.itemsize)
            for x, parts in reads.items()
            if not x.is_in_memory and x.shape
        }

    # Most jobs cut only their batch, and then the positions need not be read.
    widest, work = found(widest_reads), plan.work
    is_one_pass = plan.window >= work.members(plan.slab) * work.member_bytes
    is_modest = all(
        y.nbytes <= max(WORTH_CACHING * x.nbytes, NEGLIGIBLE_BYTES) for x, y in widest.items()
    )
    return widest if is_one_pass and is_modest else found(watch_reads)


def _is_excessive(variable: Variable, nbytes: float) -> bool:
    return nbytes > max(MOST_READS * variable.nbytes, NEGLIGIBLE_BYTES)


def _excess(plan: Plan) -> float:
    """The bytes that it reads of the values, if those are too many, and otherwise 0."""
    reading = _readings(plan).get(values := plan.field.values)
    return reading.nbytes if reading and _is_excessive(values, reading.nbytes) else 0


def _most_first(item: tuple[Variable, Reading]) -> float:
    return -item[1].nbytes / max(1, item[0].nbytes)


def _size(plan: Plan) -> int:
    return sum(field.values.nbytes for field in plan.fields)


def _spare(plan: Plan, limits: Limits, threads: int) -> float:
    """The memory of a worker that its slabs leave free."""
    return threads * (limits.host - plan.memory)


def _staged(
    variable: Variable, regions: list[Region], limits: Limits, threads: int, folder: Path
) -> StagedArray:
    itemsize = variable.data.dtype.itemsize
    most = min(limits.host / _COPIES_WHILE_STAGING, variable.nbytes / threads) / itemsize
    seams = tiles.choose_seams(variable.edges, most, itemsize)
    tile = tiles.choose_tile(largest_chunk(seams), regions, itemsize)
    return StagedArray(variable.name, variable.data, seams, tile, folder)
