"""The scheduler plugin that averages each worker's timings."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, SchedulerPlugin

from gpubatch.execution.worker import TIMINGS_TOPIC
from gpubatch.timing.statistic import Statistic
from gpubatch.timing.stopwatch import COMPILE, COPIES, STAGES

NAME = "gpubatch-collector"


@dataclass
class _WorkerTimes:
    device: str
    laps: dict[str, Statistic] = field(default_factory=lambda: defaultdict(Statistic))

    def as_dict(self) -> dict[str, Any]:
        return {
            "device": self.device,
            **{name: self.laps[name].as_dict() for name in (*STAGES, COMPILE)},
            "copies": {name: self.laps[name].as_dict() for name in COPIES},
        }


@dataclass
class _JobTimes:
    started: float = field(default_factory=time.monotonic)
    workers: dict[str, _WorkerTimes] = field(default_factory=dict)


class Collector(SchedulerPlugin):
    name = NAME
    idempotent = True

    def __init__(self) -> None:
        self._jobs: dict[str, _JobTimes] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Collector, ()

    def begin(self, job_id: str) -> None:
        with self._lock:
            self._jobs[job_id] = _JobTimes()

    def log_event(self, topic: str, msg: Any) -> None:
        with self._lock:
            if topic == TIMINGS_TOPIC and (job := self._jobs.get(msg["job"])):
                worker = job.workers.setdefault(msg["name"], _WorkerTimes(msg["device"]))
                for name, seconds, nbytes in msg["laps"]:
                    worker.laps[name].add(seconds, nbytes)

    def workers(self, job_id: str) -> dict[str, Any]:
        with self._lock:
            workers = self._jobs[job_id].workers
            return {name: workers[name].as_dict() for name in sorted(workers)}


def ask_collector(client: Client, method: str, *arguments: Any) -> Any:
    return client.run_on_scheduler(_call, method, *arguments)


def _call(method: str, *arguments: Any, dask_scheduler: Any) -> Any:
    return getattr(dask_scheduler.plugins[NAME], method)(*arguments)
