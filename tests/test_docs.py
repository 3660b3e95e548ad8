"""Runs what the README and the docs show. Examples may use the files that `_examples` makes."""

import re
import shlex
import textwrap
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.config.schema import Job
from tests.cli.test_run import invoke
from tests.config.test_json_schema import complaints, completed
from tests.helpers import ROOT, load, save

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "workflows/README.md"])
# The other pages' commands need a queue, have placeholders, or take minutes.
FOLLOWED = [ROOT / "README.md", ROOT / "docs/starting.md", ROOT / "docs/grids.md"]
ON_ERA5 = {"input": "{path: era5.zarr}", "axes": "{latitude: {to: [10, 20]}}"}


def blocks(page, language):
    return map(textwrap.dedent, re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S))


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, language))
    ]


def commands(page):
    return re.findall(r"(?m)^gpubatch (.*)", "".join(blocks(page, "sh")))


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def _examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sigma = {"standard_name": "atmosphere_sigma_coordinate", "formula_terms": "sigma: lev ps: ps"}
    era5 = xr.Dataset(
        coords={
            "member": [2, 3],
            "time": np.array(["2020-01-01", "2021-01-01"], "M8[s]"),
            "level": ("level", [850, 500], {"units": "millibars"}),
            "lev": ("lev", [0.9, 0.5, 0.2], sigma),
            "latitude": ("latitude", [90.0, 0, -90], {"units": "degrees_north"}),
            "longitude": ("longitude", [0.0, 120, 240], {"units": "degrees_east"}),
        }
    )
    era5["t"] = tuple(era5.sizes), np.ones(tuple(era5.sizes.values()), np.float32)
    era5["ps"] = ("latitude", "longitude"), np.full((3, 3), 1e5), {"units": "Pa"}
    save(era5, "era5.zarr")
    save(xr.Dataset({"lat": ("station", [51.5]), "lon": ("station", [-0.1])}), "stations.zarr")
    for code in blocks(ROOT / "docs/inputs.md", "python"):
        exec(code, {})  # it writes months.nc


@pytest.mark.usefixtures("_examples")
@pytest.mark.parametrize("code", examples("python"))
def test_python_examples_run(code):
    exec(code, {})


@pytest.mark.slow
@pytest.mark.usefixtures("_examples")
@pytest.mark.parametrize("text", examples("yaml"))
def test_job_examples_run(text):
    if not set(re.findall(r"(?m)^(\w+):", text)) <= set(Job.model_fields):
        text = "cluster:\n" + textwrap.indent(f"kind: slurm\nwalltime: 1h\n{text}", "  ")
    Path("job.yaml").write_text(text := completed(text, ON_ERA5))
    assert complaints(text) == []
    cluster = load_job("job.yaml").cluster
    if cluster.kind != "local":
        assert invoke("submit", "job.yaml", "--dry-run").exit_code == 0
    elif not cluster.is_existing:
        np.testing.assert_allclose(load(gpubatch.run("job.yaml")["output"]).t, 1, rtol=1e-6)


@pytest.mark.usefixtures("_examples")
@pytest.mark.parametrize("page", FOLLOWED, ids=name_of)
def test_commands_run_in_order(page):
    assert commands(page)
    for line in commands(page):
        result = invoke(*shlex.split(line.partition(" > ")[0], comments=True))
        assert result.exit_code == 0, (line, result.stderr)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_their_options_exist(page):
    for line in [*commands(page), *re.findall(r"`gpubatch ([^`]+)`", page.read_text())]:
        line = line.partition("#")[0]
        result = invoke(*re.findall(r"^\w+", line), "--help")
        assert result.exit_code == 0, line
        assert set(re.findall(r"--[\w-]+", line)) <= set(re.findall(r"--[\w-]+", result.stdout))


def test_quoted_messages_are_real():
    source = "".join(path.read_text() for path in ROOT.glob("gpubatch/**/*.py"))
    rows = re.findall(r"(?m)^\| (.*?) \|", (ROOT / "docs/troubleshooting.md").read_text())
    quoted = re.findall(r'"(.*?)"', "\n".join(rows))
    assert quoted
    assert [words for words in quoted if words not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text().lower())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
