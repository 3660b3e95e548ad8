import shutil

import pytest

import gpubatch
from gpubatch.errors import JobRefusedError
from tests.helpers import climate, job_for, load, save


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def job(tmp_path):
    return job_for(tmp_path, climate())


def test_an_output_is_replaced_only_when_asked_and_after_the_checks(tmp_path, job):
    gpubatch.run(job)
    earlier = contents(tmp_path / "out.zarr")
    with pytest.raises(JobRefusedError, match=r"differs in axes\.lat\.to.*--overwrite"):
        gpubatch.run(job | {"axes": {"lat": {"to": [30]}}})
    for mistake in ({"axes": {"lat": {"to": [99]}}}, {"cluster": {"memory": "1B"}}):
        with pytest.raises(JobRefusedError, match=r"off the grid|smallest block"):
            gpubatch.run(job | mistake, overwrite=True)
    assert contents(tmp_path / "out.zarr") == earlier

    gpubatch.run(job | {"axes": {"lat": {"to": [30]}}}, overwrite=True)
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


@pytest.mark.parametrize(
    "added", ["notes.txt", "t/notes.txt", ".git/HEAD", "u/zarr.json", "t/c/1/0/0"]
)
def test_an_output_that_was_added_to_is_not_replaced(tmp_path, job, added):
    gpubatch.run(job)
    (path := tmp_path / "out.zarr" / added).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    with pytest.raises(JobRefusedError, match=added):
        gpubatch.run(job, overwrite=True)
    assert gpubatch.run(job)["already_finished"]


def test_nothing_is_removed_through_a_link_in_the_output(tmp_path, job):
    gpubatch.run(job)
    (tmp_path / "out.zarr/t/c").rename(tmp_path / "moved")
    (tmp_path / "out.zarr/t/c").symlink_to(tmp_path / "moved")
    with pytest.raises(JobRefusedError, match="a link"):
        gpubatch.run(job, overwrite=True)
    assert contents(tmp_path / "moved")


def test_an_output_that_an_input_links_into_is_not_replaced(tmp_path, job):
    gpubatch.run(job)
    shutil.copytree(tmp_path / "out.zarr", view := tmp_path / "view.zarr")
    shutil.rmtree(view / "t/c")
    (view / "t/c").symlink_to(tmp_path / "out.zarr/t/c")
    before = contents(tmp_path / "out.zarr")
    with pytest.raises(JobRefusedError, match="overlaps the input"):
        gpubatch.run(job | {"input": {"path": view}}, overwrite=True)
    assert contents(tmp_path / "out.zarr") == before


def test_a_store_derived_from_an_output_is_not_replaced(tmp_path, job):
    derived = load(gpubatch.run(job)["output"])
    job["output"]["path"] = save(derived.assign(t=derived.t + 1), tmp_path / "derived.zarr")
    with pytest.raises(JobRefusedError, match="not made by gpubatch"):
        gpubatch.run(job, overwrite=True)
