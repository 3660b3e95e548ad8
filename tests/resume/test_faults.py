"""Stores that fail, and runs that are stopped or meet each other."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client

import gpubatch
from gpubatch.cluster import session
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io import retries
from gpubatch.io.location import Location
from gpubatch.io.objects import Files, Objects
from gpubatch.io.outputs import lease
from gpubatch.io.outputs.record import Record
from tests.cluster.slurm import wait_until
from tests.helpers import assert_same_bits, command, job_for, load, save, write_job
from tests.resume.conftest import TIMES

pytestmark = pytest.mark.slow


def test_passing_errors_are_retried(anywhere, monkeypatch):
    rng, failures = np.random.default_rng(0), []

    def unreliable(real):
        def call(objects, *arguments):
            if rng.random() < 0.2:
                failures.append(real.__name__)
                raise rng.choice([TimeoutError(), ConnectionResetError(), OSError(errno.EIO, "")])
            return real(objects, *arguments)

        return call

    with monkeypatch.context() as patch:
        for kind in (Files, Objects):
            patch.setattr(kind, "_path", unreliable(kind._path))  # every operation starts there
        anywhere.run()
    assert len(failures) > 10
    anywhere.assert_right()


def test_retries_back_off_and_end(monkeypatch):
    waits = []
    monkeypatch.setattr(retries.time, "sleep", waits.append)

    def fail():
        raise OSError(errno.EBUSY, "Please reduce your request rate")

    with pytest.raises(OSError, match="request rate"):
        retries.retrying(fail)
    assert waits == sorted(waits)
    assert 30 < sum(waits) < 70


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES, errno.EDQUOT])
def test_a_failed_write_names_the_chunk_and_the_cause_and_keeps_the_rest(disk, code):
    disk.fail_after(6, OSError(code, os.strerror(code)))
    cause = rf"could not write t\[.*out\.zarr/t/c/\d+/0/0: .*{os.strerror(code)}"
    with pytest.raises(JobFailedError, match=cause) as failure:
        disk.run()
    assert failure.value.__notes__ == ["Finished chunks kept: 6. Run the job again to resume."]
    disk.before_write = lambda key: None
    assert disk.run()["blocks"]["reused"] == 3
    disk.assert_right()


def test_a_corrupt_chunk_is_named_and_finished_blocks_are_kept(anywhere):
    whole = anywhere.source.get("u/c/7/0/0")
    anywhere.source.put("u/c/7/0/0", b"not a chunk")
    with pytest.raises(
        JobFailedError, match=r"could not read u\[7:8.*in\.zarr/u/c/7/0/0: \w+Error"
    ):
        anywhere.run()
    anywhere.assert_shut()
    anywhere.source.put("u/c/7/0/0", whole)
    record = Record.find(anywhere.output, ["t"])
    record.load()
    kept = {key for key in record.entries if key[:2] in ("t/", "u/")}
    anywhere.run()
    assert kept
    assert len(anywhere.written) == 2 * TIMES - len(kept)
    assert kept.isdisjoint(anywhere.written)
    anywhere.assert_right()


def test_a_job_that_failed_before_any_chunk_can_be_corrected(disk):
    with pytest.raises(JobFailedError, match="off_grid is 'error'"):
        gpubatch.run(disk.job | {"off_grid": "error"})
    assert not disk.output.children()
    disk.run()
    disk.assert_right()


def test_credentials_in_a_store_s_errors_are_hidden():
    location = Location(
        "https://me:pass/word@host/a.zarr?sig=SIGNED", {"client": {"secret": "hush-hush"}}
    )
    error = OSError("https://me:pw@mirror/x?t=1 refused hush-hush, pass/word and SIGNED")
    shown = f"{location} {location!r} {location.describe(error)}"
    assert not any(secret in shown for secret in ("word", "pw", "SIGNED", "hush", "t=1"))
    assert "https://host/a.zarr" in shown


def test_a_second_run_on_a_live_output_is_refused(anywhere):
    anywhere.stop_halfway()
    with lease.leasing(anywhere.output), pytest.raises(JobRefusedError, match="another run"):
        anywhere.run(overwrite=True)
    assert anywhere.run()["blocks"]["reused"] == TIMES // 2


def test_a_lease_from_another_host_is_taken_over_once_it_expires(anywhere, monkeypatch):
    # Its clock is a day slow.
    holder = {"host": "node7", "processes": "", "pid": 1, "started": 0, "time": time.time() - 86400}
    anywhere.output.put(f"{lease.LEASE}0000", json.dumps(holder).encode())
    with pytest.raises(JobRefusedError, match=r"process 1 on node7.*try in \d+ s"):
        anywhere.run()
    time.sleep(1.1)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.9)
    anywhere.run()
    anywhere.assert_right()


def test_renewal_keeps_a_lease(disk, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.01)
    with lease.leasing(disk.output):
        first = disk.output.listing()
        wait_until(lambda: all(disk.output.listing().get(x, first[x]) != first[x] for x in first))
    assert not disk.output.children()


def test_of_runs_that_start_together_at_most_one_has_the_lease(disk):
    holders, overlaps, start = [], [], threading.Barrier(6)

    def contend():
        start.wait()
        try:
            with lease.leasing(disk.output) as held:
                holders.append(held)
                time.sleep(0.05)
                overlaps.append(len(holders))
                holders.remove(held)
        except JobRefusedError:
            pass

    threads = [threading.Thread(target=contend) for _ in range(6)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert set(overlaps) == {1}


def test_a_run_that_has_lost_its_lease_publishes_nothing(disk):
    def take_over(key):
        disk.output.remove(x for x in disk.output.children() if disk.written and "claim" in x)

    disk.before_write = take_over
    with pytest.raises(JobFailedError, match="lost its claim"):
        disk.run()
    disk.assert_shut()


# After its first 20 chunks, the store takes an hour over each, until the file `go` exists.
SLOW_STORE = """
import pathlib, time
from gpubatch.io.objects import Files
def put(self, key, *arguments, real=Files._put):
    chunks = pathlib.Path(self.location.path, "v/c")
    while key.startswith("v/c/") and len(list(chunks.glob("*"))) > 20 and not GO.exists():
        time.sleep(0.05)
    real(self, key, *arguments)
GO, Files._put = pathlib.Path(__file__).with_name("go"), put
if __name__ == "__main__":
    from gpubatch.cli.app import app
    app()
"""
VALUES, POSITIONS = np.random.default_rng(0).random((60, 8, 50), np.float32), [0.5, 20.25, 48]


@pytest.fixture
def stalled(tmp_path):
    """Starts a run, and returns once it is stuck with some of its chunks on record."""
    path = save(xr.Dataset({"v": (("t", "y", "x"), VALUES)}), tmp_path / "in.zarr", {"t": 1})
    keys = {"output": {"chunks": {"t": 1}}, "cluster": {"memory": "40kB", "threads": 1}}
    job = write_job(tmp_path, job_for(tmp_path, path, {"x": {"to": POSITIONS}}, **keys))
    (script := tmp_path / "slow.py").write_text(SLOW_STORE)
    family = []

    def start(workers):
        driver = subprocess.Popen(
            [sys.executable, script, "run", job, "--json", f"--set=cluster.workers={workers}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        pages = tmp_path / "out.zarr/v/.gpubatch"
        wait_until(lambda: any('"v/c/' in x.read_text() for x in pages.glob("chunks-*.json")), 200)
        wait_until(lambda: len(list(tmp_path.glob("out.zarr/v/c/*"))) > 20)
        family.extend([psutil.Process(driver.pid), *psutil.Process(driver.pid).children(True)])
        return driver, job, family

    yield start
    for process in filter(is_alive, family):
        process.kill()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_whole(folder):
    assert_same_bits(load(folder / "out.zarr").v.values, gpubatch.approx1(VALUES, POSITIONS))
    assert not list(folder.glob("*.run-*"))


@pytest.mark.parametrize(("sent", "workers"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_a_signal_stops_a_stuck_run_and_says_how_to_resume(tmp_path, stalled, sent, workers):
    driver, job, family = stalled(workers)
    os.killpg(driver.pid, sent)
    _, errors = driver.communicate(timeout=60)
    assert driver.returncode == 130
    assert errors.endswith("Run the job again to resume.\n")
    assert "Traceback" not in errors
    wait_until(lambda: not any(map(is_alive, family)))
    assert gpubatch.run(job)["blocks"]["reused"] >= 19
    assert_whole(tmp_path)


@pytest.mark.parametrize("loses_a_worker", [False, True])
def test_an_interrupt_keeps_chunks_whose_news_was_on_its_way(disk, monkeypatch, loses_a_worker):
    heard, ask, unregister = [], session.ask_collector, Client.unregister_worker_plugin

    def interrupted(client, method, *arguments, **options):
        answer = ask(client, method, *arguments, **options)
        if method == "take_written" and answer and not heard:
            heard.extend(answer)
            raise KeyboardInterrupt
        return answer

    def unanswered(client, name):
        unregister(client, name)
        raise ConnectionResetError

    with monkeypatch.context() as patch:
        patch.setattr(session, "ask_collector", interrupted)
        if loses_a_worker:
            patch.setattr(Client, "unregister_worker_plugin", unanswered)
        with pytest.raises(KeyboardInterrupt):
            disk.run()
    record = Record.find(disk.output, ["t"])
    record.load()
    assert heard
    assert set(heard) <= set(record.entries)


def test_a_killed_run_is_taken_over_at_once_but_not_before(tmp_path, stalled):
    driver, job, family = stalled(2)
    second = subprocess.run(command("run", job, "--overwrite"), capture_output=True, text=True)
    assert (second.returncode, f"process {driver.pid} on" in second.stderr) == (2, True)
    driver.kill()
    wait_until(lambda: not any(map(is_alive, family)))
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "out.zarr", consolidated=False)
    assert gpubatch.run(job)["blocks"]["reused"] > 0
    assert_whole(tmp_path)
    driver.communicate()


def test_a_killed_worker_s_blocks_are_redone(tmp_path, stalled):
    driver, _, family = stalled(2)
    next(x for x in family if "spawn_main" in " ".join(x.cmdline())).kill()
    (tmp_path / "go").touch()
    _, errors = driver.communicate(timeout=200)
    assert driver.returncode == 0, errors
    assert_whole(tmp_path)
