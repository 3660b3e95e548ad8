"""What a release stored still opens, verifies and resumes."""

import shutil
from pathlib import Path

import pytest

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.jobs.verify import verify_job
from tests.helpers import assert_same_bits, load

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize(("state", "kept"), [("finished", 4), ("unfinished", 2)])
def test_an_earlier_output(tmp_path, state, kept):
    job = shutil.copy(RELEASED / "job.yaml", tmp_path)
    chunks = sorted(shutil.copytree(RELEASED / state, tmp_path / "out").glob("temperature/c/*/*/*"))
    before = [path.stat().st_mtime_ns for path in chunks]
    summary = gpubatch.run(job)
    assert summary["already_finished"] == (state == "finished")
    assert len(chunks) == kept
    assert [path.stat().st_mtime_ns for path in chunks] == before
    assert verify_job(load_job(job), samples=4, seed=0)["ok"]
    assert_same_bits(
        load(tmp_path / "out").temperature.values, load(RELEASED / "finished").temperature.values
    )
