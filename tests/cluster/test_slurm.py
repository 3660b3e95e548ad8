"""Jobs through a real Slurm."""

import json
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

import gpubatch
from tests import standin
from tests.cluster.slurm import background, running_slurm, wait_until, why_unavailable
from tests.helpers import (
    assert_to_rounding,
    command,
    gpubatch_cli,
    job_for,
    load,
    save,
    skip_without_tool,
    write_job,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

VALUES = np.random.default_rng(2).random((400, 8, 9), np.float32)
POSITIONS = [0.5, 3.25, 7.5]
QUEUE = {"kind": "slurm", "walltime": "00:10:00", "interface": "lo", "threads": 1}


@pytest.fixture(scope="module")
def daemons():
    if reason := why_unavailable():
        skip_without_tool(reason)
    # Not pytest's folder: munged wants one that all can enter, and a short path for its socket.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        with running_slurm(Path(folder)) as variables:
            yield variables


@pytest.fixture
def slurm(daemons, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", daemons["SLURM_CONF"])
    yield
    wait_until(lambda: not jobs("COMPLETING"))
    left = jobs()
    subprocess.run(["scancel", "--me"], check=True)
    assert not left


def jobs(state="PENDING,RUNNING"):
    return subprocess.check_output(["squeue", "-h", "-o", "%i", "-t", state], text=True).split()


@pytest.fixture
def folder(tmp_path):
    """A name that breaks a script unless it is quoted."""
    path = tmp_path / "it's $(a) %j folder"
    path.mkdir()
    return path


def queue_job(folder, **cluster):
    path = save(xr.Dataset({"v": (("t", "y", "x"), VALUES)}), folder / "in.zarr", {"t": 1})
    # So little memory that each member is a block.
    keys = {"output": {"chunks": {"t": 1}}, "cluster": QUEUE | {"memory": "12kB"} | cluster}
    return write_job(folder, job_for(folder, path, {"x": {"to": POSITIONS}}, **keys))


def check_output(folder):
    assert_to_rounding(load(folder / "out.zarr").v.values, gpubatch.approx1(VALUES, POSITIONS))
    assert not list(folder.glob("*.run-*"))


def test_run_replaces_a_worker_that_is_cancelled_midway(slurm, folder):
    run = command("run", queue_job(folder, setup="echo set up $((6 * 7))"), "--json")
    with background(run, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
        wait_until(
            lambda: len(list(folder.glob("out.zarr/v/c/*"))) > 20 or driver.poll() is not None
        )
        driver.send_signal(signal.SIGSTOP)  # so that the job cannot finish while it is looked at
        (keys,) = folder.glob("*/keys")
        modes = {stat.S_IMODE(path.stat().st_mode) for path in (keys, *keys.iterdir())}
        (first,) = jobs()
        workers = [
            x
            for x in psutil.process_iter(["cmdline"])
            if str(keys / "key.pem") in x.info["cmdline"]
        ]
        processes = [psutil.Process(driver.pid), *workers, *workers[0].children(recursive=True)]
        listening = [c for x in processes for c in x.net_connections() if c.status == "LISTEN"]
        subprocess.run(["scancel", first], check=True)
        wait_until(lambda: not jobs("RUNNING,COMPLETING"))
        driver.send_signal(signal.SIGCONT)
        printed, errors = driver.communicate(timeout=200)

    assert driver.returncode == 0, errors
    check_output(folder)
    assert modes == {0o700, 0o600}
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert "Waiting for 1 of 1 workers from slurm" in errors
    times = json.loads(printed)["workers"]
    assert [(name, x["alive"]) for name, x in times.items()] == [("0", False), ("1", True)]
    assert all("set up 42" in log.read_text() for log in folder.glob("out.zarr.logs/*.log"))


def test_submit_queues_the_driver_and_gpu_workers(slurm, cupy_module, folder):
    variables = standin.environment(2)
    names = ("PYTHONPATH", "STANDIN_GPUS", "DASK_CUDA_TEST_SINGLE_GPU")
    # Only the nodes have GPUs.
    setup = [f"export {name}='{variables[name]}'" for name in names]
    job = queue_job(folder, device="cuda", workers=2, queue="gpu", setup=setup)
    result = gpubatch_cli("submit", job, "--json", "--report", folder / "report.html")
    assert result.returncode == 0, result.stderr
    job.write_text("edited while it waits")
    submitted = json.loads(result.stdout)
    assert submitted["job_id"] in jobs()
    assert submitted["tunnel"].startswith("ssh -N -L ")

    wait_until(lambda: not jobs(), 200)
    log = Path(submitted["log"]).read_text()
    assert " on cuda in " in log, log
    assert f"Dashboard: {submitted['dashboard']}" in log
    assert submitted["tunnel"].removesuffix("NODE") in log
    check_output(folder)
    assert "STANDIN" not in (folder / "report.html").read_text()


@pytest.mark.opencl
def test_opencl_workers(slurm, opencl, folder):
    job = queue_job(folder, device="opencl", queue="gpu", memory="1GiB")
    (worker,) = gpubatch.run(job)["workers"].values()
    assert worker["device"] == opencl.description
    assert worker["copies"]["host_to_device"]["bytes"] >= VALUES.nbytes
    check_output(folder)


def test_a_queued_driver_that_is_ended_is_resumed_by_submitting_again(slurm, folder):
    job = queue_job(folder)
    first = json.loads(gpubatch_cli("submit", job, "--json", "--overwrite").stdout)
    wait_until(lambda: len(list(folder.glob("out.zarr/v/.gpubatch/chunks-*"))) > 3, 200)
    subprocess.run(["scancel", first["job_id"]], check=True)  # the signals of a wall time
    wait_until(lambda: not jobs("PENDING,RUNNING,COMPLETING"), 100)  # it tidies up in the last
    assert "again to resume" in Path(first["log"]).read_text()

    second = json.loads(gpubatch_cli("submit", job, "--json", "--overwrite").stdout)
    wait_until(lambda: not jobs(), 200)
    assert "Resumed: " in Path(second["log"]).read_text()
    check_output(folder)
    assert not list(folder.glob(".*.yaml"))


def test_workers_that_cannot_start_end_the_run_with_their_log(slurm, folder):
    result = gpubatch_cli(
        "run", queue_job(folder, workers=3, setup=["echo no such module", "exit 1"])
    )
    assert result.returncode == 1
    assert "no worker could start" in result.stderr
    assert result.stderr.endswith("no such module\n")


def test_a_job_that_the_queue_refuses(slurm, folder):
    result = gpubatch_cli("run", queue_job(folder, queue="x; touch hit"))
    assert result.returncode == 2
    assert "invalid partition specified: x; touch hit" in result.stderr


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupt_leaves_no_job_queued(slurm, folder, sent):
    run = command("run", queue_job(folder, workers=3, directives=["#SBATCH --hold"]))
    restore = lambda: signal.signal(sent, signal.SIG_DFL)  # noqa: E731
    with background(run, stderr=subprocess.PIPE, text=True, preexec_fn=restore) as driver:
        assert any("PENDING JobHeld" in line for line in driver.stderr)
        assert len(jobs()) == 3
        driver.send_signal(sent)
        assert driver.wait(60) == 130
    assert not jobs()
    assert not list(folder.glob("*.run-*"))
