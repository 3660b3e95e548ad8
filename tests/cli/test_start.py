import os
import re

import pytest
import yaml

import gpubatch
from tests.cli.test_run import invoke
from tests.helpers import climate, gpubatch_cli, job_for

SLOW = {"numpy", "numba", "dask", "zarr", "xarray", "yaml", "pygments", "markdown_it"}


@pytest.mark.parametrize("arguments", [["--help"], ["run", "-h"], ["--version"]], ids=" ".join)
def test_answering_imports_nothing_slow(arguments):
    result = gpubatch_cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert result.returncode == 0
    assert "typer" in imported
    # Typer itself imports pydantic, as soon as it has a value to convert.
    assert imported & (SLOW | {"pydantic"} if arguments == ["--help"] else SLOW) == set()


@pytest.mark.slow
def test_a_job_imports_no_library_that_it_does_not_use(tmp_path):
    job = job_for(tmp_path, climate(), None, grid={"to": {"resolution": 10}})
    (file := tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    result = gpubatch_cli("run", file, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    # A refused import is listed too, but not what it would have imported.
    assert not re.findall(r"\| +(?:cupy|pandas|xarray|scipy\.sparse)\.\w+", result.stderr)


def test_version():
    assert invoke("--version").stdout == f"gpubatch {gpubatch.__version__}\n"


@pytest.mark.parametrize(("typed", "offered"), [("in", "init"), ("run --overw", "--overwrite")])
def test_completion(typed, offered):
    asking = {
        "_GPUBATCH_COMPLETE": "complete_bash",
        "COMP_WORDS": f"gpubatch {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert gpubatch_cli(env=os.environ | asking).stdout.split() == [offered]
