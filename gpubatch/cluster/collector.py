"""The scheduler plugin that averages each worker's timings."""

import threading
from typing import Any

from distributed import Client, SchedulerPlugin

from gpubatch.cluster import dashboard, metrics
from gpubatch.execution.worker import ADMISSIONS_TOPIC, TIMINGS_TOPIC
from gpubatch.timing.job_stats import JobStats

NAME = "gpubatch-collector"
FINISHED_JOBS_KEPT = 16


class Collector(SchedulerPlugin):
    """One serves all the jobs on a scheduler. Any thread may call any method."""

    name = NAME
    idempotent = True

    def __init__(self) -> None:
        self._jobs: dict[str, JobStats] = {}
        self._owners: dict[str, str] = {}  # each running job's client
        self._names: dict[str, str] = {}  # of workers, by address
        self._admissions: dict[str, dict[str, tuple[str, str | None]]] = {}
        self._written: dict[str, dict[str, Any]] = {}  # until each job's driver takes them
        self._last_taken: dict[str, dict[str, Any]] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Collector, ()

    async def start(self, scheduler: Any) -> None:
        dashboard.add_pages(scheduler, self.jobs)
        metrics.export(self.jobs)

    async def close(self) -> None:
        metrics.withdraw(self.jobs)

    def begin(self, job_id: str, label: str, blocks: int, client: str) -> None:
        with self._lock:
            finished = [key for key, job in self._jobs.items() if not job.running]
            for key in finished[:-FINISHED_JOBS_KEPT]:
                del self._jobs[key]
            self._jobs[job_id], self._owners[job_id] = JobStats(label, blocks), client
            self._admissions[job_id], self._written[job_id] = {}, {}

    def end(self, job_id: str) -> dict[str, Any]:
        with self._lock:
            self._owners.pop(job_id, None)
            self._admissions.pop(job_id, None)
            self._written.pop(job_id, None)
            self._last_taken.pop(job_id, None)
            self._jobs[job_id].end()
            return self._jobs[job_id].as_dict()

    def take_written(self, job_id: str, *, again: bool = False) -> dict[str, Any]:
        """The chunks that workers have finished since the last call, or `again` the one before."""
        with self._lock:
            written, self._written[job_id] = self._written[job_id], {}
            last, self._last_taken[job_id] = self._last_taken.get(job_id, {}), written
            return last | written if again else written

    def clear(self) -> None:
        """Forget finished jobs, and the timings of running ones."""
        with self._lock:
            self._jobs = {key: job for key, job in self._jobs.items() if job.running}
            for job in self._jobs.values():
                job.clear()

    def jobs(self) -> dict[str, dict[str, Any]]:
        with self._lock:
            return {key: job.as_dict() for key, job in self._jobs.items()}

    def roster(self, job_id: str) -> dict[str, tuple[bool, str | None, str]]:
        """Of each worker offered the job: whether it is connected, why it was refused, where."""
        with self._lock:
            admissions = self._admissions[job_id].items()
            return {
                name: (address in self._names, why, address) for name, (address, why) in admissions
            }

    def log_event(self, topic: str, msg: Any) -> None:
        with self._lock:
            if topic not in (TIMINGS_TOPIC, ADMISSIONS_TOPIC) or msg["job"] not in self._owners:
                return
            self._names[msg["worker"]] = msg["name"]
            if topic == TIMINGS_TOPIC:
                self._jobs[msg["job"]].add_block(msg["name"], msg["device"], msg["laps"])
                self._written[msg["job"]] |= msg.get("written", {})
            else:
                self._admissions[msg["job"]][msg["name"]] = msg["worker"], msg["problem"]

    def remove_worker(self, scheduler: Any, worker: str, **_details: Any) -> None:
        with self._lock:
            if name := self._names.pop(worker, None):
                for job in self._jobs.values():
                    job.lose_worker(name)

    def remove_client(self, scheduler: Any, client: str) -> None:
        """A driver that was killed must not leave its job on the workers."""
        with self._lock:
            for job_id in [key for key, owner in self._owners.items() if owner == client]:
                self.end(job_id)
                if job_id in scheduler.worker_plugins:
                    scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, job_id)


def ask_collector(client: Client, method: str, *arguments: Any, **options: Any) -> Any:
    """Call a method of the collector on the client's scheduler."""
    return client.run_on_scheduler(_call, method, *arguments, **options)


def _call(method: str, *arguments: Any, dask_scheduler: Any, **options: Any) -> Any:
    return getattr(dask_scheduler.plugins[NAME], method)(*arguments, **options)
