"""A job on one worker: each plan's Dask array, with the write fused on."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from dask.blockwise import optimize_blockwise
from distributed import Reschedule

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import cell, within
from gpubatch.backends.backend import Backend
from gpubatch.execution.array import result_array
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.execution.plan import Plan
from gpubatch.execution.reading import naming_failures
from gpubatch.io.inputs.staging import StagedArray
from gpubatch.io.objects import Batch, Objects
from gpubatch.io.outputs.group import OutputArray
from gpubatch.io.outputs.record import Entry
from gpubatch.timing.stopwatch import Timing

if TYPE_CHECKING:
    from gpubatch.grids.tiles import Table

_SECONDS_TO_LAND = 2
_LARGEST_ON_HEAP = 31 * 2**20


class Assignment(NamedTuple):
    """All that a worker needs to know of a plan. It holds no stored data but shared nodes."""

    plan: Plan
    arrays: list[OutputArray]  # for each variable
    objects: Objects


class BlockWriter:
    """Any number of threads may write blocks at once."""

    def __init__(
        self,
        assignments: Sequence[Assignment],
        tables: Sequence["Table"],
        staged: Sequence[StagedArray],
        backend: Backend,
    ) -> None:
        # Blosc asks for a chunk's size and frees less, so glibc would map fresh pages each time.
        # Once it has freed this much, it serves anything smaller from its heap.
        np.empty(_LARGEST_ON_HEAP, np.uint8)
        self.backend, self._assignments, self._staged = backend, assignments, staged
        self._tables = tables
        self._current: tuple[int, str, Any] | None = None  # a plan's number, array name and graph
        self._lock, self._thread = threading.Lock(), threading.local()
        self._writes = threading.Condition()
        self._writers, self._stopped = 0, False

    def compute_tile(self, number: int, index: Shape) -> None:
        table = self._tables[number]
        with naming_failures("find the weights of", "the target", table.region(index)):
            table.tile(index)

    def stage_block(self, number: int, index: Shape) -> None:
        """Copy a block of an input that is read through a staged copy."""
        staged = self._staged[number]
        with naming_failures("rechunk", staged.name, cell(staged.seams, index)):
            staged.copy_block(index)

    def write_block(self, number: int, index: Shape) -> tuple[list[Timing], dict[str, Entry]]:
        """Runs the tasks of a block's slabs in turn, so that it is never in memory whole."""
        mine = self._thread
        if not hasattr(mine, "context"):
            mine.number, mine.context = number, self.backend.new_context()
            for table in self._tables:
                table.release_grids()
        if mine.number != number:  # one plan's buffers are not in another's budget
            mine.number = number
            mine.context.clear()
        (watch := mine.context.watch).collect()  # left by a block that failed
        with self._lock:
            if (current := self._current) is None or current[0] != number:
                current = self._current = number, *self._written_array(self._assignments[number])
        _, name, graph = current
        keys = [(name, 0, *slab) for slab in self._assignments[number].plan.slabs(index)]
        tasks, written = graph.cull(set(keys)), dict[str, Entry]()
        batch: Batch = []
        mine.batch = batch
        for key in keys:
            written |= tasks[key]().item()
        # A chunk is reported only once it is safe, so its worker may then go at any time.
        plan, _, objects = self._assignments[number]
        failures = naming_failures("write", plan.field.name, plan.region(index))
        with self._writing(), failures, watch.measure("write"):
            objects.commit(batch)
        with watch.measure("read"):
            pass  # each stage counts once, even where every position is off the grid
        return watch.collect(), written

    def _written_array(self, assignment: Assignment) -> tuple[str, Any]:
        array = result_array(
            assignment.plan, partial(self._evaluate, SlabEvaluator.of(assignment.plan))
        )
        written = array.map_blocks(
            partial(self._write, assignment),
            chunks=(1,) * array.ndim,
            meta=np.empty((0,) * array.ndim, object),
            name=f"write-{array.name}",
        )
        return written.name, optimize_blockwise(written.dask, keys=[written.name])

    def _evaluate(self, evaluator: SlabEvaluator, region: Region) -> Array:
        mine = self._thread
        values, mine.missing, mine.masked = evaluator.evaluate(region, mine.context)
        mine.region = region
        return values

    def _write(self, assignment: Assignment, values: Array) -> Array:
        """Stores the slab that this thread has just evaluated, and gives its objects' entries."""
        _, arrays, objects = assignment
        region, missing, masked = self._thread.region, self._thread.missing, self._thread.masked
        batch: Batch = self._thread.batch
        items = [(k, *x) for k, array in enumerate(arrays) for x in array.objects(region)]

        def store(item: int) -> tuple[str, Entry]:
            k, key, piece = items[item]
            with self._writing(), naming_failures("write", arrays[k].name, piece):
                content = arrays[k].encode(values[k, *within(piece, region)])
                objects.put(key, content, batch)
            return key, Entry.of(content, (*missing[item], *[1] * (k in masked)))

        with self._thread.context.watch.measure("write", values.nbytes):
            return np.full((1,) * values.ndim, dict(objects.map(store, range(len(items)))))

    def stop_writing(self) -> None:
        """No write starts after this, and those in flight get a moment to land."""
        with self._writes:
            # The graph refers back to this, and would keep the input's files open.
            self._stopped, self._current = True, None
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
