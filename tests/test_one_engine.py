"""Every interface gives the same bits, and raises the same errors."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.api import eager
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.execution import caller_arrays
from gpubatch.formulas.methods import METHODS
from tests.api.test_lazy import never
from tests.helpers import REGRID, assert_same_bits, climate, job_for, load

DIMS = ("y", "x", "t")


def through_each(folder, values, positions, **options):
    """A call for each interface, along the first dimensions."""
    approx, count = getattr(gpubatch, f"approx{len(positions)}"), len(positions)
    where = {"axes": (0, 1)} if count > 1 else {"axis": 0}
    grid, data = np.ix_(*positions), xr.Dataset({"v": (DIMS, values)})
    axes = {dim: {"to": x.tolist()} for dim, x in zip(DIMS, positions, strict=False)}
    job = job_for(folder, data, axes, **options)
    return [
        lambda: approx(values, *grid, **where, **options),
        lambda: approx(da.from_array(values, 5), *grid, **where, **options).compute(),
        lambda: gpubatch.interp(data, axes, **options).v.values,
        lambda: gpubatch.interp(data.chunk(y=4), axes, **options).v.values,
        lambda: gpubatch.open(job).v.values,
        lambda: load(gpubatch.run(job)["output"]).v.values,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("method", METHODS)
def test_the_same_bits(tmp_path, rng, method, order):
    values = np.asarray(rng.random((11, 13, 3), np.float32), order=order)
    positions = [np.sort(rng.uniform(-1, 12, 20)) for _ in range(2)][: METHODS[method].max_axes]
    first, *others = (call() for call in through_each(tmp_path, values, positions, method=method))
    assert np.isfinite(first).mean() > 0.5
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.parametrize(
    ("dtype", "options", "kinds"),
    [
        ("f4", {"off_grid": "error"}, (ValueError, JobFailedError)),
        ("u1", {"method": "nearest"}, (ValueError, JobFailedError)),
        ("f4", {"method": "pchip"}, (ValueError, JobRefusedError)),
        ("f4", {"method": "cubic", "missing": "skip"}, (ValueError, JobRefusedError)),
        ("f4", {"off_grid": 1e300}, (ValueError, JobRefusedError)),
    ],
)
def test_the_same_errors(tmp_path, dtype, options, kinds):
    positions, raised = [np.array([0.5, 40]), np.array([1.0, 2])], set()
    for call in through_each(tmp_path, np.ones((6, 6, 2), dtype), positions, **options):
        with pytest.raises(kinds[0]) as error:
            call()
        raised.add(error.type)
    (kind,) = raised
    assert issubclass(kind, kinds[1])


def test_a_wrong_type_is_the_same_error():
    values, at, raised = np.ones(4), np.array([1j]), set()
    for call in (
        lambda: gpubatch.approx1(values, at),
        lambda: gpubatch.approx1(da.from_array(values), at),
        lambda: gpubatch.interp(xr.DataArray(values, dims="x"), {"x": at}),
    ):
        with pytest.raises(TypeError, match="complex128") as error:
            call()
        raised.add(error.type)
    assert len(raised) == 1


@pytest.mark.parametrize("unit", ["ps", "ns", "s", "D", "Y"])
def test_times_of_any_unit(unit):
    nodes, at = np.array([0, 4, 4_000_000], f"m8[{unit}]"), np.array([1, 5_000_000], f"m8[{unit}]")
    values = np.array([0.0, 8, 9])
    labelled = (
        gpubatch.interp(xr.DataArray(values, dims="t"), {"t": {"from": nodes, "to": at}})
        if unit in "ns"
        else None
    )
    for result in (
        gpubatch.approx1(values, at, nodes=nodes),
        gpubatch.approx1(da.from_array(values), da.from_array(at), nodes=nodes),
        gpubatch.approx1(da.from_array(values[None]), at, nodes=da.from_array(nodes[None]))[0],
        *([] if labelled is None else [labelled]),
    ):
        assert_same_bits(np.asarray(result), np.array([2, np.nan]))


@pytest.mark.slow
@pytest.mark.parametrize("output", [{}, {"dtype": "int16"}, {"zarr_format": 2, "dtype": "float16"}])
def test_open_is_lazy_and_returns_what_run_writes(tmp_path, output):
    source = climate().assign(u=climate().t * 2)
    source.t.encoding = {"dtype": "i2", "scale_factor": 1e-3, "_FillValue": -1}
    axes = REGRID | {"lon": {"to": [12, 30, 99]}}
    job = job_for(tmp_path, source, axes, output={"chunks": {"time": 2}, **output})
    with dask.config.set(scheduler=never):
        lazy = gpubatch.open(job)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.zarr"]
    assert isinstance(lazy.t.data, da.Array)
    assert type(lazy.t.data.blocks[-1].compute()) is np.ndarray
    written = load(gpubatch.run(job)["output"])
    xr.testing.assert_identical(lazy.compute(), written)
    assert [x.dtype for x in lazy.values()] == [written[name].dtype for name in lazy]
    xr.testing.assert_identical(lazy.t[3:0:-2, 1, [2, 0]].compute(), written.t[3:0:-2, 1, [2, 0]])


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "period"), [("u1", None), (">u2", None), ("u1", 70000)])
def test_a_point_of_a_huge_memory_map_copies_little(tmp_path, dtype, period):
    image = np.memmap(tmp_path / "image", dtype, "w+", shape=(70000, 70000))  # a sparse file
    image[69000:69002, 5:7] = [[0, 100], [100, 200]]
    axes = {"y": {"to": [69000.5]}, "x": {"to": [5.25], "period": period}}
    for call in (
        lambda: gpubatch.approx2(image, [69000.5], [5.25], period=(None, period)),
        lambda: gpubatch.interp(xr.DataArray(image, dims=("y", "x")), axes).values,
    ):
        call()  # it may compile
        tracemalloc.start()
        assert call().item() == 75
        assert tracemalloc.get_traced_memory()[1] < 2**24
        tracemalloc.stop()


def test_a_copy_in_chunks_has_the_bits_of_a_whole_one(rng, monkeypatch):
    values, y, x = (
        rng.random((3, 40, 50), np.float32),
        rng.uniform(0, 39, (9, 1)),
        rng.uniform(0, 99, 20),
    )
    whole = gpubatch.approx2(values, y, x, period=(None, 50))
    for module in (eager, caller_arrays):
        monkeypatch.setattr(module, "MOST_COPIED_BYTES", 3000)
    out = np.zeros_like(whole)
    assert gpubatch.approx2(values, y, x, period=(None, 50), out=out) is out
    assert_same_bits(out, whole)
