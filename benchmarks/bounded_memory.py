"""Run a 1 GB and a 10 GB regrid with `memory: 1GiB`, and plan one of 728 GB.

    python benchmarks/bounded_memory.py [FOLDER]

It needs about 12 GB in FOLDER, which is by default a temporary one.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import zarr
from whole_job import AXES, FIELD, write_input

import gpubatch
from gpubatch.cluster.session import expected_resources
from gpubatch.config.loading import load_job
from gpubatch.jobs.planning import describe_plan


def job_in(folder: str) -> dict[str, Any]:
    paths = {"input": {"path": f"{folder}/in.zarr"}, "output": {"path": f"{folder}/out.zarr"}}
    return {**paths, "axes": AXES, "cluster": {"device": "cpu", "memory": "1GiB"}}


def run(folder: str) -> tuple[float, float]:
    """Seconds, and the whole process's peak in MiB."""
    seconds = gpubatch.run(job_in(folder), overwrite=True)["seconds"]
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def plan(folder: str) -> tuple[float, int]:
    layout = {"shape": (175320, *FIELD), "chunks": (1, *FIELD), "dimension_names": ("t", *AXES)}
    zarr.create_array(f"{folder}/in.zarr", dtype="f4", **layout)
    job, began = load_job(job_in(folder)), time.perf_counter()
    planned = describe_plan(job, expected_resources(job))
    return time.perf_counter() - began, planned["blocks"]["total"]


def in_a_new_process(function: Any, folder: str) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, folder).result()


def main(parent: str | None) -> None:
    for fields in (244, 2440):
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            write_input(Path(folder, "in.zarr"), fields)
            seconds, peak = min(in_a_new_process(run, folder) for _ in range(2))
        gigabytes = fields * FIELD[0] * FIELD[1] * 4 / 1e9
        print(f"{gigabytes:4.1f} GB: {seconds:.1f} s, peak {peak:.0f} MiB")
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        seconds, blocks = in_a_new_process(plan, folder)
    print(f"A plan for 175320 x 721 x 1440: {seconds:.2f} s, {blocks:,} blocks")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
