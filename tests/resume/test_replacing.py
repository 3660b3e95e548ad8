"""`--overwrite` on a disk, and disks that are too small."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.cluster.session import expected_resources
from gpubatch.config.loading import load_job
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.jobs.planning import describe_plan
from tests.helpers import job_for, load
from tests.resume.conftest import TIMES


def test_a_failed_overwrite_leaves_the_old_output_and_is_resumed(disk, tmp_path):
    disk.job["method"] = "nearest"
    (output := Path(disk.run()["output"])).chmod(0o750)
    before, old = disk.output.listing(), load(output)
    del disk.job["method"]
    disk.fail_after(6, PermissionError(13, "Permission denied"))
    with pytest.raises(JobFailedError) as failure:
        disk.run(overwrite=True)
    assert "kept: 6, in " + f"{output}.replacement" in failure.value.__notes__[0]
    assert disk.output.listing() == before

    disk.before_write = lambda key: "/c/0" in key and xr.testing.assert_identical(load(output), old)
    assert disk.run(overwrite=True)["chunks"]["reused"] == 6
    disk.assert_right()
    assert output.stat().st_mode & 0o777 == 0o750
    assert sorted(x.name for x in tmp_path.iterdir()) == ["in.zarr", "made.zarr", "out.zarr"]


@pytest.mark.slow
def test_a_kill_in_mid_swap_is_made_good(disk, tmp_path):
    output = Path(disk.run()["output"])
    shutil.copytree(output, f"{output}.replacement")
    (scratch_dir := tmp_path / "out.zarr.run-0123abcd").mkdir()
    output.rename(scratch_dir / "replaced")
    assert disk.run()["chunks"]["reused"] == 2 * TIMES
    disk.assert_right()
    assert sorted(x.name for x in tmp_path.iterdir()) == ["in.zarr", "made.zarr", "out.zarr"]


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["out.zarr", "out.zarr.replacement"])
def test_a_swap_destroys_no_file_of_the_user_s(disk, tmp_path, folder):
    def add_notes(_key=None):
        notes.parent.mkdir(exist_ok=True)
        notes.write_text("mine")

    disk.run()
    notes = tmp_path / folder / "notes.txt"
    if folder == "out.zarr":
        disk.before_write = lambda key: disk.written and add_notes()
    else:
        add_notes()
    with pytest.raises(JobRefusedError, match="never replaced"):
        disk.run(overwrite=True)
    assert notes.read_text() == "mine"
    disk.assert_right()


@pytest.mark.slow
def test_an_output_that_cannot_fit_is_refused_but_one_that_compresses_is_not(
    tmp_path, rng, monkeypatch
):
    def job_on(values, folder):
        return job_for(folder, xr.Dataset({"v": (("t", "x"), values)}), {"x": {"to": [0.5, 1.5]}})

    noise, ones = rng.random((50_000, 3)), np.ones((50_000, 3))
    gpubatch.run(job := job_on(noise, tmp_path))
    before = load(tmp_path / "out.zarr")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (10**9, 0, 100_000))
    with pytest.raises(JobRefusedError, match="no room for both"):
        gpubatch.run(job, overwrite=True)
    xr.testing.assert_identical(load(tmp_path / "out.zarr"), before)

    job = load_job(job_on(noise, tmp_path / "noise"))
    with pytest.raises(JobRefusedError, match=r"at least 6\d\d\.\d+ kiB.*97\.66 kiB free"):
        describe_plan(job, expected_resources(job), needs_room=True)
    assert load(gpubatch.run(job_on(ones, tmp_path / "ones"))["output"]).v.min() == 1
