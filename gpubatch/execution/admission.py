"""Whether a worker can take a job: it sees the job's files, and its device works."""

import os
from typing import Any, NamedTuple

from gpubatch.backends.registry import open_backend
from gpubatch.execution.self_test import self_test

NO_GPU = "it has no GPU"


class Needs(NamedTuple):
    """The local paths that a worker must reach."""

    read: list[str]
    written: list[str]


def device_of(requested: str, dask_worker: Any) -> str:
    """`auto` is the GPU on a worker that dask-cuda started."""
    if requested in ("cpu", "opencl"):
        return requested
    origins = (type(plugin).__module__ for plugin in dask_worker.plugins.values())
    return "cuda" if any(origin.startswith("dask_cuda") for origin in origins) else "cpu"


def device_memory_of(dask_worker: Any) -> int | None:
    """What is free on a GPU worker's device."""
    return open_backend(device_of("auto", dask_worker)).free_memory()


def why_unfit(requested: str, needs: Needs, dask_worker: Any) -> str | None:
    for path in (*needs.read, *needs.written):
        if not os.access(path, os.R_OK):
            return f"it cannot see {path}; put the data on a file system that workers share"
    for path in needs.written:
        if not os.access(path, os.W_OK):
            return f"it may not write in {path}; run workers as the same user as the job"
    if (device := device_of(requested, dask_worker)) != "cpu":
        try:
            self_test(open_backend(device))
        except Exception as error:
            return f"its GPU failed a test kernel ({type(error).__name__}: {error})"
    elif requested == "cuda":
        return NO_GPU
    return None
