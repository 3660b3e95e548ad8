"""Clusters on this machine. Whoever reaches a Dask port can run code, so none is left open."""

import inspect
import re
import signal
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, LocalCluster, Nanny, Security, Worker

from gpubatch.backends.registry import BACKENDS
from gpubatch.cluster.cluster_backend import (
    LOOPBACK,
    QUIET,
    ClusterBackend,
    Statuses,
    check_options,
    working,
)
from gpubatch.cluster.dask_internals import let_nannies_close, name_inproc_host
from gpubatch.cluster.hardware import local_resources, visible_gpus
from gpubatch.cluster.opencl_devices import deal_devices
from gpubatch.config.cluster_schema import Cluster
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.execution.admission import Needs

_WORKER_OPTIONS = ("local_directory", "death_timeout", "scheduler_port")
# Options that would run code, open a port without TLS, or contradict the job's own keys.
_WITHHELD = re.compile(
    r"self|kwargs|memory_limit|pre.*|protocol|enable_(?!cudf).*|.*worker.*|CUDA.*"
)
_RESTART_SECONDS = 60


class _PromptWorker(Worker):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        """With no Bokeh pages, which come with any address for its HTTP server."""
        options["dashboard"] = False
        super().__init__(*arguments, **options)

    async def close(self, timeout: float = 30, **options: Any) -> Any:  # type: ignore[override]
        """Close within a second: Dask would wait long for a block that is no longer wanted."""
        return await super().close(min(timeout, 1), **options)


class LocalBackend(ClusterBackend):
    def __init__(self, settings: Cluster, stack: ExitStack, *, is_remote: bool = False) -> None:
        super().__init__(stack)
        self._settings = settings
        self.resources = local_resources(settings, is_remote=is_remote)
        self.device = self.resources.device
        self._last_worked = time.monotonic()
        self._cluster_class: Any = LocalCluster
        extra = []
        if self.device == "cuda":
            try:
                from dask_cuda import LocalCUDACluster
            except ImportError as error:
                advice = BACKENDS["cuda"].install
                raise JobRefusedError(f"dask-cuda cannot be imported: {error}; {advice}") from None
            self._cluster_class = LocalCUDACluster
            names = inspect.signature(LocalCUDACluster.__init__).parameters
            extra = [name for name in names if not _WITHHELD.fullmatch(name)]
        check_options(settings.options, {*_WORKER_OPTIONS, *extra})

    def connect(self, scratch_dir: Path, needs: Needs) -> Client:
        options: dict[str, Any] = {
            # Blocks are sized to fit. Dask's own limit could only pause a worker, for good.
            "memory_limit": 0,
            **self._settings.options,
            "n_workers": self.resources.workers,
            "threads_per_worker": self.resources.threads,
            "dashboard_address": self._settings.dashboard,
            "worker_dashboard_address": f"{LOOPBACK}:0",
            "scheduler_kwargs": {"dashboard": False},
            "silence_logs": QUIET,
        }
        if self.device != "cuda" and self.resources.workers == 1:
            name_inproc_host(LOOPBACK)  # the cluster is in this process, with no port
            options |= {"processes": False, "protocol": "inproc://", "scheduler_port": 0}
            options["worker_class"] = _PromptWorker
        else:
            let_nannies_close()
            options |= {"host": LOOPBACK, "security": Security.temporary()}
            if self.device != "cuda":
                options |= {
                    "processes": True,
                    "worker_class": partial(Nanny, worker_class=_PromptWorker),
                }
        if self.device == "cuda":
            options["CUDA_VISIBLE_DEVICES"] = ",".join(visible_gpus())
        client = self._own_client(lambda: self._cluster_class(**options))
        if options.get("processes", True):
            client.run(_ignore_interrupts)
        if self.device == "opencl":
            deal_devices(client, {k: k for k in range(self.resources.workers)}, self._stack)
        self._last_worked = time.monotonic()
        return client

    def supervise(self, statuses: Statuses) -> str | None:
        if working(statuses):
            self._last_worked = time.monotonic()
            return None
        problems = [x.problem for x in statuses.values() if x.problem]
        if len(problems) == self.resources.workers:
            raise JobFailedError(f"no worker is fit for the job: {problems[0]}")
        if time.monotonic() - self._last_worked > _RESTART_SECONDS:
            raise JobFailedError("every worker has died, and none came back")
        return "a worker to restart"


def _ignore_interrupts() -> None:
    """Leave it to the driver to stop this worker, though Ctrl-C reaches the whole group."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
