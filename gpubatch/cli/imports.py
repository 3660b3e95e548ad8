"""Spares a command the libraries that others import only because they are installed."""

import importlib
import sys

# Dask and Zarr would use them for a caller's arrays, of which a command has none.
_OPTIONAL = ("cupy", "cupyx", "scipy.fftpack", "scipy.sparse", "xarray")


def import_without_extras() -> None:
    """A job that needs one of them still imports it later."""
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        for name in ("dask.array", "zarr"):
            importlib.import_module(name)
    finally:
        for name in hidden:
            del sys.modules[name]
