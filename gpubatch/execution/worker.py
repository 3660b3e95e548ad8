"""Delivers a job to each worker once, so that its tasks need carry only a key."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from distributed import Reschedule, WorkerPlugin, get_worker

from gpubatch.backends.registry import open_backend
from gpubatch.execution import admission
from gpubatch.execution.writing import Assignment, BlockWriter
from gpubatch.io.inputs.staging import StagedArray
from gpubatch.timing.stopwatch import is_compiling

if TYPE_CHECKING:
    from gpubatch.grids.tiles import Table

TIMINGS_TOPIC = "gpubatch-timings"
ADMISSIONS_TOPIC = "gpubatch-admissions"
COMPILING_METRIC = "gpubatch_compiling"


class JobPlugin(WorkerPlugin):
    """With `dismiss`, a worker that is unfit closes."""

    writer: BlockWriter | None = None

    def __init__(
        self,
        job_id: str,
        assignments: Sequence[Assignment],
        tables: Sequence["Table"],
        staged: Sequence[StagedArray],
        device: str,
        needs: admission.Needs,
        *,
        dismiss: bool,
    ) -> None:
        self.name = job_id
        self._assignments, self._tables, self._staged = assignments, tables, staged
        self._device, self._needs, self._dismiss = device, needs, dismiss

    async def setup(self, worker: Any) -> None:
        worker.metrics[COMPILING_METRIC] = lambda _: is_compiling()  # sent with each heartbeat
        problem = await asyncio.to_thread(self._admit, worker)
        verdict = {"job": self.name, "name": str(worker.name), "worker": worker.address}
        # Not the worker's own `log_event`: this must have arrived before any block is given out.
        await worker.scheduler.log_event(
            topic=ADMISSIONS_TOPIC, msg={**verdict, "problem": problem}
        )
        if problem and self._dismiss:
            worker.loop.add_callback(worker.close, reason=problem)

    def _admit(self, worker: Any) -> str | None:
        if problem := admission.why_unfit(self._device, self._needs, worker):
            return problem
        backend = open_backend(admission.device_of(self._device, worker))
        operators = (x.plan.field.operator for x in self._assignments)
        if not backend.has_float64 and any(x.needs_float64 for x in operators):
            return backend.lack_of_float64
        self.writer = BlockWriter(self._assignments, self._tables, self._staged, backend)
        return None

    async def teardown(self, worker: Any) -> None:
        if writer := vars(self).pop("writer", None):
            await asyncio.to_thread(writer.stop_writing)


def writer_of(job_id: str) -> BlockWriter:
    writer: BlockWriter | None = getattr(get_worker().plugins.get(job_id), "writer", None)
    if writer is None:
        raise Reschedule  # this worker was refused, and is closing
    return writer
