"""The table of backends. Each is imported only when it is used."""

import pkgutil
import sys
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from gpubatch.errors import JobRefusedError, suggest

if TYPE_CHECKING:
    from gpubatch.backends.backend import Backend


class _Entry(NamedTuple):
    implementation: str
    module: str  # whose arrays are on the device
    array: str = "ndarray"
    install: str = ""  # how to get that module


BACKENDS = {
    "cpu": _Entry("gpubatch.backends.cpu.cpu_backend:CpuBackend", "numpy"),
    "cuda": _Entry(
        "gpubatch.backends.cuda:CudaBackend",
        "cupy",
        install='install the CUDA extra from a checkout: pip install ".[cuda13]", '
        'or ".[cuda12]" if nvidia-smi shows CUDA 12',
    ),
    "opencl": _Entry(
        "gpubatch.backends.opencl:OpenClBackend",
        "pyopencl.array",
        array="Array",
        install='install the OpenCL extra from a checkout: pip install ".[opencl]"',
    ),
}


def device_named(name: object) -> str:
    if not isinstance(name, str) or name not in BACKENDS:
        raise JobRefusedError(f"device cannot be {name!r}. {suggest(name, BACKENDS)}")
    return name


@cache
def open_backend(name: str) -> "Backend":
    try:
        backend: Backend = pkgutil.resolve_name(BACKENDS[name].implementation)()
    except ModuleNotFoundError as error:
        raise JobRefusedError(f"{name} needs {error.name}; {BACKENDS[name].install}") from None
    return backend


def device_holding(array: object) -> str:
    """The name of the backend whose array it is. Anything else that is like one is the CPU's."""
    for name, entry in BACKENDS.items():
        if isinstance(array, getattr(sys.modules.get(entry.module), entry.array, ())):
            return name
    return "cpu"


def backend_of(array: object) -> "Backend":
    return open_backend(device_holding(array))
