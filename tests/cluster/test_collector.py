import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from distributed import get_worker

from gpubatch.cluster.collector import FINISHED_JOBS_KEPT, Collector, ask_collector
from gpubatch.execution.worker import TIMINGS_TOPIC
from gpubatch.timing.stopwatch import COPIES
from gpubatch.timing.wording import findings
from tests.helpers import local_client


def event(job="a", name="0", device="cpu", **seconds):
    timings = [
        (stage, x, 1000) for stage, x in ({"read": 1, "kernel": 1, "write": 1} | seconds).items()
    ]
    return {"job": job, "worker": f"tcp://{name}", "name": name, "device": device, "laps": timings}


@pytest.fixture
def collector():
    collector = Collector()
    collector.begin("a", "first", 100, "client")
    return collector


def test_stages_and_copies_by_worker(collector):
    for seconds in (1, 3):
        collector.log_event(TIMINGS_TOPIC, event(kernel=seconds, **dict.fromkeys(COPIES, seconds)))
    collector.log_event(TIMINGS_TOPIC, event(name="1", device="cuda:1 H100", compile=50))
    collector.log_event("another topic", "another shape")
    first, second = collector.jobs()["a"]["workers"].values()
    expected = {
        "count": 2,
        "total": 4,
        "min": 1,
        "mean": 2,
        "max": 3,
        "bytes": 2000,
        "bandwidth": 500,
    }
    assert first["kernel"] == expected
    assert first["copies"] == dict.fromkeys(COPIES, expected)
    assert (second["device"], second["kernel"]["total"]) == ("cuda:1 H100", 1)
    assert (second["compile"]["total"], second["copies"]["host_to_host"]["mean"]) == (50, 0)


def test_concurrent_updates_lose_nothing_and_take_no_memory(collector):
    def report(name):
        for number in range(2000):
            collector.log_event(TIMINGS_TOPIC, event(name=name))
            if number % 500 == 0:
                collector.jobs()

    report("0")
    size, interval = len(pickle.dumps(collector._jobs)), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(report, "0" * 8))
    finally:
        sys.setswitchinterval(interval)
    assert collector.jobs()["a"]["workers"]["0"]["read"]["total"] == 18000
    assert len(pickle.dumps(collector._jobs)) == size


def test_jobs_are_kept_apart_and_can_be_cleared(collector):
    collector.begin("b", "second", 1, "other client")
    collector.log_event(TIMINGS_TOPIC, event("a", read=2))
    collector.log_event(TIMINGS_TOPIC, event("b", read=5))
    assert [job["workers"]["0"]["read"]["mean"] for job in collector.jobs().values()] == [2, 5]
    collector.remove_client(SimpleNamespace(worker_plugins={}), "other client")
    assert [job["progress"]["running"] for job in collector.jobs().values()] == [True, False]
    collector.clear()
    (job,) = collector.jobs().values()
    assert (job["workers"], job["all_workers"]["read"]["mean"], job["bound_by"]) == ({}, 0, None)


def test_old_jobs_are_forgotten_but_never_running_ones(collector):
    for number in range(100):
        collector.begin(str(number), "", 0, "client")
        collector.end(str(number))
    assert len(collector.jobs()) <= FINISHED_JOBS_KEPT + 2
    assert {"a", "99"} <= set(collector.jobs())


def test_the_bounding_stage_and_stragglers_are_named(collector):
    for name, device, write in [
        ("0", "cuda:0", 2),
        ("1", "cuda:1", 2),
        ("2", "cuda:2", 10),
        ("3", "cpu", 30),
    ]:
        for _ in range(3):
            collector.log_event(TIMINGS_TOPIC, event(name=name, device=device, write=write))
    assert findings(collector.jobs()["a"]) == [
        "Bound by write: 85% of the workers' time.",
        "Worker 2 is straggling: 3.0x as slow as the others.",
    ]


def test_time_left_follows_the_pace(collector, monkeypatch):
    now = time.monotonic()
    for seconds in (60, 62, 64, 66):
        monkeypatch.setattr(time, "monotonic", lambda seconds=seconds: now + seconds)
        collector.log_event(TIMINGS_TOPIC, event())
    assert collector.jobs()["a"]["progress"]["seconds_left"] == pytest.approx(2 * 96)


def test_a_worker_that_dies_keeps_its_row():
    with local_client() as client:
        client.register_plugin(Collector())
        ask_collector(client, "begin", "a", "job", 5, client.id)
        client.submit(lambda: get_worker().log_event(TIMINGS_TOPIC, event(read=7))).result()
        client.register_plugin(Collector())  # as a second job on this scheduler would
        client.cluster.scale(0)
        while client.nthreads():
            time.sleep(0.01)
        job = ask_collector(client, "jobs")["a"]
    assert job["workers"]["0"]["read"]["total"] == 7
    assert "Worker 0 was lost." in findings(job)
