"""What this machine has, and which of it a job will use."""

import importlib.util
import logging
import math
import os
import shutil
import subprocess
from typing import NamedTuple

from gpubatch.backends.registry import BACKENDS
from gpubatch.config.cluster_schema import Cluster
from gpubatch.errors import JobRefusedError
from gpubatch.planning.workload import Limits

logger = logging.getLogger(__name__)

CUDA_MODULES = ("cupy", "dask_cuda", "cuda.bindings")  # that a job on CUDA imports
_MOST_WORKERS_PER_CORE = 16
_THREADS_PER_CORE_IF_REMOTE = 4
_USABLE_MEMORY = 0.8  # of the machine's, or of a GPU's
PYTHON_MEMORY = 512 * 2**20  # of a worker's: the interpreter, its libraries and compiled kernels
_LEAST_MEMORY_PER_THREAD = 192 * 2**20  # for an output chunk of the largest default size


class Resources(NamedTuple):
    device: str
    workers: int
    threads: int  # of each worker
    memory: int  # of each worker
    device_memory: int | None = None
    shares_memory: bool = False  # the device's buffers take the host's memory too
    reserved: int = 0  # of each worker's memory, for what its threads share

    @property
    def limits(self) -> Limits:
        on_device = _USABLE_MEMORY * self.device_memory if self.device_memory else math.inf
        on_host = _for_blocks(self.memory - self.reserved) / (1 + self.shares_memory)
        return Limits(on_host / self.threads, on_device / self.threads)

    def projected(self, per_thread: int) -> int:
        """A worker's peak memory, if each of its threads takes so much."""
        return PYTHON_MEMORY + self.reserved + self.threads * per_thread * (1 + self.shares_memory)


def _for_blocks(memory: int) -> int:
    """The part of a worker's memory that is left for blocks: at least a quarter."""
    return max(memory - PYTHON_MEMORY, memory // 4)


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
    if not (missing := [name for name in CUDA_MODULES if not _is_installed(name)]):
        return None
    return f"There is a GPU, but no {' and no '.join(missing)}; {BACKENDS['cuda'].install}."


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # its parent
        return False


def local_resources(settings: Cluster, *, is_remote: bool = False) -> Resources:
    """Size a cluster on this machine, with more threads than cores if the data `is_remote`."""
    from dask.system import CPU_COUNT

    from gpubatch.cluster.dask_internals import MEMORY_LIMIT

    device, gpus, on_device, shares_memory = _local_devices(settings)
    workers = settings.workers or gpus or 1
    if gpus and workers > gpus:
        raise JobRefusedError(
            f"cluster.workers is {workers}, but each worker needs a GPU and {gpus} are visible. "
            "Lower it, or raise cluster.threads instead."
        )
    if workers > _MOST_WORKERS_PER_CORE * CPU_COUNT and not settings.is_existing:
        raise JobRefusedError(
            f"cluster.workers is {workers}, but this machine has {CPU_COUNT} cores, and takes at "
            f"most {_MOST_WORKERS_PER_CORE} workers for each. For a queue, set cluster.kind."
        )
    memory = settings.memory or int(MEMORY_LIMIT * _USABLE_MEMORY / workers)
    affordable = _for_blocks(memory) // (1 + shares_memory) // _LEAST_MEMORY_PER_THREAD
    useful = CPU_COUNT * (_THREADS_PER_CORE_IF_REMOTE if is_remote else 1)
    threads = settings.threads or max(1, min(useful // workers, affordable))
    return Resources(device, workers, threads, memory, on_device, shares_memory)


def _local_devices(settings: Cluster) -> tuple[str, int, int | None, bool]:
    """Their kind, how many there are, the memory of each, and whether that is the host's."""
    if settings.device == "opencl":
        from gpubatch.cluster.opencl_devices import opencl_devices

        count, memory, share_memory = opencl_devices()
        return "opencl", count, settings.device_memory or memory, share_memory
    if not (count := _usable_gpus(settings.device)):
        return "cpu", 0, None, False
    limits = (settings.device_memory or _free_on_gpus(), _device_memory_limit(settings))
    return "cuda", count, min(filter(None, limits), default=None), False


def _device_memory_limit(settings: Cluster) -> int | None:
    """dask-cuda's option, which by itself would limit only the results that Dask keeps."""
    if (limit := settings.options.get("device_memory_limit")) is None:
        return None
    from dask_cuda.utils import parse_cuda_visible_device, parse_device_memory_limit

    try:
        gpus = map(parse_cuda_visible_device, visible_gpus())
        return min(filter(None, (parse_device_memory_limit(limit, x) for x in gpus)), default=None)
    except (ValueError, TypeError, OverflowError):
        raise JobRefusedError(
            f"cluster.options.device_memory_limit: {limit!r} is not a size, such as 8GiB, "
            "or a share of the GPU's memory, such as 0.5"
        ) from None


def _free_on_gpus() -> int | None:
    """The free memory of the visible GPU that has least."""
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    answer = subprocess.run(
        [*query, f"--id={','.join(visible_gpus())}"], capture_output=True, text=True, check=False
    )
    mebibytes = [int(line) for line in answer.stdout.splitlines() if line.strip().isdecimal()]
    return min(mebibytes) * 2**20 if mebibytes else None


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
