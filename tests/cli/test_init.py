import json
import re
from pathlib import Path

import fsspec
import iris_sample_data
import numpy as np
import pytest
import xarray as xr
import zarr

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.jobs.init.creation import create_job
from tests.cli.test_run import invoke
from tests.config.test_json_schema import complaints
from tests.helpers import climate, load, save

SAMPLES = Path(iris_sample_data.path)
JOB = Path("job.yaml")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(source, *options):
    result = invoke("init", source, *options, "--json")
    assert result.exit_code == 0, result.stderr
    started = json.loads(result.stdout)
    assert complaints(Path(started["job"]).read_text()) == []
    return started


def refusal(*arguments):
    result = invoke("init", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def result_of(job=JOB):
    return load(gpubatch.run(job)["output"])


def plans():
    """Of the job with each set of axes, written or commented, in place of its own or its grid."""
    text = JOB.read_text()
    found = []
    for axes in re.findall(r"^(?:# )?axes:\n(?:.+\n)+", text, re.M):
        axes = re.sub("(?m)^# ", "", axes)
        before, after = re.split(r"(?m)^(?:axes|grid):\n(?:.+\n)+", text)
        Path("other.yaml").write_text(before + axes + after)
        found.append(json.loads(invoke("plan", "other.yaml", "--json").stdout))
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "axes"),
    {
        "A1B_north_america": ["latitude", "longitude"],
        "E1_north_america": ["latitude", "longitude"],
        "SOI_Darwin": ["time"],
        "atlantic_profiles": ["lat", "lon"],  # regional, across the meridian
        "ostia_monthly": ["latitude", "longitude"],
        "vlstr_type": ["time"],
    }.items(),
)
def test_real_files_get_jobs_that_stay_on_the_grid(name, axes):
    assert init(SAMPLES / f"{name}.nc")["axes"] == axes
    assert {plan["off_grid"]["share"] for plan in plans()} == {0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["hybrid_height", "rotated_pole", "space_weather", "toa_brightness_stereographic"]
)
def test_rotated_and_projected_files_get_a_grid_and_are_offered_their_own_axes(name):
    assert set(init(SAMPLES / f"{name}.nc")["grid"]["to"]) == {"resolution"}
    shares = [plan["off_grid"]["share"] for plan in plans()]
    if name == "hybrid_height":
        assert "# Or: From model levels" in JOB.read_text()
        assert shares.pop(0) < 0.25  # fixed altitudes pass through hills
    assert set(shares) == {0}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hybrid_height", "SOI_Darwin"])
def test_jobs_for_real_files_run(name):
    variable, *_ = init(SAMPLES / f"{name}.nc")["variables"]
    assert result_of()[variable].notnull().mean() > 0.75


@pytest.mark.parametrize(
    "name", ["mesh_C4_synthetic_float", "orca2_votemper", "NEMO/nemo_1m_20150101-20150201_grid-T"]
)
@pytest.mark.slow
def test_cells_that_are_in_no_rows_and_columns_get_a_grid(name):
    assert set(init(SAMPLES / f"{name}.nc")["grid"]["to"]) == {"resolution"}
    assert "axes" not in JOB.read_text()


def test_paths_are_relative_to_the_job_file(tmp_path):
    save(climate(), "in.zarr")
    Path("real/jobs").mkdir(parents=True)
    Path("link").symlink_to("real/jobs")
    Path("link/in_interpolated.zarr").mkdir()
    init("in.zarr", "--job", "link/first.yaml")
    assert 'path: "../../in.zarr"' in Path("link/first.yaml").read_text()
    assert result_of("link/first.yaml").t.notnull().all()
    assert (tmp_path / "real/jobs/in_interpolated2.zarr/t").is_dir()


def test_editors_are_pointed_at_the_schema():
    init("sample:ridges")
    (name,) = re.findall(r"\A# yaml-language-server: \$schema=(.*)", JOB.read_text())
    assert Path(name).read_text() == invoke("schema").stdout


def test_no_file_is_replaced():
    np.save("in.npy", np.ones(5))
    for path in (JOB, Path("gpubatch.schema.json")):
        path.write_text("mine")
    Path("dangling.yaml").symlink_to("nowhere")
    assert "never replaced" in refusal("in.npy")
    assert "never replaced" in refusal("in.npy", "--job", "dangling.yaml")
    assert "left as it is" in init("in.npy", "--job", "new.yaml")["notes"][0]
    assert JOB.read_text() == Path("gpubatch.schema.json").read_text() == "mine"


@pytest.mark.parametrize("form", ["npy", "zarr"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((9,), ["0"]), ((6, 7, 8), ["1", "2"]), ((6, 7, 3), ["0", "1"])]
)
def test_lone_arrays(form, shape, axes):
    (np.save if form == "npy" else zarr.save_array)(f"in.{form}", np.ones(shape, np.float32))
    assert init(f"in.{form}")["axes"] == axes
    assert {plan["off_grid"]["share"] for plan in plans()} == {0}


def test_a_glob():
    for day in (0, 3):
        climate().isel(time=slice(day, day + 3)).to_netcdf(f"day{day}.nc")
    assert init("day*.nc")["variables"]["t"]["shape"][0] == 6
    assert 'path: "day*.nc"' in JOB.read_text()


@pytest.mark.parametrize(
    "name", ["no", "null", "010", "a: b #c", 'it\'s "x"', "a\naxes: {}\r\u2028\x1b", "é{[,"]
)
def test_names_stay_text(name):
    data = xr.Dataset({f"{name}_": (("k", name), np.ones((5, 6)))}, {name: np.arange(6.0)})
    Path(save(data, "in.zarr")).rename("a #b: c.zarr")  # Zarr itself may take it for a URL
    assert init("a #b: c.zarr")["axes"] == ["k", name]
    assert [plan["variables"][f"{name}_"]["dims"] for plan in plans()] == [["k", name]] * 3


def test_credentials_stay_out():
    np.save("in.npy", np.ones(9))
    url = "memory://me:hunter2@host/in.npy?token=hunter2"
    fsspec.filesystem("memory").pipe(url, Path("in.npy").read_bytes())
    started = init(url, "--storage-option=secret=hunter2", "--storage-option=anon=true")
    fsspec.filesystem("memory").rm(url)
    assert "hunter2" not in JOB.read_text() + json.dumps(started)
    assert "storage_options: {anon: true}" in JOB.read_text()
    assert "secret, the URL's user or query" in started["notes"][0]


def test_an_ambiguous_zero_is_pointed_out():
    attributes = {"_ARRAY_DIMENSIONS": ["x"]}
    group = zarr.open_group("in.zarr", mode="w", zarr_format=2)
    group.create_array("n", data=np.arange(5, dtype="i2"), fill_value=0, attributes=attributes)
    assert "input.missing_value" in init("in.zarr")["notes"][0]
    assert result_of().n.values.tolist() == np.arange(0, 4.5, 0.5).tolist()


@pytest.mark.slow
def test_pressure_levels_leave_out_a_mask_that_cannot_be_missing():
    terms = {"standard_name": "atmosphere_sigma_coordinate", "formula_terms": "sigma: s ps: ps"}
    data = xr.Dataset(
        {
            "t": (("s", "x"), np.ones((3, 3), np.float32)),
            "cloudy": (("s", "x"), np.ones((3, 3), bool)),
            "ps": ("x", [1e5, 1e5, 8e4], {"units": "Pa"}),
        },
        {"s": ("s", [0.9, 0.6, 0.4], terms)},
    )
    assert list(init(save(data, "in.zarr"))["variables"]) == ["t"]
    assert result_of().s.values.tolist() == [85000, 70000, 50000]


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (xr.Dataset({"name": ("x", ["a", "b"])}), "no numeric variable"),
        (xr.Dataset({"t": ("x", [1.0])}), "no dimension has two values"),
        (xr.Dataset({"t": ("x", [1.0, 2, 3])}, {"x": [1, 3, 2]}), "strictly increasing"),
        (None, "does not exist"),
    ],
)
def test_what_cannot_be_done_is_said(data, says):
    if data is not None:
        save(data, "in.zarr")
    assert says in refusal("in.zarr")
    assert not JOB.exists()


@pytest.mark.parametrize(
    ("dims", "coordinates"),
    [
        (("time", "member", "cell"), {}),
        (("time", "run", "values"), {"run": ("run", [1, 2, 3], {"standard_name": "realization"})}),
        (
            ("time", "j", "i"),
            {
                "j": [1, 2, 3],
                "lat": (("j", "i"), np.ones((3, 4))),
                "lon": (("j", "i"), np.ones((3, 4))),
            },
        ),
    ],
)
def test_cells_and_members_are_never_offered(tmp_path, dims, coordinates):
    path = save(xr.Dataset({"v": (dims, np.ones((2, 3, 4)))}, coordinates), tmp_path / "in.zarr")
    assert create_job(path, job := tmp_path / "job.yaml")["axes"] == ["time"]
    assert job.read_text().count("axes:") == 1


def test_only_the_first_level_of_a_pyramid_is_offered(tmp_path):
    scales = [{"datasets": [{"path": "0"}, {"path": "1"}]}]
    group = zarr.create_group(path := tmp_path / "in.zarr", attributes={"multiscales": scales})
    for name, size in (("0", 16), ("1", 8)):
        group.create_array(name, data=np.ones((size, size), "f4"))
    assert list(create_job(str(path), job := tmp_path / "job.yaml")["variables"]) == ["0"]
    assert "multiscales" not in load(gpubatch.run(job)["output"]).attrs


def test_the_choice_for_classes_is_written_out(tmp_path):
    data = climate().assign(kind=lambda x: (x.t * 4).astype("i1").drop_attrs(deep=False))
    create_job(save(data, tmp_path / "in.zarr"), job := tmp_path / "job.yaml")
    assert load_job(job).method == {"kind": "nearest"}
