"""`lanczos` and `sinc`, and what `spline` has in common with them."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpubatch
from gpubatch import reference
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.jobs.verify import verify_job
from tests.helpers import assert_same_bits, assert_to_rounding, job_for, line

pytestmark = pytest.mark.slow
RADII = {"lanczos": 3, "sinc": 8, "spline": 12}


@pytest.mark.parametrize(("method", "size"), [("lanczos", 40), ("lanczos", 3), ("sinc", 40)])
def test_against_the_reference_and_exact_at_nodes(approx, rng, method, size):
    values = rng.random((2, size))
    at = np.r_[np.arange(size), rng.uniform(-1, size, 200)]
    found = approx(values, at, method=method)
    assert_to_rounding(found, reference.interpolate(values, [at], [1], method=method))
    assert_same_bits(found[:, :size], values)


@pytest.mark.parametrize("method", RADII)
def test_ends_are_mirrors_and_a_missing_value_has_a_reach(rng, method):
    values, at = rng.random(40), np.arange(39) + 0.3
    padded = gpubatch.approx1(np.pad(values, 12, "reflect"), at + 12, method=method)
    assert_to_rounding(gpubatch.approx1(values, at, method=method), padded, 4)
    values[20] = np.nan
    spoilt = np.isnan(gpubatch.approx1(values, at, method=method))
    assert (spoilt == (abs(at - 20) < RADII[method])).all()
    at_nodes = np.isnan(gpubatch.approx1(values, np.arange(40), method=method))
    assert (at_nodes == (abs(np.arange(40) - 20) < (12 if method == "spline" else 1))).all()


@pytest.mark.parametrize("method", ["lanczos", "spline"])
def test_a_missing_value_spoils_a_square(method):
    image, is_near = np.ones((40, 40), "f4"), abs(np.arange(39) + 0.3 - 20) < RADII[method]
    image[20, 20] = np.nan
    found = gpubatch.affine(image, [[1, 0, 0.3], [0, 1, 0.3]], shape=(39, 39), method=method)
    assert (np.isnan(found) == np.outer(is_near, is_near)).all()


def test_sinc_resamples_noise_to_50_db(rng):
    frequencies, phases = rng.uniform(-0.4, 0.4, 300), rng.random(300)

    def noise(t):
        return np.exp(2j * np.pi * (np.outer(t, frequencies) + phases)).sum(1)

    at = rng.uniform(8, 990, 2000)
    error = gpubatch.approx1(noise(np.arange(1000)), at, method="sinc") - noise(at)
    assert 20 * np.log10(error.std() / noise(at).std()) < -50


def test_a_turned_image_in_chunks(rng):
    image, matrix = rng.random((30, 40), "f4"), np.array([[0.8, -0.6, 15.13], [0.6, 0.8, -7.31]])
    found = gpubatch.affine(image, matrix, method="lanczos")
    at = np.tensordot(matrix, [*np.indices(image.shape), np.ones(image.shape)], 1)
    assert_to_rounding(found, reference.interpolate(image, at, [0, 1], method="lanczos"))
    lazy = gpubatch.affine(da.from_array(image, 4), matrix, method="lanczos")
    assert_same_bits(lazy.compute(), found)


@pytest.mark.parametrize("antialias", [False, True])
def test_a_job_round_a_period_verifies(tmp_path, antialias):
    nodes, to = np.arange(360.0, 0, -10), np.arange(-3.3, 350, 17)
    axes = {"x": {"to": to.tolist(), "period": 360, "antialias": antialias}}
    job = job_for(tmp_path, line(np.sin(np.radians(nodes)), nodes=nodes), axes, method="sinc")
    gpubatch.run(job)
    assert_allclose(gpubatch.open(job).v, np.sin(np.radians(to)), atol=10 ** (-50 / 20))
    assert verify_job(load_job(job), samples=2, seed=0)["ok"]


@pytest.mark.parametrize(
    "options",
    [
        {"nodes": np.array([1.0, 2, 4, 5])},
        {"nodes": np.arange(1.0, 5), "scale": "log"},
        {"nodes": np.tile(np.arange(4.0), (2, 1))},
    ],
)
@pytest.mark.parametrize("method", RADII)
def test_nodes_must_be_even(method, options):
    with pytest.raises(JobRefusedError, match=f"{method} needs even nodes"):
        gpubatch.approx1(np.ones(options["nodes"].shape), [1.5], method=method, **options)
