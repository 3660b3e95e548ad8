"""GRIB inputs, against what was encoded and what cfgrib reads."""

import shutil
import sys
from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.arrays.regions import whole
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from gpubatch.jobs.verify import verify_job
from tests.helpers import assert_same_bits, job_for, load

eccodes = pytest.importorskip("eccodes")

SHAPE, STEREO = (31, 16), Path(iris_sample_data.path, "polar_stereo.grib2")
MERCATOR = {"gridDefinitionTemplateNumber": 10, "LaD": 0, "orientationOfTheGrid": 0}
MERCATOR |= {"Di": 5_000_000, "Dj": 5_000_000, "jScansPositively": 1}


def message(start=0, sample="regular_ll_pl_grib2", values=None, **keys):
    """By default its values count up from `start`, and are packed exactly."""
    handle = eccodes.codes_grib_new_from_samples(sample)
    for key, value in {"bitsPerValue": 24, **keys}.items():
        eccodes.codes_set(handle, key, value)
    count = eccodes.codes_get(handle, "numberOfPoints")
    eccodes.codes_set_values(
        handle, start + np.arange(count, dtype=float) if values is None else values
    )
    encoded = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return encoded


def opened(path, *messages):
    if messages:
        path.write_bytes(b"".join(messages))
    return open_dataset(Location(str(path), {}), "input.path")


def corners(variable):
    return variable.read()[..., 0, 0].tolist()


@pytest.mark.parametrize("edition", [1, 2])
def test_a_file_is_what_cfgrib_reads_and_gets_no_index(tmp_path, edition):
    cases = [(name, day, level) for name in "tu" for day in (2, 1) for level in (500, 850)]
    sample, path = f"regular_ll_pl_grib{edition}", tmp_path / "gfs.f000"
    fields = [
        message(k, sample, shortName=name, day=day, level=level)
        for k, (name, day, level) in enumerate(cases)
    ]
    variables = opened(path, *fields).variables
    assert list(tmp_path.iterdir()) == [path]
    expected = xr.load_dataset(path, engine="cfgrib", indexpath="", decode_times=False)
    assert variables.keys() == expected.variables.keys()
    for name, x in variables.items():
        assert x.dims == expected[name].dims
        assert_same_bits(np.asarray(x.data[whole(x.shape)]), expected[name].values)
    assert corners(variables["t"]) == [[3, 2], [1, 0]]
    region = (slice(1, 2), slice(0, 2), slice(3, 9), slice(2, 5))
    assert_same_bits(variables["u"].data[region], expected.u.values[region])


def test_a_bitmap_and_an_absent_field_are_missing(tmp_path):
    values = np.where(np.arange(np.prod(SHAPE)) == 1, 9999.0, 5)
    fields = [message(values=values, bitmapPresent=1, day=1, level=500), message(day=2, level=850)]
    gaps = np.isnan(opened(tmp_path / "in.grib", *fields).variables["t"].read())
    assert gaps.sum((2, 3)).tolist() == [[values.size, 1], [0, values.size]]


def test_variables_on_other_levels_are_all_kept(tmp_path):
    near = {"typeOfLevel": "heightAboveGround"}
    variables = opened(
        tmp_path / "in.grib2",
        *(message(level, level=level) for level in (500, 850)),
        *(message(level, shortName="q", level=level) for level in (300, 500, 850)),
        message(7, typeOfLevel="surface"),
        message(2, **near, level=2, shortName="2t"),
        message(10, **near, level=10, shortName="10u"),
    ).variables
    for name, level in (("t_isobaricInhPa", "isobaricInhPa"), ("q", "isobaricInhPa_2")):
        assert variables[name].dims[0] == level
        assert corners(variables[name]) == variables[level].read().tolist()
    for name, level in (("t2m", "heightAboveGround"), ("u10", "heightAboveGround_2")):
        assert level in variables[name].attrs["coordinates"].split()
        assert corners(variables[name]) == variables[level].read()
    assert corners(variables["t_surface"]) == 7


def test_pressures_keep_their_fractions_of_a_hectopascal(tmp_path):
    scaled = [(-2, 850), (eccodes.CODES_MISSING_LONG, 50000), (0, 750), (1, 1500), (0, 100)]
    fields = [
        message(k, scaleFactorOfFirstFixedSurface=factor, scaledValueOfFirstFixedSurface=value)
        for k, (factor, value) in enumerate(scaled)
    ]
    variables = opened(tmp_path / "in.grib", *fields).variables
    assert variables["isobaricInhPa"].read().tolist() == [850, 500, 7.5, 1.5, 1]
    assert corners(variables["t"]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("edition", "keys", "key", "name"),
    [
        (1, {"table2Version": 99}, "indicatorOfParameter", "unknown_99"),
        (2, {"parameterCategory": 200}, "parameterNumber", "unknown_0_200"),
    ],
)
def test_unknown_parameters_are_kept_apart(tmp_path, edition, keys, key, name):
    sample = f"regular_ll_pl_grib{edition}"
    fields = [message(k, sample, day=k, **keys, **{key: 200 + k}) for k in (1, 2)]
    variables = opened(tmp_path / "in.grib", *fields).variables
    assert [corners(variables[f"{name}_{200 + k}"]) for k in (1, 2)] == [1, 2]


def test_a_message_of_several_fields(tmp_path):
    first, second = (message(k, shortName=name) for k, name in enumerate("uv"))
    at = 16
    while second[at + 4] != 4:  # the section where a field's own part starts
        at += int.from_bytes(second[at : at + 4])
    body = first[16:-4] + second[at:]
    both = first[:8] + (16 + len(body)).to_bytes(8) + body
    variables = opened(tmp_path / "in.grib2", both, message(2)).variables
    assert [corners(variables[name]) for name in "vut"] == [1, 0, 2]


def test_padding_and_bulletins_headings_are_passed_over(tmp_path):
    parts = [message(1, day=1), bytes(900), b"\x01\r\r\n001\r\r\nHTXA50 ECMF", message(2, day=2)]
    assert corners(opened(tmp_path / "in.grib", *parts).variables["t"]) == [1, 2]


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x[:-100], lambda x: x[:2], lambda x: b"junk" + x[4:], lambda x: x[:-4] + b"junk"],
    ids=["cut", "cut in its start", "start", "end"],
)
@pytest.mark.parametrize("edition", [1, 2])
def test_damage_names_the_file(tmp_path, spoil, edition):
    fields = [message(0, f"regular_ll_pl_grib{edition}", day=day) for day in (1, 2, 3)]
    (tmp_path / "a.grib").write_bytes(fields[0])
    (tmp_path / "b.grib").write_bytes(fields[1] + spoil(fields[2]))
    with pytest.raises(JobRefusedError, match=r"b\.grib: it is truncated, corrupt"):
        opened(tmp_path / "*.grib")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ([{}, {"start": 1}], "time, step, level and member of another"),
        ([{"sample": "sh_pl_grib2", "bitsPerValue": 16, "values": np.ones(4160)}], "spectral"),
        ([{"jPointsAreConsecutive": 1}], "by columns"),
        ([{"sample": "polar_stereographic_pl_grib2", "jScansPositively": 0}], "southwards"),
        ([MERCATOR | {"jScansPositively": 0}], "southwards"),
        ([MERCATOR | {"iScansNegatively": 1}], "westwards"),
        ([MERCATOR | {"alternativeRowScanning": 1}], "alternate directions"),
    ],
)
def test_what_would_be_misread_is_left_out_or_refused(tmp_path, fields, said):
    path, fields = tmp_path / "in.grib", [message(**keys) for keys in fields]
    assert said in opened(path, *fields, message(shortName="q")).unreadable["t"]
    with pytest.raises(JobRefusedError, match=f"'t' cannot be read: .*{said}"):
        opened(path, *fields)


def test_a_url_and_a_missing_library_are_explained(tmp_path, monkeypatch):
    with pytest.raises(JobRefusedError, match="download it first"):
        opened("memory://in.grib")
    monkeypatch.delitem(sys.modules, "gpubatch.io.inputs.grib_input")
    monkeypatch.setitem(sys.modules, "cfgrib", None)
    with pytest.raises(JobRefusedError, match=r"pip install 'gpubatch\[grib\]'"):
        opened(tmp_path / "in.grib", message())


@pytest.mark.slow
def test_a_growing_glob_is_updated_on_other_processes(tmp_path):
    def add(day):
        (tmp_path / f"{9 - day}.grb").write_bytes(message(100 * day, day=day))

    keys = {"output": {"chunks": {"time": 1}}, "cluster": {"workers": 2}}
    job = job_for(tmp_path, tmp_path / "*.grb", {"latitude": {"to": [59]}}, **keys)
    add(1), add(2), gpubatch.run(job), add(3)
    summary = gpubatch.run(job, update=True)
    assert summary["chunks"]["computed"] == 1
    result = load(summary["output"])
    assert result.time.dt.day.values.tolist() == [1, 2, 3]
    assert result.t[:, 0, 0].values.tolist() == [108, 208, 308]


def regridded(folder, source, **keys):
    job = job_for(folder, source, {}, grid={"to": {"resolution": 5}}, **keys)
    job["output"]["path"] = str(folder / "out.nc")
    del job["axes"]
    gpubatch.run(job)
    assert verify_job(load_job(job), samples=2, seed=0)["problems"] == []
    return xr.load_dataset(folder / "out.nc")


def latitudes_of(sample):
    handle = eccodes.codes_grib_new_from_samples(sample)
    return eccodes.codes_get_array(handle, "latitudes")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "conservative"])
@pytest.mark.parametrize("sample", ["regular_gg_pl_grib1", "reduced_gg_pl_32_grib2"])
def test_it_reaches_a_grid(tmp_path, sample, method):
    values = np.sin(np.radians(latitudes_of(sample)))
    (path := tmp_path / "in.grib").write_bytes(message(0, sample, values))
    result = regridded(tmp_path, path, method=method)
    assert result.t.shape == (36, 72)
    assert abs(result.t - np.sin(np.radians(result.lat))).max(skipna=False) < 0.01
    assert "GRIB_gridType" not in result.t.attrs


@pytest.mark.slow
def test_winds_along_a_projection_s_axes_are_turned(tmp_path):
    shutil.copy(STEREO, path := tmp_path / "in.grib2")
    with path.open("rb") as file:
        handle = eccodes.codes_grib_new_from_file(file)
    centre, fields = eccodes.codes_get(handle, "orientationOfTheGridInDegrees"), []
    eccodes.codes_set(handle, "resolutionAndComponentFlags", 8)
    for name, speed in (("u", 0.0), ("v", 10.0), ("10u", 0.0), ("10v", 5.0)):
        eccodes.codes_set(handle, "shortName", name)
        eccodes.codes_set_values(handle, np.full(200 * 247, speed))
        fields.append(eccodes.codes_get_message(handle))
    path.write_bytes(b"".join(fields))
    result = regridded(tmp_path, path)
    turn = np.sin(np.radians(result.lon - centre))
    assert result.u.count() > 100
    assert abs(result.u - 10 * turn).max() < 0.1
    assert abs(result.u10 - 5 * turn).max() < 0.05
