"""Whole jobs through the CUDA code."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpubatch
from gpubatch.backends.backend import Buffers
from gpubatch.backends.registry import open_backend
from gpubatch.errors import JobFailedError
from gpubatch.execution import worker
from tests.helpers import (
    assert_to_rounding,
    climate,
    gpubatch_cli,
    interpolated,
    job_for,
    load,
    write_job,
)
from tests.standin import arrays, streams

pytestmark = pytest.mark.gpu

AXES = {"lat": {"to": "track"}, "lon": {"to": [47.5, 12, 30, 55]}}
BLOCKS = {"output": {"chunks": {"time": 2}}, "cluster": {"threads": 6}}


@pytest.fixture
def source(rng):
    """Shared and own positions, a packed variable, and a last block smaller than the rest."""
    dataset = climate(times=11).assign(track=(("step", "time"), rng.uniform(-5, 65, (4, 11))))
    dataset["packed"] = dataset.t.copy()
    dataset.packed.encoding = {"dtype": "i2", "scale_factor": 1e-4, "_FillValue": -1}
    return dataset


@pytest.fixture
def expected(tmp_path_factory, source):
    return interpolated(tmp_path_factory.mktemp("cpu"), source, AXES)


@pytest.fixture
def run_in_process(tmp_path, source, expected, monkeypatch):
    """Runs the job on the embedded cluster with its worker's device swapped for CUDA."""

    def run():
        monkeypatch.setattr(worker, "open_backend", lambda kind: open_backend("cuda"))
        summary = gpubatch.run(job_for(tmp_path, source, AXES, **BLOCKS))
        check(summary, expected)

    return run


def check(summary, expected, device="cuda"):
    for name in ("t", "packed"):
        assert_to_rounding(load(summary["output"])[name].values, expected[name].values)
    workers = summary["workers"].values()
    assert all(times["device"].startswith(f"{device}:") for times in workers)
    for direction in ("host_to_device", "device_to_host"):
        copies = [times["copies"][direction] for times in workers]
        assert sum(copy["count"] for copy in copies) == summary["blocks"]["total"]
        assert all(copy["bandwidth"] > 0 for copy in copies)


@pytest.mark.slow
def test_a_job_on_dask_cuda(tmp_path, source, expected, gpu_environment):
    pytest.importorskip("dask_cuda")
    job = job_for(tmp_path, source, AXES, **BLOCKS)
    del job["cluster"]["device"]
    result = gpubatch_cli("run", write_job(tmp_path, job), "--json", env=gpu_environment)
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert summary["device"] == "cuda"
    check(summary, expected)


def test_a_job_in_process(cupy, run_in_process):
    run_in_process()


@pytest.mark.slow
@pytest.mark.parametrize("most_bytes", [300, 70])
def test_a_block_that_does_not_fit_the_device_is_split(
    standin_cupy, run_in_process, monkeypatch, most_bytes
):
    refused, allocate = [], standin_cupy.empty

    def scarce(nbytes, *arguments):
        if nbytes > most_bytes:
            refused.append(nbytes)
            raise standin_cupy.cuda.memory.OutOfMemoryError(nbytes, 0, 0)
        return allocate(nbytes, *arguments)

    monkeypatch.setattr(standin_cupy, "empty", scarce)
    run_in_process()
    assert refused


def test_a_device_with_no_memory_at_all_is_named(standin_cupy, run_in_process, monkeypatch):
    def full(nbytes, *_):
        raise standin_cupy.cuda.memory.OutOfMemoryError(nbytes, 0, 0)

    monkeypatch.setattr(standin_cupy, "empty", full)
    with pytest.raises(JobFailedError, match=r"cuda:.* is out of memory even for one output"):
        run_in_process()


@pytest.mark.parametrize("skipped", ["the threads' streams", "the default stream"])
def test_a_missing_synchronisation_is_caught(standin_cupy, run_in_process, monkeypatch, skipped):
    wait = streams.Stream.synchronize

    def wait_unless_skipped(stream):
        if (stream is streams.NULL) != (skipped == "the default stream"):
            wait(stream)

    monkeypatch.setattr(streams.Stream, "synchronize", wait_unless_skipped)
    with pytest.raises((AssertionError, RuntimeError), match=r"Not equal|device not ready"):
        run_in_process()


def test_each_thread_has_its_own_stream_and_pinned_buffers(
    standin_cupy, run_in_process, monkeypatch
):
    copies = []
    for name, position in (("set", "arr"), ("get", "out")):
        real = getattr(arrays.DeviceArray, name)

        def spy(self, *arguments, real=real, position=position, **options):
            if options.get("stream") is not None:
                host = arguments[0] if arguments else options[position]
                copies.append((threading.get_ident(), options["stream"], host))
            return real(self, *arguments, **options)

        monkeypatch.setattr(arrays.DeviceArray, name, spy)
    run_in_process()

    assert all(arrays.is_pinned(host) for _, _, host in copies)
    for thread, stream, host in copies:
        for other_thread, other_stream, other_host in copies:
            assert (thread == other_thread) == (stream is other_stream)
            assert thread == other_thread or not np.shares_memory(host, other_host)
    # One wait a block: timing adds none.
    assert sum(stream.waits for stream in {stream for _, stream, _ in copies}) == 12


def test_pinned_memory_is_exact_and_is_given_back(cupy):
    context = open_backend("cuda").new_context()
    pinned = context.host.take("values", (3, 1001), np.float32)
    while isinstance(pinned, np.ndarray):
        pinned = pinned.base
    pinned = getattr(pinned, "obj", pinned)
    assert memoryview(pinned).nbytes == 3 * 1001 * 4
    holders = sys.getrefcount(pinned)
    context.clear()
    alone = object()
    assert holders > sys.getrefcount(pinned) == sys.getrefcount(alone)


@pytest.mark.slow
def test_scratch_memory_is_not_pinned(standin_cupy, run_in_process, monkeypatch):
    taken, take = [], Buffers.take

    def spy(buffers, use, *form):
        array = take(buffers, use, *form)
        if threading.current_thread() is not threading.main_thread():  # which only plans
            taken.append((use, array))
        return array

    monkeypatch.setattr(Buffers, "take", spy)
    run_in_process()
    on_host = [(use, x) for use, x in taken if isinstance(x, np.ndarray)]
    assert {arrays.is_pinned(x) for use, x in on_host if use in ("compressed", "chunk")} == {False}
    assert {arrays.is_pinned(x) for use, x in on_host if use == "out"} == {True}


@pytest.mark.slow
def test_a_job_goes_on_when_no_more_memory_can_be_pinned(standin_cupy, run_in_process, monkeypatch):
    class CudaError(RuntimeError):
        status = 2

    def exhausted(nbytes):
        raise CudaError("cudaErrorMemoryAllocation: out of memory")

    monkeypatch.setattr(standin_cupy.cuda.runtime, "CUDARuntimeError", CudaError)
    monkeypatch.setattr(standin_cupy.cuda, "PinnedMemory", exhausted)
    run_in_process()


def test_threads_may_call_approx_on_their_own_streams(cupy, rng):
    values, positions = rng.random((8, 50, 40)), rng.uniform(0, 39, 70)

    def on_a_stream(member):
        with cupy.cuda.Stream(non_blocking=True):
            return gpubatch.approx1(cupy.asarray(member), positions).get()

    with ThreadPoolExecutor(4) as pool:
        results = np.stack(list(pool.map(on_a_stream, values)))
    assert_to_rounding(results, gpubatch.approx1(values, positions))
