"""Kill a job's driver or a worker at a random moment, resume, and compare with a clean run.

python -m tests.soak [--rounds 100] [--seed 0]
"""

import argparse
import collections
import json
import random
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import xarray as xr
import zarr

from tests.helpers import command, job_for, save, write_job

ROWS = 150


def stored(output):
    files = (x for x in output.rglob("*") if x.is_file() and x.parent.name != ".gpubatch")
    return {path.relative_to(output): path.read_bytes() for path in files}


def start(job, rng, workers):
    settings = {
        "workers": workers,
        "threads": rng.randint(1, 3),
        "memory": f"{rng.choice([9, 40])}MB",
    }
    arguments = [f"--set=cluster.{key}={value}" for key, value in settings.items()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command("run", job, "--json", *arguments), text=True, **pipes)


def finish(run):
    printed, errors = run.communicate(timeout=600)
    assert run.returncode == 0, errors
    return json.loads(printed)


def wait_for_a_moment(run, output, rng):
    """Most kills fall among the chunks, and the others as the run begins or publishes."""
    rows = rng.choice([0, ROWS, *(rng.randint(1, ROWS) for _ in range(4))])
    while run.poll() is None and not (output.exists() and len(list(output.glob("v/c/*"))) >= rows):
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.02 if 0 < rows < ROWS else 0.5))


def assert_shut_or_whole(output, clean):
    for name in ("", "u", "v"):
        with suppress(FileNotFoundError):
            zarr.open(output / name, mode="r")
            found = stored(output)
            assert all(found.get(key) == clean[key] for key in clean if "c" in key.parts)


def one_round(job, output, clean, rng):
    shutil.rmtree(output)
    victim = rng.choice(["driver", "driver", "worker"])
    run = start(job, rng, 2 if victim == "worker" else rng.choice([1, 1, 2]))
    wait_for_a_moment(run, output, rng)
    targets = []
    while not targets and run.poll() is None:
        with suppress(psutil.NoSuchProcess):
            driver = psutil.Process(run.pid)
            workers = [x for x in driver.children() if "spawn_main" in " ".join(x.cmdline())]
            targets = [driver] if victim == "driver" else workers
            for target in rng.sample(targets, min(1, len(targets))):
                target.kill()
    run.communicate(timeout=600)
    assert_shut_or_whole(output, clean)
    outcome = "it had ended" if not targets else f"{victim} killed, run finished by itself"
    if run.returncode:
        summary = finish(start(job, rng, rng.choice([1, 1, 1, 2])))
        outcome = (
            f"{victim} killed, {'some' if summary['blocks']['reused'] else 'no'} blocks reused"
        )
    assert stored(output) == clean
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, outcomes = random.Random(arguments.seed), collections.Counter()
    values = np.random.default_rng(arguments.seed).random((ROWS, 60, 80), np.float32)
    source = xr.Dataset({"v": (("t", "y", "x"), values), "u": (("t", "y", "x"), -values)})
    axes = {dim: {"to": {"start": -1, "stop": 60, "num": 200}} for dim in "yx"}
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "out.zarr")
        path = save(source, folder / "in.zarr", {"t": 1})
        keys = {"method": "cubic", "output": {"chunks": {"t": 1, "y": 128}}}
        job = write_job(folder, job_for(folder, path, axes, **keys))
        finish(start(job, rng, 1))
        clean = stored(output)
        while (kills := outcomes.total() - outcomes["it had ended"]) < arguments.rounds:
            outcomes[outcome := one_round(job, output, clean, rng)] += 1
            print(f"{kills + 1}: {outcome}", flush=True)
        assert sorted(x.name for x in folder.iterdir()) == ["in.zarr", "job.yaml", "out.zarr"]
    print(f"Bit-identical after each of {kills} kills: {dict(outcomes)}")


if __name__ == "__main__":
    main()
