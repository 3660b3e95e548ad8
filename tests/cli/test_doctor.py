import importlib.util
import json

import pytest

from gpubatch.cluster import doctor
from tests import standin
from tests.cli.test_run import invoke
from tests.helpers import gpubatch_cli


def test_having_no_gpu_is_not_a_failure(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = invoke("doctor")
    assert result.exit_code == 0
    assert "numba" in result.stdout
    assert result.stdout.endswith("cpu: works\nNo GPU is visible, so jobs run on the CPU.\n")


def test_each_gpu_runs_a_kernel_and_a_dead_one_fails(cupy_module):
    result = gpubatch_cli("doctor", "--json", env=standin.environment(2, STANDIN_DEAD="1"))
    cpu, first, second = json.loads(result.stdout)["devices"]
    assert result.returncode == 1
    assert (cpu["error"], first) == (None, {"device": "cuda:0 Stand-in", "error": None})
    assert "ECC" in second["error"]


@pytest.mark.gpu
def test_this_machines_gpus_work(gpu_environment):
    result = gpubatch_cli("doctor", env=gpu_environment)
    assert result.returncode == 0, result.stdout
    assert "cuda:" in result.stdout


def test_a_gpu_without_cupy_gets_what_to_install(monkeypatch):
    monkeypatch.setattr(doctor, "visible_gpus", lambda: ["0"])
    monkeypatch.setattr(doctor, "_CUPY_PACKAGES", ())
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x, *rest: (x != "cupy" and find(x, *rest)) or None
    )
    assert (
        'no cupy; install the CUDA extra from a checkout: pip install ".[cuda13]"'
        in invoke("doctor").stdout
    )
