"""Measure what one block costs the driver and its scheduler, which share a process.

    python benchmarks/scheduler_cost.py [--workers 8] [--blocks 1000 10000 100000]

The graph, the waves, TLS and the collector are the real ones. The workers live in one other
process, and report each block without reading or writing anything.
"""

import argparse
import asyncio
import logging
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from typing import Any

import dask
import zarr
from distributed import Client, LocalCluster, Security, Worker, WorkerPlugin

from gpubatch.cf.contents import resolve_contents
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.cluster.cluster_backend import DASK_CONFIG
from gpubatch.cluster.collector import Collector, ask_collector
from gpubatch.cluster.feeding import run_waves, wave_size
from gpubatch.cluster.queues.scripts import DEFAULT_THREADS, queue_resources
from gpubatch.config.cluster_schema import Cluster
from gpubatch.config.loading import load_job
from gpubatch.execution.plan import Plan, plan_fields, workload_of
from gpubatch.execution.waves import waves
from gpubatch.timing.stopwatch import STAGES

JOB_ID = "0" * 32
LOOPBACK = "127.0.0.1"


class Idle(WorkerPlugin):
    name = JOB_ID

    def setup(self, worker: Worker) -> None:
        self.writer = SimpleNamespace(
            write_block=lambda *_: ([(stage, 0.01, 1) for stage in STAGES], {}),
            backend=SimpleNamespace(description="cpu"),
        )


def serve(address: str, security: Security, count: int) -> None:
    async def workers() -> None:
        options: dict[str, Any] = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
        options |= {"nthreads": DEFAULT_THREADS, "security": security, "memory_limit": 0}
        started = []
        for name in range(count):
            started.append(await Worker(address, name=name, **options))
            # So many in one process would do nothing but watch themselves.
            for purpose, callback in started[-1].periodic_callbacks.items():
                if purpose != "heartbeat":
                    callback.stop()
        await started[0].finished()

    logging.disable()
    dask.config.set({"distributed.worker.profile.enabled": False})
    asyncio.run(workers())


def plan_of(blocks: int) -> Plan:
    values = Variable("v", ("t", "x"), zarr.zeros((blocks, 9), chunks=(1, 9)))
    job = load_job({"input": {"path": "a"}, "output": {"path": "b"}, "axes": {"x": {"to": [1]}}})
    (field,) = resolve_contents(job, Dataset({"v": values}), None).fields
    return Plan((field,), workload_of(field), (1, 1), None, (1, 1), 0, (1, 1))


def measure(blocks: int, workers: int) -> str:
    logging.disable()
    dask.config.set(DASK_CONFIG)
    security, size = Security.temporary(), wave_size(workers * DEFAULT_THREADS)
    cluster = LocalCluster(n_workers=0, security=security, dashboard_address=f"{LOOPBACK}:0")
    context = multiprocessing.get_context("spawn")
    others = context.Process(target=serve, args=(cluster.scheduler_address, security, workers))
    others.start()
    with cluster, Client(cluster) as client:
        try:
            client.wait_for_workers(workers)
            client.register_plugin(Collector())
            client.register_plugin(Idle())
            ask_collector(client, "begin", JOB_ID, "", blocks, client.id)
            plan, most_held = plan_of(blocks), 0
            before = time.process_time()
            for _ in run_waves(client, waves(JOB_ID, 0, plan, size), size, lambda: None):
                most_held = max(most_held, len(cluster.scheduler.tasks))
            spent = time.process_time() - before
            assert ask_collector(client, "end", JOB_ID)["progress"]["done"] == blocks
        finally:
            others.kill()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{blocks:8,} {1000 * spent / blocks:12.2f} ms {most_held:11,} {peak:9.0f} MiB"


def default_block_bytes(workers: int) -> int:
    """Read and written, when GPU workers from a queue regrid 80 years of hourly fields."""
    cluster = {"kind": "slurm", "device": "cuda", "walltime": "1h", "workers": workers}
    resources = queue_resources(Cluster.model_validate(cluster))
    values = zarr.zeros((701280, 721, 1440), chunks=(4, 721, 1440), dtype="f4")
    axes = {x: {"to": {"start": 0, "stop": 720, "num": n}} for x, n in (("y", 500), ("x", 1000))}
    job = load_job({"input": {"path": "a"}, "output": {"path": "b"}, "axes": axes})
    fields = resolve_contents(
        job, Dataset({"v": Variable("v", ("t", "y", "x"), values)}), None
    ).fields
    (plan,) = plan_fields(fields, job.output, resources.limits, workers * resources.threads)
    return plan.work.moved_bytes(plan.block)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--blocks", type=int, nargs="+", default=[1000, 10000, 100000])
    arguments = parser.parse_args()
    print(
        f"Default block for {arguments.workers} GPUs: {default_block_bytes(arguments.workers):,} B"
    )
    print("  blocks  CPU for a block  tasks held   peak memory")
    for blocks in arguments.blocks:
        # A process for each size, so that each has its own peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            print(fresh.submit(measure, blocks, arguments.workers).result(), flush=True)


if __name__ == "__main__":
    main()
