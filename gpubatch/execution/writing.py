"""One block of a job, start to finish, on a worker: read, interpolate, write."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from distributed import Reschedule

from gpubatch.arrays.regions import Region, shifted
from gpubatch.backends.contract import Device
from gpubatch.cf.casting import Casting
from gpubatch.execution.evaluator import BlockEvaluator, Computed
from gpubatch.execution.plan import Plan
from gpubatch.execution.reading import Reader, naming_failures
from gpubatch.io.objects import Objects
from gpubatch.io.outputs.record import Entry
from gpubatch.io.outputs.zarr_output import OutputArray
from gpubatch.timing.stopwatch import Timing

_SECONDS_TO_LAND = 2
_LARGEST_ON_HEAP = 31 * 2**20


class Assignment(NamedTuple):
    """All that a worker needs to know of a plan. It holds no stored data but shared nodes."""

    plan: Plan
    targets: list[tuple[Casting, OutputArray]]  # for each variable
    objects: Objects


class Receipt(NamedTuple):
    laps: list[Timing]
    written: dict[str, Entry]


class Slab(NamedTuple):
    region: Region
    computed: Computed  # in its thread's buffer, until the next is made


class BlockProcessor:
    """A job on one worker. The thread that calls `write` must be the one that called `compute`."""

    def __init__(self, assignments: Sequence[Assignment], device: Device) -> None:
        # Blosc asks for a chunk's size and frees less, so glibc would map fresh pages each time.
        # Once it has freed this much, it serves anything smaller from its heap.
        np.empty(_LARGEST_ON_HEAP, np.uint8)
        self.device = device
        self._assignments = assignments
        self._current: tuple[int, BlockEvaluator] | None = None
        self._lock = threading.Lock()
        self._threads = threading.local()
        self._writes = threading.Condition()
        self._writers, self._stopped = 0, False

    def compute(self, number: int, region: Region) -> Iterator[Slab]:
        """A block of each of a plan's outputs, read and interpolated as its slabs are asked for."""
        mine = self._threads
        if not hasattr(mine, "lane"):
            mine.number, mine.lane = number, self.device.new_lane()
        if mine.number != number:  # one plan's buffers are not in another's budget
            mine.number = number
            mine.lane.host.clear()
            mine.lane.device.clear()
        mine.lane.watch.collect()  # left by a block that failed
        with self._lock:
            if self._current is None or self._current[0] != number:
                self._current = number, BlockEvaluator(self._assignments[number].plan, self.device)
            computer = self._current[1]
        plan, ((_, array), *_), _ = self._assignments[number]
        for slab in plan.slabs(region):
            pieces = [piece for _, piece in array.objects(slab)]
            yield Slab(slab, computer.compute(slab, mine.lane, Reader(mine.lane), pieces))

    def write(self, number: int, slabs: Iterable[Slab]) -> Receipt:
        written: dict[str, Entry] = {}
        for slab in slabs:
            written |= self._write_slab(self._assignments[number], slab)
        with (watch := self._threads.lane.watch).measure("read"):
            pass  # each stage counts once, even where every position is off the grid
        return Receipt(watch.collect(), written)

    def _write_slab(self, assignment: Assignment, slab: Slab) -> dict[str, Entry]:
        (_, targets, objects), (region, (outputs, missing)) = assignment, slab
        origin = [part.start for part in region]
        items = [(k, *x) for k, (_, array) in enumerate(targets) for x in array.objects(region)]

        def store(item: int) -> tuple[str, Entry]:
            k, key, piece = items[item]
            casting, array = targets[k]
            with self._writing(), naming_failures("write", array.name, piece):
                within: Any = (k, *shifted(piece, origin), ...)
                content = array.encode(casting.apply(outputs[within]))
                objects.put(key, content)
            return key, Entry.of(content, missing[item][:3])

        nbytes = outputs[0].size * sum(array.dtype.itemsize for _, array in targets)
        with self._threads.lane.watch.measure("write", nbytes):
            return dict(objects.map(store, range(len(items))))

    def stop_writing(self) -> None:
        """No write starts after this, and those in flight get a moment to land."""
        with self._writes:
            self._stopped = True
            self._writes.wait_for(lambda: not self._writers, _SECONDS_TO_LAND)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._writes:
            if self._stopped:
                raise Reschedule  # to a worker that is not closing, if the job goes on
            self._writers += 1
        try:
            yield
        finally:
            with self._writes:
                self._writers -= 1
                self._writes.notify_all()
