"""The limit for a whole job: all of its decoding, encoding and writing, and no interpolation."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import zarr
from dask.system import CPU_COUNT
from numcodecs import Blosc, blosc

from gpubatch.arrays import Array

from .stores import CLEVEL, CNAME, create
from .workloads import Workload


def bare_copy(result: Array, work: Workload, source: Path, target: Path) -> None:
    """Every chunk written is `result`, one of the real output, so that it compresses alike."""
    blosc.use_threads = False  # its own threads sit behind one lock
    codec, mine = Blosc(CNAME, CLEVEL, Blosc.SHUFFLE), threading.local()
    length = zarr.open_array(source / "values", mode="r").shape[0]
    create(target / "values", (length, *result.shape[1:]), result.shape)
    largest = max(chunk.nbytes for _, chunk in work.arrays.values())

    def key(number: int, ndim: int) -> Path:
        return Path("c", str(number), *"0" * (ndim - 1))

    def decode(name: str, number: int) -> None:
        if not hasattr(mine, "decoded"):
            mine.encoded = np.empty(largest + blosc.MAX_OVERHEAD, np.uint8)
            mine.decoded = {x: np.empty_like(chunk) for x, (_, chunk) in work.arrays.items()}
        out = mine.decoded[name]
        with (source / name / key(number, out.ndim)).open("rb", buffering=0) as file:
            codec.decode(mine.encoded[: file.readinto(mine.encoded)], out)

    def copy(number: int) -> None:
        for name in work.batched if number else work.arrays:
            decode(name, number)
        path = target / "values" / key(number, result.ndim)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(codec.encode(result))

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(copy, range(length // len(result))))
