"""What a release stored still opens, verifies and resumes."""

import json
import shutil
from pathlib import Path

import pytest

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.errors import JobRefusedError
from gpubatch.jobs.verify import verify_job
from tests.helpers import assert_same_bits, job_for, line, load

RELEASED = Path(__file__).with_name("released")


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("values", "attrs", "change"),
    [
        ([1, 2], {"valid_max": 5}, None),
        ([1, 9], {"valid_max": 5}, "some values of v are missing"),
        ([1, 2], {"standard_name": "wind_from_direction"}, "v is an angle"),
    ],
)
def test_it_is_repaired_only_where_its_result_is_the_same(tmp_path, values, attrs, change):
    gpubatch.run(job := job_for(tmp_path, line(values, **attrs), {"x": {"to": [0.5]}}))
    record = json.loads((path := tmp_path / "out.zarr/v/.gpubatch/job.json").read_text())
    del record["conclusions"]
    path.write_text(json.dumps(record | {"arithmetic": 3}))
    (tmp_path / "out.zarr/v/c/0").unlink()
    if change:
        with pytest.raises(JobRefusedError, match=f"earlier version.*{change}.*--overwrite"):
            gpubatch.run(job)
    else:
        assert load(gpubatch.run(job)["output"]).v.item() == 1.5
