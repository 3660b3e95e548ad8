"""A NetCDF output resumes, is repaired, updated and replaced, and never shows half made."""

import shutil
from pathlib import Path

import netCDF4
import pytest
import xarray as xr

import gpubatch
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io.location import Location
from gpubatch.io.objects import Files, objects_at
from gpubatch.io.outputs import netcdf_store
from gpubatch.io.outputs.lease import leasing
from gpubatch.io.outputs.netcdf_file import FileRecord
from tests.helpers import assert_same_bits, climate, load, save
from tests.resume.conftest import TIMES

pytestmark = pytest.mark.slow

CHUNKS = 2 * TIMES


def as_netcdf(bench):
    path = bench.output.location.path.replace(".zarr", ".nc")
    bench.job["output"]["path"], bench.file = path, objects_at(Location(path, bench.options))
    bench.path, bench.output = Path(path), objects_at(Location(f"{path}.parts", bench.options))
    return bench


@pytest.fixture
def local(disk):
    return as_netcdf(disk)


def assert_right(bench):
    with netCDF4.Dataset("held", memory=bench.file.get("")) as file:
        file.set_auto_mask(False)
        for name in "tu":
            expected = gpubatch.interp(bench.data[name], bench.job["axes"])
            assert_same_bits(file[name][:], expected.values)
    assert bench.verify()["problems"] == []
    assert not bench.output.children()


def change_input(bench, data):
    """Only the objects that differ are written."""
    made = save(data, bench.path.with_name("changed.zarr"), {"time": 1})
    bench.data, objects = data, Files(Location(made, {}))
    for key in objects.listing():
        if objects.get(key) != bench.source.get(key):
            bench.source.put(key, objects.get(key))


def tear(bench, key):
    start, end = FileRecord.at(bench.file.location).objects._ranges[key][0]
    with bench.path.open("r+b") as file:
        file.seek((start + end) // 2)
        file.write(b"torn")


def test_it_appears_only_when_whole_and_resumes(anywhere):
    (bench := as_netcdf(anywhere)).stop_halfway()
    assert not bench.file.listing()
    assert bench.verify()["problems"] == ["it is unfinished"]
    chunks = bench.run()["chunks"]
    assert 0 < chunks["reused"] == CHUNKS - len(bench.written)
    assert_right(bench)
    again = bench.run()
    assert (again["already_finished"], again["chunks"]["reused"]) == (True, CHUNKS)
    assert again["missing"]["t"]["off_grid"] == TIMES * 3


def test_a_failure_to_assemble_keeps_every_chunk(local, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(netcdf_store, "assemble", fail)
        with pytest.raises(JobFailedError, match=r"could not write .*out\.nc.*No space"):
            local.run()
    assert not local.path.exists()
    assert local.run()["chunks"]["computed"] == 0
    assert_right(local)
    assert [x.name for x in local.path.parent.glob("out*")] == ["out.nc"]


def test_chunks_that_outlive_their_file_s_rename_are_removed(local, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(netcdf_store.NetcdfStore, "tidy", lambda _: None)
        local.run()
    assert local.output.children()
    assert local.run()["already_finished"]
    assert_right(local)


def test_a_chunk_that_is_torn_during_the_run_never_reaches_the_file(local):
    def tear_first(_key):
        if local.output.get("t/c/0/0/0"):
            Path(local.output.location.path, "t/c/0/0/0").write_bytes(b"torn")

    local.before_write = tear_first
    with pytest.raises(JobFailedError, match="t/c/0/0/0 was lost"):
        local.run()
    local.before_write = lambda _key: None
    assert local.run()["chunks"]["computed"] == 1
    assert_right(local)


@pytest.mark.parametrize(("key", "computed"), [("u/c/3/0/0", 1), ("lat/c/0", 0), ("header", 0)])
def test_damage_is_found_and_repaired(local, key, computed):
    local.run()
    tear(local, key)
    (problem,) = local.verify()["problems"]
    assert problem.startswith(key)
    assert local.run()["chunks"]["computed"] == computed
    assert_right(local)


def test_an_update_computes_only_what_changed(local):
    local.run()
    longer = climate(TIMES + 2).assign(u=lambda x: x.t + 1).isel(time=slice(TIMES, None))
    data = xr.concat([local.data, longer], "time", data_vars="minimal")
    data.t[1] += 1
    change_input(local, data)
    with pytest.raises(JobRefusedError, match="--update would compute 5 of 28"):
        local.run()
    assert "--update" in local.verify()["remedy"]
    before = local.path.read_bytes()
    local.fail_after(2, PermissionError(13, "Permission denied"))
    with pytest.raises(JobFailedError):
        local.run(update=True)
    assert local.path.read_bytes() == before
    local.before_write = lambda _key: None
    summary = local.run(update=True)
    assert summary["updated"]
    assert 0 < summary["chunks"]["computed"] < 5
    assert_right(local)


def test_an_update_of_attributes_computes_nothing(local):
    local.run()
    change_input(local, local.data.assign_attrs(title="climate"))
    assert local.run(update=True)["chunks"]["computed"] == 0
    assert xr.load_dataset(local.path).title == "climate"


def test_the_earlier_file_stays_until_the_new_one_is_whole(local):
    local.run()
    local.path.chmod(0o600)
    before, local.job["axes"] = local.path.read_bytes(), {"lat": {"to": [7, 8]}}
    with pytest.raises(JobRefusedError, match=r"another job.*--overwrite"):
        local.run()
    local.fail_after(TIMES, PermissionError(13, "Permission denied"))
    with pytest.raises(JobFailedError):
        local.run(overwrite=True)
    assert local.path.read_bytes() == before
    local.before_write = lambda _key: None
    assert local.run(overwrite=True)["chunks"]["reused"] > 0
    assert_right(local)
    assert local.path.stat().st_mode & 0o777 == 0o600
    assert local.run(overwrite=True)["chunks"]["reused"] == 0


def test_another_job_s_unfinished_chunks_take_overwrite(local):
    local.stop_halfway()
    local.job["axes"] = {"lat": {"to": [7, 8]}}
    with pytest.raises(JobRefusedError, match=r"out\.nc\.parts holds .*another job"):
        local.run()
    assert local.run(overwrite=True)["chunks"]["reused"] == 0
    assert_right(local)


def edit_value(path):
    with netCDF4.Dataset(path, "a") as file:
        file["t"][0, 0, 0] = 5


def edit_units(path):
    with netCDF4.Dataset(path, "a") as file:
        file["t"].units = "C"


def only_open(path):
    netCDF4.Dataset(path, "a").close()


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-30])


@pytest.mark.parametrize(
    "spoil",
    [edit_value, edit_units, only_open, cut_short, climate().to_netcdf, lambda x: x.write_text("")],
)
def test_a_file_that_is_not_as_gpubatch_left_it_is_never_replaced(local, spoil):
    local.job["output"]["compressor"] = "none"  # so that an edit changes no size
    local.run()
    spoil(local.path)
    before = local.path.read_bytes()
    assert "opened for writing, edited or cut short" in local.verify()["problems"][0]
    with pytest.raises(JobRefusedError, match="never replaced, even with --overwrite"):
        local.run(overwrite=True)
    assert local.path.read_bytes() == before


def test_a_file_that_appears_during_the_run_is_kept(local):
    local.before_write = lambda _key: local.path.write_text("mine")
    with pytest.raises(JobRefusedError, match="never replaced"):
        local.run()
    assert local.path.read_text() == "mine"


def test_a_zarr_folder_of_that_name_is_kept_and_works_when_renamed(disk):
    disk.run()
    folder, job = disk.output.location.path, {**disk.job, "output": dict(disk.job["output"])}
    shutil.move(folder, (bench := as_netcdf(disk)).path)
    before = bench.file.listing()
    with pytest.raises(JobRefusedError, match=r"is a folder.*rename it to end in \.zarr"):
        bench.run(overwrite=True)
    assert bench.file.listing() == before
    again = job | {"input": {"path": str(bench.path)}, "output": {"path": f"{folder}2"}}
    assert load(gpubatch.run(again)["output"]).t.shape == load(bench.path).t.shape
    bench.path.rename(folder)
    assert gpubatch.run(job)["already_finished"]


def test_two_runs_cannot_write_one_file(local):
    with leasing(local.output), pytest.raises(JobRefusedError, match="another run"):
        local.run()
