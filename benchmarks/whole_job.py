"""Time a regrid from Zarr to Zarr on each device, and what collecting its timings costs.

python benchmarks/whole_job.py [--fields 512] [--device cpu cuda] [--tiny]
"""

import argparse
import tempfile
import time
from pathlib import Path

from distributed import Client, LocalCluster, get_worker
from scoreboard.workloads import regrid

import gpubatch
from gpubatch.cluster.collector import Collector, ask_collector
from gpubatch.execution.worker import TIMINGS_TOPIC
from gpubatch.timing.stopwatch import STAGES, Stopwatch
from gpubatch.timing.wording import duration, findings, rate

REGRID = regrid(tiny=False)
FIELD, AXES = REGRID.chunk[1:], REGRID.axes


def write_input(path: Path, fields: int) -> None:
    REGRID.write(path, fields // REGRID.chunk[0])


def report_blocks(count: int) -> None:
    """All that the collector adds to a block, with none of the block's own work."""
    watch, worker = Stopwatch(), get_worker()
    for _ in range(count):
        for stage in STAGES:
            with watch.measure(stage, 1):
                pass
        laps = [tuple(timing) for timing in watch.collect()]
        worker.log_event(TIMINGS_TOPIC, {"job": "a", "name": "0", "device": "cpu", "laps": laps})


def collecting_seconds(count: int = 5000) -> float:
    """Processor time for one block, on the worker and the scheduler together, over TCP."""
    loopback = {"host": "127.0.0.1", "worker_dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        processes=False, protocol="tls", security=True, dashboard_address="127.0.0.1:0", **loopback
    )
    with cluster, Client(cluster) as client:
        client.register_plugin(Collector())
        ask_collector(client, "begin", "a", "", count, client.id)
        before = time.process_time()
        client.submit(report_blocks, count).result()
        spent = time.process_time() - before
        assert ask_collector(client, "end", "a")["progress"]["done"] == count
    return spent / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=512)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument("--tiny", action="store_true", help="check that it all runs, once")
    arguments = parser.parse_args()
    work, rounds = regrid(arguments.tiny), 1 if arguments.tiny else 3
    with tempfile.TemporaryDirectory() as folder:
        work.write(Path(folder, "in.zarr"), arguments.fields // work.chunk[0])
        for device in arguments.device:
            paths = {"input": {"path": f"{folder}/in.zarr"}, "output": {"path": f"{folder}/out"}}
            job = {**paths, "axes": work.axes, "cluster": {"device": device}}
            runs = [gpubatch.run(job, overwrite=True) for _ in range(rounds)]
            summary = min(runs, key=lambda x: x["seconds"])
            laps = summary["all_workers"]
            moved = laps["read"]["bytes"] + laps["write"]["bytes"]
            print(f"{device}: {duration(summary['seconds'])}, {rate(moved / summary['seconds'])}")
            print(*(f"  {stage} {duration(laps[stage]['mean'])}" for stage in STAGES))
            for direction, copies in laps["copies"].items():
                if copies["count"]:
                    print(f"  {direction} {rate(copies['bandwidth'])}")
            print(" ", *findings(summary))
            cost, block = collecting_seconds(), sum(laps[stage]["mean"] for stage in STAGES)
            print(
                f"  Collecting: {duration(cost)} of a block's {duration(block)}, {cost / block:.2%}"
            )


if __name__ == "__main__":
    main()
