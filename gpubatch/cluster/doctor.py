"""What is installed, what devices there are, and whether each of them works."""

import importlib.metadata
import platform
from collections.abc import Sequence
from typing import Any

import gpubatch
from gpubatch.backends.registry import open_backend
from gpubatch.cluster.hardware import CUDA_MODULES, cuda_advice, visible_gpus

_PACKAGES = ("numpy", "numba", "dask", "distributed", "zarr", "dask-cuda", "dask-jobqueue")
_CUPY_PACKAGES = ("cupy", "cupy-cuda12x", "cupy-cuda13x")
# What a run imports, at once or as it goes. A device is of no use unless these work.
_RUN_MODULES = (
    "gpubatch.jobs.run",
    "gpubatch.jobs.report.page",
    "gpubatch.cluster.local",
    "distributed.dashboard.scheduler",
    "cryptography.x509",
    "prometheus_client",
    "matplotlib.figure",
    "healpix",
    "pyproj",
    "scipy.spatial",
    "netCDF4",
    "gpubatch.io.inputs.hdf5_chunks",
    "cftime",
    "pint",
    "xarray",
)


def examine() -> dict[str, Any]:
    versions = {"gpubatch": gpubatch.__version__, "python": platform.python_version()}
    versions |= {name: _version(name) for name in _PACKAGES} | {"cupy": _version(*_CUPY_PACKAGES)}
    versions |= {name: _version(name) for name in ("cuda-bindings", "pyopencl")}
    devices = [_try("cpu")]
    gpus = visible_gpus()
    advice = cuda_advice() if gpus else "No GPU is visible, so jobs run on the CPU."
    if gpus and versions["cupy"] != "not installed":
        devices += [_try("cuda", number, name, CUDA_MODULES) for number, name in enumerate(gpus)]
    if versions["pyopencl"] != "not installed" and (opencl := _opencl()):
        devices += opencl
        advice = advice if gpus else "Jobs run on the CPU unless cluster.device is opencl."
    return {
        "ok": all(device["error"] is None for device in devices),
        "versions": versions,
        "devices": devices,
        "advice": advice,
    }


def _version(*names: str) -> str:
    found = [x.version for name in names for x in importlib.metadata.distributions(name=name)]
    return found[0] if found else "not installed"


def _opencl() -> list[dict[str, Any]]:
    try:
        from gpubatch.backends.opencl import visible_devices

        count = len(visible_devices())
    except Exception:
        count = 1  # and trying it gives the reason
    tried = [_try("opencl", number, str(number)) for number in reversed(range(count))]
    return tried[::-1]  # the first is left selected


def _try(
    kind: str, number: int = 0, label: str = "", modules: Sequence[str] = ()
) -> dict[str, Any]:
    name = f"{kind}:{label}" if label else kind
    try:
        for module in (*_RUN_MODULES, *modules):
            importlib.import_module(module)
        from gpubatch.execution.self_test import self_test

        (backend := open_backend(kind)).select(number)
        name = backend.description + " (no float64)" * (not backend.has_float64)
        self_test(backend)
    except Exception as error:
        return {"device": name, "error": f"{type(error).__name__}: {error}"}
    return {"device": name, "error": None}
