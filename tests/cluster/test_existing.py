"""A running scheduler: the services of docker-compose.yml, started as local processes."""

import json
import os
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from distributed import Client, LocalCluster, Security

import gpubatch
from gpubatch.cluster import existing
from gpubatch.cluster.session import Observer
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.io.inputs.samples import ridges
from gpubatch.jobs.run import run_job
from tests import standin
from tests.cluster.slurm import background, free_port, wait_until
from tests.helpers import (
    ROOT,
    assert_to_rounding,
    climate,
    job_for,
    load,
    local_client,
    save,
    skip_without_tool,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compose")]

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


class Compose:
    """Volumes become folders, and the containers' network becomes loopback."""

    def __init__(self, folder):
        self.folder, self.port, dashboard = folder, free_port(), free_port()
        self._local = {
            "/keys": f"{folder}/keys",
            "/data": f"{folder}/data",
            "scheduler:8786": f"127.0.0.1:{self.port}",
            "127.0.0.1:8787": f"127.0.0.1:{dashboard}",
            "0.0.0.0:8787": f"127.0.0.1:{dashboard}",
        }
        (folder / "configs").mkdir()
        job = self.localise((ROOT / "configs/existing.yaml").read_text())
        (folder / "configs/existing.yaml").write_text(job)
        self.cluster = yaml.safe_load(job)["cluster"]

    def localise(self, text):
        for inside, here in self._local.items():
            text = text.replace(inside, here)
        return text

    def process(self, name, command=None):
        service = SERVICES[name]
        words = command or service["command"]
        environment = (standin.environment() if "gpu" in name else os.environ) | service[
            "environment"
        ]
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
        words = [
            self.localise(x) for x in (shlex.split(words) if isinstance(words, str) else words)
        ]
        return words, {"env": environment, "cwd": self.folder}

    def run(self, name, command=None):
        words, options = self.process(name, command)
        return subprocess.run(words, **options, capture_output=True, text=True, timeout=200)

    def client(self):
        tls = self.cluster["tls"]
        security = Security(
            True, tls_ca_file=tls["ca_file"], tls_client_cert=tls["cert"], tls_client_key=tls["key"]
        )
        return Client(self.cluster["address"], security=security, set_as_default=False)


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    pytest.importorskip("dask_cuda")
    compose = Compose(tmp_path_factory.mktemp("compose"))
    health = SERVICES["scheduler"]["healthcheck"]["test"][1:]
    with ExitStack() as stack:
        for name in ("scheduler", "worker", "gpu-worker"):
            words, options = compose.process(name)
            stack.enter_context(background(words, **options))
            wait_until(lambda: compose.run("scheduler", health).returncode == 0)
        yield compose


def test_the_file_is_valid_and_publishes_only_the_dashboard():
    if not shutil.which("docker-compose"):
        skip_without_tool("there is no docker-compose on PATH")
    command = ["docker-compose", "--profile=*", "config", "--format=json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT))["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert set(services) == {"scheduler", "worker", "gpu-worker", "job"}
    assert [(port["host_ip"], port["target"]) for port in ports] == [("127.0.0.1", 8787)]
    assert "\nUSER gpubatch\n" in (ROOT / "Dockerfile").read_text()


def test_the_job_service_runs_on_cpu_and_gpu_workers_together(compose):
    result = compose.run("job")
    assert result.returncode == 0, result.stderr
    assert " on cpu and cuda in " in result.stdout
    regridded = load(compose.folder / "data/ridges.zarr", decode_times=False).temperature
    exact = ridges(*np.ix_(*(regridded[dim].values for dim in regridded.dims)))
    assert_to_rounding(regridded.values, exact, scale=32)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_device_chooses_workers_and_leaves_them_as_they_were(compose, tmp_path, device):
    cluster = compose.cluster | {"device": device}
    summary = gpubatch.run(
        job_for(tmp_path, climate(12), output={"chunks": {"time": 1}}, cluster=cluster)
    )
    assert (summary["device"], summary["refused_workers"]) == (device, {})
    with compose.client() as client:
        assert len(client.nthreads()) == 2
        plugins = client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.worker_plugins)
        )
    assert plugins == ["shuffle"]


def test_a_scheduler_file(compose, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": compose.cluster["address"]}))
    cluster = {"scheduler_file": tmp_path / "scheduler.json", "tls": compose.cluster["tls"]}
    assert (
        load(gpubatch.run(job_for(tmp_path, climate(), cluster=cluster))["output"])
        .t.notnull()
        .all()
    )


def assert_turned_away(port):
    """A client that trusts the server, but has no certificate of the run's, gets nothing."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(("127.0.0.1", port), 30) as plain:
        try:
            greeting = context.wrap_socket(plain).recv(1)
        except (ssl.SSLError, ConnectionResetError):
            greeting = b""
    assert greeting == b""


def test_a_client_without_the_keys_cannot_connect(compose, tmp_path, monkeypatch):
    assert_turned_away(compose.port)
    monkeypatch.setattr(existing, "_CONNECT_SECONDS", 1)
    with pytest.raises(JobRefusedError, match=r"cannot connect.*cluster\.tls"):
        gpubatch.run(job_for(tmp_path, climate(), cluster={"address": compose.cluster["address"]}))


def test_nor_to_any_port_of_a_cluster_that_a_run_starts():
    with local_client(workers=2) as client:
        workers = client.scheduler_info(n_workers=-1)["workers"]
        for address in (
            client.scheduler.address,
            *workers,
            *(x["nanny"] for x in workers.values()),
        ):
            assert address.startswith("tls://127.0.0.1:")
            assert_turned_away(int(address.rpartition(":")[2]))


@pytest.mark.parametrize(
    ("damage", "repair", "message"),
    [
        (
            "import sys, gpubatch; sys.kept, sys.modules['gpubatch'] = gpubatch, None",
            "import sys; sys.modules['gpubatch'] = sys.kept",
            "gpubatch is not installed there",
        ),
        (
            "import gpubatch as g; g.kept, g.__version__ = g.__version__, '0.0.1'",
            "import gpubatch as g; g.__version__ = g.kept",
            "it has gpubatch 0.0.1",
        ),
        (
            "import os; os.kept, os.access = os.access, lambda *_: False",
            "import os; os.access = os.kept",
            r"it cannot see .*in\.zarr",
        ),
    ],
    ids=["no gpubatch", "another version", "no shared files"],
)
def test_an_unfit_worker_is_named_before_work_starts(compose, tmp_path, damage, repair, message):
    with compose.client() as client:
        client.wait_for_workers(2)
        unfit = list(client.nthreads())[:1]
        client.run(lambda code: exec(code, {}), damage, workers=unfit)
        try:
            with pytest.raises(
                JobRefusedError, match=f"1 of 2 workers cannot run this job:\n.*{message}"
            ):
                gpubatch.run(job_for(tmp_path, climate(), cluster=compose.cluster))
        finally:
            client.run(lambda code: exec(code, {}), repair, workers=unfit)
    assert [path.name for path in tmp_path.iterdir()] == ["in.zarr"]


def test_a_job_outlives_every_worker_that_it_began_with(tmp_path):
    class Replacer(Observer):
        def advanced(self, blocks):
            if 0 in cluster.workers:
                cluster.scale(2)
                wait_until(lambda: len(cluster.scheduler.workers) == 2)
                cluster.sync(cluster.scale_down, [0])

    source = xr.Dataset({"v": (("t", "x"), np.ones((600, 9)))})
    path = save(source, tmp_path / "in.zarr", {"t": 1})
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, protocol="tcp", host="127.0.0.1", **loopback
    ) as cluster:
        settings = {"address": cluster.scheduler_address, "memory": "3kB"}
        job = job_for(
            tmp_path, path, {"x": {"to": [0.5]}}, output={"chunks": {"t": 1}}, cluster=settings
        )
        summary = run_job(load_job(job), Replacer())
    assert list(summary["workers"]) == ["0", "1"]
    assert (load(summary["output"]).v == 1).all()
