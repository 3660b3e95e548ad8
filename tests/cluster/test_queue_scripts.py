"""What each queue is asked for. Only Slurm is also tested live."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from functools import partial

import pytest

from gpubatch.cluster.queues.commands import Queue
from gpubatch.config.loading import dump_job, load_job
from gpubatch.errors import JobRefusedError
from tests.cli.test_run import invoke
from tests.helpers import ROOT, job_for, write_job

pytestmark = pytest.mark.slow

snapshot = partial(dump_job, shown=False)

KEYS = {
    "device": "cuda",
    "threads": 8,
    "memory": "32GiB",
    "walltime": "1-02:30:30",
    "queue": "fast",
    "account": "ab 12",
    "interface": "ib0",
    "setup": ["module load cuda"],
    "directives": ["-x extra"],
    "driver": {"walltime": "48h", "queue": "long", "directives": []},
}
EXPECTED = {
    "slurm": [
        "#SBATCH",
        "-p fast",
        "-A 'ab 12'",
        "--cpus-per-task=8",
        "--mem=32G",
        "-t 26:30:30",
        "--gres=gpu:1",
    ],
    "pbs": [
        "#PBS",
        "-q fast",
        "-A 'ab 12'",
        "-l select=1:ncpus=8:mem=32768MB:ngpus=1",
        "-l walltime=26:30:30",
    ],
    "lsf": [
        "#BSUB",
        "-q fast",
        '-P "ab 12"',
        "-n 8",
        "-W 26:31",
        '-gpu "num=1"',
        '-R "rusage[mem=32768MB]"',
    ],
    "sge": [
        "#$",
        "-q fast",
        "-P 'ab 12'",
        "-pe smp 8",
        "-l mem_free=4096M",
        "-l h_rt=26:30:30",
        "-l gpu=1",
    ],
}


def dry_run(folder, **cluster):
    job = write_job(folder, job_for(folder, "absent.zarr", cluster=cluster))
    result = json.loads(invoke("submit", job, "--dry-run", "--json").stdout)
    assert [path.name for path in folder.iterdir()] == ["job.yaml"]
    return result.get("scripts", result)


@pytest.mark.parametrize("kind", EXPECTED)
def test_directives(tmp_path, kind):
    scripts = dry_run(tmp_path, kind=kind, **KEYS)
    prefix, *directives = EXPECTED[kind]
    lines = scripts["worker"].splitlines()
    assert {f"{prefix} {x}" for x in (*directives, "-x extra")} <= set(lines)
    assert "module load cuda" in lines
    command = shlex.split(lines[-1])
    assert command[:4] == ["exec", sys.executable, "-m", "dask_cuda.cli"]
    assert {"--interface=ib0", "--tls-key", "127.0.0.1:0"} <= set(command)

    header = [line for line in scripts["driver"].splitlines() if line.startswith(prefix)]
    assert not any(
        word in " ".join(header).replace("gpubatch", "") for word in ("gpu", "extra", "fast")
    )
    assert any("48:00" in line for line in header)


def test_auto_means_cpu_workers_and_the_users_directives_can_replace_ours(tmp_path):
    assert "dask_worker" in dry_run(tmp_path, kind="slurm", walltime="1h", device="auto")["worker"]
    options = {"job_directives_skip": ["--gres", "--mem"]}
    worker = dry_run(
        tmp_path, kind="slurm", **KEYS | {"options": options, "directives": "--gres=gpu:a100:1"}
    )["worker"]
    assert [x for x in worker.splitlines() if "--gres" in x or "--mem=" in x] == [
        "#SBATCH --gres=gpu:a100:1"
    ]


def opening_of(script, then, **variables):
    """What `then` prints in place of the script's command."""
    lines = [*script.splitlines()[:-1], then]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.check_output(["bash"], input="\n".join(lines), env=environment, text=True)


@pytest.mark.parametrize(
    ("visible", "used"),
    [(None, "0"), ("3", "3"), ("2,0,1", "2"), ("GPU-a,GPU-b", "GPU-a"), ("", "")],
)
def test_a_job_shows_dask_cuda_one_gpu(tmp_path, visible, used):
    script = dry_run(tmp_path, kind="sge", walltime="1h", device="cuda")["worker"]
    variables = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    assert opening_of(script, "printenv CUDA_VISIBLE_DEVICES", **variables) == f"{used}\n"


def test_pbs_runs_the_setup_in_the_folder_that_it_was_submitted_from(tmp_path):
    script = dry_run(tmp_path, kind="pbs", walltime="1h", setup="pwd")["worker"]
    assert opening_of(script, "", PBS_O_WORKDIR=str(tmp_path)) == f"{tmp_path}\n"


def test_an_opencl_worker_asks_for_a_gpu_and_needs_no_dask_cuda(tmp_path):
    script = dry_run(tmp_path, kind="slurm", walltime="1h", device="opencl")["worker"]
    assert "#SBATCH --gres=gpu:1" in script
    assert "distributed.cli.dask_worker" in script


def test_values_reach_the_command_as_text(tmp_path):
    hostile = "a'b\"; touch hit; $(touch hit) `touch hit`"
    folder = tmp_path / hostile
    folder.mkdir()
    keys = dict.fromkeys(("queue", "account", "interface"), hostile)
    options = {"python": "echo", "local_directory": hostile}
    for script in dry_run(folder, kind="pbs", walltime="1h", options=options, **keys).values():
        for name in re.findall(r"\.out\.zarr\.[\w-]+\.yaml", script):
            (folder / name).touch()  # the copy of the job, which the driver takes
        printed = subprocess.check_output(["bash"], input=script, cwd=tmp_path, text=True)
        assert str(folder) in printed or "gpubatch run /dev/fd/3" in printed
        assert not list(folder.glob(".*.yaml"))
    assert not (tmp_path / "hit").exists()


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"kind": "slurm"}, "needs a 'walltime'"),
        ({"kind": "slurm", "walltime": "02:00"}, "'02:00' is not a clear duration"),
        ({"kind": "slurm", "walltime": "1h", "queue": "a\ntouch hit"}, "one line"),
        (
            {"kind": "pbs", "walltime": "1h", "options": {"resource_spec": "a\ntouch hit"}},
            "one line",
        ),
        (
            {"kind": "slurm", "walltime": "1h", "options": {"worker_extra_args": ["--preload"]}},
            "cannot be passed",
        ),
        ({"walltime": "1h"}, "'walltime' does not apply to kind local"),
        ({"address": "host:1", "threads": 2}, "'threads' does not apply to a running scheduler"),
        ({}, "submit needs a queue"),
    ],
)
def test_refusals(tmp_path, cluster, message):
    assert message in dry_run(tmp_path, **cluster)["error"]


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("workflows/*.yaml")]),
    ids=lambda x: x.name,
)
def test_shipped_jobs_load_and_survive_being_saved(tmp_path, path):
    job = load_job(path)
    (tmp_path / "saved.yaml").write_text(snapshot(job))
    assert snapshot(load_job(tmp_path / "saved.yaml")) == snapshot(job)
    assert load_job(tmp_path / "saved.yaml").cluster == job.cluster
    if job.cluster.walltime:
        assert "exec " in invoke("submit", path, "--dry-run").stdout


@pytest.mark.parametrize(
    ("kind", "programs"),
    [
        (
            "slurm",
            {"sbatch": "5 hours left\nSubmitted batch job 4711", "squeue": "4711 PENDING Priority"},
        ),
        ("pbs", {"qsub": "4711.server", "qstat": "Job id Name S\n---- ---- -\n4711.serv* a Q"}),
        (
            "lsf",
            {"bsub": "Job <4711> is submitted to queue <a1>.", "bjobs": "JOBID STAT\n4711 PEND"},
        ),
        (
            "sge",
            {
                "qsub": 'Your job 4711 ("a") has been submitted',
                "qstat": "job-ID state\n---\n   4711 qw",
            },
        ),
    ],
)
def test_each_queues_answers_are_understood(tmp_path, monkeypatch, kind, programs):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(JobRefusedError, match="login node"):
        Queue(kind)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    for name, answer in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {shlex.quote(answer)}\n")
        (tmp_path / name).chmod(0o755)
    assert Queue(kind).submit("", tmp_path) == "4711"
    assert list(Queue(kind).unfinished()) == ["4711"]


def run_python(code, folder):
    """Run code in a process that has not imported dask-jobqueue, with a queue's job as `job`."""
    cluster = {"kind": "slurm", "walltime": "1h"}
    job = job_for(folder, "sample:ridges", {"latitude": {"to": [0.5]}}, cluster=cluster)
    # With no sbatch to be found, a run that gets as far as the queue stops there.
    return subprocess.check_output(
        [sys.executable, "-c", f"job = {job!r}\n{textwrap.dedent(code)}"],
        env=os.environ | {"PATH": str(folder)},
        cwd=ROOT,
        text=True,
    ).splitlines()


def test_ctrl_c_still_interrupts_once_a_queue_has_been_used(tmp_path):
    code = """
        import contextlib, signal, sys, gpubatch
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with contextlib.suppress(ValueError):
            gpubatch.run(job)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("dask_jobqueue" in sys.modules)
    """
    assert run_python(code, tmp_path) == ["True"]


def test_another_thread_is_told_how_to_use_a_queue_and_then_can(tmp_path):
    code = """
        import concurrent.futures, gpubatch
        thread = concurrent.futures.ThreadPoolExecutor()
        print(thread.submit(gpubatch.run, job).exception())
        from gpubatch.cluster.queues.dialects import job_class
        job_class('slurm')
        print(thread.submit(gpubatch.run, job).exception())
    """
    before, after = run_python(code, tmp_path)
    assert "from gpubatch.cluster.queues.dialects import job_class; job_class('slurm')" in before
    assert "there is no sbatch here" in after
