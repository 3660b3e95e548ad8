import pytest

import gpubatch
from gpubatch.cluster.session import Observer
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.job.loading import load_job
from gpubatch.runner import run_job
from tests.helpers import climate, job_for, load, save


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def job(tmp_path):
    return job_for(tmp_path, climate())


def test_an_output_is_replaced_only_when_asked_and_only_by_a_finished_one(tmp_path, job):
    gpubatch.run(job)
    job["axes"] = {"lat": {"to": [30]}}
    earlier = contents(tmp_path / "out.zarr")
    with pytest.raises(JobRefusedError, match="--overwrite"):
        gpubatch.run(job)

    chunk = tmp_path / "in.zarr/t/c/0/0/0"
    whole = chunk.read_bytes()
    chunk.write_bytes(b"torn")
    with pytest.raises(JobFailedError):
        gpubatch.run(job, overwrite=True)
    assert contents(tmp_path / "out.zarr") == earlier

    chunk.write_bytes(whole)
    gpubatch.run(job, overwrite=True)
    assert load(tmp_path / "out.zarr").sizes["lat"] == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.zarr", "out.zarr"]


@pytest.mark.parametrize(
    "target", ["notes", "notes/a.txt", "other.zarr", "in.zarr", "in.zarr/new", "link", "."]
)
def test_nothing_else_is_ever_replaced(tmp_path, job, target):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "in.zarr")
    save(climate(), tmp_path / "other.zarr")
    before = contents(tmp_path)
    job["output"]["path"] = tmp_path / target
    with pytest.raises(JobRefusedError, match=r"never replaced|overlaps the input"):
        gpubatch.run(job, overwrite=True)
    assert contents(tmp_path) == before


def test_an_output_that_was_added_to_is_not_replaced(tmp_path, job):
    gpubatch.run(job)
    (tmp_path / "out.zarr/notes.txt").write_text("mine")
    with pytest.raises(JobRefusedError, match=r"notes\.txt"):
        gpubatch.run(job, overwrite=True)


def test_a_store_derived_from_an_output_is_not_replaced(tmp_path, job):
    derived = load(gpubatch.run(job)["output"])
    job["output"]["path"] = save(derived.assign(t=derived.t + 1), tmp_path / "derived.zarr")
    with pytest.raises(JobRefusedError, match="not made by gpubatch"):
        gpubatch.run(job, overwrite=True)


def test_both_survive_when_something_takes_the_path_during_a_run(tmp_path, job):
    class Intruder(Observer):
        def advanced(self, blocks):
            assert not (tmp_path / "out.zarr").exists()
            (tmp_path / "out.zarr").write_text("mine")

    with pytest.raises(JobFailedError, match="left alone"):
        run_job(load_job(job), Intruder())
    assert (tmp_path / "out.zarr").read_text() == "mine"
    assert load(*tmp_path.glob("out.zarr.finished-*")).t.notnull().all()
