import os
import re

import pytest

import gpubatch
from tests.cli.test_run import invoke
from tests.helpers import gpubatch_cli

SLOW = {"numpy", "numba", "dask", "zarr", "xarray", "yaml", "pygments", "markdown_it"}


@pytest.mark.parametrize("arguments", [["--help"], ["run", "-h"], ["--version"]], ids=" ".join)
def test_answering_imports_nothing_slow(arguments):
    result = gpubatch_cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert result.returncode == 0
    assert "typer" in imported
    # Typer itself imports pydantic, as soon as it has a value to convert.
    assert imported & (SLOW | {"pydantic"} if arguments == ["--help"] else SLOW) == set()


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
