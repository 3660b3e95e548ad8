"""Steps in one pass equal separate jobs, however they are cut."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
import zarr

import gpubatch
from gpubatch.cf.contents import resolve_contents
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.execution.plan import plan_fields
from gpubatch.jobs.verify import verify_job
from gpubatch.planning.workload import Limits
from tests.helpers import assert_same_bits, climate, job_for, load, save

DIMS = ("t", "z", "y", "x")
LEVELS = {"z": {"from": "p", "to": [2.0, 4.5, 6, 40]}}
GRID = {"y": {"to": [0.5, 3.25, 7, 10.5]}, "x": {"to": [-0.5, 3, 8.75, 2], "period": 14}}
MEANS = {"t": {"to": [1, 4], "method": "conservative"}}


@pytest.fixture
def source(rng):
    values = rng.random((2, 6, 7, 12, 14), np.float32)
    values[rng.random(values.shape) < 0.003] = np.nan
    levels = np.cumsum(rng.uniform(0.8, 1.4, values.shape[1:]), 1).astype(np.float32)
    return xr.Dataset({"u": (DIMS, values[0]), "v": (DIMS, values[1]), "p": (DIMS, levels)})


def separately(data, *steps):
    for axes in steps:
        data = gpubatch.interp(data, axes)
    return data


@pytest.mark.slow
def test_every_interface_equals_separate_jobs(tmp_path, source):
    expected, axes = separately(source, LEVELS, MEANS), MEANS | LEVELS
    for ours, theirs in ((axes, expected), (GRID | LEVELS, separately(source, LEVELS, GRID))):
        for data in (source, source.chunk(t=2, y=5)):
            xr.testing.assert_identical(gpubatch.interp(data, ours).u.compute(), theirs.u)
    job = job_for(tmp_path, save(source, tmp_path / "in.zarr", {"t": 2, "x": 5}), axes)
    summary = gpubatch.run(job)
    assert_same_bits(load(summary["output"]).u.values, expected.u.values)
    assert summary["variables"]["u"]["method"] == "linear then conservative"
    assert sum(summary["missing"]["u"].values()) == np.isnan(expected.u).sum()
    verdict = verify_job(load_job(job), samples=4, seed=0)
    assert verdict["ok"], verdict
    assert verdict["values"]


@pytest.mark.slow
@pytest.mark.parametrize("share", [1, 0.1, 0])
def test_any_cut_gives_the_same_bits_within_its_limit(approx, source, share):
    output = {"path": "b", "chunks": {"t": 4, "z": 3, "y": 3}}
    axes = {"y": GRID["y"], "x": GRID["x"] | {"method": "cubic"}} | LEVELS
    job = load_job({"input": {"path": "a"}, "output": output, "axes": axes})
    stored = {
        x: Variable(x, DIMS, zarr.create_array({}, data=source[x].values, chunks=(3, 7, 6, 7)))
        for x in source
    }
    (plan,) = plan_fields(
        resolve_contents(job, Dataset(stored), None).fields, job.output, Limits(2**30), 99
    )
    least = plan.work.members(plan.slab) * plan.work.stencil_bytes
    plan = replace(plan, window=max(least, share * plan.window), block=plan.slab)
    context = approx.backend.new_context()
    out, evaluator = np.zeros((2, *plan.field.shape), np.float32), SlabEvaluator.of(plan)
    for region in map(plan.region, plan.indices()):
        out[:, *region] = evaluator.evaluate(region, context).values
    expected = separately(source, LEVELS, *({dim: axes[dim]} for dim in "yx"))
    assert_same_bits(out, expected.to_dataarray().values)
    assert sum(x.nbytes for x in context.host._held.values()) <= plan.memory


def test_integers_keep_their_markers_between_steps():
    data = xr.DataArray([[1, -9], [3, 5]], dims=("y", "x"), attrs={"_FillValue": -9})
    axes = {"y": {"to": [0.2, 0.9, 7], "method": "nearest"}, "x": [0, 0.5]}
    np.testing.assert_array_equal(gpubatch.interp(data, axes), [[1, np.nan], [3, 4], [np.nan] * 2])


def test_paired_axes_need_one_method(source):
    at = xr.DataArray([1.0, 2], dims="station")
    with pytest.raises(JobRefusedError, match="both run along 'station'"):
        gpubatch.interp(source, {"y": at, "x": {"to": at, "method": "cubic"}})


@pytest.mark.slow
def test_the_order_of_steps_is_part_of_the_job(tmp_path):
    axes = {"lon": {"to": [12, 31], "method": "pchip"}, "lat": {"to": [5, 33]}}
    job = job_for(tmp_path, climate(), axes)
    gpubatch.run(job)
    with pytest.raises(JobRefusedError, match="order of axes"):
        gpubatch.run(job | {"axes": dict(reversed(axes.items()))})


@pytest.mark.slow
def test_a_fill_below_the_ground_is_not_blended_into_data():
    data = climate()
    data["p"] = data.t * 0 + np.arange(6)[:, None, None]
    axes = {"time": {"from": "p", "to": [2, 9]}, "lat": [5.0]}
    with pytest.raises(JobRefusedError, match="blended into neighbouring columns"):
        gpubatch.interp(data, axes, off_grid=-9999)
