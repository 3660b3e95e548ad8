"""Clusters on this machine. Whoever reaches a Dask port can run code, so none is left open."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, LocalCluster, Security
from distributed.comm import inproc

from gpubatch.cluster.hardware import Resources

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT = 8787

_CONFIG = {
    # The nanny's default makes every freed buffer go back to the system, halving throughput.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@contextmanager
def local_client(resources: Resources) -> Iterator[Client]:
    with dask.config.set(_CONFIG):
        with warnings.catch_warnings():
            # Dask takes another port, and the run shows which.
            warnings.filterwarnings("ignore", "Port .* is already in use")
            cluster = _start(resources)
        with cluster, Client(cluster, set_as_default=False) as client:
            yield client


def _start(resources: Resources) -> Any:
    options: dict[str, Any] = {
        "n_workers": resources.workers,
        "threads_per_worker": resources.threads,
        # Blocks are sized to fit. Dask's own limit could only pause a worker, for good.
        "memory_limit": 0,
        "dashboard_address": f"{LOOPBACK}:{DASHBOARD_PORT}",
        "worker_dashboard_address": f"{LOOPBACK}:0",
        "silence_logs": logging.CRITICAL,
    }
    if resources.device == "cpu" and resources.workers == 1:
        # In this process and with no port. The address is only a name, so none is looked up.
        inproc.global_manager._ip = inproc.global_manager._ip or LOOPBACK
        return LocalCluster(processes=False, **options)
    options |= {"host": LOOPBACK, "security": Security.temporary()}
    if resources.device == "cpu":
        return LocalCluster(**options)
    from dask_cuda import LocalCUDACluster

    return LocalCUDACluster(**options)
