"""However chunks cross, an input is read only a few times, and the result is the same."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpubatch
from gpubatch.arrays.regions import regular_edges
from gpubatch.cluster.session import expected_resources
from gpubatch.config.loading import load_job
from gpubatch.execution import read_limit
from gpubatch.io.inputs.staging import StagedArray
from gpubatch.io.inputs.zarr_chunks import ChunkedArray
from gpubatch.jobs.planning import describe_plan
from gpubatch.planning import blocks, tiles
from tests.helpers import assert_same_bits, job_for, load, save


@settings(max_examples=40)
@given(st.data())
def test_a_staged_copy_reads_as_its_source(tmp_path_factory, data):
    shape = data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
    block, tile = ([data.draw(st.integers(1, n)) for n in shape] for _ in range(2))
    source = np.arange(np.prod(shape), dtype=">i4").reshape(shape)
    folder = tmp_path_factory.mktemp("staged")
    staged = StagedArray("v", source, regular_edges(shape, block), tuple(tile), folder)
    for index in np.ndindex(staged.blocks):
        staged.copy_block(index)
    starts = [data.draw(st.integers(0, n - 1)) for n in shape]
    region = tuple(
        slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, shape, strict=True)
    )
    np.testing.assert_array_equal(staged[region], source[region])


def quarter_turn(rng):
    y, x = np.indices((256, 256), np.float32)
    data = {
        "v": (("y", "x"), rng.random(y.shape)),
        "a": (("Y", "X"), x),
        "b": (("Y", "X"), 255 - y),
    }
    return data, {"y": 4, "Y": 4}, {"y": {"to": "a"}, "x": {"to": "b"}}, {"Y": 4}


def time_series(rng):
    data = {name: (("t", "y", "x"), rng.random((60, 32, 32))) for name in "vw"}
    axes = {"t": {"to": {"start": 0, "stop": 59, "step": 0.75}}}
    return data, {"t": 1}, axes, {"t": 79, "y": 4, "x": 4}


def columns(rng):
    data, chunks, _, output = time_series(rng)
    data["w"] = (data["w"][0], data["w"][1].cumsum(0))
    return data, chunks, {"t": {"from": "w", "to": [5.0, 9.5]}}, output | {"t": 2}


def warp(rng):
    at = np.indices((48,) * 3, np.float32)
    data = {f"p{k}": (("Z", "Y", "X"), at[k] + 2 * np.sin(at[k - 1] / 9)) for k in range(3)}
    data["v"] = (("z", "y", "x"), rng.random((48,) * 3))
    axes = {dim: {"to": f"p{k}"} for k, dim in enumerate("zyx")}
    return data, dict.fromkeys("zyxZYX", 12), axes, dict.fromkeys("ZYX", 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "memory", "threads", "remedy"),
    [
        (quarter_turn, "1500kB", 1, "staged"),
        (quarter_turn, "1GB", 16, "cached"),
        (time_series, "1MB", 2, "staged"),
        (columns, "1MB", 1, "staged"),
        (warp, "2MB", 1, "staged"),
        (warp, "1GB", 64, "cached"),
    ],
)
def test_crossed_chunks(tmp_path, rng, monkeypatch, case, memory, threads, remedy):
    monkeypatch.setattr(read_limit, "NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(tiles, "READ_COST_BYTES", 256)
    variables, chunks, axes, output = case(rng)
    source, decoded, read = (
        save(xr.Dataset(variables), tmp_path / "in.zarr", chunks),
        [],
        ChunkedArray._read_plain,
    )
    cluster = {"memory": memory, "threads": threads}
    job = job_for(tmp_path, source, axes, output={"chunks": output}, cluster=cluster)
    reads = describe_plan(loaded := load_job(job), expected_resources(loaded))["reads"]
    assert "v" in reads[remedy]
    assert reads["bytes"] <= 3 * reads["input_bytes"]

    monkeypatch.setattr(
        ChunkedArray,
        "_read_plain",
        lambda x, key, *rest: decoded.append(key) or read(x, key, *rest),
    )
    result = load(gpubatch.run(job)["output"])
    assert sorted(x for x in decoded if x.startswith("v/")) == sorted(
        {x for x in decoded if x.startswith("v/")}
    )
    assert_same_bits(result.v.values, gpubatch.open(job | {"cluster": {}}).v.values)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["in.zarr", "out.zarr"]


def test_positions_that_every_slab_shares_are_read_once_as_they_are(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(read_limit, "NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(blocks, "MIN_SLAB_BYTES", 0)
    data = xr.Dataset({"v": (("t", "x"), rng.random((20, 9))), "at": ("p", 8 * rng.random(50))})
    path = save(data, tmp_path / "in.zarr", {"t": 1})
    job = load_job(job_for(tmp_path, path, {"x": {"to": "at"}}, output={"chunks": {"t": 1}}))
    reads = describe_plan(job, expected_resources(job))["reads"]
    assert (reads["cached"], reads["staged"]) == ([], [])
    assert reads["bytes"] == data.v.nbytes + 2 * data["at"].nbytes  # it is also copied


def test_slabs_grow_to_what_they_read_before_anything_is_staged(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(read_limit, "NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(blocks, "MIN_SLAB_BYTES", 0)
    data = xr.Dataset({"v": (("t", "x"), rng.random((8, 512)))})
    path = save(data, tmp_path / "in.zarr", {"t": 1, "x": 8})
    axes = {"x": {"to": (np.arange(1024) * 8.25 % 511).tolist()}}  # each 64 sweep the whole axis
    keys = {"output": {"chunks": {"t": 1, "x": 64}}, "cluster": {"workers": 4, "threads": 1}}
    plan = describe_plan(
        job := load_job(job_for(tmp_path, path, axes, **keys)), expected_resources(job)
    )
    assert plan["variables"]["v"]["slab"] == [1, 512]
    assert (plan["reads"]["staged"], plan["reads"]["bytes"]) == ([], 2 * data.v.nbytes)
