"""Running a job again computes only what is not done, and never gives a stale answer."""

import hashlib
import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import gpubatch
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io.outputs import identity
from gpubatch.planning import blocks
from tests.helpers import climate, job_for
from tests.resume.conftest import TIMES


@pytest.mark.slow
def test_a_stopped_job_is_shut_and_resumes_and_then_is_finished(anywhere):
    anywhere.stop_halfway()
    first = set(anywhere.written)
    anywhere.assert_shut()
    assert anywhere.verify()["problems"] == ["it is unfinished"]

    resumed = anywhere.run()
    assert resumed["blocks"] == {"total": TIMES, "computed": TIMES // 2, "reused": TIMES // 2}
    assert len(first | set(anywhere.written)) == len(first) + len(anywhere.written) == 2 * TIMES
    anywhere.assert_right()

    before, again = anywhere.output.listing(), anywhere.run()
    assert (again["already_finished"], again["device"]) == (True, "cpu")
    assert again["blocks"] == {"total": TIMES, "computed": 0, "reused": TIMES}
    assert anywhere.output.listing() == before
    assert again["missing"] == resumed["missing"] == anywhere.run(overwrite=True)["missing"]
    assert again["missing"]["t"] == {"off_grid": 3 * TIMES, "missing_input": 6, "bad_column": 0}


@pytest.mark.slow
def test_missing_and_torn_chunks_alone_are_redone_with_the_output_shut(anywhere):
    anywhere.run()
    output, whole = anywhere.output, anywhere.output.get("t/c/5/0/0")
    output.remove(["u/c/2/0/0", "lat/c/0"])
    output.put("t/c/5/0/0", whole[:-1] + bytes([whole[-1] ^ 1]))
    output.put("t/c/9/0/0", whole[:20])
    assert len(anywhere.verify()["problems"]) == 4

    anywhere.before_write = lambda key: "/c/" in key and anywhere.assert_shut()
    anywhere.run()
    assert sorted(anywhere.written) == ["t/c/5/0/0", "t/c/9/0/0", "u/c/2/0/0"]
    anywhere.assert_right()
    assert anywhere.verify()["ok"]


@pytest.mark.parametrize("seed", range(4))
def test_any_chunks_are_resumed_with_any_blocks(disk, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    disk.job["output"] |= [{}, {"shards": {"time": 2}}][seed % 2]
    disk.job["output"]["chunks"] |= {"lat": 3}
    monkeypatch.setattr(blocks, "MIN_SLAB_BYTES", int(rng.choice([0, 2000, 10**6])))
    clean, chunks = disk.run(), sorted(disk.written)
    lost = sorted(rng.choice(chunks, rng.integers(1, len(chunks)), replace=False))
    disk.output.remove(lost)
    monkeypatch.setattr(blocks, "MIN_SLAB_BYTES", int(rng.choice([0, 2000, 10**6])))
    repaired = disk.run(threads=int(rng.integers(1, 5)), memory="1GiB")
    assert sorted(disk.written) == lost
    assert repaired["missing"] == clean["missing"]
    disk.assert_right()


def test_a_whole_block_and_a_lone_chunk_of_the_same_number_are_both_redone(disk, monkeypatch):
    disk.run()
    monkeypatch.setattr(blocks, "MIN_SLAB_BYTES", 1000)  # two chunks
    lost = ["t/c/1/0/0", *(f"{name}/c/{k}/0/0" for name in "tu" for k in (2, 3))]
    disk.output.remove(lost)
    assert disk.run()["blocks"] == {"total": 6, "computed": 2, "reused": 4}
    assert sorted(disk.written) == lost


@pytest.mark.slow
@pytest.mark.parametrize(("zarr_format", "is_update"), [(2, False), (3, False), (3, True)])
def test_a_stop_at_any_step_of_beginning_or_publishing_is_resumed(disk, zarr_format, is_update):
    """A copy taken before each change is what a kill at that moment would leave."""
    disk.job["input"]["select"] = {"time": ["2020-01-01"]}
    disk.job["input"]["variables"] = ["t"]
    disk.job["output"]["zarr_format"] = zarr_format
    copies = []

    def keep_a_copy(real, source, target):
        if "claim" not in Path(target).name:
            copies.append(copy := Path(f"{disk.output.location}-{len(copies)}"))
            shutil.copytree(
                str(disk.output.location), copy, ignore=shutil.ignore_patterns("*claim*")
            )
        return real(source, target)

    if is_update:
        disk.run()
        disk.source.put("t/c/0/0/0", disk.source.get("t/c/1/0/0"))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, partial(keep_a_copy, getattr(os, name)))
        disk.run(update=is_update)
    expected = xr.open_zarr(str(disk.output.location)).load()
    assert len(copies) > 12
    for copy in copies[:: 3 if zarr_format == 2 else 1 if is_update else 2]:
        with suppress(*[FileNotFoundError] * (not is_update)):
            assert xr.open_zarr(copy, consolidated=False).t.notnull().any()
        gpubatch.run(disk.job | {"output": disk.job["output"] | {"path": copy}}, update=is_update)
        xr.testing.assert_equal(xr.open_zarr(copy), expected)


def test_a_changed_or_purged_input_is_refused_and_the_output_kept(anywhere):
    anywhere.run()
    anywhere.output.remove(["t/c/0/0/0"])
    before, source = anywhere.output.listing(), anywhere.source
    source.put("t/c/1/0/0", source.get("t/c/2/0/0"))
    for _ in ("changed", "purged"):
        with pytest.raises(JobRefusedError, match=r"in\.zarr has changed.*--overwrite"):
            anywhere.run()
        assert "has changed" in anywhere.verify()["problems"][0]
        source.remove(["t/c/1/0/0"])
    assert anywhere.output.listing() == before


@pytest.mark.parametrize("name", ["in.nc", "in.npy", "*.nc"])
def test_a_changed_file_is_refused(tmp_path, name):
    def write(data):
        data.to_netcdf(tmp_path / "in.nc")
        np.save(tmp_path / "in.npy", data.t.values)

    write(data := climate())
    job = job_for(tmp_path, tmp_path / name, {0 if "npy" in name else "lat": {"to": [1.5]}})
    assert [gpubatch.run(job)["already_finished"] for _ in range(2)] == [False, True]
    write(data.assign(t=data.t + 1))
    with pytest.raises(JobRefusedError, match="has changed"):
        gpubatch.run(job)


@pytest.mark.slow
def test_a_change_in_any_file_of_a_remote_glob_is_noticed(s3, tmp_path):
    def put(half, data):
        data.isel(time=slice(3 * half, 3 * half + 3)).to_netcdf(tmp_path / "part.nc")
        s3.source.put(f"{half}/data.nc", (tmp_path / "part.nc").read_bytes())

    put(0, climate()), put(1, climate())
    s3.job["input"]["path"] += "/*/data.nc"
    s3.run()
    put(0, climate().assign(t=climate().t + 1))
    with pytest.raises(JobRefusedError, match="has changed"):
        s3.run()


def test_an_input_that_goes_once_it_has_been_read_costs_nothing(disk, tmp_path):
    def unmount(key):
        if len(disk.written) == 2 * TIMES - 1 and (tmp_path / "in.zarr").exists():
            (tmp_path / "in.zarr").rename(tmp_path / "away")

    disk.before_write = unmount
    disk.run()
    disk.assert_right()


def test_a_finished_output_may_be_read_only(disk):
    def deny(key):
        raise PermissionError(13, "Permission denied")

    disk.run()
    disk.before_write = deny
    assert disk.run()["already_finished"]
    with pytest.raises(JobRefusedError, match=r"cannot write.*Permission denied"):
        disk.run(overwrite=True)


def test_failures_that_can_be_foreseen_leave_the_earlier_output(disk):
    disk.run()
    before = disk.output.listing()
    with pytest.raises(JobFailedError, match="off_grid is 'error'"):
        gpubatch.run(disk.job | {"off_grid": "error"}, overwrite=True)
    disk.source.put("time/c/0", b"torn")
    with pytest.raises(JobFailedError, match="time/c/0"):
        disk.run(overwrite=True)
    assert disk.output.listing() == before


@pytest.mark.parametrize("shards", [None, (1, 7, 9)])
def test_a_chunk_that_is_purged_during_the_run_is_never_read_as_fill(disk, shards):
    keys = {"chunks": (1, 7, 3), "shards": shards, "dimension_names": disk.data.t.dims}
    zarr.create_array(f"{disk.source.location}/t", data=disk.data.t.values, overwrite=True, **keys)
    chunks = [key for key in disk.source.listing() if key.startswith("t/c/")]
    disk.before_write = lambda key: disk.written and disk.source.remove(chunks)
    with pytest.raises(JobFailedError, match=r"t/c/\d+/0/\d.*has gone"):
        disk.run()
    disk.assert_shut()


@pytest.mark.slow
def test_an_input_that_never_stops_changing_is_not_published(disk):
    content = disk.source.get("t/c/2/0/0")
    disk.before_write = lambda key: disk.written and disk.source.put("t/c/1/0/0", content)
    with pytest.raises(JobFailedError, match="changed during the run"):
        disk.run()
    disk.assert_shut()


def test_what_does_not_decide_the_result_does_not_change_the_job(disk, tmp_path):
    disk.job["input"]["variables"] = ["t"]
    disk.run()
    disk.source.remove(["u/c/0/0/0"])
    disk.job |= {"method": "Linear", "missing": "propagate", "off_grid": "NaN"}
    disk.job["output"] |= {"path": (tmp_path / "out.zarr").rename(tmp_path / "moved.zarr")}
    disk.job["input"]["storage_options"] = {"token": "renewed"}
    assert disk.run(workers=3, device="cuda")["already_finished"]


def test_overwrite_resumes_the_same_unfinished_job(disk):
    disk.stop_halfway()
    assert disk.run(overwrite=True)["blocks"]["reused"] == TIMES // 2
    assert disk.run(overwrite=True)["blocks"]["reused"] == 0


def test_other_arithmetic_is_not_mixed_in(disk, monkeypatch):
    disk.stop_halfway()
    monkeypatch.setattr(identity, "ARITHMETIC", identity.ARITHMETIC + 1)
    with pytest.raises(JobRefusedError, match="arithmetic differs"):
        disk.run()


@pytest.mark.slow
def test_the_version_of_the_arithmetic_follows_its_bits():
    """If this fails, results have changed: raise ARITHMETIC, and add its digest."""
    values = (np.arange(40, dtype=np.float32) ** 2 % 17).reshape(4, 10) / np.float32(7)
    nodes, positions = np.arange(10) ** 2 / 3, np.arange(1, 50) / 2.1
    digest = hashlib.sha256()
    for method in ("nearest", "lower", "linear", "cosine", "cubic", "pchip", "conservative"):
        for given in (nodes, nodes + np.arange(4)[:, None] / 64):
            digest.update(gpubatch.approx1(values, positions, nodes=given, method=method).tobytes())
    assert digest.hexdigest()[:12] == {3: "dd93139f04d9", 4: "dd93139f04d9"}[identity.ARITHMETIC]


def test_a_torn_page_of_the_record_costs_only_work(disk):
    disk.run()
    (page,) = (key for key in disk.output.listing() if "chunks-" in key)
    disk.output.put(page, b'{"t/c/0')
    assert disk.verify()["problems"] == ["its record of checksums is damaged"]
    assert disk.run()["blocks"]["computed"] == TIMES
    disk.assert_right()


def test_a_record_of_a_later_format_is_left_alone(disk):
    disk.run()
    disk.output.put("t/.gpubatch/job.json", b'{"format": 3}')
    with pytest.raises(JobRefusedError, match="later version"):
        disk.run(overwrite=True)


def test_an_empty_group_that_a_reader_made_is_not_taken_for_the_output(disk):
    disk.stop_halfway()
    zarr.open_group(str(disk.output.location), zarr_format=2)
    disk.run()
    disk.assert_right()
    assert ".zgroup" not in disk.output.listing()


def test_a_repair_does_not_undo_an_edit(disk):
    disk.run()
    zarr.open_array(f"{disk.output.location}/t").attrs["note"] = "mine"
    assert disk.run()["already_finished"]
    assert disk.verify()["problems"] == ["t/zarr.json has been edited"]
    disk.output.remove(["t/c/0/0/0"])
    with pytest.raises(JobRefusedError, match=r"undo the edit of 't/zarr\.json'"):
        disk.run()
