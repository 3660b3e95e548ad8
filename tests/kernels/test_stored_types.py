"""Kernels read values as they are stored, and write the output's type."""

import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.arrays.encoding import Encoding
from gpubatch.backends.registry import open_backend
from gpubatch.cf.casting import stored_as
from gpubatch.cf.contents import resolve_contents
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.loading import load_job
from gpubatch.errors import JobFailedError
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.execution.plan import plan_fields
from gpubatch.formulas.methods import METHODS
from gpubatch.planning.workload import Limits
from tests.helpers import assert_same_bits

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)
# Each takes another loop on the CPU.
AXES = {
    "regrid": {"y": {"to": [0.5, 2.25, 7, 99]}, "x": {"to": {"start": 0, "stop": 20, "num": 17}}},
    "lines": {"y": {"to": [0.5, 2.25, 99]}},
    "points": {"x": {"to": [0.5, 2.25, 7, 99]}},
    "columns": {"y": {"from": "levels", "to": [0.5, 2.25, 7, 99]}},
}


@pytest.fixture
def backend(approx):
    return approx.backend


def evaluate(backend, variables, axes, dtype=None, **keys):
    """The stack of `u` and `v` as it is stored, its missing values and the thread's timings."""
    job = load_job({"input": {"path": "a"}, "output": {"path": "b"}, "axes": axes, **keys})
    dataset = Dataset({x.name: x for x in variables})
    fields = resolve_contents(
        job, dataset, None, [x for x in "uv" if x in dataset.variables]
    ).fields
    (plan,) = plan_fields(
        [stored_as(x, dtype, lambda _: True) for x in fields], job.output, Limits(2**30), 1
    )
    context = backend.new_context()
    values, missing, _ = SlabEvaluator.of(plan).evaluate(
        plan.region((0,) * len(plan.slab)), context
    )
    return values.copy(), missing, {x.name: x.nbytes for x in context.watch.collect()}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "f2", "i4", "u4", "i8", "u8"])
def test_each_type_has_the_bits_of_its_conversion(approx, rng, dtype):
    values = rng.integers(
        0, 2 if dtype == "?" else 256, (9, 40 * np.dtype(dtype).itemsize), np.uint8
    )
    values, grid = values.view(dtype), np.ix_(rng.uniform(-1, 9, 7), rng.uniform(0, 39, 30))
    result = approx(values, *grid)
    assert_same_bits(result, approx(values.astype(result.dtype), *grid))


def test_every_float16_is_read_exactly(approx):
    assert_same_bits(approx(HALVES, np.arange(2.0**16)), HALVES.astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_float16_is_written_as_numpy_rounds_it(backend, dtype):
    halves = np.sort(HALVES[np.isfinite(HALVES)]).astype(dtype)
    ties = (halves[1:] + halves[:-1]) / 2
    near = [np.nextafter(ties, end).astype(dtype) for end in np.array([-np.inf, np.inf], dtype)]
    values = np.concatenate([halves, ties, *near, [np.inf, -np.inf, np.nan, 65519]], dtype=dtype)
    axes = {"x": {"to": {"start": 0, "stop": len(values) - 1, "step": 1}}}
    written, *_ = evaluate(backend, [Variable("u", ("x",), values)], axes, "float16")
    assert_same_bits(written[0], values.astype(np.float16))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "method"),
    [
        *((path, "linear") for path in AXES),
        *(("points", method) for method in METHODS if method != "linear"),
        *((path, "conservative") for path in AXES if path != "points"),
    ],
)
def test_packed_values_in_and_out(backend, rng, path, method):
    """Two variables, packed differently, against unpacking and packing them with NumPy."""
    dims, raw = ("t", "y", "x"), rng.integers(-9000, 9000, (2, 2, 9, 20), np.int16)
    raw, offset = (raw // 16, 0.5) if method == "sum" else (raw, 280.0)  # so that sums fit
    raw[rng.random(raw.shape) < 0.02] = -32767
    encodings = [Encoding(raw.dtype, (-32767,), *x) for x in ((0.01, offset), (0.3, -5.0))]
    levels = Variable(
        "levels", dims, np.cumsum(rng.uniform(0.5, 1.5, raw.shape[1:]), 1).astype("f4")
    )
    packed = [
        Variable(name, dims, x, {"_FillValue": -32767, "scale_factor": scale, "add_offset": offset})
        for name, x, (_, _, scale, offset, *_) in zip("uv", raw, encodings, strict=True)
    ]
    plain = [Variable(x.name, dims, x.read()) for x in packed]
    keys = {
        "method": method,
        "missing": "skip" if path == "regrid" and method != "linear" else "propagate",
    }
    expected, missing, floats = evaluate(backend, [*plain, levels], AXES[path], **keys)
    assert 0 < np.isnan(expected).mean() < 0.7

    written, counted, moved = evaluate(backend, [*packed, levels], AXES[path], "int16", **keys)
    assert counted == missing
    if METHODS[method].prefiltered:  # its coefficients are floats either way
        assert moved["kernel"] < floats["kernel"]
    else:
        assert 2 * moved["kernel"] == floats["kernel"]
    for ours, theirs, (_, _, scale, offset, *_) in zip(written, expected, encodings, strict=True):
        assert_same_bits(
            ours, np.nan_to_num(np.rint((theirs - offset) / scale), nan=-32767).astype("i2")
        )


def test_a_gpu_is_sent_the_stored_bytes(gpu, rng):
    values, axes = rng.integers(0, 999, (50, 40), np.int16), {"x": {"to": [0.5]}}
    *_, moved = evaluate(open_backend(gpu), [Variable("u", ("t", "x"), values)], axes, "int16")
    assert values.nbytes <= moved["host_to_device"] < 1.05 * values.nbytes
    assert moved["device_to_host"] == 2 * 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int16", 32767.5),
        ("int16", -32768),
        ("uint8", -0.6),
        ("int64", 2.0**63),
        ("float16", 65520),
        ("int16", np.inf),
    ],
)
def test_a_value_that_the_type_cannot_hold_fails(backend, dtype, value):
    values = np.zeros((300, 2), np.float32)
    values[217] = value
    with pytest.raises(JobFailedError, match=f"'u': .* which {dtype} cannot hold"):
        evaluate(backend, [Variable("u", ("t", "x"), values)], {"x": {"to": [0.5]}}, dtype)


@pytest.mark.parametrize(("dtype", "markers"), [("i8", [2**62]), ("i2", [1, 2, 3]), ("c8", [1])])
def test_markers_that_a_kernel_cannot_compare_are_decoded_first(dtype, markers):
    values = np.array([markers[-1], markers[-1] + 1, markers[-1] + 1], dtype)
    result = gpubatch.interp(
        xr.DataArray(values, dims="x", attrs={"missing_value": markers}), {"x": [0.5, 1.5]}
    )
    np.testing.assert_array_equal(result, [np.nan, float(markers[-1] + 1)])
