"""The scheduler plugin that averages each worker's timings."""

import threading
from typing import Any

from distributed import Client, SchedulerPlugin

from gpubatch.cluster import dashboard, metrics
from gpubatch.cluster.dask_internals import remove_worker_plugin
from gpubatch.cluster.tls_errors import isolate_tls_errors
from gpubatch.execution.worker import ADMISSIONS_TOPIC, TIMINGS_TOPIC
from gpubatch.timing.job_stats import JobStats

NAME = "gpubatch-collector"
FINISHED_JOBS_KEPT = 16


class Collector(SchedulerPlugin):
    """Gathers the timings of all the jobs on a scheduler. Any thread may call any method."""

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
        isolate_tls_errors()
        dashboard.add_pages(scheduler, self.jobs)
        metrics.exporter().sources.append(self.jobs)

    async def close(self) -> None:
        metrics.exporter().sources.remove(self.jobs)

    def begin(self, job_id: str, label: str, blocks: int, client: str) -> None:
        with self._lock:
            finished = [key for key, job in self._jobs.items() if not job.running]
            for key in finished[:-FINISHED_JOBS_KEPT]:
                del self._jobs[key]
            self._jobs[job_id], self._owners[job_id] = JobStats(label, blocks), client
            self._admissions[job_id], self._written[job_id] = {}, {}

    def end(self, job_id: str) -> dict[str, Any]:
        with self._lock:
            for by_job in (self._owners, self._admissions, self._written, self._last_taken):
                by_job.pop(job_id, None)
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

    def statuses(self, job_id: str) -> dict[str, tuple[bool, str | None, str]]:
        """The fields of a `WorkerStatus` for each worker that was offered the job, by name."""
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
        """End a client's jobs, so that a driver that was killed leaves none on the workers."""
        with self._lock:
            for job_id in [key for key, owner in self._owners.items() if owner == client]:
                self.end(job_id)
                remove_worker_plugin(scheduler, job_id)


def ask_collector(client: Client, method: str, *arguments: Any, **options: Any) -> Any:
    """Call a method of the collector on the client's scheduler."""
    return client.run_on_scheduler(_call, method, *arguments, **options)


def _call(method: str, *arguments: Any, dask_scheduler: Any, **options: Any) -> Any:
    return getattr(dask_scheduler.plugins[NAME], method)(*arguments, **options)
