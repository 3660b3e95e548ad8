"""Whether a worker can take a job: it sees the job's files, and its device works."""

import os
from typing import Any, NamedTuple

from gpubatch.backends.contract import CpuDevice, Device
from gpubatch.execution.self_test import prove

NO_GPU = "it has no GPU"


class Needs(NamedTuple):
    """The local paths that a worker must reach."""

    read: list[str]
    written: list[str]


def device_of(requested: str, dask_worker: Any) -> str:
    """`auto` is the GPU on a worker that dask-cuda started."""
    if requested == "cpu":
        return "cpu"
    origins = (type(plugin).__module__ for plugin in dask_worker.plugins.values())
    return "cuda" if any(origin.startswith("dask_cuda") for origin in origins) else "cpu"


def open_device(kind: str) -> Device:
    if kind == "cpu":
        return CpuDevice()
    from gpubatch.backends.cuda.cuda_backend import CudaDevice

    return CudaDevice()


def device_memory_of(dask_worker: Any) -> int | None:
    """What is free on a GPU worker's device."""
    if device_of("auto", dask_worker) != "cuda":
        return None
    import cupy

    return int(cupy.cuda.runtime.memGetInfo()[0])


def why_unfit(requested: str, needs: Needs, dask_worker: Any) -> str | None:
    for path in (*needs.read, *needs.written):
        if not os.access(path, os.R_OK):
            return f"it cannot see {path}; put the data on a file system that workers share"
    for path in needs.written:
        if not os.access(path, os.W_OK):
            return f"it may not write in {path}; run workers as the same user as the job"
    if device_of(requested, dask_worker) == "cuda":
        try:
            prove(open_device("cuda"))
        except Exception as error:
            return f"its GPU failed a test kernel ({type(error).__name__}: {error})"
    elif requested == "cuda":
        return NO_GPU
    return None
