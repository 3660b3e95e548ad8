"""`spline`, against SciPy, and through every way in."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.core import get_dependencies
from numpy.testing import assert_allclose
from scipy import ndimage

import gpubatch
from gpubatch import reference
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.jobs.verify import verify_job
from tests.grids import samples
from tests.helpers import assert_same_bits, assert_to_rounding, job_for, line, load, save

pytestmark = pytest.mark.slow
VOLUME = np.random.default_rng(0).random((30, 41, 52), np.float32)
TURN = np.array([[0.9, 0.31, -0.2, 1.037], [-0.3, 0.9, 0.11, 3.519], [0.2, -0.1, 0.93, -2.173]])


def assert_is_scipys(found, values, positions, mode="mirror"):
    expected = ndimage.map_coordinates(values, positions, float, mode=mode)
    assert_allclose(found, expected, rtol=0, atol=1e-5 * np.ptp(values))


def verifies(job):
    return verify_job(load_job(job), samples=3, seed=0)["ok"]


@pytest.mark.parametrize("shape", [(40,), (3,), (2,), (30, 5), (25, 3, 40), (2, 1, 9)])
def test_it_is_scipys_on_axes_of_any_length(approx, rng, shape):
    values = rng.random(shape, np.float32)
    at = [np.r_[0, n - 1, rng.uniform(0, n - 1, 300)] for n in shape]
    found = approx(values, *at, method="spline")
    assert_is_scipys(found, values, at)
    assert_to_rounding(found, reference.interpolate(values, at, range(len(at)), method="spline"))


@pytest.mark.parametrize("at", [20, 20.25, 20.5])
def test_the_worst_values_are_within_the_bound(at):
    """They are 1 wherever the cut-off prefilter gives a node too much weight."""
    units = np.eye(41)
    ours = gpubatch.approx1(units, [at], method="spline")[:, 0]
    exact = np.concatenate([ndimage.map_coordinates(x, [[at]], mode="mirror") for x in units])
    excess = np.einsum("i,j,k", ours, ours, ours) - np.einsum("i,j,k", exact, exact, exact)
    values, point = np.float64(excess > 0), [[at]] * 3
    assert_is_scipys(gpubatch.approx3(values, *point, method="spline"), values, point)


@pytest.mark.parametrize("size", [2, 7, 40])
def test_round_a_period(approx, rng, size):
    values, at = rng.random(size), rng.uniform(-50, 90, 200)
    assert_is_scipys(approx(values, at, period=size, method="spline"), values, [at], "grid-wrap")
    nodes, repeated = np.arange(size + 1.0)[::-1], np.r_[values, values[0]][::-1]
    found = approx(repeated, at, nodes=nodes, period=size, method="spline")
    assert_is_scipys(found, values, [at], "grid-wrap")


def test_a_region_of_a_circle_is_mirrored_at_its_gap(approx, rng):
    values, nodes, at = rng.random(30), np.arange(-12.0, 18) % 360, rng.uniform(0, 29, 200)
    stored = {"nodes": np.sort(nodes), "period": 360, "method": "spline"}
    assert_is_scipys(approx(values[nodes.argsort()], at - 12, **stored), values, [at])


@pytest.mark.parametrize("size", [2, 9])
def test_extrapolate_acts_as_clamp(rng, size):
    values, rule = rng.random(size), {"method": "spline", "off_grid": "extrapolate"}
    assert_is_scipys(gpubatch.approx1(values, [-3, 20], **rule), values, [[0, size - 1]])


def test_a_turned_volume_on_every_device(approx):
    values = (VOLUME * 60000).astype("u2")
    found = gpubatch.affine(approx.put(values), TURN, method="spline", device=approx.device)
    expected = ndimage.affine_transform(values, TURN, output=float, cval=np.nan)
    assert_allclose(approx.take(found), expected, rtol=0, atol=1e-5 * 60000)
    assert_same_bits(approx.take(found), gpubatch.affine(values, TURN, method="spline"))


@pytest.mark.gpu
def test_cupy_arrays_stay_on_the_device(cupy, monkeypatch):
    values, at = VOLUME[:2], np.ix_(np.linspace(-1, 41, 9), np.linspace(-9, 70, 11))
    rules = {"method": "spline", "period": (None, 52)}
    held, out = cupy.asarray(values), cupy.empty((2, 9, 11), np.float32)
    with monkeypatch.context() as patch:
        patch.setattr("gpubatch.backends.cuda.CudaBackend.to_host", None)
        assert gpubatch.approx2(held, *map(cupy.asarray, at), **rules, out=out) is out
        lazy = gpubatch.approx2(da.from_array(held, 20, asarray=False), *at, **rules).compute()
        turned = gpubatch.affine(cupy.asarray(VOLUME), TURN, method="spline")
    for found in (out, lazy):
        assert_same_bits(found.get(), gpubatch.approx2(values, *at, **rules))
    assert_same_bits(turned.get(), gpubatch.affine(VOLUME, TURN, method="spline"))


def test_any_chunks_and_any_limit_give_the_same_bits(monkeypatch):
    expected = gpubatch.affine(VOLUME, TURN, method="spline")
    at = np.random.default_rng(1).uniform(-1, 30, (3, 40))
    points = gpubatch.approx3(VOLUME, *at, method="spline")
    monkeypatch.setattr("gpubatch.operators.affine._CUBE_POINTS", 16**3)
    monkeypatch.setattr("gpubatch.planning.blocks.MIN_CHUNK_BYTES", 1)
    lazy = gpubatch.affine(da.from_array(VOLUME, 7), TURN, method="spline")
    assert lazy.npartitions > 1
    assert_same_bits(lazy.compute(), expected)
    monkeypatch.setattr("gpubatch.execution.caller_arrays.MOST_COPIED_BYTES", VOLUME.nbytes - 1)
    assert_same_bits(gpubatch.affine(VOLUME, TURN, method="spline"), expected)
    assert_same_bits(gpubatch.approx3(VOLUME, *at, method="spline"), points)


def test_a_lazy_chunk_depends_only_on_the_chunks_in_reach():
    values = da.arange(100.0, chunks=10)
    lazy = gpubatch.approx1(values, [41.5, 47.5], method="spline")
    needed = get_dependencies(dict(lazy.dask), (lazy.name, 0))
    assert {key[1] for key in needed if key[0] == values.name} == {3, 4, 5}
    assert_allclose(lazy, [41.5, 47.5])


def test_a_turned_chunk_leaves_out_the_corners_of_its_box(monkeypatch, rng):
    values, matrix = rng.random((300, 300), np.float32), [[0.7, -0.7, 150], [0.7, 0.7, -60]]
    monkeypatch.setattr("gpubatch.operators.affine._CUBE_POINTS", 128**2)
    monkeypatch.setattr("gpubatch.planning.blocks.MIN_CHUNK_BYTES", 1)
    lazy = gpubatch.affine(source := da.from_array(values, 7), matrix, method="spline")
    needed = get_dependencies(dict(lazy.dask), (lazy.name, 1, 1))
    needed = np.array([key[1:] for key in needed if key[0] == source.name])
    assert len(needed) < 0.85 * (np.ptp(needed, axis=0) + 1).prod()
    assert_same_bits(lazy.compute(), gpubatch.affine(values, matrix, method="spline"))


def test_a_job_verifies_and_updates_what_is_in_reach(tmp_path):
    source = save(xr.Dataset({"v": (tuple("zyx"), VOLUME)}), tmp_path / "in.zarr", {"x": 4})
    transform = {"axes": list("zyx"), "matrix": np.c_[np.eye(3), [0.3] * 3].tolist()}
    keys = {"transform": transform, "method": "spline", "output": {"chunks": {"x": 4}}}
    gpubatch.run(job := job_for(tmp_path, source, None, **keys))
    assert verifies(job)
    zarr.open_array(f"{source}/v")[..., :4] = 7
    assert gpubatch.run(job, update=True)["chunks"] == {"total": 13, "computed": 4, "reused": 9}
    assert_same_bits(load(job["output"]["path"]).v.values, gpubatch.open(job).v.values)
    zarr.open_array(f"{job['output']['path']}/v")[0, 0, 0] += 1e-2
    assert not verifies(job)


@pytest.mark.parametrize("source", [samples.graticule, samples.tripolar, samples.rotated])
def test_a_grid(tmp_path, source):
    errors, path = {}, save(source(), tmp_path / "in.zarr")
    for method in ("linear", "spline"):
        job = job_for(tmp_path, path, None, grid={"to": {"resolution": 3}}, method=method)
        errors[method] = samples.error_of(
            load(gpubatch.run(job, overwrite=True)["output"])
        ).median()
    assert errors["spline"] < errors["linear"] / 2
    assert verifies(job)


def test_angles_take_cubic_unless_they_are_named():
    wind = line([340, 350, 0, 10, 20], standard_name="wind_from_direction", units="degree")
    assert_allclose(gpubatch.interp(wind, {"x": [1.5]}, method="spline").v, 355)
    with pytest.raises(JobRefusedError, match="spline cannot take angles"):
        gpubatch.interp(wind, {"x": [1.5]}, method={"v": "spline"})
