"""Kill, stop, update and overwrite a job at random moments, and compare it with a clean run.

python -m tests.soak [--rounds 100] [--seed 0]
"""

import argparse
import collections
import json
import os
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
OTHER_JOB = "--set=method=linear"


def stored(output):
    files = (x for x in output.rglob("*") if x.is_file() and x.parent.name != ".gpubatch")
    return {path.relative_to(output): path.read_bytes() for path in files}


def start(job, rng, workers, *flags):
    settings = {
        "workers": workers,
        "threads": rng.randint(1, 3),
        "memory": f"{rng.choice([9, 40])}MB",
    }
    arguments = [f"--set=cluster.{key}={value}" for key, value in settings.items()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command("run", job, "--json", *arguments, *flags), text=True, **pipes)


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


def kill_and_resume(job, watched, rng, check, *flags):
    """`check` is called with the output as the kill left it."""
    victim = rng.choice(["driver", "driver", "worker"])
    run = start(job, rng, 2 if victim == "worker" else rng.choice([1, 1, 2]), *flags)
    wait_for_a_moment(run, watched, rng)
    targets = []
    while not targets and run.poll() is None:
        with suppress(psutil.NoSuchProcess):
            driver = psutil.Process(run.pid)
            workers = [x for x in driver.children() if "spawn_main" in " ".join(x.cmdline())]
            targets = [driver] if victim == "driver" else workers
            for target in rng.sample(targets, min(1, len(targets))):
                target.kill()
    _, errors = run.communicate(timeout=600)
    check()
    if not run.returncode:
        return f"{victim} killed, run finished by itself" if targets else "it had ended"
    assert targets, errors
    summary = finish(start(job, rng, rng.choice([1, 1, 1, 2]), *flags))
    return f"{victim} killed, {'some' if summary['chunks']['reused'] else 'no'} chunks reused"


def kill(job, output, clean, rng):
    shutil.rmtree(output)
    return kill_and_resume(job, output, rng, lambda: assert_shut_or_whole(output, clean))


def stop(job, output, clean, rng):
    """Another job is stopped, this one takes its output over and finishes, and that continues."""
    shutil.rmtree(output)
    wait_for_a_moment(run := start(job, rng, rng.choice([1, 2]), OTHER_JOB), output, rng)
    stopped = []
    with suppress(psutil.NoSuchProcess):
        driver = psutil.Process(run.pid)
        for process in [driver, *driver.children(True) * (rng.random() < 0.7)]:
            process.suspend()
            stopped.append(process)
    try:
        for claim in (x for x in output.glob(".gpubatch-claim-*") if x.is_file()):
            claim.write_text(json.dumps(json.loads(claim.read_text()) | {"host": "another"}))
            os.utime(claim, (time.time() - 64,) * 2)
        finish(start(job, rng, 1, "--overwrite"))
        before = {x: x.stat().st_mtime_ns for x in output.rglob("*") if x.is_file()}
    finally:
        for process in stopped:
            with suppress(psutil.NoSuchProcess):
                process.resume()
    _, errors = run.communicate(timeout=600)
    assert {x: x.stat().st_mtime_ns for x in output.rglob("*") if x.is_file()} == before
    assert "Traceback" not in errors, errors
    return "it lost its claim" if "lost its claim" in errors else f"it exited with {run.returncode}"


def update(job, output, clean, rng):
    """The input grows, and some of its rows change."""
    shutil.rmtree(output)
    source = zarr.open_group(output.with_name("in.zarr"))
    values, rows = {name: source[name][:] for name in "uv"}, rng.randint(3, ROWS - 1)
    changed = rng.sample(range(rows), 3)
    for name in "uv":
        source[name].resize((rows, *values[name].shape[1:]))
    source["v"].oindex[changed] = 7
    finish(start(job, rng, 1))
    before = xr.open_zarr(output).load()
    source["v"].oindex[changed] = values["v"][changed]
    for name in "uv":
        source[name].append(values[name][rows:])
    kept = {x: x.stat().st_mtime_ns for x in output.glob("u/c/*/*/*")}

    def check():
        xr.testing.assert_equal(xr.open_zarr(output).u[:rows], before.u)

    outcome = kill_and_resume(job, output, rng, check, "--update")
    assert kept == {x: x.stat().st_mtime_ns for x in kept}
    return outcome


def overwrite(job, output, clean, rng):
    """A corrupt chunk fails the first attempt, and a kill the second."""
    finish(start(job, rng, 1, OTHER_JOB, "--overwrite"))
    old = stored(output)
    content = (chunk := output.with_name("in.zarr") / f"v/c/{rng.randrange(ROWS)}/0/0").read_bytes()
    chunk.write_bytes(content[:99])
    _, errors = start(job, rng, 1, "--overwrite").communicate(timeout=600)
    assert str(chunk) in errors, errors
    assert stored(output) == old
    chunk.write_bytes(content)

    def check():
        found = {key: x for key, x in stored(output).items() if "claim" not in str(key)}
        assert found in (old, clean) or not output.exists()

    return kill_and_resume(job, Path(f"{output}.replacement"), rng, check, "--overwrite")


FAULTS = (kill, stop, update, overwrite)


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
        for number in range(arguments.rounds):
            fault = FAULTS[number % len(FAULTS)]
            outcomes[outcome := f"{fault.__name__}: {fault(job, output, clean, rng)}"] += 1
            print(f"{number + 1}: {outcome}", flush=True)
            assert stored(output) == clean
            assert sorted(x.name for x in folder.iterdir()) == ["in.zarr", "job.yaml", "out.zarr"]
    print(f"Bit-identical after each of {arguments.rounds} rounds: {dict(outcomes)}")


if __name__ == "__main__":
    main()
