import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from gpubatch.cli.app import app
from gpubatch.io.inputs.samples import ridges
from tests.helpers import (
    ROOT,
    assert_to_rounding,
    climate,
    gpubatch_cli,
    job_for,
    load,
    write_job,
)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.gpu
def test_the_shipped_job_gives_the_exact_answer(tmp_path):
    output = tmp_path / "out.zarr"
    result = gpubatch_cli("run", ROOT / "configs/job.yaml", "--set", f"output.path={output}")
    assert result.returncode == 0, result.stderr
    assert re.search(r"Dashboard: http://127\.0\.0\.1:\d+", result.stderr)
    assert re.search(r"(\d+)/\1 blocks", result.stderr)
    assert "Warning" not in result.stderr
    assert re.search(r" on (cpu|cuda) in ", result.stdout)
    assert re.search(r"worker +device +blocks +read +kernel +write", result.stdout)

    regridded = load(output, decode_times=False).temperature
    exact = ridges(*np.ix_(*(regridded[dim].values for dim in regridded.dims)))
    assert regridded.shape == (128, 361, 720)
    assert_to_rounding(regridded.values, exact, scale=32)
    assert list(tmp_path.iterdir()) == [output]


def test_json_is_alone_on_standard_output(tmp_path):
    job = write_job(tmp_path, job_for(tmp_path, climate()))
    assert json.loads(invoke("run", job, "--json").stdout)["device"] == "cpu"
    finished = invoke("run", job)
    assert (finished.exit_code, "already finished" in finished.stdout) == (0, True)
    again = invoke("run", job, "--json", "--set=method=cubic")
    assert again.exit_code == 2
    assert "--overwrite" in json.loads(again.stdout)["error"]
    assert invoke("run", job, "--overwrite").exit_code == 0


def test_a_bad_job_gets_a_plain_message_and_status_2(tmp_path):
    job = write_job(tmp_path, job_for(tmp_path, "in.zarr", metod="cubic"))
    result = gpubatch_cli("run", job)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.splitlines()[1:] == ["  unknown key 'metod'. Did you mean 'method'?"]
    assert invoke("run", tmp_path / "absent.yaml").exit_code == 2


def test_a_failure_while_running_gets_status_1(tmp_path):
    job = write_job(tmp_path, job_for(tmp_path, climate()))
    (tmp_path / "in.zarr/t/c/0/0/0").write_bytes(b"torn")
    result = gpubatch_cli("run", job)
    assert result.returncode == 1
    assert "could not read t[" in result.stderr
    assert "Traceback" not in result.stderr


def test_names_are_printed_as_text(tmp_path):
    job = write_job(tmp_path, job_for(tmp_path, climate().rename(t="[bold]t:smile:")))
    assert "[bold]t:smile:" in invoke("run", job).stdout
