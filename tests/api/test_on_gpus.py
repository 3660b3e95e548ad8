"""Data that is on a GPU stays there, and `device` takes NumPy's to one and back."""

import json
import subprocess
import sys

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.api import eager
from gpubatch.backends.gpu.gpu_kernel import GpuKernel
from gpubatch.errors import JobRefusedError, OffGridError
from gpubatch.execution import caller_arrays
from tests.api.test_lazy import never
from tests.grids import samples
from tests.helpers import REGRID, assert_same_bits, climate
from tests.standin.arrays import DeviceArray

pytestmark = pytest.mark.slow


@pytest.fixture
def downloads(monkeypatch):
    """The sizes of what has been copied to the host. Only the stand-in can tell."""
    sizes, get = [], DeviceArray.get
    monkeypatch.setattr(DeviceArray, "get", lambda x, **how: sizes.append(x.size) or get(x, **how))
    return sizes


@pytest.fixture
def launched(monkeypatch):
    outputs, launch = [], GpuKernel.launch
    monkeypatch.setattr(GpuKernel, "launch", lambda *x: outputs.append(x[1].out.size) or launch(*x))
    return outputs


def chunked(cupy, array, chunks):
    return da.from_array(array, chunks).map_blocks(cupy.asarray, meta=cupy.asarray(array[:0]))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["regrid", "period", "own", "cupy positions", "columns", "cells"])
def test_dask_arrays_of_cupy_chunks(cupy, rng, downloads, kind):
    values, own = rng.random((4, 9, 12), np.float32), rng.uniform(-1, 9, (4, 5, 12)).astype("f4")
    nodes, (y, x) = np.cumsum(values + 0.1, 1), np.ix_(np.linspace(0, 3, 5), np.linspace(-1, 13, 7))
    call = {
        "regrid": lambda put: gpubatch.approx2(put(values), y, x, method="cubic"),
        "period": lambda put: gpubatch.approx2(put(values), y, x, period=(None, 12)),
        "own": lambda put: gpubatch.approx1(put(values), put(own), axis=1),
        "cupy positions": lambda put: gpubatch.approx2(put(values), dask.compute(put(y))[0], x),
        "columns": lambda put: gpubatch.approx1(put(values), [1, 2], axis=1, nodes=put(nodes)),
        "cells": lambda put: gpubatch.approx2(put(values), y, x, method="conservative"),
    }[kind]
    lazy = call(lambda array: chunked(cupy, array, 3))
    assert isinstance(lazy._meta, cupy.ndarray)
    result = lazy.compute()
    assert sum(downloads) == (y.size if kind == "cupy positions" and downloads else 0)
    assert result.get().tobytes() == call(np.asarray).tobytes()


def hybrid_levels():
    data, level = climate(4), np.linspace(0.2, 1, 5)
    terms = {"standard_name": "atmosphere_sigma_coordinate", "formula_terms": "sigma: lev ps: ps"}
    packed = (
        (1000 * data.t).astype("i2").assign_attrs(scale_factor=0.5, valid_range=np.int16([0, 900]))
    )
    return data.assign_coords(lev=("lev", level, terms)).assign(
        u=(("time", "lev", "lat", "lon"), data.t.values[:, None] * level[:, None, None]),
        ps=(data.t.dims, 900 + 100 * data.t.values),
        packed=packed,
        land=(("lat", "lon"), (data.t.values[0] > 0.5).astype("u1")),
    )


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:the valid range", "ignore:interp left out")
@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("names", [["t", "packed", "land"], ["u"]])
def test_xarray_objects_that_hold_cupy(cupy, downloads, is_lazy, names):
    data, axes = hybrid_levels(), {"lat": [5, 33, 70], "lon": [12, 47.5]}
    if "u" in names:
        data, axes = data[["u", "ps"]], {"lev": {"from": "lev", "to": [300, 500]}, **axes}
    held = data.copy()
    for name in {*names, "ps"}:
        held[name].data = (
            chunked(cupy, data[name].values, 3) if is_lazy else cupy.asarray(data[name].values)
        )
    with dask.config.set(scheduler=never):
        result = gpubatch.interp(held, axes)
    expected = gpubatch.interp(data.chunk(3) if is_lazy else data, axes)
    computed = dask.compute(*(result[name].data for name in names))
    if is_lazy:
        assert max(downloads, default=0) <= 1  # whether a valid range has masked anything
    for name, array in zip(names, computed, strict=True):
        assert isinstance(array, cupy.ndarray)
        assert_same_bits(array.get(), expected[name].values)
        assert result[name].attrs.keys() == expected[name].attrs.keys()
    xr.testing.assert_identical(result.coords.to_dataset(), expected.coords.to_dataset())


@pytest.mark.gpu
def test_positions_in_cupy_become_coordinates(cupy, rng):
    data, at = climate(2).t, xr.DataArray(rng.uniform(10, 50, (3, 2)), dims=("y", "x"))
    on_gpu = at.copy(data=cupy.asarray(at.values))
    axes = {"lat": on_gpu, "lon": on_gpu, "time": data.time.values[:1]}
    result = gpubatch.interp(data.copy(data=cupy.asarray(data.values)), axes)
    expected = gpubatch.interp(data, axes | {"lat": at, "lon": at})
    assert_same_bits(result.data.get(), expected.values)
    assert_same_bits(result.lat.data.get(), at.values)
    line = gpubatch.interp(data, {"lat": cupy.asarray(np.array([5.0, 7]))})
    xr.testing.assert_identical(line, gpubatch.interp(data, {"lat": [5.0, 7]}))


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["linear", "conservative"])
def test_a_nest_that_moves_stays_on_the_device_and_its_graph_pickles(cupy, method):
    rows, columns = np.arange(20), np.arange(24) - 30
    frames = [samples.cells_of(samples.polar_place, rows + k, columns, False) for k in (0, 5)]
    data = xr.concat(frames, "Time", coords="all", data_vars="all").f
    keys = {"grid": {"resolution": 2}, "method": method}
    lazy = gpubatch.interp(data.copy(data=chunked(cupy, data.values, (1, -1, -1))), **keys).data
    result = cloudpickle.loads(cloudpickle.dumps(lazy)).compute()
    assert_same_bits(result.get(), gpubatch.interp(data, **keys).values)


@pytest.mark.gpu
def test_rules_hold_on_the_device(cupy):
    values = chunked(cupy, np.ones((4, 6), "f4"), 2)
    with pytest.raises(OffGridError, match=r"dim_1 = 9\b.* is off the grid"):
        gpubatch.approx1(values, [1, 9], off_grid="error").compute()
    assert gpubatch.approx1(values, np.empty(0)).shape == (4, 0)
    for given in (values, values.compute()):
        with pytest.raises(JobRefusedError, match=r"is on cuda.* so device cannot be 'cpu'"):
            gpubatch.approx1(given, [1], device="cpu")


ON_A_USERS_CLUSTER = """
import json, cupy, dask.array as da, numpy as np, gpubatch
from dask_cuda import LocalCUDACluster
from distributed import Client, Security, futures_of

options = dict(host="127.0.0.1", dashboard_address=None, security=Security.temporary())
with LocalCUDACluster(n_workers=1, **options) as cluster, Client(cluster) as client:
    values = da.arange(24.0, chunks=4).reshape(4, 6)
    on_gpu = values.map_blocks(cupy.asarray, meta=cupy.empty((0, 0)))
    result = gpubatch.approx1(on_gpu, [0.5, 4.5]).persist()
    held = client.gather(client.map(lambda x: isinstance(x, cupy.ndarray), futures_of(result)))
    from_numpy = gpubatch.approx1(values, [0.5, 4.5], device="cuda").compute()
    print(json.dumps([all(held), result.compute().get().tolist(), from_numpy.tolist()]))
"""


@pytest.mark.gpu
def test_chunks_stay_on_the_gpus_of_a_users_own_cluster(gpu_environment):
    pytest.importorskip("dask_cuda")
    command = [sys.executable, "-c", ON_A_USERS_CLUSTER]
    printed = subprocess.check_output(command, env=gpu_environment, text=True, timeout=200)
    expected = (6 * np.arange(4)[:, None] + [0.5, 4.5]).tolist()
    assert json.loads(printed) == [True, expected, expected]


@pytest.mark.parametrize(
    "device",
    [
        pytest.param(x, marks=getattr(pytest.mark, y))
        for x, y in (("cuda", "gpu"), ("opencl", "opencl"))
    ],
)
def test_device_takes_numpy_data_there_and_back(request, rng, launched, monkeypatch, device):
    request.getfixturevalue("cupy" if device == "cuda" else "opencl")
    values, at = rng.random((6, 40, 9), np.float32), np.linspace(0, 8, 5)
    expected = gpubatch.approx1(values, at)

    out = np.zeros((6, 40, 10), np.float32)[::-1, :, ::2]
    assert gpubatch.approx1(values, at, out=out, device=device) is out
    assert_same_bits(out, expected)
    assert gpubatch.approx1(np.asfortranarray(values), at, device=device).flags.f_contiguous
    lazy = gpubatch.approx1(da.from_array(values, 4), at, device=device)
    assert sum(launched) == 2 * expected.size
    assert_same_bits(lazy.compute(), expected)
    assert sum(launched) == 3 * expected.size

    for data in (climate(), climate().chunk(time=2)):
        launched.clear()
        result = gpubatch.interp(data, REGRID, device=device).compute()
        xr.testing.assert_identical(result, gpubatch.interp(climate(), REGRID))
        assert sum(launched) == result.t.size

    # A large call goes a part at a time.
    values, at = rng.random((40, 250, 1000), np.float32), np.linspace(0, 999, 5)
    for module in (eager, caller_arrays):
        monkeypatch.setattr(module, "MOST_COPIED_BYTES", 2**25)
    launched.clear()
    assert_same_bits(gpubatch.approx1(values, at, device=device), gpubatch.approx1(values, at))
    assert len(launched) > 1


def test_an_unknown_device_is_refused_before_anything_is_computed():
    with pytest.raises(JobRefusedError, match="Did you mean 'opencl'"):
        gpubatch.approx1(da.zeros(3), [1], device="opengl")
    with pytest.raises(JobRefusedError, match="device cannot be 0"):
        gpubatch.interp(climate(), REGRID, device=0)


def test_arrays_that_a_kernel_must_not_touch_are_refused(standin_cupy):
    cupy, values = standin_cupy, standin_cupy.asarray(np.arange(4, dtype="f4"))
    with cupy.cuda.Device(1):
        elsewhere = cupy.asarray(np.float32([0.5, 1, 2, 3]))
    with pytest.raises(JobRefusedError, match="out is on GPU 1, but values is on GPU 0"):
        gpubatch.approx1(values, values, out=elsewhere)
    assert gpubatch.approx1(values, elsewhere).get().tolist() == [0.5, 1, 2, 3]
    assert gpubatch.approx1(elsewhere, values).device.id == 1

    askew = cupy.asarray(np.zeros(17, np.uint8))[1:].view(np.float32)
    for name in ("values", "pos", "out"):
        with pytest.raises(JobRefusedError, match=f"{name} is not aligned to 4 bytes"):
            gpubatch.approx1(**{"values": values, "pos": values, name: askew})
    with pytest.raises(JobRefusedError, match="'v' is not aligned"):
        gpubatch.interp(xr.DataArray(askew, dims="x", name="v"), {"x": [1]})
