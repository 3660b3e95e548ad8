"""`transform` and `affine`, against SciPy."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.core import get_dependencies
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.transform import Rotation

import gpubatch
from gpubatch.cluster.session import expected_resources
from gpubatch.config.loading import load_job
from gpubatch.errors import GpubatchError, JobRefusedError
from gpubatch.execution import dry_run
from gpubatch.execution.read_limit import ReadLimiter
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.jobs.planning import describe_plan
from gpubatch.jobs.prepare import Prepared
from gpubatch.jobs.verify import verify_job
from tests.helpers import assert_same_bits, job_for, load, save
from tests.io.test_ome_zarr import placed, write_image

pytestmark = pytest.mark.slow
VOLUME = np.random.default_rng(0).random((30, 41, 52))
TURN = Rotation.from_euler("zyx", [20, 35, -50], degrees=True).as_matrix()
TURNED = np.c_[TURN, (np.eye(3) - TURN) @ [14.5, 20, 25.5]]
FLAT = np.array([[0.8, -0.6, 15.1], [0.6, 0.8, -7.3]])


def by_scipy(values, matrix, order=1, **options):
    return ndimage.affine_transform(values, matrix, order=order, cval=np.nan, **options)


def transform_job(folder, source, transform, **keys):
    job = job_for(folder, source, transform=transform, **keys)
    del job["axes"]
    return job


@pytest.mark.parametrize(("method", "order"), [("linear", 1), ("nearest", 0)])
def test_a_turned_volume_is_scipys(method, order):
    found = gpubatch.affine(
        VOLUME, np.r_[TURNED, [[0, 0, 0, 1]]], method=method, shape=(33, 40, 45)
    )
    assert_allclose(found, by_scipy(VOLUME, TURNED, order, output_shape=(33, 40, 45)), atol=1e-12)


def test_every_device(approx):
    found = gpubatch.affine(approx.put(VOLUME[:3]), FLAT, device=approx.device)
    assert_allclose(approx.take(found), [by_scipy(x, FLAT) for x in VOLUME[:3]], atol=1e-12)


def test_every_device_writes_integers(approx):
    image = (VOLUME[:3] * 65535).astype("u2")
    options = {"dtype": "u2", "method": "cubic", "device": approx.device}
    found = approx.take(gpubatch.affine(approx.put(image), FLAT, off_grid=0, **options))
    blended = gpubatch.affine(image, FLAT, off_grid=0, method="cubic")
    assert_same_bits(found, blended.round().clip(0, 65535).astype("u2"))
    with pytest.raises(GpubatchError, match="no missing value"):
        gpubatch.affine(approx.put(image), FLAT, **options)
    with pytest.raises(GpubatchError, match="off_grid is 'error'"):
        gpubatch.affine(approx.put(image), FLAT, off_grid="error", **options)


def test_axes_in_any_order_and_a_matrix_for_each_member():
    matrices = FLAT + np.arange(41)[:, None, None] * np.pi / 1500
    expected = [by_scipy(VOLUME[:, k].T, x).T for k, x in enumerate(matrices)]
    assert_allclose(
        gpubatch.affine(VOLUME, matrices, axes=(2, 0)), np.stack(expected, 1), atol=1e-12
    )


def test_a_fitted_quarter_turn_copies_every_value():
    cos, sin = np.cos(np.pi / 2), np.sin(np.pi / 2)
    found = gpubatch.affine(VOLUME, [[cos, sin], [-sin, cos]], shape="fit")
    assert_same_bits(found, np.rot90(VOLUME, axes=(1, 2)))


@pytest.mark.parametrize("off_grid", [np.nan, "clamp"])
@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_any_chunks_and_any_limit_give_the_same_bits(monkeypatch, method, off_grid):
    positions = (TURNED[:, 3].reshape(3, 1, 1, 1), *np.indices(VOLUME.shape))
    positions = sum(
        (TURN[:, k].reshape(3, 1, 1, 1) * positions[1 + k] for k in range(3)), positions[0]
    )
    expected = gpubatch.approx3(VOLUME, *positions, method=method, off_grid=off_grid)
    monkeypatch.setattr("gpubatch.operators.affine._CUBE_POINTS", 16**3)
    monkeypatch.setattr("gpubatch.planning.blocks.MIN_CHUNK_BYTES", 1)
    lazy = gpubatch.affine(da.from_array(VOLUME, 7), TURNED, method=method, off_grid=off_grid)
    assert_same_bits(lazy.compute(), expected)
    monkeypatch.setattr("gpubatch.execution.caller_arrays.MOST_COPIED_BYTES", 8000)
    swapped = VOLUME.astype(">f8")  # which must be copied, a window at a time
    assert_same_bits(gpubatch.affine(swapped, TURNED, method=method, off_grid=off_grid), expected)


def test_a_lazy_chunk_depends_on_the_chunks_that_it_touches():
    source = da.zeros((1024,) * 3, chunks=32, dtype="f4")
    matrix = np.c_[TURN, (np.eye(3) - TURN) @ np.full(3, 511.5)]
    lazy = gpubatch.affine(source, matrix)
    needed = get_dependencies(dict(lazy.dask), (lazy.name, 4, 4, 4))
    needed = {x[1:] for x in needed if x[0] == source.name}
    positions = TURN @ (512 + np.indices(lazy.chunksize).reshape(3, -1)) + matrix[:, 3:]
    touched = np.zeros(source.numblocks, bool)
    for corner in np.ndindex(2, 2, 2):
        touched[*((positions.T + corner) // 32).astype(int).T] = True
    assert set(map(tuple, np.argwhere(touched).tolist())) <= needed
    assert len(needed) <= 1.05 * touched.sum()


def test_dtype_rounds_and_never_hides_a_gap():
    image = (1000 * VOLUME[0]).astype("u2")
    expected = np.rint(gpubatch.affine(image, FLAT, off_grid=0)).astype("u2")
    out = np.empty_like(image)
    assert gpubatch.affine(image, FLAT, off_grid=0, dtype="u2", out=out) is out
    assert_same_bits(out, expected)
    step = np.array([0, 0, 255, 255, 255], "u1")
    for values in (step, da.from_array(step, 2)):
        found = gpubatch.approx1(values, [1.5, 2.5], method="cubic", dtype="u1")
        assert_same_bits(np.asarray(found), np.array([128, 255], "u1"))
    with pytest.raises(GpubatchError, match="uint16 has no missing value"):
        gpubatch.affine(image, FLAT, dtype="u2")
    with pytest.raises(GpubatchError, match="int8"):
        gpubatch.approx1(step, [3], dtype="i1")


def test_dtype_holds_only_an_overshoot_at_the_limit():
    ramp, step = np.array([100, 250], "u1"), np.array([0, 0, 0, 900, 900, 900], ">u2")
    assert gpubatch.affine(step, [[0.5, 0]], method="cubic", dtype="u2").min() == 0
    with pytest.raises(GpubatchError, match="stored as -1"):
        gpubatch.affine(ramp, [[1, 0.5]], off_grid=-1, dtype="u1")
    with pytest.raises(GpubatchError, match="stored as 400"):
        gpubatch.approx1(ramp, [2], off_grid="extrapolate", dtype="u1")
    with pytest.raises(GpubatchError, match="stored as 350"):
        gpubatch.approx1(np.tile(ramp, 2), [0.5, 2.5], method="sum", dtype="u1")


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[1, 2], [2, 4]], {}, "singular"),
        (np.eye(2), {"axes": (0, 1, 2)}, "3 axes need 3 x 3"),
        (np.ones((4, 4)), {}, "last row"),
        ([[1, 0, 41], [0, 1, 0]], {"off_grid": 0}, "wholly off the grid"),
        ([[1, 0, np.nan], [0, 1, 0]], {}, "missing or infinite"),
        (np.eye(2), {"shape": (3, 4, 5)}, "3 sizes for 2 axes"),
        (np.eye(2), {"method": "conservative"}, "needs cells"),
        (np.tile(FLAT, (7, 1, 1)), {}, "batch dimensions"),
    ],
)
def test_refusals(matrix, options, message):
    with pytest.raises(JobRefusedError, match=message):
        gpubatch.affine(VOLUME, matrix, **options)


def test_drift_is_corrected_verified_and_updated(tmp_path):
    frames = xr.Dataset({"v": (("t", "y", "x"), VOLUME[:4])}, {"x": 5 + 2 * np.arange(52)})
    matrices = np.tile(np.eye(2, 3), (4, 1, 1))
    matrices[:, :, 2] = np.arange(8).reshape(4, 2) * 0.7
    np.save(tmp_path / "m.npy", matrices)
    transform = {"axes": ["y", "x"], "matrix": {"path": str(tmp_path / "m.npy")}}
    source = save(frames, tmp_path / "in.zarr", {"t": 1, "x": 26})
    job = transform_job(tmp_path, source, transform, output={"chunks": {"t": 1, "x": 13}})
    summary = gpubatch.run(job)
    found, expected = load(summary["output"]), np.array([*map(by_scipy, VOLUME, matrices)])
    assert_allclose(found.v, expected, atol=1e-12)
    assert (list(found), found.x.values.tolist()) == (["v"], frames.x.values.tolist())
    assert summary["missing"]["v"]["off_grid"] == np.isnan(expected).sum()
    assert verify_job(load_job(job), samples=3, seed=0)["ok"]
    zarr.open_array(f"{source}/v")[0, :, :26] = 0
    assert gpubatch.run(job, update=True)["chunks"]["computed"] == 2
    matrices[2, 0, 2] = 0
    np.save(tmp_path / "m.npy", matrices)
    gpubatch.run(job, update=True)
    assert_allclose(load(summary["output"]).v[2], by_scipy(VOLUME[2], matrices[2]), atol=1e-12)


@pytest.mark.parametrize("coarse", [(4, 6), (41, 52)])
def test_a_displacement_is_added_corner_on_corner(tmp_path, rng, coarse):
    np.save(tmp_path / "d.npy", moves := rng.normal(0, 3, (*coarse, 2)))
    data = xr.Dataset({"v": (("t", "y", "x"), VOLUME[:2])})
    transform = {"axes": ["y", "x"], "matrix": FLAT.tolist()}
    job = transform_job(
        tmp_path,
        save(data, tmp_path / "in.zarr", {"y": 9, "x": 9}),
        transform | {"displacement": {"path": str(tmp_path / "d.npy")}},
        output={"chunks": {"y": 10, "x": 15}},
    )
    zoom = (41 / coarse[0], 52 / coarse[1], 1)
    at = np.indices((41, 52)).transpose(1, 2, 0) @ FLAT[:, :2].T + FLAT[:, 2]
    at = (at + ndimage.zoom(moves, zoom, order=1, mode="nearest")).transpose(2, 0, 1)
    expected = [ndimage.map_coordinates(x, at, order=1, cval=np.nan) for x in VOLUME[:2]]
    assert_allclose(found := load(gpubatch.run(job)["output"]).v.values, expected, atol=1e-12)
    assert verify_job(load_job(job), samples=3, seed=0)["ok"]
    for each in (moves, da.from_array(moves, 3)):
        called = gpubatch.interp(data, transform=transform | {"displacement": each})
        assert_same_bits(called.v.values, found)


def test_a_deskewed_image_has_the_spacing_of_its_pixels(tmp_path):
    matrix = [[1, 0, 0], [0, 0.5, 0], [-3, 0, 1]]
    transform = {"axes": [*"zyx"], "matrix": matrix, "shape": "fit"}
    job = transform_job(tmp_path, write_image(tmp_path), transform, output={"levels": 2})
    out = zarr.open_group(gpubatch.run(job)["output"], mode="r")
    dataset = out.attrs["ome"]["multiscales"][0]["datasets"][0]
    assert dataset["coordinateTransformations"] == placed([1, 2.5, 0.25, 0.5], [0, 0, 0, 0])
    source = zarr.open_array(tmp_path / "in.zarr/s0/image")[:, 2]
    assert_array_equal(out["values"][:, 2, ::2], np.pad(source, [(0, 0), (0, 0), (6, 0)]))
    assert verify_job(load_job(job), samples=1, seed=0)["ok"]


def test_a_map_keeps_its_mapping_only_while_it_is_true():
    coordinates = {"y": 100.0 - 2 * np.arange(41), "x": 2.0 * np.arange(52)}
    data = xr.Dataset({"v": (("y", "x"), VOLUME[0], {"grid_mapping": "crs"})}, coordinates)
    data["crs"] = (), 0, {"grid_mapping_name": "mercator"}
    scaled = gpubatch.interp(data, transform={"axes": [*"yx"], "matrix": [[0.5, 0, 3], [0, 1, 0]]})
    assert_array_equal(scaled.y, 94 - np.arange(41))
    assert "crs" in scaled
    with pytest.warns(UserWarning, match="old grid's mapping"):
        turned = gpubatch.interp(data, transform={"axes": [*"yx"], "matrix": FLAT})
    assert "grid_mapping" not in turned.v.attrs


@pytest.mark.parametrize("method", ["linear", "spline"])
def test_a_large_turned_volume_is_read_about_four_times_at_most(tmp_path, monkeypatch, method):
    """That is, from its staged copy. No chunk is stored, and none is read."""
    group, found, limited = zarr.create_group(tmp_path / "in.zarr"), [], ReadLimiter.limited
    group.create_array(
        "v", shape=(1000,) * 3, chunks=(128,) * 3, dtype="u2", dimension_names=list("zyx")
    )
    matrix = np.c_[TURN, (np.eye(3) - TURN) @ np.full(3, 499.5)].tolist()
    keys = {"method": method, "off_grid": 0, "output": {"dtype": "same"}}
    keys["cluster"] = {"memory": "768MiB", "threads": 1}
    job = transform_job(tmp_path, group.store.root, {"axes": list("zyx"), "matrix": matrix}, **keys)
    monkeypatch.setattr(ReadLimiter, "limited", lambda *x: found.append(limited(*x)) or found[0])
    describe_plan(loaded := load_job(job), expected_resources(loaded))
    ((plan, _),) = found[0].plans
    (slabs, scale), values = dry_run.sample_slabs(plan, 30), plan.field.values
    read = dry_run.decoded_size(dry_run.watch_reads(plan, slabs)[values], values.edges)
    assert scale * read < 4.5 * 1000**3


@pytest.mark.parametrize("members", [1, 100])
def test_long_rows_hold_few_positions(rng, members):
    values = rng.random((members, 2_000_000 // members), np.float32)
    matrices = np.tile([[0.9, 0.25]], (members, 1, 1))
    gpubatch.affine(values, matrices)  # compiles
    tracemalloc.start()
    found, (_, peak) = gpubatch.affine(values, matrices), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * values.nbytes
    assert_allclose(found[-1], by_scipy(values[-1], matrices[-1]), atol=1e-6)


def test_chunks_follow_permuted_axes():
    planes = da.zeros((64, 1024, 1024), chunks=(1, -1, -1), dtype="f4")
    lazy = gpubatch.affine(planes, np.eye(3)[[1, 2, 0]], shape="fit")
    assert lazy.chunksize == (1024, 1, 1024)


def test_a_lone_axis_and_an_empty_batch():
    assert gpubatch.affine(np.ones((3, 4)), [[0.5]], axes=0, shape=5).shape == (5, 4)
    assert gpubatch.affine(np.ones((0, 3, 4)), np.ones((0, 2, 3)), shape="fit").shape == (0, 3, 4)
    with pytest.raises(JobRefusedError, match="the matrix is singular"):
        gpubatch.affine(np.ones((3, 4)), 1e-13 * np.eye(2))


@pytest.mark.parametrize("off_grid", [np.nan, -1, "clamp", "extrapolate"])
@pytest.mark.parametrize("method", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize(
    "matrix",
    [
        [[0.96, 0.28, -70.3], [-0.28, 0.96, 9.1]],
        [[1, 0, 0], [1.5, -1, 650]],  # onto the end nodes themselves, and backwards
        [[0, 0.05, 0], [17, 0, 0]],
        [[1, 0, 2], [0, 1e11, -1e12]],  # one point of a row is on the grid
    ],
)
def test_a_matrix_gives_the_bits_of_its_positions(rng, matrix, method, off_grid):
    if off_grid == "extrapolate" and method != "linear":
        off_grid = 0
    values, (j, i) = rng.random((2, 40, 700), np.float32), np.ogrid[:43, :1100]
    values[rng.random(values.shape) < 0.01] = np.nan
    positions = [(offset + a * j) + b * i for a, b, offset in np.array(matrix, float)]
    options = {"method": method, "off_grid": off_grid}
    found = gpubatch.affine(values, matrix, shape=(43, 1100), **options)
    assert_same_bits(found, gpubatch.approx2(values, *positions, **options))


@pytest.mark.parametrize(("last", "has_gaps"), [(0.999e-3, False), (1.001e-3, True)])
def test_only_corners_decide_whether_a_vast_output_needs_a_fill(tmp_path, last, has_gaps):
    data = xr.Dataset({"v": (("y", "x"), np.ones((101, 101), "u2"))})
    transform = {"axes": ["y", "x"], "matrix": [[1e-3, 0], [0, last]], "shape": [100_001] * 2}
    job = transform_job(tmp_path, save(data, tmp_path / "in.zarr"), transform)
    job["output"]["dtype"] = "same"
    (field,) = Prepared(load_job(job), JobInputs(None)).contents.fields
    assert bool(field.encoding.missing) == has_gaps
