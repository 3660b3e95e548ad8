"""What a run needs of any kind of cluster."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import dask
from distributed import Client

from gpubatch.cluster.dask_internals import BokehOnDemand
from gpubatch.cluster.hardware import Resources
from gpubatch.errors import JobFailedError, JobRefusedError, suggest
from gpubatch.execution.admission import Needs

LOOPBACK = "127.0.0.1"

DASK_CONFIG = {
    # The nanny's default makes every freed buffer go back to the system, halving throughput.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # A worker that reaches its wall time counts against every block that it held.
    "distributed.scheduler.allowed-failures": 10,
    # The dashboard's default keeps a record of 100,000 tasks.
    "distributed.scheduler.dashboard.tasks.task-stream-length": 2000,
    # By default each connection keeps its last 1,000 batches of messages, tasks and all.
    "distributed.admin.low-level-log-length": 10,
    # Each wakes a thread that takes the interpreter from a block, by default every 10 or 20 ms.
    "distributed.worker.profile.interval": "100ms",
    "distributed.admin.tick.interval": "200ms",
}
QUIET = logging.CRITICAL  # failures reach the user as one message, not as Dask's tracebacks


class WorkerStatus(NamedTuple):
    """The state of a worker that has been offered the job."""

    connected: bool
    problem: str | None  # why it was refused
    address: str


Statuses = Mapping[str, WorkerStatus]  # by the worker's name


class ClusterBackend:
    """A kind of cluster, whose resources are known before it starts. `stack` shuts it down."""

    resources: Resources
    device: str  # as workers are told it
    owns_workers = True
    allowed_workers: list[str] | None = None  # addresses; None for any

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack

    def connect(self, scratch_dir: Path, needs: Needs) -> Client:
        """Start the cluster if it is not running."""
        raise NotImplementedError

    def supervise(self, statuses: Statuses) -> str | None:
        """Look after the workers, twice a second. Return what is awaited; raise if hopeless."""
        raise NotImplementedError

    def _own_client(self, start: Callable[[], Any]) -> Client:
        """`start` gives a cluster whose scheduler is in this process, with `dashboard` off."""
        self._stack.enter_context(dask.config.set(DASK_CONFIG))
        if not gc.get_freeze_count():
            # A full collection walks all that has been imported, and stops every thread meanwhile.
            gc.freeze()
            self._stack.callback(gc.unfreeze)
        with warnings.catch_warnings():
            # Dask takes another port, and the run shows which.
            warnings.filterwarnings("ignore", "Port .* is already in use")
            try:
                cluster = self._stack.enter_context(start())
            except (RuntimeError, ValueError, TypeError, OSError) as error:
                raise JobFailedError(f"the cluster did not start: {_root_cause(error)}") from error
        BokehOnDemand(cluster.scheduler)
        client: Client = self._stack.enter_context(Client(cluster, set_as_default=False))
        return client


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {error}"


def working(statuses: Statuses) -> list[str]:
    return [name for name, status in statuses.items() if status.connected and not status.problem]


def check_options(options: Iterable[str], allowed: Iterable[str]) -> None:
    allowed = sorted(allowed)
    for name in options:
        if name not in allowed:
            problem = f"'{name}' cannot be passed to this cluster. {suggest(name, allowed)}"
            raise JobRefusedError(f"cluster.options: {problem}")
