"""A run that has lost its lease changes nothing, and one that publishes has synced everything."""

import os
import pickle
import threading
from pathlib import Path

import pytest

from gpubatch.errors import JobFailedError, LeaseLostError
from gpubatch.io.outputs import fencing, lease
from gpubatch.io.outputs.replacement import replacement_of, swap_in
from gpubatch.io.outputs.zarr_output import METADATA


@pytest.fixture
def expired(monkeypatch):
    """Every other lease looks as if its holder had stopped a minute ago."""
    monkeypatch.setattr(lease, "_sign_of_life", lambda *_: None)
    monkeypatch.setattr(fencing, "TRUSTED_SECONDS", 0.2)


def test_no_change_lands_after_a_takeover(anywhere, expired):
    output, batch = anywhere.output, []
    with lease.leasing(output) as first:
        late = pickle.loads(pickle.dumps(first.guarding(output.location)))  # as on a worker
        late.put("t/c/0/0/0", b"begun", batch)
        with lease.leasing(output) as second:
            second.guarding(output.location).put("t/c/0/0/0", b"the successor's")
        before = output.listing()
        changes = [lambda: late.put("t/c/0/0/0", b"late"), lambda: late.remove(["t/c/0/0/0"])]
        changes += [lambda: first.check(anew=True)] + [lambda: late.commit(batch)] * len(batch)
        for change in changes:
            with pytest.raises(LeaseLostError):
                change()
    assert output.listing() == before


@pytest.mark.slow
def test_a_run_that_is_paused_in_mid_write_leaves_its_successor_alone(disk, expired, monkeypatch):
    paused, resumed, failures, replace = threading.Event(), threading.Event(), [], os.replace

    def pausing(source, target):
        if "/t/c/" in str(target) and not paused.is_set():
            paused.set()
            resumed.wait()
        replace(source, target)

    def first():
        with pytest.raises(JobFailedError) as failure:
            disk.run()
        failures.append(str(failure.value))

    monkeypatch.setattr(os, "replace", pausing)
    disk.job["method"] = "nearest"
    (thread := threading.Thread(target=first)).start()
    try:
        assert paused.wait(60)
        del disk.job["method"]
        disk.run(overwrite=True)
        before = disk.output.listing()
    finally:
        resumed.set()
        thread.join()
    assert "lost its claim" in failures[0]
    assert disk.output.listing() == before
    disk.assert_right()


@pytest.mark.slow
def test_a_late_swap_fails(disk, expired, monkeypatch, tmp_path):
    location = disk.output.location
    Path(replacement_of(location).path, "late").mkdir(parents=True)
    with lease.leasing(disk.output) as first:
        (scratch_dir := tmp_path / f"out.zarr.run-{first.token}").mkdir()
        monkeypatch.setattr(first, "check", lambda **_: disk.run())  # it is paused after this
        with pytest.raises(JobFailedError, match="could not put"):
            swap_in(location, first, scratch_dir)
    disk.assert_right()


@pytest.mark.parametrize("zarr_format", [3, pytest.param(2, marks=pytest.mark.slow)])
def test_all_is_on_stable_storage_before_any_metadata_appears(disk, monkeypatch, zarr_format):
    """Follows what a power cut could lose: unsynced content, and names in unsynced folders."""
    synced, unsafe, seen = set(), set(), []
    fsync, replace, root = os.fsync, os.replace, Path(disk.output.location.path)

    def syncing(descriptor):
        fsync(descriptor)
        synced.add(path := Path(f"/proc/self/fd/{descriptor}").readlink())
        unsafe.discard(path)

    def renaming(source, target):
        if (target := Path(target)).name in METADATA and not seen:
            seen.append(set(unsafe))
        replace(source, target)
        if "gpubatch" not in str(target.relative_to(root)):
            assert source in synced
            unsafe.update(x for x in target.parents if x.is_relative_to(root))

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", renaming)
    disk.job["output"]["zarr_format"] = zarr_format
    disk.run()
    assert seen == [set()]
    assert not unsafe
