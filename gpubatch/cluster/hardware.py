"""What this machine has, and which of it a job will use."""

import importlib.util
import logging
import os
import shutil
import subprocess
from typing import NamedTuple

from gpubatch.errors import JobRefusedError
from gpubatch.job.cluster import Cluster

logger = logging.getLogger(__name__)

INSTALL_CUDA = (
    'install the CUDA extra from a checkout: pip install ".[cuda13]", '
    'or ".[cuda12]" if nvidia-smi shows CUDA 12'
)
_USABLE_MEMORY = 0.8  # of the machine's; the rest is for Python and for other programs


class Resources(NamedTuple):
    device: str
    workers: int
    threads: int  # of each worker
    memory: int  # of each worker


def visible_gpus() -> list[str]:
    """The GPUs that CUDA would offer, found without CuPy and without creating a context."""
    if shutil.which("nvidia-smi") is None:
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    present = [str(number) for number in range(count)]
    visible = []
    for name in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(present)).split(","):
        # As in CUDA, the list ends at the first entry that names no device.
        if name.strip() not in present and not (count and name.startswith(("GPU-", "MIG-"))):
            break
        visible.append(name.strip())
    return visible


def cuda_advice() -> str | None:
    """What a machine with a GPU must install to use it, if anything."""
    missing = [name for name in ("cupy", "dask_cuda") if importlib.util.find_spec(name) is None]
    if not missing:
        return None
    return f"There is a GPU, but no {' and no '.join(missing)}; {INSTALL_CUDA}."


def local_resources(settings: Cluster) -> Resources:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    gpus = _usable_gpus(settings.device)
    workers = settings.workers or gpus or 1
    if gpus and workers > gpus:
        raise JobRefusedError(
            f"cluster.workers is {workers}, but each worker needs a GPU and {gpus} are visible. "
            "Lower it, or raise cluster.threads instead."
        )
    return Resources(
        "cuda" if gpus else "cpu",
        workers,
        settings.threads or max(1, CPU_COUNT // workers),
        settings.memory or int(MEMORY_LIMIT * _USABLE_MEMORY / workers),
    )


def _usable_gpus(device: str) -> int:
    gpus = [] if device == "cpu" else visible_gpus()
    if device == "cuda" and not gpus:
        raise JobRefusedError(
            "cluster.device is cuda, but no GPU is visible. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or set the device to auto or cpu."
        )
    if gpus and (advice := cuda_advice()):
        if device == "cuda":
            raise JobRefusedError(f"cluster.device is cuda. {advice}")
        logger.warning("Running on the CPU. %s", advice)
        return 0
    return len(gpus)
