"""The collector's figures in the scheduler's Prometheus metrics."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpubatch.cluster.dashboard import Jobs
from gpubatch.timing.stopwatch import COMPILE, STAGES

_PROGRESS = {
    "total": ("blocks", "Blocks in the job"),
    "done": ("blocks_done", "Blocks written so far"),
    "seconds_left": ("seconds_left", "Estimated time to finish"),
}
_TIMINGS = {
    "count": ("count", "How many were timed"),
    "total": ("seconds", "Their total time"),
    "min": ("min_seconds", "The shortest"),
    "mean": ("mean_seconds", "Their mean time"),
    "max": ("max_seconds", "The longest"),
    "bytes": ("bytes", "Their total size"),
    "bandwidth": ("bytes_per_second", "Total bytes over total time"),
}


class _Exporter(Collector):
    def __init__(self) -> None:
        self.sources: list[Jobs] = []  # one for each scheduler
        REGISTRY.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = {key: job for source in self.sources for key, job in source().items()}
        for field, (name, meaning) in _PROGRESS.items():
            gauge = GaugeMetricFamily(f"gpubatch_{name}", meaning, labels=["job_id"])
            for key, job in jobs.items():
                if job["progress"][field] is not None:
                    gauge.add_metric([key], job["progress"][field])
            yield gauge

        workers = [(key, x, job["workers"][x]) for key, job in jobs.items() for x in job["workers"]]
        for kind, label in (("stage", "stage"), ("copy", "direction")):
            for field, (name, meaning) in _TIMINGS.items():
                labels = ["job_id", "worker", "device", label]
                gauge = GaugeMetricFamily(f"gpubatch_{kind}_{name}", meaning, labels=labels)
                for key, worker, times in workers:
                    stages = {stage: times[stage] for stage in (*STAGES, COMPILE)}
                    for stage, figures in (times["copies"] if kind == "copy" else stages).items():
                        gauge.add_metric([key, worker, times["device"], stage], figures[field])
                yield gauge


exporter = cache(_Exporter)  # one for the process, as the registry is
