"""Whole jobs through a real OpenCL runtime, and every kind of kernel under Oclgrind."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import LocalCluster, Security

import gpubatch
from gpubatch.bench import harness
from gpubatch.cluster.credentials import write_credentials
from gpubatch.cluster.hardware import local_resources
from gpubatch.config.cluster_schema import Cluster
from gpubatch.errors import GpubatchError, JobRefusedError
from tests.cli.test_run import invoke
from tests.execution.test_cuda import AXES, check, expected, source  # noqa: F401
from tests.helpers import ROOT, climate, gpubatch_cli, job_for, skip_without_tool, write_job
from tests.kernels import gpu_cases

pytestmark = [pytest.mark.opencl, pytest.mark.usefixtures("opencl")]


@pytest.fixture
def job(tmp_path, source):  # noqa: F811
    def job(**cluster):
        keys = {"output": {"chunks": {"time": 1}}, "cluster": {"device": "opencl", **cluster}}
        return job_for(tmp_path, source, AXES, **keys)

    return job


@pytest.fixture
def checked(expected):  # noqa: F811
    def checked(summary):
        check(summary, expected, "opencl")
        return {name: x["device"].split()[0] for name, x in summary["workers"].items()}

    return checked


@pytest.fixture
def _two_devices(opencl, monkeypatch):
    """For new processes."""
    if "pthread" not in opencl.description and "cpu-" not in opencl.description:
        pytest.skip("only PoCL can pretend to have two devices")
    monkeypatch.setenv("POCL_DEVICES", "pthread pthread")


@pytest.mark.slow
def test_a_job_is_timed_by_events_in_its_summary_and_report(job, checked, tmp_path):
    summary = gpubatch.run(job(workers=1, threads=3), report=tmp_path / "report.html")
    assert checked(summary) == {"0": "opencl:0"}
    assert 0 < summary["workers"]["0"]["kernel"]["total"] < summary["seconds"]
    page = (tmp_path / "report.html").read_text()
    assert all(words in page.lower() for words in ("opencl:0", "host to device", "device to host"))


@pytest.mark.slow
@pytest.mark.usefixtures("_two_devices")
def test_each_device_gets_a_worker(job, checked, tmp_path):
    result = gpubatch_cli("run", write_job(tmp_path, job(threads=4)), "--json")
    assert result.returncode == 0, result.stderr
    assert checked(json.loads(result.stdout)) == {"0": "opencl:0", "1": "opencl:1"}


@pytest.mark.slow
@pytest.mark.usefixtures("_two_devices")
def test_a_running_cluster_s_workers_take_a_device_each(job, checked, tmp_path):
    write_credentials(security := Security.temporary(), keys := tmp_path / "keys")
    tls = {"ca_file": keys / "cert.pem", "cert": keys / "cert.pem", "key": keys / "key.pem"}
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "security": security}
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=2, threads_per_worker=4, **options))
        summary = gpubatch.run(job(address=cluster.scheduler_address, tls=tls))
        assert list(cluster.scheduler.worker_plugins) == ["shuffle"]
        with urllib.request.urlopen(cluster.dashboard_link.replace("status", "gpubatch")) as tab:
            page = tab.read().decode().lower()
    assert all(words in page for words in ("opencl:1", "host to device", "device to host"))
    assert sorted(checked(summary).values()) == ["opencl:0", "opencl:1"]


@pytest.mark.slow
def test_what_does_not_fit_is_split_and_unpinned(opencl, job, checked, monkeypatch):
    import pyopencl

    refused, make = [], pyopencl.Buffer

    def scarce(context, flags, size=0, **options):
        if size > 200:
            refused.append(flags)
            size = 2**62  # so that the error is the runtime's own
        return make(context, flags, size, **options)

    monkeypatch.setattr(pyopencl, "Buffer", scarce)
    checked(gpubatch.run(job(workers=1)))
    assert set(refused) == {pyopencl.mem_flags.ALLOC_HOST_PTR, pyopencl.mem_flags.READ_WRITE}


@pytest.mark.slow
def test_a_device_with_no_float64_is_refused_by_name(opencl, monkeypatch, tmp_path):
    from gpubatch.api import eager

    monkeypatch.setattr(type(opencl), "has_float64", False)
    monkeypatch.setattr(eager, "_remembered", {})
    values, at, named = np.float32([2, 4]), np.float32([0.5]), r"opencl:0 .* has no float64"
    assert gpubatch.approx1(values, at, device="opencl") == [3]
    with pytest.raises(JobRefusedError, match=named):
        gpubatch.approx1(values.astype(float), at, device="opencl")
    with pytest.raises(GpubatchError, match=named):
        gpubatch.run(job_for(tmp_path, climate(), cluster={"device": "opencl", "workers": 1}))
    assert not (tmp_path / "out.zarr").exists()


def test_auto_never_picks_it_and_memory_that_it_shares_counts_twice(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    sizes = {"memory": "2GiB", "threads": 2, "workers": 1}
    auto, chosen = (local_resources(Cluster(device=x, **sizes)) for x in ("auto", "opencl"))
    assert (auto.device, chosen.device) == ("cpu", "opencl")
    assert chosen.limits.host * (1 + chosen.shares_memory) == auto.limits.host


@pytest.mark.slow
def test_with_no_driver_a_job_is_refused_and_doctor_is_content(job, tmp_path):
    (tmp_path / "vendors").mkdir()
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path / "vendors")}
    result = gpubatch_cli("plan", write_job(tmp_path, job()), env=environment)
    assert result.returncode == 2
    assert "there is no OpenCL device; install" in result.stderr
    result = gpubatch_cli("doctor", env=environment)
    assert (result.returncode, "opencl:" in result.stdout) == (0, False)


@pytest.mark.slow
def test_bench_and_doctor_know_it(opencl, monkeypatch):
    monkeypatch.setattr(harness, "_COPY_BYTES", 2**20)
    options = ["--device=opencl", "--layout=c,batch-last", "--nodes=index,column", "--mode=both"]
    result = invoke("bench", *options, "--fix-times=1", "4x30:20")
    assert "4 cases: 4 passed" in result.stdout
    assert f"{opencl.description}: works" in invoke("doctor").stdout


RACE = """
import numpy as np
from gpubatch.backends.gpu.c_source import OPENCL, Source
from gpubatch.backends.gpu.c_types import PointerTo
from gpubatch.backends.registry import open_backend
from gpubatch.formulas.indexing import define

kernel, backend = define("race(thread, out)", ["out[0] = thread"]), open_backend("opencl")
out = backend.library.empty(1, np.int64)
backend.build(Source(OPENCL, kernel, [PointerTo(out.dtype, writable=True)]))(2, [out])
backend.wait()
"""


@pytest.mark.slow
def test_no_kernel_races_or_leaves_its_arrays():
    if not shutil.which("oclgrind"):
        skip_without_tool("there is no oclgrind on PATH")

    def watched(*arguments):
        command = ["oclgrind", "--data-races", "--max-errors", "3", sys.executable, *arguments]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)

    assert "data race" in watched("-c", RACE).stderr
    result = watched("-m", gpu_cases.__name__)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == ["opencl:0 Oclgrind Simulator", *gpu_cases.CASES]
