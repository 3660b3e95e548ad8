"""OME-Zarr in and out."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.jobs.verify import verify_job
from tests.helpers import job_for, load

pytestmark = pytest.mark.slow
IMAGE = np.random.default_rng(0).integers(0, 1000, (2, 3, 12, 18), "u2")
AXES = [
    {"name": "c", "type": "channel"},
    *({"name": x, "type": "space", "unit": "micrometer"} for x in "zyx"),
]
FINER = {"z": {"to": {"start": 10, "stop": 15, "step": 1}}}  # the last is off the grid


def placed(scale, translation):
    return [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]


def write_image(folder, version="0.5", **more):
    """Level 0 has z at 10, 12 and 14, and pixels of 0.5."""
    datasets = [
        {"path": f"s{k}/image", "coordinateTransformations": placed([1, 1, n, n], [0, 5, 0, 0])}
        for k, n in enumerate([1, 2])
    ]
    whole = [{"type": "scale", "scale": [1, 2, 0.5, 0.5]}]
    multiscale = {"axes": AXES, "datasets": datasets, "coordinateTransformations": whole}
    is_old = version == "0.4"
    ome = {"multiscales": [multiscale | {"version": version} if is_old else multiscale], **more}
    attrs = ome if is_old else {"ome": ome | {"version": version}}
    group = zarr.create_group(folder / "in.zarr", zarr_format=3 - is_old, attributes=attrs)
    for k, level in enumerate([IMAGE, IMAGE[..., ::2, ::2]]):
        array = group.create_array(f"s{k}/image", data=level, chunks=(1, 3, 6, 6), fill_value=0)
        array.attrs.update({"_ARRAY_DIMENSIONS": list("czyx")} if is_old else {})
    return folder / "in.zarr"


def run(job, **options):
    summary = gpubatch.run(job, **options)
    return summary, zarr.open_group(summary["output"], mode="r")


@pytest.mark.parametrize(("version", "level"), [("0.4", 0), ("0.5", 1)])
def test_an_image_keeps_a_true_scale(tmp_path, version, level):
    omero = {"channels": [{"label": "a"}, {"label": "b"}]}
    path, n = write_image(tmp_path, version, omero=omero), 1 + level
    axes = {"z": {"to": {"start": 10_000, "stop": 15_000, "step": 1000}, "units": "nm"}}
    summary, out = run(job_for(tmp_path, path, axes, input={"level": level}))
    ome = out.attrs["ome"]
    assert (ome["version"], ome["omero"], ome["multiscales"][0]["axes"]) == ("0.5", omero, AXES)
    (dataset,) = ome["multiscales"][0]["datasets"]
    scale, translation = dataset["coordinateTransformations"]
    assert_allclose(scale["scale"], [1, 1, n / 2, n / 2])
    assert_allclose(translation["translation"], [0, 10, 0, 0])
    assert_array_equal(out[dataset["path"]][:, ::2], IMAGE[..., ::n, ::n])
    assert not out[dataset["path"]][:, -1].any()
    assert (summary["left_out"], load(summary["output"])["values"].dims) == ({}, tuple("czyx"))


def test_levels_are_means_that_verify_and_update(tmp_path):
    output = {"levels": 4, "dtype": "same", "chunks": {"c": 1}}
    job = job_for(tmp_path, path := write_image(tmp_path), FINER, output=output)
    run(job, report=tmp_path / "report.html")
    zarr.open_array(path / "s0/image")[1] = IMAGE[0]
    summary, out = run(job, update=True)
    assert summary["chunks"] == {"total": 8, "computed": 4, "reused": 4}
    assert verify_job(load_job(job), samples=2, seed=0)["ok"]
    fine = gpubatch.approx1(IMAGE[[0, 0]], np.arange(6) / 2, axis=1, off_grid=0)
    for k, dataset in enumerate(out.attrs["ome"]["multiscales"][0]["datasets"]):
        n, m, level = 2**k, min(2**k, 4), out[dataset["path"]]
        z, y, x = 6 // m, 12 // n, 18 // n
        means = fine[:, : z * m, : y * n, : x * n].reshape(2, z, m, y, n, x, n).mean((2, 4, 6))
        assert level.dtype == np.uint16
        assert_array_equal(level[:], np.rint(means))
        translation = [0, 10 + (m - 1) / 2, (n - 1) / 4, (n - 1) / 4]
        assert dataset["coordinateTransformations"] == placed([1, m, n / 2, n / 2], translation)
    assert gpubatch.open(job)["values"].shape == fine.shape


def test_other_readers_agree_on_what_is_written(tmp_path):
    import ngff_zarr
    from ome_zarr.io import parse_url
    from ome_zarr.reader import Reader

    summary, out = run(job_for(tmp_path, write_image(tmp_path), FINER, output={"levels": 2}))
    images = ngff_zarr.from_ngff_zarr(summary["output"], validate=True).images
    (node,) = Reader(parse_url(summary["output"]))()
    assert node.metadata["axes"] == AXES
    places = [([1, 1, 0.5, 0.5], [0, 10, 0, 0]), ([1, 2, 1, 1], [0, 10.5, 0.25, 0.25])]
    assert node.metadata["coordinateTransformations"] == [placed(*x) for x in places]
    for name, image, data, place in zip(
        ("values", "values_1"), images, node.data, places, strict=True
    ):
        assert_array_equal(image.data, out[name][:])
        assert_array_equal(data, out[name][:])
        assert [[x[dim] for dim in "czyx"] for x in (image.scale, image.translation)] == [*place]
        assert image.axes_units["z"] == "micrometer"


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("writer", ["ngff-zarr", "ome-zarr"])
def test_what_other_writers_wrote(tmp_path, writer, version):
    import ngff_zarr
    from ome_zarr.writer import write_multiscale

    path, scale, origin = tmp_path / "in.zarr", [1, 2, 0.5, 0.5], [0, 10, 0, 0]
    if writer == "ngff-zarr":
        place = (dict(zip("zyx", x[1:], strict=True)) for x in (scale, origin))
        levels = ngff_zarr.to_multiscales(ngff_zarr.to_ngff_image(IMAGE, list("czyx"), *place), [])
        ngff_zarr.to_ngff_zarr(str(path), levels, version=version)
    else:
        group = zarr.create_group(path, zarr_format=2 if version == "0.4" else 3)
        write_multiscale(
            [IMAGE], group, axes=AXES, coordinate_transformations=[placed(scale, origin)]
        )
    found = gpubatch.open(job_for(tmp_path, path, FINER))["values"]
    assert_array_equal(found.sel(z=[10, 12, 14]), IMAGE)
    assert_allclose(found.x, np.arange(18) / 2)


def test_labels_stay_labels(tmp_path):
    path = write_image(tmp_path, **{"image-label": {"source": {"image": "../../"}}})
    _, out = run(job_for(tmp_path, path, {"z": {"to": [10.5, 12.5]}}, output={"levels": 2}))
    assert out.attrs["ome"]["image-label"] == {}
    assert_array_equal(out["values"][:], IMAGE[:, :2])
    blocks = IMAGE[:, :2].reshape(2, 2, 6, 2, 9, 2)
    assert (blocks == out["values_1"][:].reshape(2, 1, 6, 1, 9, 1)).any((1, 3, 5)).all()


def test_uneven_positions_give_plain_zarr(tmp_path):
    summary, out = run(job_for(tmp_path, write_image(tmp_path), {"z": {"to": [10, 11, 14]}}))
    assert not {"ome", "multiscales"} & set(out.attrs)
    assert "plain Zarr, since 'z' does not rise in even steps" in " ".join(summary["conclusions"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"input": {"level": 2}}, "input.level: the input has levels 0 to 1"),
        ({"output": {"levels": 6}}, "one pixel at 5 levels"),
        ({"output": {"levels": 2, "zarr_format": 2}}, "needs zarr_format 3"),
        ({"axes": {"z": {"to": [0, 1]}}}, "every position is off the grid"),
    ],
)
def test_refusals(tmp_path, keys, message):
    with pytest.raises(JobRefusedError, match=message):
        gpubatch.run(job_for(tmp_path, write_image(tmp_path), **{"axes": FINER} | keys))
