"""Delivers a job to each worker once, so that its tasks need carry only a key."""

from collections.abc import Mapping
from typing import Any

from distributed import WorkerPlugin, get_worker

from gpubatch.execution.blocks import Assignment, BlockProcessor
from gpubatch.execution.devices import CpuDevice, Device

TIMINGS_TOPIC = "gpubatch-timings"


class JobPlugin(WorkerPlugin):
    def __init__(self, job_id: str, assignments: Mapping[str, Assignment], device: str) -> None:
        self.name = job_id
        self._assignments = assignments
        self._device = device

    def setup(self, worker: Any) -> None:
        self.processor = BlockProcessor(self._assignments, open_device(self._device))

    def teardown(self, worker: Any) -> None:
        vars(self).pop("processor", None)


def open_device(kind: str) -> Device:
    if kind == "cpu":
        return CpuDevice()
    from gpubatch.execution.cuda import CudaDevice

    return CudaDevice()


def processor_of(job_id: str) -> BlockProcessor:
    plugin: Any = get_worker().plugins[job_id]
    processor: BlockProcessor = plugin.processor
    return processor
