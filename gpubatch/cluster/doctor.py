"""What is installed, what devices there are, and whether each of them works."""

import importlib.metadata
import platform
from typing import Any

import gpubatch
from gpubatch.backends.registry import open_backend
from gpubatch.cluster.hardware import cuda_advice, visible_gpus
from gpubatch.execution.self_test import self_test

_PACKAGES = ("numpy", "numba", "dask", "distributed", "zarr", "dask-cuda", "dask-jobqueue")
_CUPY_PACKAGES = ("cupy", "cupy-cuda12x", "cupy-cuda13x")


def examine() -> dict[str, Any]:
    versions = {"gpubatch": gpubatch.__version__, "python": platform.python_version()}
    versions |= {name: _version(name) for name in _PACKAGES} | {"cupy": _version(*_CUPY_PACKAGES)}
    devices = [_try("cpu")]
    gpus = visible_gpus()
    advice = cuda_advice() if gpus else "No GPU is visible, so jobs run on the CPU."
    if gpus and versions["cupy"] != "not installed":
        devices += [_try("cuda", number, name) for number, name in enumerate(gpus)]
    return {
        "ok": all(device["error"] is None for device in devices),
        "versions": versions,
        "devices": devices,
        "advice": advice,
    }


def _version(*names: str) -> str:
    found = [x.version for name in names for x in importlib.metadata.distributions(name=name)]
    return found[0] if found else "not installed"


def _try(kind: str, number: int = 0, label: str = "") -> dict[str, Any]:
    name = f"{kind}:{label}" if label else kind
    try:
        (backend := open_backend(kind)).select(number)
        name = backend.description
        self_test(backend)
    except Exception as error:
        return {"device": name, "error": f"{type(error).__name__}: {error}"}
    return {"device": name, "error": None}
