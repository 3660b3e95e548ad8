"""The scoreboard runs, and its rivals agree. Times are never judged."""

import shutil

import pytest
import zarr

import gpubatch
from benchmarks.scoreboard.__main__ import PARTS, main
from benchmarks.scoreboard.stores import codec
from benchmarks.scoreboard.workloads import regrid
from tests.helpers import ROOT, skip_without_tool

pytestmark = pytest.mark.slow

# The usual tool for levels is xgcm, which compiles for ten seconds whenever it is imported.
JOBS = ["jobs --only=^(?!levels)", "jobs --only=levels --no-usual"]


@pytest.mark.parametrize("part", [*JOBS, *(x for x in PARTS["cpu"] if x != "jobs")])
def test_every_part_runs_and_agrees(part, tmp_path, capsys, monkeypatch):
    if part in ("grids", "formats") and not shutil.which("cdo"):
        skip_without_tool("CDO is not installed")
    monkeypatch.chdir(ROOT)
    status = main([*part.split(), "--tiny", "--rounds=1", f"--folder={tmp_path}"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert ("`gpubatch run`" if part == "startup" else "| agree |") in printed
    assert not list(tmp_path.glob("scratch-*"))


def test_rivals_write_with_the_default_codec(tmp_path):
    work, target = regrid(tiny=True), tmp_path / "out.zarr"
    gpubatch.run(work.job(work.stored(tmp_path, 2), target, "cpu"))
    assert zarr.open_array(target / "values").compressors == (codec("f4"),)
