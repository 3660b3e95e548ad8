import json
import os
import subprocess
import sys
import urllib.request

import psutil
import pytest
from distributed import Client, Security
from distributed.process import AsyncProcess

import gpubatch
from gpubatch.cluster import hardware
from gpubatch.cluster.hardware import local_resources, visible_gpus
from gpubatch.cluster.local import LocalBackend
from gpubatch.config.cluster_schema import Cluster
from gpubatch.errors import JobRefusedError
from tests import standin
from tests.cli.test_run import invoke
from tests.helpers import climate, gpubatch_cli, job_for, load, local_client, save, write_job


def listeners():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    connections = [c for process in processes for c in process.net_connections()]
    return {c.laddr for c in connections if c.status == psutil.CONN_LISTEN}


def test_the_embedded_cluster_opens_only_loopback_pages():
    before = listeners()
    with local_client() as client:
        assert client.scheduler.address.startswith("inproc://")
        assert {address.ip for address in listeners() - before} == {"127.0.0.1"}
        with urllib.request.urlopen(client.dashboard_link) as page:
            assert b"Dask" in page.read()
        with local_client() as second:
            assert second.dashboard_link != client.dashboard_link
    assert listeners() == before


@pytest.mark.slow
def test_worker_processes_are_on_loopback_behind_tls(monkeypatch):
    # A nanny that another test started leaves this in the environment of its own process.
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    before = listeners()
    with local_client(workers=2) as client:
        assert {address.ip for address in listeners() - before} == {"127.0.0.1"}
        address = client.scheduler.address
        assert all(x.startswith("tls://") for x in (address, *client.nthreads()))
        assert set(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()) == {None}
        with pytest.raises((OSError, RuntimeError)):
            Client(address, security=Security.temporary(), timeout=1)
        with pytest.raises(OSError, match=r"Timed out|closed"):
            Client(address.replace("tls", "tcp"), timeout=1)


@pytest.fixture
def gpus(monkeypatch):
    def present(count, visible=None):
        for name in ("PATH", "STANDIN_GPUS"):
            monkeypatch.setenv(name, standin.environment(count)[name])
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setattr(hardware.importlib.util, "find_spec", lambda name: name)

    return present


@pytest.mark.parametrize(
    ("visible", "expected"),
    [(None, ["0", "1", "2"]), ("2,0", ["2", "0"]), ("", []), ("-1", []), ("1,7,0", ["1"])],
)
def test_visible_gpus(gpus, visible, expected):
    gpus(3, visible)
    assert visible_gpus() == expected


def test_one_worker_for_each_gpu_and_otherwise_the_cpu(gpus):
    gpus(2)
    assert local_resources(Cluster())[:2] == ("cuda", 2)
    assert local_resources(Cluster(device="cpu"))[:2] == ("cpu", 1)
    with pytest.raises(JobRefusedError, match="each worker needs a GPU"):
        local_resources(Cluster(workers=3))
    gpus(0)
    assert local_resources(Cluster())[:2] == ("cpu", 1)


def test_cuda_never_falls_back(gpus, monkeypatch, caplog):
    gpus(0)
    with pytest.raises(JobRefusedError, match="no GPU is visible"):
        local_resources(Cluster(device="cuda"))
    gpus(1)
    monkeypatch.setattr(hardware.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(JobRefusedError, match=r"pip install \"\.\[cuda13\]"):
        local_resources(Cluster(device="cuda"))
    assert local_resources(Cluster()).device == "cpu"
    assert "pip install" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "status"), [("40kB", 0), ("2.5e-6", 0), ("soon", 2)])
def test_dask_cudas_device_memory_limit_sizes_the_slabs(tmp_path, cupy_module, limit, status):
    pytest.importorskip("dask_cuda")
    cluster = {"device": "cuda", "threads": 1, "options": {"device_memory_limit": limit}}
    job = job_for(tmp_path, climate(4000), output={"chunks": {"time": 1}}, cluster=cluster)
    result = gpubatch_cli("plan", write_job(tmp_path, job), "--json", env=standin.environment())
    assert result.returncode == status, result.stdout
    plan = json.loads(result.stdout)
    if status:
        assert "device_memory_limit: 'soon' is not a size" in plan["error"]
    else:
        slab = plan["variables"]["t"]["slab"]
        assert 10_000 < 4 * slab[0] * (7 * 9 + 15 * 3) < 43_000


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"memory": "1e400GiB"}, "cluster.memory: '1e400GiB' is not a size"),
        ({"device_memory": "1e300GiB"}, "cluster.device_memory: '1e300GiB' is not a size"),
        ({"options": {"death_timeout": "soon"}}, "death_timeout must be a duration"),
        ({"options": {"death_timeout": "-1"}}, "death_timeout must be a duration"),
        ({"options": {"death_timeout": [1]}}, "death_timeout must be a duration"),
        ({"options": {"scheduler_port": "99999"}}, "scheduler_port must be a port"),
        ({"options": {"local_directory": ["a"]}}, "local_directory must be a path"),
    ],
)
def test_plan_refuses_settings_that_would_fail_later(tmp_path, cluster, message):
    result = invoke(
        "plan", write_job(tmp_path, job_for(tmp_path, "sample:ridges", cluster=cluster))
    )
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())


@pytest.mark.parametrize("timeout", ["90s", "2 minutes", "60", 1.5])
def test_durations_that_dask_reads_are_taken(timeout):
    assert Cluster(options={"death_timeout": timeout}).options["death_timeout"]


@pytest.mark.parametrize("option", ["preload", "pre_import", "security", "protocol", "host", "env"])
def test_options_cannot_run_code_or_open_ports(gpus, option):
    pytest.importorskip("dask_cuda")
    gpus(1)
    with pytest.raises(JobRefusedError, match=f"'{option}' cannot be passed"):
        LocalBackend(Cluster(options={option: "x"}), None)


@pytest.mark.slow
def test_a_worker_that_is_slow_to_die_does_not_fail_the_job(tmp_path, monkeypatch):
    async def never_in_time(process, timeout=None):
        await join(process, 0)

    join = AsyncProcess.join
    monkeypatch.setattr(AsyncProcess, "join", never_in_time)
    job = job_for(tmp_path, save(climate(), tmp_path / "in.zarr"), cluster={"workers": 2})
    assert load(gpubatch.run(job)["output"]).t.notnull().any()


@pytest.mark.slow
def test_a_worker_that_dies_as_it_is_spawned_fails_the_job_and_does_not_hang_it(tmp_path):
    job = job_for(tmp_path, save(climate(), tmp_path / "in.zarr"), cluster={"workers": 2})
    code = (
        "import multiprocessing.process, gpubatch.__main__ as m\n"
        "def start(_): raise BrokenPipeError\n"
        "multiprocessing.process.BaseProcess.start = start; m.main()"
    )
    run = [sys.executable, "-c", code, "run", write_job(tmp_path, job)]
    result = subprocess.run(run, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "the cluster did not start" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_a_job_that_nobody_watches_imports_no_bokeh(tmp_path):
    job = write_job(tmp_path, job_for(tmp_path, save(climate(), tmp_path / "in.zarr")))
    script = "import sys, gpubatch; gpubatch.run(sys.argv[1]); print('bokeh.models' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, job], text=True)
    assert printed.split() == ["False"]
