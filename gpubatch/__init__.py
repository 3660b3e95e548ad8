"""Interpolate arrays too large for one machine, on GPUs or CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpubatch.api.affine import affine
    from gpubatch.api.approx import approx1, approx2, approx3
    from gpubatch.api.job_functions import run
    from gpubatch.api.labelled import interp
    from gpubatch.api.lazy_job import open
    from gpubatch.timing.repeat import timeit

__version__ = "0.1.0.dev0"
__all__ = ["affine", "approx1", "approx2", "approx3", "interp", "open", "run", "timeit"]

_MODULES = {
    "affine": "api.affine",
    "approx1": "api.approx",
    "approx2": "api.approx",
    "approx3": "api.approx",
    "interp": "api.labelled",
    "open": "api.lazy_job",
    "run": "api.job_functions",
    "timeit": "timing.repeat",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: Numba and Dask take a second that `--help` should not pay.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]
