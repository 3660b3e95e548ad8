"""A scheduler here, and workers in a queue: one job each, replaced when it ends."""

import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil
from distributed import Client, Scheduler, Security, SpecCluster

from gpubatch.cluster.cluster_backend import QUIET, ClusterBackend, Statuses, working
from gpubatch.cluster.credentials import write_credentials
from gpubatch.cluster.queues.commands import Queue
from gpubatch.cluster.queues.scripts import queue_resources, worker_script
from gpubatch.config.cluster_schema import Cluster
from gpubatch.errors import JobFailedError, JobRefusedError, suggest
from gpubatch.execution.admission import Needs

MOST_FALSE_STARTS = 3  # in a row
_POLL_SECONDS = (2, 30)  # at first, and at the slowest
_LOG_LINES = 8


class _Submitted(NamedTuple):
    job_id: str
    log: Path
    at: float


def logs_folder(output: Path) -> Path:
    return output.with_name(f"{output.name}.logs")


class QueueBackend(ClusterBackend):
    """A cluster of queue jobs, which one other thread submits, polls and cancels.

    So a slow queue holds up no block, and an interrupt cannot come between submitting a job and
    recording it.
    """

    def __init__(self, settings: Cluster, stack: ExitStack, output: Path) -> None:
        super().__init__(stack)
        self.resources = queue_resources(settings)
        self.device = self.resources.device
        self._settings, self._queue = settings, Queue(settings.kind)
        self._logs = logs_folder(output)
        self._run_name = f"gpubatch-{secrets.token_hex(3)}"
        self._jobs: dict[str, _Submitted] = {}  # by the worker's name
        self._submitted = self._false_starts = 0
        self._last_failure = self._states = ""
        self._closing = False
        self._next_poll = self._poll_seconds = 0.0
        self._thread = ThreadPoolExecutor(1)
        self._round: Future[None] | None = None

    def connect(self, scratch_dir: Path, needs: Needs) -> Client:
        interface, known = self._settings.interface, psutil.net_if_addrs()
        if interface and interface not in known:
            problem = f"this machine has no '{interface}'. {suggest(interface, known)}"
            raise JobRefusedError(f"cluster.interface: {problem}")
        security, self._keys = Security.temporary(), scratch_dir / "keys"
        write_credentials(security, self._keys)
        options = {
            "protocol": "tls://",
            "port": 0,
            "interface": interface,
            "security": security,
            "dashboard": False,
            "dashboard_address": self._settings.dashboard,
        }
        scheduler = {"cls": Scheduler, "options": options}
        client = self._own_client(
            lambda: SpecCluster(scheduler=scheduler, security=security, silence_logs=QUIET)
        )
        self._address: str = client.scheduler_info()["address"]
        self._stack.callback(self._cancel_all)
        return client

    def supervise(self, statuses: Statuses) -> str | None:
        if self._round is None or self._round.done():
            if self._round is not None:
                self._round.result()
            self._round = self._thread.submit(self._replace_ended, statuses)
        if not (absent := self.resources.workers - len(working(statuses))):
            return None
        is_short = len(self._jobs) < self.resources.workers
        given_up = is_short and self._false_starts >= MOST_FALSE_STARTS
        return (
            f"{absent} of {self.resources.workers} workers from {self._settings.kind}"
            f"{self._states}; logs are in {self._logs}"
            + (f". Submitting no more: {self._last_failure}" if given_up else "")
        )

    def _replace_ended(self, statuses: Statuses) -> None:
        busy = set(working(statuses))
        idle = {name: job for name, job in self._jobs.items() if name not in busy}
        if not idle:
            self._poll_seconds = 0
        elif time.monotonic() >= self._next_poll:
            self._forget_ended(idle, statuses)
        while len(self._jobs) < self.resources.workers and not self._closing:
            if self._false_starts >= MOST_FALSE_STARTS:
                if not self._jobs:
                    raise JobFailedError(f"no worker could start: {self._last_failure}")
                return
            self._submit()

    def _forget_ended(self, idle: dict[str, _Submitted], statuses: Statuses) -> None:
        asked = time.monotonic()
        self._poll_seconds = min(max(1.2 * self._poll_seconds, _POLL_SECONDS[0]), _POLL_SECONDS[1])
        self._next_poll = asked + self._poll_seconds
        if (states := self._queue.unfinished()) is None:
            return
        waiting = [
            f"job {x.job_id} {states[x.job_id]}" for x in idle.values() if x.job_id in states
        ]
        self._states = f" ({waiting[0]})" if waiting else ""
        for name, job in idle.items():
            if job.job_id in states or asked - job.at < _POLL_SECONDS[0]:
                continue
            self._queue.cancel([job.job_id])  # in case the listing misled
            del self._jobs[name]
            if (status := statuses.get(name)) and not status.problem:
                self._false_starts = 0
            else:
                self._false_starts += 1
                why = status.problem if status else _tail(job.log)
                self._last_failure = f"job {job.job_id} ended before it took work. {why}"

    def _submit(self) -> None:
        name = str(self._submitted)
        log = self._logs / f"{self._run_name}-{name}.log"
        script = worker_script(self._settings, name, log, self._address, self._keys)
        try:
            job_id = self._queue.submit(script, self._logs)
        except JobRefusedError as error:
            if not self._submitted:
                raise
            # Such as a limit on jobs per user: the workers that there are can still finish.
            self._false_starts, self._last_failure = self._false_starts + 1, str(error)
            time.sleep(_POLL_SECONDS[0])
            return
        self._submitted += 1
        self._jobs[name] = _Submitted(job_id, log, time.monotonic())

    def _cancel_all(self) -> None:
        self._closing = True
        self._thread.submit(lambda: self._queue.cancel([x.job_id for x in self._jobs.values()]))
        self._thread.shutdown()


def _tail(log: Path) -> str:
    try:
        lines = log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES:]
    except OSError:
        return f"It left no log at {log}."
    return "\n  ".join([f"The end of {log}:", *lines])
