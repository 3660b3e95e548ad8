import csv
import json
import shlex

import numpy as np
import pytest

from gpubatch.backends.cpu.cpu_backend import CpuKernel
from gpubatch.bench import harness
from gpubatch.bench.cases import Case
from gpubatch.bench.problems import make_problem
from gpubatch.bench.running import select_cases
from tests.cli.test_run import invoke
from tests.helpers import ROOT

pytestmark = pytest.mark.slow

SMALL = "4x30x40:50x60"


@pytest.fixture(autouse=True)
def small_copies(monkeypatch):
    monkeypatch.setattr(harness, "_COPY_BYTES", 2**20)


def bench(*arguments, status=0):
    result = invoke("bench", *arguments, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def verdicts(*arguments, status=0):
    return [case["verdict"] for case in bench(*arguments, status=status)["cases"]]


@pytest.mark.gpu
def test_the_smoke_set_runs_anywhere_on_both_devices(cupy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(harness, "_gpus", lambda: ["0"])
    last = invoke("bench").stdout.splitlines()[-1]
    assert last == "22 cases: 22 passed, 0 failed, 0 skipped, 0 unimplemented, 0 mistrusted"


def test_lists_expand_and_patterns_choose():
    lists = ["--method=nearest,linear", "--positions=grid,own,warp", SMALL, "9x20:30"]
    assert verdicts(*lists) == ["passed"] * 12
    assert verdicts(*lists, "--match=own.*:30$", "--skip=nearest") == ["skipped", "passed"]


def test_every_case_has_a_line_that_reproduces_it():
    options = ["--nodes=uneven", "--layout=fortran,batch-last", "--outside=0.3", "--seed=4"]
    for case in bench(*options, SMALL)["cases"]:
        assert bench(*shlex.split(case["reproduce"])[2:])["cases"] == [case]


def test_batch_files_include_others(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/inner.txt").write_text("--method cubic 9:5\n9:6 # a comment\n")
    outer = "\ufeff--dtype=float64\r\n--method=lower, Nearest --batch=more/inner.txt\r\n9:7\r\n"
    (tmp_path / "outer.txt").write_text(outer)
    cases = select_cases([], [tmp_path / "outer.txt"], {"seed": "3"}, None)
    expected = [("cubic", 5), ("lower", 6), ("nearest", 6), ("linear", 7)]
    assert cases == [Case((9,), (n,), method=x, dtype="float64", seed=3) for x, n in expected]


@pytest.mark.parametrize("path", sorted((ROOT / "configs/bench").iterdir()), ids=lambda x: x.name)
def test_the_shipped_batch_files_load(path):
    assert len(select_cases([], [path], {}, None)) > 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--batch=cases.txt", "includes itself"),
        (
            "--methd=linear 9:5",
            "line 1: --methd is not an option of a case. Did you mean '--method'",
        ),
        ("--dtype=float 9:5", "--dtype: 'float' is not valid"),
        ("9x9", "'9x9' is not a problem"),
        ("--batch=absent.txt", "cannot read"),
        ("# nothing", "there are no cases"),
    ],
)
def test_bad_batch_files_are_refused(tmp_path, line, message):
    (tmp_path / "cases.txt").write_text(line)
    assert message in bench("--batch", tmp_path / "cases.txt", status=2)["error"]


def test_a_wrong_kernel_fails(monkeypatch):
    right = CpuKernel.launch

    def wrong(self, call, threads):
        right(self, call, threads)
        call.out[2, 3, :7] *= 1 + 1e-5

    monkeypatch.setattr(CpuKernel, "launch", wrong)
    (case,) = bench(SMALL, status=1)["cases"]
    assert (case["verdict"], case["wrong"], case["total"]) == ("failed", 7, 12000)
    assert "out[2, 3, 0] is" in invoke("bench", SMALL, "-v2").stdout


def test_a_kernel_that_writes_nothing_fails_even_off_the_grid(monkeypatch):
    monkeypatch.setattr(CpuKernel, "launch", lambda *arguments: None)
    assert [case["wrong"] for case in bench(SMALL, "--outside=0,1", status=1)["cases"]] == [
        12000
    ] * 2


def test_a_case_that_is_all_fill_is_mistrusted():
    assert verdicts(SMALL, "--outside=0.5,1") == ["passed", "mistrusted"]


def test_unimplemented_cases_set_the_status_unless_allowed():
    assert verdicts("--method=pchip", "9x9:5x5", status=1) == ["unimplemented"]
    assert verdicts("5x5x5x5:3x3x3x3", "--allow-unimplemented") == ["unimplemented"]


def test_pchip_and_conservative_have_cases():
    options = ("--method=pchip,conservative", "--outside=0.2", "--position-dtype=float64")
    assert verdicts(*options, "--nodes=uneven,column", "9x30:20") == ["passed"] * 4
    assert verdicts("--method=conservative", "--positions=grid,warp", "2x9x30:20x7", status=1) == [
        "passed",
        "unimplemented",
    ]


def test_data_is_seeded_and_never_zero():
    first, again, other = (make_problem(Case((9, 9), (5,), seed=x)).values for x in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert first.all()


def test_performance_rounds_and_figures():
    (fixed,) = bench(SMALL, "--mode=performance", "--fix-times=3")["cases"]
    assert (fixed["count"], fixed["wrong"]) == (3, None)
    assert 0 < fixed["min"] <= fixed["mean"] <= fixed["max"]
    assert fixed["outputs_per_second"] == 12000 / fixed["min"]
    assert fixed["copy_share"] > 0
    (least,) = bench(SMALL, "--mode=both", "--max-ms=0", "--min-times=4")["cases"]
    assert (least["count"], least["wrong"]) == (4, 0)
    (long,) = bench(SMALL, "--mode=both", "--max-ms=20", "--min-times=1")["cases"]
    assert long["count"] * long["mean"] >= 0.02


def test_peers_are_timed_and_checked(monkeypatch):
    arguments = ["--peers", "--fix-times=1", "--outside=0.1"]
    for case in bench(SMALL, "9x20:30", "--positions=grid,own", "--nodes=index,uneven", *arguments)[
        "cases"
    ]:
        assert {"opencv", "scipy"} <= set(case["peers"])
        assert all(peer["same"] and peer["ratio"] > 0 for peer in case["peers"].values())
    assert "DIFFERENT result" in invoke("bench", SMALL, "--method=cubic", *arguments).stdout


def test_csv_and_quiet_output():
    rows = list(
        csv.DictReader(invoke("bench", SMALL, "--outside=0,1", "--format=csv").stdout.splitlines())
    )
    assert [(row["verdict"], row["total"]) for row in rows] == [
        ("passed", "12000"),
        ("mistrusted", "12000"),
    ]
    assert len(invoke("bench", SMALL, "--outside=0,1", "-v0").stdout.splitlines()) == 2
