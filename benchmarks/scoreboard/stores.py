"""Smooth data with noise, and the stores that hold inputs and outputs."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from gpubatch.arrays import Array

NOISE = 0.1
CNAME, CLEVEL = "lz4", 5  # with byte shuffle, as gpubatch writes by default


def smooth(shape: tuple[int, ...]) -> Array:
    """Like a temperature: waves along every dimension, and noise."""
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    values *= NOISE
    *others, y, x = (index.astype(np.float32) for index in np.indices(shape, sparse=True))
    values += 280 + 20 * np.sin(y / 90 + 1) * np.cos(x / 130)
    values += sum(np.sin(index / 7) for index in others)
    return values


def codec(dtype: Any) -> BloscCodec:
    size = np.dtype(dtype).itemsize
    return BloscCodec(cname=CNAME, clevel=CLEVEL, shuffle="shuffle", typesize=size)


def create(
    path: Path, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: Any = "f4", **options: Any
) -> Any:
    """Writing empty chunks spares zarr a scan of each one."""
    options |= {"compressors": codec(dtype), "config": {"write_empty_chunks": True}}
    return zarr.create_array(path, shape=shape, chunks=chunks, dtype=dtype, **options)


def kept(path: Path, write: Callable[[Path], Any]) -> Path:
    """Written unless it is there, and by rename, so that half an input is never reused."""
    if not path.exists():
        with scratch(path.parent) as folder:
            write(folder / path.name)
            (folder / path.name).rename(path)
    return path


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=parent, prefix="scratch-") as folder:
        yield Path(folder)


def remove(path: Path) -> None:
    if path.exists():
        shutil.rmtree(path)
