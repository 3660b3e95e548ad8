"""Delivers a job to each worker once, so that its tasks need carry only a key."""

import asyncio
from collections.abc import Sequence
from typing import Any

from distributed import Reschedule, WorkerPlugin, get_worker

from gpubatch.execution import admission
from gpubatch.execution.writing import Assignment, BlockProcessor

TIMINGS_TOPIC = "gpubatch-timings"
ADMISSIONS_TOPIC = "gpubatch-admissions"


class JobPlugin(WorkerPlugin):
    """With `dismiss`, a worker that is unfit closes."""

    processor: BlockProcessor | None = None

    def __init__(
        self,
        job_id: str,
        assignments: Sequence[Assignment],
        device: str,
        needs: admission.Needs,
        *,
        dismiss: bool,
    ) -> None:
        self.name = job_id
        self._assignments = assignments
        self._device, self._needs, self._dismiss = device, needs, dismiss

    async def setup(self, worker: Any) -> None:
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
        device = admission.open_device(admission.device_of(self._device, worker))
        self.processor = BlockProcessor(self._assignments, device)
        return None

    async def teardown(self, worker: Any) -> None:
        if processor := vars(self).pop("processor", None):
            await asyncio.to_thread(processor.stop_writing)


def processor_of(job_id: str) -> BlockProcessor:
    processor: BlockProcessor | None = getattr(get_worker().plugins.get(job_id), "processor", None)
    if processor is None:
        raise Reschedule  # this worker was refused, and is closing
    return processor
