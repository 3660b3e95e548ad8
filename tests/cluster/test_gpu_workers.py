"""Real dask-cuda clusters on two stand-in GPUs."""

import json

import pytest

from tests import standin
from tests.helpers import (
    assert_to_rounding,
    climate,
    gpubatch_cli,
    interpolated,
    job_for,
    load,
    write_job,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, cupy_module):
    pytest.importorskip("dask_cuda")

    def run(**variables):
        cluster = {"device": "cuda", "threads": 4, "options": {"device_memory_limit": "0.5"}}
        job = job_for(tmp_path, climate(16), output={"chunks": {"time": 1}}, cluster=cluster)
        environment = standin.environment(3, CUDA_VISIBLE_DEVICES="2,0", **variables)
        result = gpubatch_cli("run", write_job(tmp_path, job), "--json", env=environment)
        if result.returncode == 0:
            (tmp_path / "cpu").mkdir()
            expected = interpolated(tmp_path / "cpu", climate(16))
            assert_to_rounding(load(tmp_path / "out.zarr").t.values, expected.t.values)
        return json.loads(result.stdout), result

    return run


def test_each_worker_gets_its_own_visible_gpu(run):
    summary, _ = run()
    devices = {name: times["device"] for name, times in summary["workers"].items()}
    assert devices == {"0": "cuda:0 Stand-in", "2": "cuda:2 Stand-in"}


def test_a_worker_with_a_dead_gpu_is_refused_and_the_rest_finish(run):
    summary, result = run(STANDIN_DEAD="2")
    assert (list(summary["workers"]), list(summary["refused_workers"])) == (["0"], ["2"])
    assert "Refused worker 2: its GPU failed a test kernel" in result.stderr


def test_with_every_gpu_dead_the_job_fails_and_does_not_fall_back(run):
    summary, result = run(STANDIN_DEAD="0,2")
    assert result.returncode == 1
    assert "no worker is fit for the job" in summary["error"]
