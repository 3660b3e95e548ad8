"""`to: {factor}` and `antialias`, against Pillow."""

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.jobs.verify import verify_job
from tests.helpers import assert_same_bits, assert_to_rounding, job_for, line, load, save
from tests.io.test_ome_zarr import placed, write_image

pytestmark = pytest.mark.slow
PICTURE = xr.DataArray(np.random.default_rng(0).random((45, 62), "f4"), dims=("y", "x"), name="v")
FILTERS = {
    "linear": Image.Resampling.BILINEAR,
    "cubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}


def by_pillow(shape, method="linear"):
    return np.asarray(Image.fromarray(PICTURE.values).resize(shape[::-1], FILTERS[method]))


@pytest.mark.parametrize(
    ("method", "down", "across", "shape"),
    [
        ("linear", 0.25, 0.7, (11, 43)),
        ("linear", 0.02, 2.5, (1, 155)),
        ("cubic", 1 / 3, 0.3, (15, 19)),
        ("lanczos", 0.4, 0.13, (18, 8)),
    ],
)
def test_a_resized_picture_is_pillows(approx, method, down, across, shape):
    axes = {"y": {"factor": down}, "x": {"factor": across}}
    found = gpubatch.interp(PICTURE, axes, method=method, device=approx.device)
    assert_to_rounding(found.values, by_pillow(shape, method))
    assert found.attrs == {}


def test_antialias_can_be_turned_on_and_off():
    stripes = line(np.arange(30) % 2)
    found = gpubatch.interp(stripes, {"x": {"to": {"factor": 1 / 3}, "antialias": False}})
    assert_array_equal(found.v, stripes.v[1::3])
    found = gpubatch.interp(stripes, {"x": {"to": [-2, 2, 6, 10], "antialias": True}})
    assert_allclose(found.v, [np.nan, 7 / 15, 0.5, 0.5])


@pytest.mark.parametrize(("method", "spoilt"), [("linear", [4, 5]), ("cubic", [3, 4, 5, 6])])
def test_how_far_a_missing_value_reaches(method, spoilt):
    data, axes = line(np.where(np.arange(40) == 20, np.nan, 1)), {"x": {"factor": 0.25}}
    assert np.flatnonzero(gpubatch.interp(data, axes, method=method).v.isnull()).tolist() == spoilt
    assert_allclose(gpubatch.interp(data, axes, missing="skip").v, 1)


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_a_job_on_a_globe_wraps_and_verifies(tmp_path, method):
    coordinates = {
        "y": ("y", 85 * np.sin(np.linspace(1, -1, 45)), {"units": "degrees_north"}),
        "x": ("x", np.arange(62) * 360 / 62, {"units": "degrees_east"}),
    }
    data = PICTURE.assign_coords(coordinates).to_dataset()
    axes = {dim: {"to": {"factor": 0.5}} for dim in "yx"}
    source = save(data, tmp_path / "in.zarr", {"y": 7, "x": 9})
    job = job_for(tmp_path, source, axes, method=method, output={"chunks": {"y": 5, "x": 8}})
    found = load(gpubatch.run(job)["output"]).v.values
    assert verify_job(load_job(job), samples=4, seed=0)["ok"]
    turned = gpubatch.interp(data.roll(x=10), axes, method=method).v.values
    assert_same_bits(gpubatch.interp(data, axes, method=method).v.values, found)
    assert_to_rounding(turned, np.roll(found, 5, 1))


def test_a_shrunk_image_has_a_true_scale(tmp_path):
    axes = {x: {"to": {"factor": y}} for x, y in {"z": 1 / 3, "y": 0.25, "x": 2}.items()}
    out = gpubatch.run(job_for(tmp_path, write_image(tmp_path), axes))["output"]
    (dataset,) = zarr.open_group(out).attrs["ome"]["multiscales"][0]["datasets"]
    assert dataset["coordinateTransformations"] == placed([1, 6, 2, 0.25], [0, 12, 0.75, -0.125])


def test_other_methods_take_a_factor():
    axes = {"x": {"factor": 0.5}}
    assert_allclose(gpubatch.interp(line([1, 3, 5, 9]), axes, method="conservative").v, [2, 7])
    assert_array_equal(gpubatch.interp(line([1, 3, 5, 9]), axes, treat={"v": "label"}).v, [3, 9])


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ({"to": {"factor": 0.001}}, "makes 0 pixels of 62"),
        ({"to": {"factor": 2}, "off_grid": 0}, "takes no units, log scale or off_grid"),
        ({"to": [1, 5], "antialias": True, "method": "pchip"}, "widens linear, cubic"),
    ],
)
def test_refusals(axis, message):
    with pytest.raises(JobRefusedError, match=message):
        gpubatch.interp(PICTURE, {"x": axis})
