"""However a conservative job is stored and cut, it reads little and gives the same bits."""

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpubatch
from gpubatch import reference
from gpubatch.backends.registry import open_backend
from gpubatch.cf.contents import resolve_contents
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.loading import load_job
from gpubatch.execution.plan import workload_of
from gpubatch.operators.windows import Window
from tests.execution.test_any_cut import by_blocks
from tests.helpers import assert_same_bits, assert_to_rounding, interpolated, save

pytestmark = pytest.mark.slow

SHAPE = {"t": 3, "y": 17, "x": 24, "b": 9}


def job_of(axes, chunks, **keys):
    output = {"path": "b", "chunks": chunks}
    return load_job(
        {"input": {"path": "a"}, "output": output, "axes": axes, "method": "conservative", **keys}
    )


def stored_as(values, chunks):
    return {
        name: Variable(name, tuple(SHAPE), zarr.create_array({}, data=x, chunks=chunks))
        for name, x in zip("uv", values, strict=True)
    }


def check_any_cut(data, device):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    values = rng.random((2, *SHAPE.values()), np.float32)
    values[rng.random(values.shape) < 0.02] = np.nan
    period = data.draw(st.sampled_from([None, 24, 40]))
    nodes = [np.arange(16, -1, -1), (np.arange(24) + 5) % (24 if period == 24 else 99)]
    y, x = (
        np.sort(rng.uniform(*span, rng.integers(2, 14)))[:: rng.choice([1, -1])]
        for span in ((-6, 20), (-8, 15))
    )
    axes = {
        "y": {"to": y.tolist(), "from": nodes[0].tolist()},
        "x": {"to": x.tolist(), "from": nodes[1].tolist(), "period": period or "none"},
    }
    rules = {
        "missing": data.draw(st.sampled_from(["propagate", "skip"])),
        "off_grid": data.draw(st.sampled_from([np.nan, "clamp"])),
    }
    whole = stored_as(values, tuple(SHAPE.values()))
    expected, counts = by_blocks(whole, job_of(axes, {}, **rules), 10**6, device)
    truth = reference.interpolate(
        values, np.ix_(y, x), (2, 3), nodes, "conservative", period=(None, period), **rules
    )
    assert_to_rounding(expected, truth)
    assert counts.sum() == np.isnan(expected).sum()

    stored, chunks = ({x: data.draw(st.integers(1, n)) for x, n in SHAPE.items()} for _ in range(2))
    stored = [max(size, 3) for size in stored.values()]
    chunks = {dim: max(size, 3) for dim, size in chunks.items()}
    window = data.draw(st.sampled_from([30, 120, 10**6]))
    cut = by_blocks(stored_as(values, stored), job_of(axes, chunks, **rules), window, device)
    assert_same_bits(cut[0], expected)
    np.testing.assert_array_equal(cut[1], counts)


@settings(max_examples=25)
@given(st.data())
def test_any_cut_gives_the_same_bits(data):
    check_any_cut(data, open_backend("cpu"))


@settings(max_examples=6)
@given(data=st.data())
def test_any_cut_gives_the_same_bits_on_a_gpu(gpu, data):
    check_any_cut(data, open_backend(gpu))


@pytest.fixture
def windows(monkeypatch):
    seen, fill = [], Window.fill
    monkeypatch.setattr(Window, "fill", lambda self, *rest: seen.append(self) or fill(self, *rest))
    return seen


def test_a_block_reads_only_the_cells_under_it(rng, windows):
    variables = stored_as(rng.random((2, *SHAPE.values()), np.float32), (3, 4, 4, 9))
    axes = {"y": {"to": [4.5, 6.5]}, "x": {"to": [-1.5, 0.5], "period": 24}}
    by_blocks(variables, job_of(axes, {"t": 3, "b": 9}), 10**6, open_backend("cpu"))
    assert [x.shape for x in windows] == [(4, 4)]
    read = {(y.stored.start, x.stored.start, x.stored.stop) for y, x in windows[0].reads}
    assert read == {(4, 22, 24), (4, 0, 2)}


def test_windows_stay_within_their_limit_and_the_plan_allows_for_a_whole_cell(rng, windows):
    variables = stored_as(rng.random((2, *SHAPE.values()), np.float32), (3, 4, 4, 9))
    job = job_of({"y": {"to": [2, 7, 12]}, "x": {"to": [2.5, 8.5, 14.5]}}, dict(SHAPE))
    by_blocks(variables, job, 60, open_backend("cpu"))
    assert max(np.prod(x.shape) for x in windows) <= 60
    field = resolve_contents(job, Dataset(variables), None).fields[0]
    assert workload_of(field).stencil_bytes == 4 * 5 * 6


def test_memory_limits_and_worker_counts_give_the_same_bits(tmp_path, rng):
    """`pchip` too, which is cut as `cubic` is."""
    values = ("t", "x"), rng.random((40, 50_000), np.float32)
    source = xr.Dataset({"u": values, "v": values})
    axes = {"x": {"to": {"start": -100, "stop": 49_000, "num": 700}, "period": 50_000}}
    methods = {"u": "conservative", "v": "pchip"}
    expected = gpubatch.interp(source, axes, method=methods)
    path = save(source, tmp_path / "in.zarr", {"t": 15, "x": 9000})
    for cluster in ({"workers": 2, "threads": 1}, {"workers": 1, "threads": 1, "memory": "24MiB"}):
        output = {"chunks": {"t": 15, "x": 400}}
        result = interpolated(tmp_path, path, axes, method=methods, cluster=cluster, output=output)
        for name in methods:
            assert_same_bits(result[name].values, expected[name].values)
