import importlib.util
import json
import re
import subprocess
import sys

import pytest

from gpubatch.cluster import doctor
from tests import standin
from tests.cli.test_run import invoke
from tests.helpers import ROOT, climate, gpubatch_cli, job_for


def test_having_no_gpu_is_not_a_failure(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(doctor, "_opencl", list)
    result = invoke("doctor")
    assert result.exit_code == 0
    assert "numba" in result.stdout
    assert result.stdout.endswith("cpu: works\nNo GPU is visible, so jobs run on the CPU.\n")


@pytest.mark.slow
def test_each_gpu_runs_a_kernel_and_a_dead_one_fails(cupy_module):
    result = gpubatch_cli("doctor", "--json", env=standin.environment(2, STANDIN_DEAD="1"))
    cpu, first, second, *_ = json.loads(result.stdout)["devices"]
    assert result.returncode == 1
    assert (cpu["error"], first) == (None, {"device": "cuda:0 Stand-in", "error": None})
    assert "ECC" in second["error"]


@pytest.mark.gpu
@pytest.mark.slow
def test_this_machines_gpus_work(gpu_environment):
    result = gpubatch_cli("doctor", env=gpu_environment)
    assert result.returncode == 0, result.stdout
    assert "cuda:" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("module", "device"), [("cuda.bindings", "cuda:0"), ("cftime", "cpu")])
def test_a_device_does_not_work_if_a_run_could_not_import_what_it_needs(
    cupy_module, module, device
):
    code = f"import sys; sys.modules['{module}'] = None; import gpubatch.__main__ as m; m.main()"
    command = [sys.executable, "-c", code, "doctor", "--json"]
    result = subprocess.run(command, env=standin.environment(), capture_output=True, text=True)
    errors = {x["device"]: x["error"] for x in json.loads(result.stdout)["devices"]}
    assert result.returncode == 1
    assert "Error" in errors[device]


@pytest.mark.slow
def test_it_imports_every_library_that_a_run_does(tmp_path):
    climate().to_netcdf(tmp_path / "in.nc")
    job = job_for(tmp_path, tmp_path / "in.nc", cluster={"workers": 2})
    code = (
        "import sys, gpubatch, gpubatch.cluster.doctor as doctor\n"
        "loaded = lambda: {x.partition('.')[0] for x in sys.modules} - sys.stdlib_module_names\n"
        f"doctor.examine(); before = loaded(); gpubatch.run({job!r}, report='report.html')\n"
        "print(*loaded() - before)"
    )
    late = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    # Others are plugins that xarray has found.
    sources = "".join(path.read_text() for path in (ROOT / "gpubatch").rglob("*.py"))
    assert not {*late} & {*re.findall(r"(?m)^ *(?:from|import) (\w+)", sources)}


def test_a_gpu_without_cupy_gets_what_to_install(monkeypatch):
    monkeypatch.setattr(doctor, "visible_gpus", lambda: ["0"])
    monkeypatch.setattr(doctor, "_CUPY_PACKAGES", ())
    monkeypatch.setattr(doctor, "_opencl", list)
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x, *rest: (x != "cupy" and find(x, *rest)) or None
    )
    assert (
        'no cupy; install the CUDA extra from a checkout: pip install ".[cuda13]"'
        in invoke("doctor").stdout
    )
