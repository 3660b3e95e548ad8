"""The dashboard's tab and the report, in a real browser."""

import json
import os
import re
import shutil
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

import pytest
from distributed import get_worker
from prometheus_client.parser import text_string_to_metric_families

import gpubatch
from gpubatch.cluster.collector import Collector, ask_collector
from gpubatch.cluster.session import Observer
from gpubatch.config.loading import load_job
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.execution.worker import TIMINGS_TOPIC
from gpubatch.jobs.run import run_job
from gpubatch.timing.stopwatch import COMPILE, Stopwatch
from tests.cluster.test_collector import event
from tests.helpers import climate, gpubatch_cli, job_for, local_client, skip_without_tool, write_job

HOSTILE = '<img src=x onerror="window.hit=1">$$x$$ {{ 7*7 }}'


@pytest.fixture
def page(request):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        skip_without_tool("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1200, "height": 720})
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{request.node.name}.png", full_page=True)
        assert page.evaluate("window.hit") is None
        browser.close()
    assert not errors


def fetch(url):
    with urllib.request.urlopen(url) as answer:
        return answer.read().decode()


@pytest.mark.slow
def test_the_tab_is_in_dasks_dashboard_and_live(page):
    from playwright.sync_api import expect

    with local_client() as client:

        def report(**keys):
            client.submit(lambda: get_worker().log_event(TIMINGS_TOPIC, event(**keys))).result()

        client.register_plugin(Collector())
        page.goto(client.dashboard_link)
        page.get_by_role("link", name="gpubatch").click()
        expect(page.locator("#panels")).to_have_text("No job has started.", timeout=30000)
        expect(page.get_by_role("link", name="Status", exact=True)).to_be_visible()

        ask_collector(client, "begin", "a", HOSTILE, 10, client.id)
        report(name=HOSTILE, read=0.25)
        report(name="1", device="cuda:1 H100", host_to_device=1e-6)
        expect(page.locator(".progress")).to_contain_text("2 of 10 blocks", timeout=30000)
        expect(page.locator(".progress")).to_contain_text("left")
        expect(page.locator("h2")).to_have_text(HOSTILE)
        expect(page.locator(".stages tr", has_text=HOSTILE)).to_contain_text("250.0 ms")
        expect(page.locator(".bandwidth tr", has_text="host to device")).to_contain_text("1.0 GB/s")
    expect(page.locator(".state")).to_have_text("stopped", timeout=30000)


@pytest.mark.slow
def test_the_tab_says_when_its_scheduler_vanishes_in_mid_job(page):
    from playwright.sync_api import expect

    with local_client() as client:
        client.register_plugin(Collector())
        ask_collector(client, "begin", "a", "job", 10, "a client elsewhere")
        page.goto(client.dashboard_link.replace("status", "gpubatch"))
        expect(page.locator("#gone")).to_be_hidden()
    expect(page.locator("#gone")).to_be_visible(timeout=30000)


class Watcher(Observer):
    """Opens the tab, and then lets the job run in another thread, since Playwright keeps this."""

    def __init__(self, error=None):
        self.links, self.is_open, self.error = SimpleQueue(), threading.Event(), error

    def started(self, resources, blocks, dashboard):
        self.links.put(dashboard)
        assert self.is_open.wait(60)

    def advanced(self, blocks):
        if self.error:
            raise self.error

    @contextmanager
    def watching(self, page, job):
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(run_job, load_job(job), self)
            with page.expect_websocket() as opened:
                page.goto(self.links.get(timeout=60))
            opened.value.wait_for_event("framereceived")
            self.is_open.set()
            yield run
        while not opened.value.is_closed():
            page.wait_for_timeout(50)


def small_blocks(folder):
    return job_for(folder, climate(16), output={"chunks": {"time": 1}}, cluster={"threads": 4})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "state"),
    [(None, "finished"), (JobFailedError("no room"), "failed"), (KeyboardInterrupt(), "stopped")],
)
def test_the_tab_ends_on_the_outcome_with_no_error_line(page, tmp_path, error, state):
    with Watcher(error).watching(page, small_blocks(tmp_path)) as run:
        assert run.exception() is error
    assert page.inner_text(".state") == state
    assert page.is_hidden("#gone")
    if not error:
        assert "{total} of {total} blocks".format(**run.result()["blocks"]) in page.inner_text(
            "main"
        )


@pytest.mark.slow
def test_the_tab_says_that_it_is_compiling_and_how_much_was_resumed(page, tmp_path, monkeypatch):
    from playwright.sync_api import expect

    gpubatch.run(job := small_blocks(tmp_path))
    (tmp_path / "out.zarr/t/c/3/0/0").unlink()
    was_seen, measure = threading.Event(), Stopwatch.measure

    @contextmanager
    def slowly(self, name, *more, **named):
        with measure(self, name, *more, **named):
            assert name != COMPILE or was_seen.wait(60)
            yield

    monkeypatch.setattr(Stopwatch, "measure", slowly)
    with Watcher().watching(page, job) as run:
        expect(page.locator(".state")).to_have_text("compiling", timeout=30000)
        was_seen.set()
    blocks = run.result()["blocks"]
    assert 0 < blocks["reused"] < blocks["total"]
    assert "Resumed: {reused} of {total} blocks".format(**blocks) in page.inner_text("main")
    assert "{total} of {total} blocks".format(**blocks) in page.inner_text(".progress")
    assert page.inner_text(".state") == "finished"


def test_json_and_prometheus_give_the_figures_of_a_real_run(tmp_path):
    class Scraper(Observer):
        def started(self, resources, blocks, dashboard):
            self.tab = dashboard

        def advanced(self, blocks):
            self.json = json.loads(fetch(f"{self.tab}.json"))
            self.metrics = fetch(self.tab.replace("gpubatch", "metrics"))

    scraper = Scraper()
    job = job_for(tmp_path, climate(), output={"chunks": {"time": 2}}, cluster={"threads": 3})
    summary = run_job(load_job(job), scraper)
    ((job_id, live),) = scraper.json["jobs"].items()
    assert live["workers"] == summary["workers"]

    def metric(name, **labels):
        (value,) = [
            sample.value
            for family in text_string_to_metric_families(scraper.metrics)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return value

    assert metric("gpubatch_blocks_done", job_id=job_id) == 3
    mean = metric("gpubatch_stage_mean_seconds", worker="0", device="cpu", stage="kernel")
    assert mean == summary["workers"]["0"]["kernel"]["mean"]
    assert metric("gpubatch_copy_bytes_per_second", direction="host_to_device") == 0


@pytest.mark.slow
def test_the_report_stands_alone_and_keeps_names_as_text(page, tmp_path):
    source = climate().rename(t=HOSTILE, lon="<b>lon")
    source[HOSTILE].attrs |= {"units": "</p><script>window.hit=1</script>", "<i>note": HOSTILE}
    axes = {"lat": {"to": {"start": -5, "stop": 60, "num": 40}}, "<b>lon": {"to": [12, 30, 44]}}
    gpubatch.run(job_for(tmp_path, source, axes), report=tmp_path / "pages/report.html")
    shutil.rmtree(tmp_path / "out.zarr")

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "pages/report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    widths = page.eval_on_selector_all("img", "all => all.map(x => x.naturalWidth)")
    assert len(widths) == 3
    assert all(widths)
    assert page.locator("script, b, i").count() == 0
    page.click("summary")
    text = page.inner_text("body")
    for expected in (
        HOSTILE,
        "</p><script>",
        "<b>lon",
        "Bound by",
        "6 \u00d7 40 \u00d7 3",
        "num: 40",
        "lat_bnds",
    ):
        assert expected in text


@pytest.mark.slow
def test_the_report_fits_a_phone(page, tmp_path):
    source = climate().rename(t="a_long_name_" * 8)
    gpubatch.run(job_for(tmp_path, source, method="conservative"), report=tmp_path / "r.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "r.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    before, after, _ = (x.bounding_box() for x in page.locator("img").all())
    assert before["width"] > 300
    assert after["y"] >= before["y"] + before["height"]
    assert "Total" in page.inner_text(".tallies")


@pytest.mark.slow
def test_the_report_tells_a_first_run_from_a_second_and_a_resume(tmp_path):
    def reported():
        blocks = gpubatch.run(job, report=tmp_path / "r.html")["blocks"]
        text = (tmp_path / "r.html").read_text()
        assert text.count("<img") == 3
        return text, blocks

    job = small_blocks(tmp_path)
    text, blocks = reported()
    assert "computed {total} of {total} blocks on cpu".format(**blocks) in text
    assert "resumed" not in text
    text, _ = reported()
    assert "this run computed nothing" in text
    assert "Timings" not in text
    (tmp_path / "out.zarr/t/c/3/0/0").unlink()
    text, blocks = reported()
    assert "computed {computed} of {total} blocks".format(**blocks) in text
    assert "resumed: {reused} were done before".format(**blocks) in text


@pytest.mark.slow
def test_a_run_with_no_report_does_not_load_matplotlib(tmp_path):
    job = write_job(tmp_path, job_for(tmp_path, climate()))
    result = gpubatch_cli("run", job, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert result.returncode == 0
    assert "jinja2" in imported
    assert "matplotlib" not in imported


@pytest.mark.parametrize("name", ["job.yaml", "in.zarr/report.html"])
def test_a_bad_report_path_is_refused_before_the_run(tmp_path, name):
    with pytest.raises(JobRefusedError, match="--report"):
        gpubatch.run(job_for(tmp_path, climate()), report=tmp_path / name)
    assert not (tmp_path / "out.zarr").exists()
