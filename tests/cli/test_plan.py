"""`plan` refuses what would fail late, and says what would be read."""

import pytest
from typer.testing import CliRunner

from gpubatch.cli.app import app
from tests.helpers import job_for, line, write_job


def plan(folder, dim="x", to=1, dtype="f4", **keys):
    job = job_for(folder, line([1, 2, 3], dtype, dim=dim), {dim: {"to": [to, 9]}}, **keys)
    return CliRunner().invoke(app, ["plan", str(write_job(folder, job))])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"off_grid": 1000, "output": {"dtype": "int8"}}, "1000, which 'v' cannot hold as int8"),
        ({"off_grid": -1, "dtype": "u1", "output": {"dtype": "same"}}, "cannot hold as uint8"),
        ({"off_grid": 1e6, "output": {"dtype": "float16"}}, "cannot hold as float16"),
        ({"to": 10**400}, "axes.x.to.0: a number may be at most"),
        ({"dim": ".."}, "'..' names a folder"),
    ],
)
def test_what_would_fail_late_is_refused(tmp_path, keys, message):
    ended = plan(tmp_path, **keys)
    assert (ended.exit_code, message in ended.stderr) == (2, True), ended.output


def test_it_shows_the_bytes_to_be_read(tmp_path):
    ended = plan(tmp_path, off_grid=100, output={"dtype": "int8"})
    assert "Reads about 12 B, decoded: 1.0 times the input" in ended.stdout
