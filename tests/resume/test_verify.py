"""`verify` passes what is right, whatever the job, and finds what is wrong."""

import json

import numpy as np
import pytest

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.execution import reading
from gpubatch.io.inputs.zarr_chunks import ChunkedArray
from gpubatch.jobs.verify import verify_job
from tests.cli.test_run import invoke
from tests.helpers import climate, job_for, save, write_job

RNG = np.random.default_rng(0)
LEVELS = np.cumsum(RNG.uniform(0.5, 2, (6, 7, 9)), 1)
LEVELS[0, :2, 0], LEVELS[1, 3, 1] = np.nan, 0
EXTRAS = {
    "levels": (("time", "lat", "lon"), LEVELS),
    "y": (("j", "time", "i"), RNG.uniform(-5, 65, (4, 6, 5))),
    "layers": (("time", "lat", "lon"), LEVELS, {"bounds": "sides"}),
    "sides": (("time", "lat", "lon", "nv"), LEVELS[..., None] + [-0.2, 0.2]),
    "x": (("i", "j"), RNG.uniform(10, 50, (5, 4))),
}
LATITUDES = {"lat": {"to": {"start": -20, "stop": 80, "num": 31}}}
GRID = LATITUDES | {"lon": {"to": [12, 20, 30, 47.5]}}
JOBS = {
    "extrapolated": {"axes": GRID, "method": "cubic", "off_grid": "extrapolate"},
    "skipping": {"axes": GRID, "missing": "skip", "off_grid": -1},
    "own positions": {
        "axes": {"lon": {"to": "x"}, "lat": {"to": "y"}},
        "method": "nearest",
        "off_grid": 0.1,
    },
    "columns": {"axes": {"lat": {"from": "levels", "to": [1, 2.5, 7, 30], "scale": "log"}}},
    "times": {
        "axes": {"time": {"to": {"start": "2020-01-01", "stop": "2020-01-09", "step": "7h"}}},
        "input": {"select": {"lon": [15, 40]}},
    },
    "half precision": {"axes": GRID, "output": {"dtype": "float16", "shards": {"time": 6}}},
    "integers": {"axes": GRID, "output": {"dtype": "int16", "zarr_format": 2}},
    "monotone": {"axes": LATITUDES, "method": "pchip"},
    "stated layers": {
        "axes": {"lat": {"from": "layers", "to": [1, 2.5, 7, 30]}},
        "method": "conservative",
    },
    "cells": {"axes": GRID, "method": "conservative"},
    "layers": {
        "axes": {"lat": {"from": "levels", "to": [1, 2.5, 7, 30]}},
        "method": "conservative",
    },
}


def verified(job):
    return verify_job(load_job(job), samples=12, seed=0)


@pytest.fixture(params=JOBS)
def job(request, tmp_path):
    data = climate().assign(EXTRAS)
    data.t[2, 3, 4] = np.nan
    data["packed"] = data.t.copy()
    data.packed.encoding = {"dtype": "i2", "scale_factor": 1e-4, "_FillValue": -1}
    keys = JOBS[request.param]
    keys = keys | {"input": {"variables": ["t", "packed"], **keys.get("input", {})}}
    if "dtype" not in keys.get("output", {}):
        data.t[5, 6, 8] = np.inf
    return job_for(tmp_path, save(data, tmp_path / "in.zarr", {"time": 4, "lon": 5}), **keys)


@pytest.mark.slow
def test_a_right_output_passes_and_a_misread_input_does_not(job, monkeypatch):
    gpubatch.run(job)
    verdict = verified(job)
    assert verdict["problems"] == []
    assert verdict["values"] > 50

    real = reading.Reader.read

    def misread(reader, region, out):
        real(reader, region, out)
        out[...] = out * 1.01

    monkeypatch.setattr(reading.Reader, "read", misread)
    gpubatch.run(job, overwrite=True)
    monkeypatch.setattr(ChunkedArray, "read_into", None)  # it is no part of verifying
    verdict = verified(job)
    assert not verdict["ok"]
    assert " is " in verdict["problems"][0]
    assert "--overwrite" in verdict["remedy"]


def test_the_command_s_exit_status(tmp_path):
    job = write_job(tmp_path, job_for(tmp_path, climate()))
    assert invoke("verify", job).exit_code == 1
    invoke("run", job)
    passed = invoke("verify", job)
    assert (passed.exit_code, "is whole" in passed.stdout) == (0, True)
    assert "differs in method" in invoke("verify", job, "--set=method=cubic").stdout

    (tmp_path / "out.zarr/t/c/0/0/0").unlink()
    failed = invoke("verify", job, "--json")
    assert failed.exit_code == 1
    assert json.loads(failed.stdout)["problems"] == ["t/c/0/0/0 is missing"]
