"""`--update` computes only the chunks whose inputs differ, and gives a fresh run's values."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.errors import GpubatchError, JobFailedError, JobRefusedError
from gpubatch.io.inputs import job_inputs
from gpubatch.jobs.verify import verify_job
from tests.helpers import climate, gpubatch_cli, job_for, line, load, save, write_job
from tests.resume.conftest import TIMES

slow = pytest.mark.slow


def updated(job):
    """How many chunks an update computes. Its result is checked against the lazy one."""
    summary = gpubatch.run(job, update=True)
    xr.testing.assert_equal(load(summary["output"]), gpubatch.open(job).load())
    assert verify_job(load_job(job), samples=2, seed=0)["ok"]
    return summary["chunks"]["computed"]


def append(data, path, dim="time"):
    data.drop_vars(x for x in data.variables if dim not in data[x].dims).to_zarr(
        path, append_dim=dim, consolidated=False, safe_chunks=False
    )


def later(disk, count):
    steps = disk.data.isel(time=slice(count))
    return steps.assign_coords(time=steps.time + np.timedelta64(TIMES, "D"))


def test_a_changed_chunk_is_counted_and_then_is_all_that_is_computed(anywhere):
    anywhere.run()
    anywhere.source.put("t/c/1/0/0", anywhere.source.get("t/c/2/0/0"))
    anywhere.data.t[1] = anywhere.data.t.values[2]
    with pytest.raises(JobRefusedError, match="--update would compute 1 of 24 chunks"):
        anywhere.run()
    assert "--update" in anywhere.verify()["remedy"]
    summary = anywhere.run(update=True)
    assert anywhere.written == ["t/c/1/0/0"]
    assert (summary["updated"], summary["chunks"]["reused"]) == (True, 23)
    anywhere.assert_right()
    assert anywhere.run(update=True)["already_finished"]


@slow
@pytest.mark.parametrize(
    ("output", "computed"),
    [
        ({"chunks": {"time": 1}}, 6),
        ({"chunks": {"time": 5}, "zarr_format": 2}, 2),
        ({"chunks": {"time": 2}, "shards": {"time": 4}}, 2),
        ({"chunks": {}}, 2),  # the default chunk, which would now be longer, is kept
    ],
)
def test_an_output_opens_throughout_its_growth(disk, output, computed):
    disk.job["output"] |= output
    before, sizes = load(disk.run()["output"]), set()
    append(later(disk, 3), str(disk.source.location))

    def read(_key):
        sizes.add((now := load(str(disk.output.location))).sizes["time"])
        xr.testing.assert_equal(now.isel(time=slice(TIMES)), before)

    disk.before_write = read
    assert updated(disk.job) == computed
    assert sizes == {TIMES, TIMES + 3}


@slow
def test_a_failed_update_leaves_the_output_open_and_is_resumed_unasked(disk):
    before = load(disk.run()["output"])
    append(later(disk, 6), str(disk.source.location))
    disk.fail_after(4, PermissionError(13, "Permission denied"))
    with pytest.raises(JobFailedError, match="Permission denied"):
        disk.run(update=True)
    xr.testing.assert_identical(load(str(disk.output.location)), before)
    assert disk.verify()["problems"] == ["it is unfinished"]
    disk.before_write = lambda key: None
    assert disk.run()["chunks"]["computed"] == 8
    assert updated(disk.job) == 0


@slow
def test_an_update_neither_shrinks_an_output_nor_undoes_an_edit(disk):
    disk.run()
    zarr.open_array(f"{disk.output.location}/t").attrs["note"] = "mine"
    append(later(disk, 1), path := str(disk.source.location))
    before = disk.output.listing()
    with pytest.raises(JobRefusedError, match="an update would undo the edit"):
        disk.run(update=True)
    shutil.rmtree(path)
    save(disk.data.isel(time=slice(5)), path, {"time": 1})
    with pytest.raises(JobRefusedError, match=r"would shrink 't' from \(12, 4, 3\) to \(5, 4, 3\)"):
        disk.run(update=True)
    with pytest.raises(JobRefusedError, match="pass one"):
        disk.run(update=True, overwrite=True)
    assert disk.output.listing() == before


@slow
def test_a_purged_chunk_is_not_taken_for_fill_unasked(disk):
    disk.stop_halfway()
    disk.source.remove(disk.written[:1])
    with pytest.raises(JobRefusedError, match=r"chunks of 't' have gone.*--update"):
        disk.run()
    assert updated(disk.job) == TIMES + 1


@slow
@pytest.mark.parametrize("chunk", [1, 5])
def test_steps_that_are_appended_during_a_run_do_not_stop_it(disk, chunk):
    shutil.rmtree(path := str(disk.source.location))
    save(disk.data, path, {"time": chunk})
    disk.job["input"]["select"] = {"time": {"stop": "2020-01-12"}}
    appended = []

    def grow(_key):
        if disk.written and not appended:
            appended.append(append(later(disk, 2), path))

    disk.before_write = grow
    disk.run()
    # The last stored chunk of five was rewritten, so the two steps in it are done again.
    assert len(disk.written) == 2 * TIMES + {1: 0, 5: 4}[chunk]
    disk.assert_right()
    assert disk.run()["already_finished"]
    assert disk.verify()["ok"]


@slow
def test_a_glob_costs_only_the_months_that_are_new_or_changed(tmp_path):
    days = climate(121)

    def write(month, shift=0):
        data = days.sel(time=f"2020-{month:02}")
        data.assign(t=data.t + shift).to_netcdf(tmp_path / "next")
        (tmp_path / "next").rename(tmp_path / f"{month}.nc")

    axes = {"time": {"to": {"every": "month"}}, "lat": {"to": [5, 25], "method": "linear"}}
    job = job_for(tmp_path, tmp_path / "*.nc", axes, output={"chunks": {"time": 1}})
    write(2), write(3)
    assert updated(job) == 2
    write(4)
    assert updated(job) == 1
    write(2, shift=1)
    assert updated(job) == 1
    write(1)
    assert updated(job) == 4


@slow
@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize("method", ["nearest", "lower", "cubic", "pchip", "conservative"])
def test_an_interpolated_axis_grows(tmp_path, rng, method, kind):
    nodes = np.r_[0:12, 14:20].astype(kind)
    data = line(rng.random(18), nodes=nodes)
    path = save(data.isel(x=slice(12)), tmp_path / "in.zarr", {"x": 2})
    axes = {"x": {"to": {"start": 0.25, "stop": 19.25, "step": 0.5}}}
    job = job_for(tmp_path, path, axes, method=method, output={"chunks": {"x": 1}})
    assert updated(job) == 39
    append(data.isel(x=slice(12, None)), path, "x")
    assert 14 <= updated(job) <= 21


@slow
@pytest.mark.parametrize("change", ["nodes", "positions", "packing", "type", "attributes"])
def test_changes_to_anything_but_the_values_are_seen(tmp_path, rng, change):
    data = xr.Dataset(
        {"v": (("t", "x"), rng.random((4, 5), "f4")), "at": (("t", "p"), 4 * rng.random((4, 3)))},
        {"x": np.arange(5.0)},
    )
    path = save(data, tmp_path / "in.zarr", {"t": 1})
    job = job_for(tmp_path, path, {"x": {"to": "at"}}, output={"chunks": {"t": 1}})
    assert updated(job) == 4
    group = zarr.open_group(path)
    if change == "nodes":
        group["x"][2] = 2.5
    elif change == "positions":
        group["at"][1] = 0.5
    elif change == "packing":
        group["v"].attrs["scale_factor"] = 2.0
    elif change == "type":
        group.create_array("v", data=rng.random((4, 5)), dimension_names=["t", "x"], overwrite=True)
    else:
        group.attrs["title"] = "renamed"
    assert updated(job) == {"positions": 1, "attributes": 0}.get(change, 4)
    assert load(job["output"]["path"]).attrs.get("title") == group.attrs.get("title")


@slow
def test_a_selection_that_moves_within_an_unchanged_chunk_is_seen(tmp_path, rng):
    data = xr.Dataset({"v": (("t", "x"), rng.random((4, 3)))}, {"t": [0, 1, 2, 3]})
    path = save(data, tmp_path / "in.zarr")
    job = job_for(tmp_path, path, {"x": {"to": [0.5]}}, input={"select": {"t": [1, 2]}})
    assert updated(job) == 1
    zarr.open_array(f"{path}/t")[:] = [1, 2, 3, 4]
    assert updated(job) == 1


@slow
def test_steps_in_one_pass_follow_their_values_and_their_columns(tmp_path, rng):
    dims, shape = ("t", "z", "y"), (4, 3, 12)
    data = xr.Dataset(
        {"v": (dims, rng.random(shape)), "h": (dims, 1 + rng.random(shape).cumsum(1))}
    )
    path = save(data, tmp_path / "in.zarr", {"t": 1, "y": 2})
    axes = {"z": {"from": "h", "to": [2.0], "off_grid": "clamp"}, "y": {"to": [0.5, 10.5]}}
    job = job_for(tmp_path, path, axes, output={"chunks": {"t": 1, "y": 1}})
    assert updated(job) == 8
    group = zarr.open_group(path)
    group["v"][1, :, 0] = 5
    group["h"][2, :, 11] = [1, 1.5, 9]
    group["v"][3, :, 5] = 5  # which no position is near
    assert updated(job) == 2


@slow
def test_the_command_says_what_it_computed(tmp_path):
    path = save(climate(4), tmp_path / "in.zarr", {"time": 1})
    gpubatch.run(job := job_for(tmp_path, path, output={"chunks": {"time": 1}}))
    append(climate(5).isel(time=[4]), path)
    ended = gpubatch_cli("run", write_job(tmp_path, job), "--update")
    assert "Updated: 1 of 5 chunks were computed." in ended.stdout
    record = json.loads(Path(tmp_path, "out.zarr/t/.gpubatch/job.json").read_text())
    assert record["layout"]["t"][1][0] == 5


@slow
def test_another_fill_value_is_seen_in_chunks_that_are_not_stored(tmp_path):
    group = zarr.create_group(path := tmp_path / "in.zarr")
    array = group.create_array("v", shape=(2, 4), chunks=(1, 4), dtype="f4", fill_value=1)
    array[0] = 5
    job = {"input": {"path": str(path)}, "output": {"path": str(tmp_path / "out.zarr")}}
    gpubatch.run(job := job | {"axes": {"1": {"to": [0.5]}}})
    stated = json.loads((file := path / "v/zarr.json").read_text())
    file.write_text(json.dumps(stated | {"fill_value": 3}))
    assert load(gpubatch.run(job, update=True)["output"]).v.values.ravel().tolist() == [5, 3]


@slow
def test_what_was_computed_from_a_chunk_that_is_then_restored_is_not_kept(disk):
    chunk, kept = Path(disk.source.location.path, "t/c/5/0/0"), Path(disk.output.location.path)
    kept, written = kept.with_name("kept"), []

    def swap_and_then_stop(key):
        if not written:
            chunk.rename(kept)
            shutil.copy(chunk.parents[2] / "0/0/0", chunk)
        if key.startswith(f"t/c/{TIMES - 1}/"):
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(key)

    disk.before_write = swap_and_then_stop
    with pytest.raises(GpubatchError):
        disk.run()
    disk.before_write = lambda _key: None
    kept.replace(chunk)
    disk.run()
    disk.assert_right()


@slow
def test_a_file_that_is_replaced_as_it_is_opened_is_read_again(tmp_path, monkeypatch):
    for name, value in (("in.nc", 1.0), ("new", 2.0)):
        xr.Dataset({"v": ("x", [value] * 4)}, {"x": range(4)}).to_netcdf(tmp_path / name)

    def open_and_replace(*arguments):
        monkeypatch.undo()
        dataset = job_inputs.open_dataset(*arguments)
        (tmp_path / "new").replace(tmp_path / "in.nc")
        return dataset

    monkeypatch.setattr(job_inputs, "open_dataset", open_and_replace)
    job = {"input": {"path": str(tmp_path / "in.nc")}, "axes": {"x": {"to": [0.5]}}}
    job["output"] = {"path": str(tmp_path / "out.zarr")}
    gpubatch.run(job)
    assert load(gpubatch.run(job, update=True)["output"]).v.item() == 2


def test_an_output_may_not_take_the_name_of_a_replacement(disk):
    disk.job["output"]["path"] += ".replacement"
    with pytest.raises(JobRefusedError, match="kept for the work of another output"):
        gpubatch.run(disk.job)
