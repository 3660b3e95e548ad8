import math
from pathlib import Path

import pytest

from gpubatch.config.loading import load_job
from gpubatch.config.ranges import Range
from gpubatch.errors import JobRefusedError

CLEAN = """\
input: {path: in.zarr}
output: {path: out.zarr}
method: linear
axes:
  x: {to: [0.001, 10]}
"""
VAST = "{to: {start: 0, stop: 1, num: 100000000}}"
NESTED_ALIASES = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


@pytest.fixture
def load(tmp_path):
    def load(text, *settings, encoding="utf-8"):
        (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return load_job(tmp_path / "job.yaml", settings)

    return load


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("linear", "Linear"), "utf-8"),
        (CLEAN.replace("0.001, 10", "1e-3, 010"), "utf-8"),
        (CLEAN + "cluster:\n", "utf-8"),
        (
            CLEAN.replace("input: {", "input: &in {").replace("output: {", "output: {<<: *in, "),
            "utf-8",
        ),
    ],
)
def test_files_as_people_type_them(load, text, encoding):
    assert load(text, encoding=encoding) == load(CLEAN)


@pytest.mark.parametrize("name", ["y", "no", "on", "0", "1e3"])
def test_a_dimension_keeps_its_name(load, name):
    assert list(load(CLEAN.replace("x:", f"{name}:")).axes) == [name]


@pytest.mark.parametrize("spelling", ["nan", "NaN", ".nan", ".NaN"])
def test_nan(load, spelling):
    assert math.isnan(load(CLEAN + f"off_grid: {spelling}").off_grid)


def test_paths_are_relative_to_the_job_file(load, tmp_path):
    job = load(CLEAN.replace("out.zarr", "~/my results.zarr"))
    assert job.input.path == str(tmp_path / "in.zarr")
    assert job.output.path == str(Path.home().resolve() / "my results.zarr")


def test_settings_override_the_file(load):
    job = load(CLEAN, "cluster.workers=4", "axes.x.to=[1, 2]", "cluster.memory=2GiB")
    assert (job.cluster.workers, job.cluster.memory, job.axes["x"].to) == (4, 2**31, [1, 2])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("methd=cubic", "unknown key 'methd'. Did you mean 'method'"),
        ("method=cubik", "method: 'cubik' is not valid. Did you mean 'cubic'"),
        ("method={t: akima}", "method.t: 'akima' is not valid"),
        ("axes.x.form=[1]", "axes.x: unknown key 'form'. Did you mean 'from'"),
        ("axes.x.to=", "axes.x.to is required"),
        ("axes.x.to=[1, two]", "axes.x.to.1: 'two' is not a number"),
        ("axes.x.to=[]", "axes.x.to: .*at least 1"),
        ("axes.x.to={start: 0, stop: 1}", "either 'step' or 'num'"),
        ("axes.x.to={start: 0, stop: 1, step: -1}", "never gets from 0 to 1"),
        ("axes.x.to={start: 0, stop: 1e15, step: 1}", "at most 100,000,000"),
        ("input=s3://me:hush@bucket/in.zarr", "found 's3://bucket/in.zarr'"),
        ("input.storage_options.secret=*hush", "undefined alias; quote"),
        ("input.storage_options.secret: hush", "secret: expected KEY=VALUE"),
        (f"axes={{x: {VAST}, y: {VAST}}}", "a grid of at most 10,000,000,000,000 points"),
        ("cluster.workers=1000000", "cluster.workers: .*less than or equal to 100000"),
        ("input.storage_options=secret=hush", r"storage_options: .*dictionary$"),
        ("axes.x.to={start: 0, stop: inf, num: 3}", "axes.x.to.stop: 'inf' is not a finite"),
        ("axes.x=[1, 2]", "axes.x: expected keys"),
        ("axes.x.to=[01/02/2020]", "write YYYY-MM-DD"),
        ("axes.x.to={start: 2020-01-01, stop: 2021-01-01, step: 1M}", "not a step of fixed length"),
        ("off_grid=clmp", "Did you mean 'clamp'"),
        ("axes={}", "one, two or three axes"),
        ("cluster.workers=0", "cluster.workers: .*greater than 0, but found '0'"),
        ("cluster.memory=2", "cluster.memory: '2' is not a size with a unit"),
        ("cluster.device=gpu", "cluster.device: 'gpu' is not valid"),
        ("output.dtype=float", "Did you mean"),
        ("workers", "expected KEY=VALUE"),
    ],
)
def test_a_mistake_gets_the_key_the_value_and_the_remedy(load, setting, message):
    with pytest.raises(JobRefusedError, match=message):
        load(CLEAN, setting)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected keys"),
        (CLEAN + "method: cubic", "line 6: the key 'method' is given twice"),
        (CLEAN + "\tfoo: 1", "line 6"),
        pytest.param(CLEAN + NESTED_ALIASES, "at most 1,000,000 values", id="aliases"),
        (CLEAN + "off_grid: &it [*it]", "at most 1,000,000 values"),
        pytest.param(CLEAN + "off_grid: " + "[" * 2000, "nested too deeply", id="depth"),
        pytest.param(CLEAN + "#" * 2**23, "over 8 MiB", id="length"),
        (
            CLEAN + "off_grid: !!python/object/apply:os.getcwd []",
            "off_grid: a list is not a number",
        ),
    ],
)
def test_broken_files(load, text, message):
    with pytest.raises(JobRefusedError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"start": 0, "stop": 0.3, "step": 0.1}, [0, 0.1, 0.2, 0.3]),
        ({"start": 0, "stop": 0.39, "step": 0.1}, [0, 0.1, 0.2, 0.3]),
        ({"start": 0, "stop": 0.7 - 0.4, "step": 0.1}, [0, 0.1, 0.2, 0.7 - 0.4]),
        ({"start": 0, "stop": 1, "step": 1 / 3}, [0, 1 / 3, 2 / 3, 1]),
        ({"start": 90, "stop": -90, "step": -90}, [90, 0, -90]),
        ({"start": 5, "stop": 5, "step": 1}, [5]),
        ({"start": 0, "stop": 1, "num": 3}, [0, 0.5, 1]),
    ],
)
def test_a_range_includes_its_stop_and_never_passes_it(keys, expected):
    assert Range(**keys).positions().tolist() == expected
