"""Keeps a job from reading an input more than a few times, however their chunks cross.

The cheapest remedy that will do is taken: keeping decoded chunks in memory, larger slabs of a
better shape, or a temporary copy of the input in small tiles.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpubatch.arrays import Array, Region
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
_FEW_POSITIONS = 16 * 2**20  # bytes in a slab; with more, fewer slabs are sampled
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


class ReadLimiter:
    """`limits` are for each of a worker's `threads`. `scratch_dir` takes the copies, if any can."""

    def __init__(
        self, limits: Limits, workers: int, threads: int, scratch_dir: Path | None
    ) -> None:
        self._limits, self._workers, self._threads = limits, workers, threads
        self._scratch_dir, self._readings = scratch_dir, cache(_readings)

    def reshaped(self, plan: Plan) -> Plan:
        """With larger slabs, if those bring its reads within the limit and caching cannot."""
        size = sum(field.values.nbytes for field in plan.fields)
        if not plan.block_count or self._can_cache(size, self._spare(plan)):
            return plan
        tried, excess = plan, self._excess(plan)
        while excess:
            largest, gain = tried, 1
            while larger := self._doubled(largest):
                largest, gain = larger[0], 2 * gain
            # Trying a slab means reading its positions, and twice the slab at best halves reads.
            if gain == 1 or gain * MOST_READS * plan.field.values.nbytes < excess:
                return plan
            tried = min(self._doubled(tried), key=self._excess)
            if (less := self._excess(tried)) >= excess:
                return plan
            excess = less
        return tried

    def limited(self, plans: list[tuple[Plan, Array]]) -> LimitedReads:
        """Has plans cache or stage what their flagged blocks would read too often."""
        staged: dict[int, StagedArray] = {}  # by the identity of the source, which plans may share
        limited, total = [], 0.0
        for plan, flags in plans:
            # Where one plan ends and the next begins, threads work on both.
            spare = self._spare(plan) / min(len(plans), 2)
            cached, copies = set[Variable](), dict[Variable, StagedArray]()
            for x, reading in sorted(self._readings(plan).items(), key=_most_first):
                nbytes, if_cached = reading.nbytes * flags.mean(), self._workers * x.nbytes
                is_excessive = _is_excessive(x, nbytes)
                is_worth_it = is_excessive or nbytes > WORTH_CACHING * if_cached
                if id(x.data) in staged:
                    copies[x] = staged[id(x.data)]
                elif is_worth_it and self._can_cache(x.nbytes, spare):
                    cached.add(x)
                    spare, total = spare - x.nbytes, total + min(nbytes, if_cached)
                elif is_excessive and self._scratch_dir:
                    folder = self._scratch_dir / f"staged-{len(staged)}"
                    staged[id(x.data)] = copies[x] = self._staged(x, reading.regions, folder)
                    total += x.nbytes
                else:
                    total += nbytes
            limited.append((replace(plan.reading(copies), cached=frozenset(cached)), flags))
        return LimitedReads(limited, [*staged.values()], int(total))

    def _doubled(self, plan: Plan) -> list[Plan]:
        """Those with twice the slab that fit, and leave no thread idle."""
        work, threads, found = plan.work, self._workers * self._threads, []
        limits = self._limits._replace(host=min(self._limits.host, _MOST_SLAB_MEMORY))
        for slab in blocks.doublings(plan.slab, work.whole):
            window = blocks.choose_window(work, slab, limits) or 0
            if (
                window >= work.window_bytes(slab)
                and blocks.count_blocks(work.whole, slab) >= threads
            ):
                block = blocks.choose_block(work, slab, threads)
                found.append(replace(plan, slab=slab, window=window, block=block))
        return found

    def _excess(self, plan: Plan) -> float:
        """The bytes that it reads of the values, if those are too many, and otherwise 0."""
        reading = self._readings(plan).get(values := plan.field.values)
        return reading.nbytes if reading and _is_excessive(values, reading.nbytes) else 0

    def _spare(self, plan: Plan) -> float:
        """The memory of a worker that its slabs leave free."""
        return self._threads * (self._limits.host - plan.memory)

    def _can_cache(self, nbytes: int, spare: float) -> bool:
        """Each worker reads all that it caches."""
        are_few = self._workers <= MOST_READS or self._workers * nbytes <= NEGLIGIBLE_BYTES
        return nbytes <= spare and (are_few or not self._scratch_dir)

    def _staged(self, variable: Variable, regions: list[Region], folder: Path) -> StagedArray:
        itemsize, share = (
            variable.data.dtype.itemsize,
            variable.nbytes / self._workers / self._threads,
        )
        most = min(self._limits.host / _COPIES_WHILE_STAGING, share) / itemsize
        seams = tiles.choose_seams(variable.edges, most, itemsize)
        tile = tiles.choose_tile(largest_chunk(seams), regions, itemsize)
        return StagedArray(variable.name, variable.data, seams, tile, folder)


def _readings(plan: Plan) -> dict[Variable, Reading]:
    """For each stored variable, from a sample of the slabs."""
    slabs, scale = sample_slabs(plan, _SAMPLED_SLABS)
    # Most jobs cut only their batch, and then the positions need not be read.
    widest = _scaled(plan, widest_reads(plan, slabs), scale)
    is_one_pass = plan.window >= plan.work.members(plan.slab) * plan.work.member_bytes
    doubtful = (x for x in widest if x is plan.field.values or x.nbytes > NEGLIGIBLE_BYTES)
    if is_one_pass and all(widest[x].nbytes <= WORTH_CACHING * x.nbytes for x in doubtful):
        return widest
    if plan.work.device_memory(plan.slab, 0) - plan.work.output_bytes(plan.slab) > _FEW_POSITIONS:
        slabs, scale = sample_slabs(plan, _SAMPLED_SLABS // 3)
    return _scaled(plan, watch_reads(plan, slabs), scale)


def _scaled(plan: Plan, reads: Reads, scale: float) -> dict[Variable, Reading]:
    reads = {**reads, **{x.values: reads.get(plan.field.values, []) for x in plan.fields}}
    return {
        x: Reading(parts, scale * decoded_size(parts, x.edges) * x.data.dtype.itemsize or x.nbytes)
        for x, parts in reads.items()
        if not x.is_in_memory and x.shape
    }


def _is_excessive(variable: Variable, nbytes: float) -> bool:
    return nbytes > max(MOST_READS * variable.nbytes, NEGLIGIBLE_BYTES)


def _most_first(item: tuple[Variable, Reading]) -> float:
    return -item[1].nbytes / max(1, item[0].nbytes)
