"""However a job is stored, cut and limited, it reads little and gives the same bits."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpubatch
from gpubatch.backends.registry import open_backend
from gpubatch.cf.contents import resolve_contents
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.loading import load_job
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.execution.plan import plan_fields
from gpubatch.io.objects import Files
from gpubatch.planning import blocks
from gpubatch.planning.workload import Limits
from tests.helpers import (
    assert_same_bits,
    assert_to_rounding,
    interpolated,
    job_for,
    load,
    save,
    write_job,
)

SHAPE = {"t": 3, "y": 17, "b": 2, "x": 24}
POSITION_DIMS = {
    "grid": (("j",), ("i",)),
    "warp": (("j", "i"), ("j", "i")),
    "stations": (("i",), ("i",)),
    "own": (("t", "j", "i"), ("i", "b")),
    "one each": (("t",), ("t", "b")),
}


def by_blocks(variables, job, window_nodes, device):
    """The output and the counts of missing values, with no cluster."""
    fields = resolve_contents(job, Dataset(variables), None, ["u", "v"]).fields
    (plan,) = plan_fields(fields, job.output, Limits(2**30), 1000)
    window = window_nodes * plan.work.members(plan.slab) * plan.work.itemsize
    plan = replace(plan, window=window, block=plan.slab)
    evaluator, context = SlabEvaluator.of(plan), device.new_context()
    out, missing = np.full((2, *plan.field.shape), 7, np.float32), 0
    for index in plan.indices():
        out[:, *plan.region(index)], counts, _ = evaluator.evaluate(plan.region(index), context)
        missing += np.array(counts).reshape(2, -1, 3).sum(1)
    return out, missing


def check_any_cut(data, device):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    kind, method = (
        data.draw(st.sampled_from(list(POSITION_DIMS))),
        data.draw(st.sampled_from(["nearest", "linear", "cubic"])),
    )
    values = rng.random((2, *SHAPE.values()), np.float32)
    values[rng.random(values.shape) < 0.02] = np.nan
    sizes, ordered = SHAPE | {"j": 9, "i": 11}, data.draw(st.booleans())
    arrays = {"u": (tuple(SHAPE), values[0]), "v": (tuple(SHAPE), values[1])}
    for name, dims, span in zip(
        ("py", "px"), POSITION_DIMS[kind], ((-2, 17), (-30, 30)), strict=True
    ):
        drawn = rng.uniform(*span, [sizes[dim] for dim in dims])
        arrays[name] = dims, np.sort(drawn) if ordered else drawn
    period = data.draw(st.sampled_from(["none", 24, 40]))
    axes = {
        "y": {"to": "py", "from": list(range(16, -1, -1))},
        "x": {
            "to": "px",
            "from": ((np.arange(24) + 5) % (24 if period == 24 else 99)).tolist(),
            "period": period,
        },
    }
    job = {"input": {"path": "a"}, "output": {"path": "b"}, "axes": axes, "method": method}

    def run(stored, chunks, window_nodes):
        variables = {
            name: Variable(
                name,
                dims,
                zarr.create_array({}, data=x, chunks=[stored.get(d, sizes[d]) for d in dims]),
            )
            for name, (dims, x) in arrays.items()
        }
        return by_blocks(
            variables,
            load_job(job | {"output": {"path": "b", "chunks": chunks}}),
            window_nodes,
            device,
        )

    whole, counts = run({}, {}, 10**6)
    dims = {"t", "b", *POSITION_DIMS[kind][0], *POSITION_DIMS[kind][1]}
    stored = {dim: data.draw(st.integers(-(-size // 4), size)) for dim, size in SHAPE.items()}
    chunks = {dim: data.draw(st.integers(-(-sizes[dim] // 2), sizes[dim])) for dim in sorted(dims)}
    cut, cut_counts = run(stored, chunks, data.draw(st.sampled_from([16, 100, 10**6])))
    assert_same_bits(cut, whole)
    np.testing.assert_array_equal(cut_counts, counts)
    assert counts.sum() == np.isnan(whole).sum()


@pytest.mark.slow
@settings(max_examples=60)
@given(st.data())
def test_any_cut_gives_the_same_bits(data):
    check_any_cut(data, open_backend("cpu"))


@pytest.mark.slow
@settings(max_examples=12)
@given(data=st.data())
def test_any_cut_gives_the_same_bits_on_a_gpu(gpu, data):
    check_any_cut(data, open_backend(gpu))


@pytest.mark.slow
def test_memory_limits_and_worker_counts_give_the_same_bits(tmp_path, rng):
    image, positions = rng.random((2, 300, 300), np.float32), rng.uniform(0, 299, (2, 40, 40))
    source = xr.Dataset(
        {
            "v": (("t", "y", "x"), image),
            "py": (("j", "i"), positions[0]),
            "px": (("j", "i"), positions[1]),
        }
    )
    path = save(source, tmp_path / "in.zarr", {"t": 1, "y": 50, "x": 60})
    axes, output = {"y": {"to": "py"}, "x": {"to": "px"}}, {"chunks": {"t": 1, "j": 20}}
    for cluster in ({}, {"memory": "1MB", "threads": 1}, {"workers": 2, "memory": "2MB"}):
        result = interpolated(tmp_path, path, axes, method="cubic", output=output, cluster=cluster)
        assert_same_bits(result.v.values, gpubatch.approx2(image, *positions, method="cubic"))


@pytest.fixture
def chunks_read(monkeypatch):
    keys, read = [], Files.read_into

    def spy(self, key, take):
        keys.extend([key] * key.startswith("v/c/"))
        return read(self, key, take)

    monkeypatch.setattr(Files, "read_into", spy)
    return keys


def test_stations_read_only_the_chunks_that_their_stencils_touch(tmp_path, rng, chunks_read):
    field, (y, x) = rng.random((200, 200)), rng.uniform(0, 199, (2, 10))
    y[0] = 9.5
    source = xr.Dataset({"v": (("y", "x"), field), "py": ("site", y), "px": ("site", x)})
    path = save(source, tmp_path / "in.zarr", {"y": 10, "x": 10})
    summary = gpubatch.run(job_for(tmp_path, path, {"y": {"to": "py"}, "x": {"to": "px"}}))
    touched = {
        f"v/c/{int(a + j) // 10}/{int(b + i) // 10}"
        for a, b in zip(y, x, strict=True)
        for j in (0, 1)
        for i in (0, 1)
    }
    assert sorted(chunks_read) == sorted(touched)
    assert_same_bits(load(summary["output"]).v.values, gpubatch.approx2(field, y, x))


def test_a_block_of_several_slabs(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(blocks, "MIN_SLAB_BYTES", 0)
    monkeypatch.setattr(blocks, "FEWEST_BLOCKS_PER_THREAD", 2)
    values, positions = rng.random((7, 30)), rng.uniform(-2, 31, 11)
    path = save(xr.Dataset({"v": (("t", "x"), values)}), tmp_path / "in.zarr", {"t": 1, "x": 9})
    keys = {"output": {"chunks": {"t": 1, "x": 4}}, "cluster": {"threads": 1}}
    summary = gpubatch.run(job_for(tmp_path, path, {"x": {"to": positions.tolist()}}, **keys))
    expected = gpubatch.approx1(values, positions)
    assert_same_bits(load(summary["output"]).v.values, expected)
    assert (summary["variables"]["v"]["slab"], summary["variables"]["v"]["block"]) == (
        [1, 4],
        [4, 11],
    )
    assert summary["workers"]["0"]["kernel"]["count"] == summary["blocks"]["total"] == 2
    assert summary["missing"]["v"]["off_grid"] == np.isnan(expected).sum()


@pytest.mark.slow
def test_a_periodic_axis_reads_its_chunk_once(tmp_path, rng, chunks_read):
    source = xr.Dataset({"v": (("t", "x"), rng.random((2, 12)))})
    gpubatch.run(
        job_for(tmp_path, source, {"x": {"to": [11.5, 0.5], "period": 12}}, method="cubic")
    )
    assert chunks_read == ["v/c/0/0"]


def test_a_field_in_small_chunks_equals_the_unchunked_one(tmp_path, rng):
    field, positions = rng.random((200, 200)), np.linspace(0, 199, 333)
    path = save(xr.Dataset({"v": (("y", "x"), field)}), tmp_path / "in.zarr", {"y": 10, "x": 10})
    axes = {dim: {"to": positions.tolist()} for dim in "yx"}
    summary = gpubatch.run(job_for(tmp_path, path, axes, output={"chunks": {"y": 100, "x": 100}}))
    assert summary["blocks"]["total"] <= 16
    assert_same_bits(
        load(summary["output"]).v.values, gpubatch.approx2(field, *np.ix_(positions, positions))
    )


def test_every_value_of_a_sharded_output_is_right(tmp_path, rng):
    values = rng.random((64, 50), np.float32)
    path = save(xr.Dataset({"v": (("t", "x"), values)}), tmp_path / "in.zarr", {"t": 1})
    output = {"chunks": {"t": 1}, "shards": {"t": 24}}
    result = interpolated(
        tmp_path, path, {"x": {"to": [0.5, 7]}}, output=output, cluster={"threads": 8}
    )
    assert zarr.open_array(tmp_path / "out.zarr/v").shards == (24, 2)
    assert_to_rounding(result.v.values, gpubatch.approx1(values, [0.5, 7]))


# Not getrusage, whose peak a new process inherits from the one that started it.
PEAK = """
import sys
import gpubatch
gpubatch.run(sys.argv[1])
print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read in Linux's units")
def test_the_peak_is_under_the_projection_with_a_member_larger_than_memory(tmp_path, rng):
    tile, side = rng.random((1000, 1000), np.float32), 18000  # 1.3 GB
    image = zarr.create_array(
        tmp_path / "in.zarr", shape=(side, side), chunks=tile.shape, dtype="f4", compressors=None
    )
    image[:1000, :1000] = tile
    for j, i in list(np.ndindex(18, 18))[1:]:
        (link := tmp_path / f"in.zarr/c/{j}/{i}").parent.mkdir(exist_ok=True)
        link.hardlink_to(tmp_path / "in.zarr/c/0/0")
    axes = {k: {"to": {"start": 0.5, "stop": side - 1, "step": 3}} for k in "01"}
    job = write_job(
        tmp_path,
        job_for(tmp_path, tmp_path / "in.zarr", axes, cluster={"memory": "700MiB", "threads": 2}),
    )
    planned = json.loads(
        subprocess.check_output([sys.executable, "-m", "gpubatch", "plan", job, "--json"])
    )
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, job]))
    assert (
        0.5 * planned["memory"]["projected"] < peak < planned["memory"]["projected"] <= 700 * 2**20
    )
    assert zarr.open_array(tmp_path / "out.zarr/values")[-1, -1] == pytest.approx(
        tile[997:999, 997:999].mean()
    )
