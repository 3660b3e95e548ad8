"""Whether a worker can take a job: it sees the job's files, and its device works."""

import os
from collections.abc import Iterable
from typing import Any

from gpubatch.execution.devices import CpuDevice, Device
from gpubatch.execution.proof import prove


def device_of(requested: str, dask_worker: Any) -> str:
    """`auto` is the GPU on a worker that dask-cuda started."""
    if requested == "cpu":
        return "cpu"
    origins = (type(plugin).__module__ for plugin in dask_worker.plugins.values())
    return "cuda" if any(origin.startswith("dask_cuda") for origin in origins) else "cpu"


def open_device(kind: str) -> Device:
    if kind == "cpu":
        return CpuDevice()
    from gpubatch.execution.cuda import CudaDevice

    return CudaDevice()


def why_unfit(requested: str, paths: Iterable[str], dask_worker: Any) -> str | None:
    """The last of the paths is written to."""
    *read, written = paths
    for path in (*read, written):
        if not os.access(path, os.R_OK):
            return f"it cannot see {path}; put the data on a file system that workers share"
    if not os.access(written, os.W_OK):
        return f"it may not write in {written}; run workers as the same user as the job"
    if device_of(requested, dask_worker) == "cuda":
        try:
            prove(open_device("cuda"))
        except Exception as error:
            return f"its GPU failed a test kernel ({type(error).__name__}: {error})"
    elif requested == "cuda":
        return "it has no GPU"
    return None
