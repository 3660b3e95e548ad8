"""`sum` and `mode`, and the treatments that only jobs have, on each device."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import gpubatch
from gpubatch import reference
from gpubatch.arrays.regions import whole
from gpubatch.backends.registry import open_backend
from gpubatch.config.loading import load_job
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.jobs.prepare import read_contents
from gpubatch.jobs.verify import verify_job
from tests.helpers import job_for

NAN = np.nan


@pytest.mark.slow
def test_sum_keeps_the_total(approx, rng):
    values = rng.random((3, 12, 10))
    at = (np.arange(5) * 2.4 + 0.7)[:, None], (np.arange(16) * 0.625 - 0.1875)[None]
    result = approx(values, *at, method="sum")
    assert_allclose(result.sum((1, 2)), values.sum((1, 2)), rtol=1e-13)
    assert_allclose(result, reference.interpolate(values, at, (1, 2), method="sum"), rtol=1e-12)


def test_sum_adds_up_what_is_valid_and_invents_nothing(approx):
    values, at = np.array([1, NAN, NAN, NAN, 3, 4]), np.array([0.5, 2.5, 4.5, 6.5])
    assert_array_equal(approx(values, at, method="sum"), [NAN, NAN, 7, NAN])
    assert_array_equal(
        approx(values, at, method="sum", missing="skip", off_grid="clamp"), [1, NAN, 7, NAN]
    )


@pytest.mark.parametrize(
    "dtype", ["i8", *(pytest.param(x, marks=pytest.mark.slow) for x in ("?", "f2", "f4", "u1"))]
)
def test_mode_copies_the_value_with_most_overlap_and_the_least_of_a_tie(approx, dtype):
    low, high = {"i8": (-(2**62) - 1, 2**62 + 1), "?": (0, 1), "u1": (7, 255)}.get(dtype, (-3, -1))
    values = np.array([high, low, high, high, high, low, low, high], dtype)
    result = approx(values, np.array([1.5, 5.5]), method="mode")
    assert (result.dtype, result.tolist()) == (values.dtype, [high, low])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sum", "mode"])
@pytest.mark.parametrize("missing", ["propagate", "skip"])
def test_against_the_reference(approx, rng, method, missing):
    values = rng.choice([1, 2, 5, NAN], (9, 8, 7, 3), p=[0.33, 0.33, 0.33, 0.01])
    options = {"method": method, "missing": missing}
    at = [
        np.linspace(0.3, n + 2, 4).reshape([-1 if k == axis else 1 for k in range(3)])
        for axis, n in enumerate((9, 8, 7))
    ]
    expected = reference.interpolate(values, at, (0, 1, 2), **options)
    assert_allclose(approx(values, *at, axes=(0, 1, 2), **options), expected, rtol=1e-12)

    values, nodes = values.reshape(-1, 21), np.cumsum(rng.uniform(0.5, 1.5, (72, 21)), 1)
    expected = reference.interpolate(values, [to := np.arange(1.0, 30, 4)], [1], [nodes], **options)
    assert_allclose(approx(values, to, nodes=approx.put(nodes), **options), expected, rtol=1e-12)


def test_mode_refuses_complex_values():
    with pytest.raises(TypeError, match="have an order"):
        gpubatch.approx1(np.ones(4, complex), [0.5, 2.5], method="mode")


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [{}, {"from": "z"}])
@pytest.mark.parametrize("method", ["linear", "conservative", "sum", "mode"])
def test_angles_markers_and_min_valid_agree_between_devices(gpu, tmp_path, rng, method, nodes):
    values = rng.choice([350, 10, 25, -999], (5, 12)).astype("i2")
    data = xr.Dataset(
        {
            "v": (("y", "x"), values, {"missing_value": -999}),
            "z": (("y", "x"), np.arange(12) + rng.random((5, 1))),
        }
    )
    keys = {
        "method": method,
        "angles": ["v"],
        "missing": "skip",
        "min_valid": 0.6,
        "input": {"variables": ["v"]},
    }
    job = job_for(tmp_path, data, {"x": {"to": [2.2, 5.2, 8.2], **nodes}}, **keys)
    (field,) = read_contents(job := load_job(job), JobInputs()).fields
    on_cpu, on_gpu = (
        SlabEvaluator([field]).evaluate(whole(field.shape), open_backend(x).new_context()).values
        for x in ("cpu", gpu)
    )
    assert_allclose(on_gpu, on_cpu, atol=1e-4)
    gpubatch.run(job_for(tmp_path, job.input.path, {"x": {"to": [2.2, 5.2, 8.2], **nodes}}, **keys))
    assert verify_job(job, samples=5, seed=0)["problems"] == []
