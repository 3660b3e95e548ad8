import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import gpubatch
from tests.helpers import REGRID, assert_same_bits, climate, interpolated, local_client
from tests.kernels.test_against_reference import LAYOUTS, make_case


def never(*arguments, **options):
    raise AssertionError("something was computed")


@pytest.mark.slow
@pytest.mark.parametrize("lazy_positions", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dask_arrays_give_what_numpy_arrays_do(rng, layout, lazy_positions):
    values, positions, where, _ = make_case(rng, layout, np.float32, "uneven", np.float64)
    approx = getattr(gpubatch, f"approx{len(positions)}")

    def chunked(array):
        return da.from_array(array, [-(-size // 3) for size in array.shape])

    with dask.config.set(scheduler=never):
        lazy = approx(
            chunked(values), *(map(chunked, positions) if lazy_positions else positions), **where
        )
    assert isinstance(lazy, da.Array)
    assert lazy.dtype == np.float32
    assert_same_bits(lazy.compute(), approx(values, *positions, **where))


@pytest.mark.slow
def test_lazy_columns(rng):
    values, nodes = rng.random((4, 6, 5)), np.cumsum(rng.random((1, 6, 5)), 1)
    lazy = gpubatch.approx1(da.from_array(values, 2), [1, 2], axis=1, nodes=da.from_array(nodes, 3))
    assert_same_bits(lazy.compute(), gpubatch.approx1(values, [1, 2], axis=1, nodes=nodes))


@pytest.mark.slow
def test_the_graph_grows_with_the_outputs_chunks(rng):
    field, y = da.random.default_rng(0).random((2000, 2000), chunks=200), np.linspace(0, 1999, 3000)
    lazy = gpubatch.approx2(field, y[:, None], y[None])
    assert 1 < lazy.npartitions <= field.npartitions
    assert len(lazy.dask) == field.npartitions + lazy.npartitions + 1
    corner = lazy.blocks[0, 0]
    assert len(corner.dask.cull(set(dask.core.flatten(corner.__dask_keys__())))) < 30
    assert_same_bits(lazy.compute(), gpubatch.approx2(field.compute(), y[:, None], y[None]))


@pytest.mark.slow
def test_interp_is_lazy_and_returns_what_run_writes(tmp_path):
    with dask.config.set(scheduler=never):
        lazy = gpubatch.interp(climate().chunk(time=2, lat=3), REGRID, method="cubic")
    written = interpolated(tmp_path, climate(), method="cubic")
    assert lazy.t.dtype == np.float32
    xr.testing.assert_identical(
        lazy.compute().drop_attrs(deep=False), written.drop_attrs(deep=False)
    )
    assert lazy.attrs == {**climate().attrs, "history": written.history}


@pytest.mark.slow
def test_interp_takes_arrays_for_names():
    source = climate().t
    site = {"site": ["a", "b"]}
    targets = [
        {"lat": np.array([5.0, 55]), "lon": [11.0, 49]},
        {"lat": xr.DataArray([5.0, 55], site), "lon": xr.DataArray([11.0, 49], site)},
        {"lat": source.lat[::2], "time": np.array(["2020-01-02T06"], "M8[ns]")},
        {"lat": [5.0], "lon": [20.0], "time": source.time[1:3]},
    ]
    for target in targets:
        result = gpubatch.interp(source, target)
        assert (result.name, result.attrs) == ("t", {"units": "K"})
        xr.testing.assert_allclose(result, source.interp(target), atol=1e-6)


@pytest.mark.slow
def test_interp_runs_on_a_cluster_of_processes():
    lazy = gpubatch.interp(climate().chunk(time=2), REGRID)
    with local_client(workers=2) as client:
        xr.testing.assert_identical(
            lazy.compute(scheduler=client), gpubatch.interp(climate(), REGRID)
        )


def test_lazy_masks_and_times():
    values = da.from_array(np.ma.masked_equal([1, -999, 3, 5], -999), 2)
    days = np.datetime64("2020-01-01") + np.arange(4)
    at = da.from_array(days[[0, 2]] + np.timedelta64(12, "h"))
    assert_same_bits(gpubatch.approx1(values, at, nodes=days).compute(), np.array([np.nan, 4]))


@pytest.mark.slow
def test_one_point_of_a_vast_memory_map_copies_none_of_it(tmp_path):
    size = 40_000
    vast = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(size, size))
    vast[5:7, 5:7] = [[2, 4], [6, 8]]
    masked = np.ma.MaskedArray(vast, np.broadcast_to(np.arange(size) == 7, vast.shape))
    image = xr.DataArray(vast, dims=("y", "x"))
    degrees = np.arange(size) / 1000
    labels = image.assign_coords(
        y=("y", degrees, {"units": "degrees_north"}), x=("x", degrees, {"units": "degrees_east"})
    )
    calls = [
        (lambda: gpubatch.approx2(vast, [5.5], [5.5]), [5]),
        (lambda: gpubatch.approx2(vast, [5.5], [5.5], period=size), [5]),
        (lambda: gpubatch.approx2(masked, [5.5, 5], [5.5, 6.5]), [5, np.nan]),
        (lambda: gpubatch.interp(image, {"y": [5.5], "x": [5.5]}), [[5]]),
        (lambda: gpubatch.interp(labels, {"y": [0.006, 80], "x": [0.005]}), [[6], [-32768]]),
    ]
    tracemalloc.start()
    try:
        for call, expected in calls:
            np.testing.assert_array_equal(call(), expected)
        assert tracemalloc.get_traced_memory()[1] < vast.nbytes / 10
    finally:
        tracemalloc.stop()


def test_an_empty_result_with_a_long_axis():
    result = gpubatch.approx1(da.zeros((3, 0, 3), chunks=-1), np.linspace(0, 2, 600))
    assert result.compute().shape == (3, 0, 600)
