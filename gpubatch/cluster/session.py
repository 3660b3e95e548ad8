"""One job's time on a cluster: delivering it, watching its workers, and feeding it blocks."""

import itertools
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distributed import Client

from gpubatch.arrays import Array, Shape
from gpubatch.cluster.cluster_backend import ClusterBackend, WorkerStatus, working
from gpubatch.cluster.collector import Collector, ask_collector
from gpubatch.cluster.dashboard import TAB
from gpubatch.cluster.dask_internals import send_promptly
from gpubatch.cluster.feeding import run_waves, wave_size
from gpubatch.cluster.hardware import Resources, local_resources
from gpubatch.cluster.tls_errors import isolate_tls_errors
from gpubatch.config.cluster_schema import QUEUES
from gpubatch.config.schema import Job
from gpubatch.errors import JobFailedError
from gpubatch.execution.admission import NO_GPU, Needs
from gpubatch.execution.waves import Wave, staging_waves, table_waves, waves
from gpubatch.execution.worker import JobPlugin
from gpubatch.execution.writing import Assignment
from gpubatch.io.inputs.staging import StagedArray

if TYPE_CHECKING:
    from gpubatch.grids.tiles import Table

_SUPERVISE_SECONDS = 0.5
_KEEP_SECONDS = 0.1


class Observer:
    """Receives a run's progress. This base class ignores it."""

    def assembling(self) -> None:
        pass

    def checking(self, chunks: int) -> None:
        pass

    def started(self, resources: Resources, blocks: int, dashboard: str) -> None:
        pass

    def tabulating(self, tiles: int) -> None:
        pass

    def staging(self, names: list[str], nbytes: int) -> None:
        pass

    def advanced(self, blocks: int) -> None:
        pass

    def waiting(self, what: str) -> None:
        pass

    def refused(self, worker: str, problem: str) -> None:
        pass


def open_cluster(job: Job, stack: ExitStack, output: Path, observer: Observer) -> ClusterBackend:
    """The backend of a job's cluster. It starts nothing, but contacts a running scheduler."""
    isolate_tls_errors()
    if (settings := job.cluster).is_existing:
        from gpubatch.cluster.existing import ExistingBackend

        return ExistingBackend(settings, stack, observer.waiting)
    if settings.kind in QUEUES:
        from gpubatch.cluster.queues.workers import QueueBackend

        return QueueBackend(settings, stack, output)
    from gpubatch.cluster.local import LocalBackend

    return LocalBackend(settings, stack, is_remote=job.is_remote)


def expected_resources(job: Job) -> Resources:
    """A job's resources, with no cluster contacted: this machine's, for a running scheduler."""
    if (settings := job.cluster).kind in QUEUES:
        from gpubatch.cluster.queues.scripts import queue_resources

        return queue_resources(settings)
    if settings.is_existing:
        return local_resources(settings.model_copy(update={"device": "cpu"}))
    return local_resources(settings, is_remote=job.is_remote)


class Session:
    def __init__(self, backend: ClusterBackend, client: Client, observer: Observer) -> None:
        self._backend, self._client, self._observer = backend, client, observer
        self._job_id = secrets.token_hex(16)
        self._refused: dict[str, str] = {}
        self._wave_size = wave_size(backend.resources.workers * backend.resources.threads)
        send_promptly(client)

    def compute(
        self,
        label: str,
        work: Sequence[tuple[Assignment, Array]],
        tiles: Sequence[tuple["Table", list[Shape]]],
        staged: Sequence[StagedArray],
        needs: Needs,
        begin: Callable[[], None],
        keep: Callable[[dict[str, Any]], None],
        reused: int = 0,
    ) -> dict[str, Any]:
        """Make `tiles` and `staged` copies, run the flagged blocks, and return the figures.

        `begin` is called once a worker is fit, and `keep` with chunks as they are finished.
        """
        backend, client, job_id = self._backend, self._client, self._job_id
        blocks = sum(int(flags.sum()) for _, flags in work)
        try:
            client.register_plugin(Collector())
            ask_collector(client, "begin", job_id, label, blocks, client.id, reused)
            link = client.dashboard_link.removesuffix("status") + TAB
            self._observer.started(backend.resources, blocks, link)
            assignments = [assignment for assignment, _ in work]
            plugin = JobPlugin(
                job_id,
                assignments,
                [x for x, _ in tiles],
                staged,
                backend.device,
                needs,
                dismiss=backend.owns_workers,
            )
            try:
                client.register_plugin(plugin)
                while blocks and not self._supervise():
                    time.sleep(_SUPERVISE_SECONDS)
                self._tabulate([indices for _, indices in tiles])
                begin()
                self._stage(staged)
                self._feed(work, keep)
            finally:
                with suppress(Exception):  # the first failure is the one to report
                    client.unregister_worker_plugin(job_id)
                with suppress(Exception):  # an interrupt may have cut the last answer off
                    keep(ask_collector(client, "take_written", job_id, again=True))
            return {**ask_collector(client, "end", job_id), "refused_workers": self._refused}
        except OSError as error:
            self._end("failed")
            raise JobFailedError(f"lost the scheduler: {error}") from error
        except BaseException as error:
            self._end("failed" if isinstance(error, Exception) else "stopped")
            raise

    def _end(self, outcome: str) -> None:
        with suppress(Exception):  # the first failure is the one to report
            ask_collector(self._client, "end", self._job_id, outcome)

    def _tabulate(self, tiles: Sequence[list[Shape]]) -> None:
        if count := sum(map(len, tiles)):
            self._observer.tabulating(count)
        each = (table_waves(self._job_id, k, x, self._wave_size) for k, x in enumerate(tiles))
        for _ in self._run(itertools.chain.from_iterable(each)):
            pass

    def _stage(self, staged: Sequence[StagedArray]) -> None:
        if staged:
            self._observer.staging([x.name for x in staged], sum(x.stored_bytes for x in staged))
        each = (staging_waves(self._job_id, k, x, self._wave_size) for k, x in enumerate(staged))
        for _ in self._run(itertools.chain.from_iterable(each)):
            pass

    def _feed(
        self, work: Sequence[tuple[Assignment, Array]], keep: Callable[[dict[str, Any]], None]
    ) -> None:
        client, job_id, kept = self._client, self._job_id, 0.0
        all_waves = (
            wave
            for number, (assignment, flags) in enumerate(work)
            for wave in waves(job_id, number, assignment.plan, self._wave_size, flags)
        )
        for done in self._run(all_waves):
            if time.monotonic() - kept > _KEEP_SECONDS:
                keep(ask_collector(client, "take_written", job_id))
                kept = time.monotonic()
            if done:
                self._observer.advanced(done)
        keep(ask_collector(client, "take_written", job_id))

    def _run(self, tasks: Iterator[Wave]) -> Iterator[int]:
        """Yields how many more are done, and looks after the workers meanwhile."""
        backend, supervised = self._backend, time.monotonic()
        for done in run_waves(
            self._client, tasks, self._wave_size, lambda: backend.allowed_workers
        ):
            yield done
            if time.monotonic() - supervised > _SUPERVISE_SECONDS:
                self._supervise()
                supervised = time.monotonic()

    def _supervise(self) -> bool:
        """Look after the workers, and say whether any is working."""
        reported = ask_collector(self._client, "statuses", self._job_id)
        statuses = {name: WorkerStatus(*fields) for name, fields in reported.items()}
        for name, status in statuses.items():
            if status.problem and status.problem != NO_GPU and name not in self._refused:
                self._refused[name] = status.problem
                self._observer.refused(name, status.problem)
        if awaited := self._backend.supervise(statuses):
            self._observer.waiting(awaited)
        return bool(working(statuses))
