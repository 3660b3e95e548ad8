"""Whole jobs, through `gpubatch.run`."""

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy import nan
from numpy.testing import assert_array_equal

import gpubatch
from gpubatch import reference
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.formulas.methods import METHODS
from tests.helpers import (
    assert_same_bits,
    assert_to_rounding,
    climate,
    interpolated,
    job_for,
    load,
    save,
)


def series(values, nodes=None, **attrs):
    coordinates = {} if nodes is None else {"x": nodes}
    return xr.Dataset({"v": ("x", np.asarray(values), attrs)}, coordinates)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_regrid_matches_xarray_and_keeps_its_labels(tmp_path, zarr_format):
    source = climate()
    path = save(source, tmp_path / "in.zarr", zarr_format=zarr_format)
    summary = gpubatch.run(job_for(tmp_path, path))
    result = load(summary["output"])
    expected = source.t.interp(lat=np.arange(2.0, 59, 4), lon=[47.5, 12, 30])
    xr.testing.assert_allclose(result.t, expected, rtol=0, atol=1e-6)
    assert result.t.dtype == np.float32
    assert (result.t.attrs, result.lat.attrs) == ({"units": "K"}, {"units": "degrees_north"})
    assert (result.title, result.crs.attrs) == ("weather", source.crs.attrs)
    assert list(summary["left_out"]) == ["lat_bnds"]


def test_the_summary_counts_each_block_once(tmp_path):
    job = job_for(tmp_path, climate(), output={"chunks": {"time": 1}}, cluster={"threads": 3})
    summary = gpubatch.run(job)
    assert (summary["device"], list(summary["workers"])) == ("cpu", ["0"])
    assert summary["blocks"] == {"total": 3, "computed": 3, "reused": 0}
    for stage in ("read", "kernel", "write"):
        times = summary["workers"]["0"][stage]
        assert times["count"] == 3
        assert 0 < times["min"] <= times["mean"] <= times["max"]
    assert summary["workers"]["0"]["read"]["bytes"] == climate().t.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_the_result_is_bit_identical_however_the_job_is_cut(tmp_path, rng, method):
    values = rng.random((5, 9, 11, 20), np.float32)
    values[2, 4, 4, 7] = nan
    source = xr.Dataset({"v": (("a", "y", "x", "b"), values)})
    axes = {
        "y": {"to": {"start": 0, "stop": 9, "num": 12}},
        "x": {"to": {"start": 0, "stop": 10, "num": 19}},
    }
    results = []
    for number, (stored, chunks, threads) in enumerate(
        [
            ({}, {}, 1),
            ({"a": 2, "y": 4}, {"a": 3, "b": 9}, 4),
            ({"b": 3}, {"a": 2, "b": 1, "x": 5}, 60),
        ]
    ):
        path = save(source, tmp_path / f"{number}.zarr", stored)
        keys = {"output": {"chunks": chunks}, "cluster": {"threads": threads}}
        results.append(interpolated(tmp_path, path, axes, method=method, **keys).v.values)
    assert np.isfinite(results[0]).mean() > 0.5
    for result in results[1:]:
        assert_same_bits(result, results[0])


def test_each_variable_has_its_method_and_labels_are_not_blended(tmp_path, rng):
    values, positions = rng.random(9), np.array([0.2, 3.5, 7.9])
    names = [name for name, x in METHODS.items() if not x.needs_even]  # those compile slowly
    source = xr.Dataset(dict.fromkeys(names, ("x", values)))
    source["mask"] = ("x", values > 0.5)
    source["kind"] = ("x", 2**62 + np.arange(9), {"flag_values": [1]})
    source["signal"] = ("x", np.complex64(values * (1 + 2j)))
    methods = {method: method for method in names}
    result = interpolated(tmp_path, source, {"x": {"to": positions.tolist()}}, method=methods)
    for method in names:
        expected = reference.interpolate(values, [positions], [0], method=method)
        assert_to_rounding(result[method].values, expected)
    assert_same_bits(result["mask"].values, source["mask"].values[[0, 4, 8]])
    assert_same_bits(result["kind"].values, source["kind"].values[[0, 4, 8]])
    assert_to_rounding(result.signal.values, result.linear.values * (1 + 2j))


def test_the_rules_hold_in_a_job(tmp_path):
    source = series(np.float32([4, 3, nan, 1]), np.float32([1.0, 0.7, 0.4, 0.1]))
    result = interpolated(tmp_path, source, {"x": {"to": [0.1, 0.7, 0.85, 0.25, 2]}}, off_grid=-1)
    assert_to_rounding(result.v.values, np.array([1, 3, 3.5, nan, -1]))


@pytest.mark.parametrize(
    "nodes",
    [[0, 10, 20], {"start": 0, "step": 10}, "depth", {"path": "in.zarr", "variable": "depth"}],
)
def test_ways_to_give_nodes(tmp_path, monkeypatch, nodes):
    monkeypatch.chdir(tmp_path)
    source = series([1.0, 2, 4], [7, 8, 9]).assign(depth=("x", [0.0, 10, 20]))
    result = interpolated(tmp_path, source, {"x": {"from": nodes, "to": [15]}})
    assert (result.v.values.tolist(), result.x.values.tolist()) == ([3], [15])


def test_stations_from_another_store(tmp_path):
    source = climate()
    stations = xr.Dataset(
        {"la": ("site", [12.0, 55]), "lo": ("site", [44.0, 11])}, {"site": ["Aden", "Kiel"]}
    )
    path = save(stations, tmp_path / "sites.zarr")
    axes = {dim: {"to": {"path": path, "variable": dim[:2]}} for dim in ("lat", "lon")}
    result = interpolated(tmp_path, source, axes)
    assert result.t.dims == ("time", "site")
    assert set(result.t.coords) == {"time", "site", "la", "lo"}
    assert result.site.values.tolist() == ["Aden", "Kiel"]
    assert_to_rounding(result.t.values, source.t.interp(lat=stations.la, lon=stations.lo).values)


def test_a_warp_with_positions_that_vary_over_part_of_the_batch(tmp_path, rng):
    images = rng.random((5, 2, 8, 9), np.float32)
    rows, columns = rng.uniform(-1, 8, (6, 5, 7)), rng.uniform(0, 8, (7, 6))
    source = xr.Dataset(
        {
            "image": (("frame", "band", "y", "x"), images),
            "rows": (("v", "frame", "u"), rows),
            "columns": (("u", "v"), columns),
        }
    )
    keys = {"output": {"chunks": {"frame": 2}}, "cluster": {"threads": 3}}
    result = interpolated(tmp_path, source, {"y": {"to": "rows"}, "x": {"to": "columns"}}, **keys)
    assert result.image.dims == ("frame", "band", "v", "u")
    assert set(result.coords) == {"columns"}
    positions = [rows.transpose(1, 0, 2)[:, None], columns.T]
    assert_to_rounding(result.image.values, reference.interpolate(images, positions, (2, 3)))


def test_lone_arrays_with_numbered_axes(tmp_path, rng):
    signals, positions = rng.random((6, 30)), rng.uniform(0, 29, (6, 11))
    zarr.create_array(tmp_path / "in.zarr", data=signals.astype(">f8"), zarr_format=2, order="F")
    zarr.create_array(tmp_path / "to.zarr", data=positions)
    result = interpolated(
        tmp_path, tmp_path / "in.zarr", {-1: {"to": {"path": tmp_path / "to.zarr"}}}
    )
    assert_to_rounding(result["values"].values, reference.interpolate(signals, [positions], [1]))


def test_an_empty_batch(tmp_path):
    assert interpolated(tmp_path, climate(times=0)).t.shape == (0, 15, 3)


@pytest.mark.parametrize(
    ("compressor", "codecs"), [("lz4", ["blosc"]), ("zstd", ["zstd"]), ("none", [])]
)
def test_compressor_and_chunks(tmp_path, compressor, codecs):
    interpolated(tmp_path, climate(), output={"compressor": compressor, "chunks": {"time": 4}})
    array = zarr.open_array(tmp_path / "out.zarr" / "t")
    assert [codec.to_dict()["name"] for codec in array.compressors] == codecs
    assert (array.chunks, array.metadata.zarr_format) == ((4, 15, 3), 3)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_and_fill_values_are_decoded(tmp_path, zarr_format):
    source = series([10, nan, 30, 50.0])
    source["w"], source["n"] = source.v.copy(), source.v.copy()
    source.v.encoding = {"dtype": "i2", "scale_factor": -0.5, "add_offset": 2, "_FillValue": -32768}
    source.w.encoding = {"dtype": "f4", "_FillValue": 1e20}
    source.n.encoding = {"dtype": "i2", "_FillValue": -1}
    path = save(source, tmp_path / "in.zarr", zarr_format=zarr_format)
    result = interpolated(tmp_path, path, {"x": {"to": [0, 0.6, 2.5, 9]}}, method={"n": "nearest"})
    for name in "vw":
        assert_same_bits(result[name].values, np.float32([10, nan, 40, nan]))
    assert_array_equal(result.n, [10, nan, 50, nan])
    assert result.n.encoding["dtype"] == np.int16


def v2_with_default_fill(path, values):
    attributes = {"_ARRAY_DIMENSIONS": ["x"]}
    group = zarr.create_group(path, zarr_format=2)
    group.create_array("v", data=values, fill_value=0, attributes=attributes)
    return path


def test_zero_is_data_in_v2_floats(tmp_path):
    path = v2_with_default_fill(tmp_path / "in.zarr", np.array([0.0, 1, 0, 2]))
    assert_array_equal(interpolated(tmp_path, path, {"x": {"to": [0, 2.5]}}).v, [0, 1])


def test_zero_is_ambiguous_in_v2_integers(tmp_path):
    path, axes = v2_with_default_fill(tmp_path / "in.zarr", np.array([0, 2])), {"x": {"to": [0.5]}}
    with pytest.raises(JobRefusedError, match=r"input\.missing_value"):
        interpolated(tmp_path, path, axes)
    assert_array_equal(interpolated(tmp_path, path, axes, input={"missing_value": "none"}).v, [1])
    assert_array_equal(interpolated(tmp_path, path, axes, input={"missing_value": 0}).v, [nan])


def test_integers_off_the_grid_fail_and_say_what_to_set(tmp_path):
    with pytest.raises(JobFailedError, match="set off_grid"):
        interpolated(tmp_path, series([1, 2]), {"x": {"to": [0, 5]}}, method="nearest")


def test_a_corrupt_chunk_is_named_and_nothing_is_left_behind(tmp_path):
    job = job_for(tmp_path, climate())
    (tmp_path / "in.zarr/t/c/0/0/0").write_bytes(b"torn")
    with pytest.raises(JobFailedError, match=r"could not read t\[0:6, 0:7, 0:9\]"):
        gpubatch.run(job)
    assert [path.name for path in tmp_path.iterdir()] == ["in.zarr"]
