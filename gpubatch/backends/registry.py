"""The table of backends. Each is imported only when it is used."""

import pkgutil
import sys
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gpubatch.backends.backend import Backend


class _Entry(NamedTuple):
    implementation: str
    library: str  # whose `ndarray` is on the device


BACKENDS = {
    "cpu": _Entry("gpubatch.backends.cpu.cpu_backend:CpuBackend", "numpy"),
    "cuda": _Entry("gpubatch.backends.cuda.cuda_backend:CudaBackend", "cupy"),
}


@cache
def open_backend(name: str) -> "Backend":
    backend: Backend = pkgutil.resolve_name(BACKENDS[name].implementation)()
    return backend


def backend_of(array: object) -> "Backend":
    """The one on whose device an array is. Anything else that is like an array is the CPU's."""
    for name, (_, library) in BACKENDS.items():
        if library in sys.modules and isinstance(array, sys.modules[library].ndarray):
            return open_backend(name)
    return open_backend("cpu")
