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
@pytest.mark.parametrize(
    ("state", "kept", "update"),
    [("finished", 4, False), ("finished", 4, True), ("unfinished", 2, False)],
)
def test_an_earlier_output(tmp_path, state, kept, update):
    job = shutil.copy(RELEASED / "job.yaml", tmp_path)
    chunks = sorted(shutil.copytree(RELEASED / state, tmp_path / "out").glob("temperature/c/*/*/*"))
    before = [path.stat().st_mtime_ns for path in chunks]
    summary = gpubatch.run(job, update=update)
    record = json.loads((tmp_path / "out/temperature/.gpubatch/job.json").read_text())
    assert record["format"] == (1 if state == "finished" and not update else 2)
    assert summary["already_finished"] == (state == "finished")
    assert len(chunks) == kept
    assert [path.stat().st_mtime_ns for path in chunks] == before
    assert verify_job(load_job(job), samples=4, seed=0)["ok"]
    assert_same_bits(
        load(tmp_path / "out").temperature.values, load(RELEASED / "finished").temperature.values
    )


@pytest.mark.slow
def test_the_first_format_cannot_say_what_changed_so_one_update_computes_all(disk):
    disk.run()
    record = json.loads(disk.output.get(key := "t/.gpubatch/job.json"))
    released = json.loads((RELEASED / "finished/temperature/.gpubatch/job.json").read_text())
    record = {name: record[name] for name in released} | {"format": 1, "arithmetic": 3}
    disk.output.put(key, json.dumps(record).encode())
    for computed in (24, 1):
        disk.source.put("t/c/1/0/0", disk.source.get("t/c/1/0/0"))
        assert disk.run(update=True)["chunks"]["computed"] == computed
    disk.assert_right()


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
