"""The five whole jobs: their inputs, and what gpubatch is asked to do with them."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from gpubatch.arrays import Array
from gpubatch.bench.cases import Case
from gpubatch.bench.problems import make_problem

from .stores import create, kept, smooth

BATCH = "t"  # the first dimension, and the only one that is cut into chunks


class Workload(NamedTuple):
    name: str
    arrays: dict[str, tuple[tuple[str, ...], Array]]  # dimensions, and one chunk
    axes: dict[str, Any]  # as in a job file
    out_chunk: tuple[int, ...]

    @property
    def chunk(self) -> tuple[int, ...]:
        return self.arrays["values"][1].shape

    @property
    def batched(self) -> list[str]:
        """The arrays that grow with the batch, the values first."""
        return [name for name, (dims, _) in self.arrays.items() if dims[0] == BATCH]

    @property
    def chunk_bytes(self) -> int:
        return sum(self.arrays[name][1].nbytes for name in self.batched)

    def chunks_in(self, gigabytes: float) -> int:
        return math.ceil(gigabytes * 1e9 / self.chunk_bytes)

    def rows(self, chunk: int) -> slice:
        return slice(chunk * self.chunk[0], (chunk + 1) * self.chunk[0])

    def job(self, source: Path, target: Path, device: str) -> dict[str, Any]:
        return {
            "input": {"path": str(source), "variables": ["values"]},
            "output": {"path": str(target)},
            "axes": self.axes,
            "cluster": {"device": device},
        }

    def stored(self, folder: Path, chunks: int) -> Path:
        name = f"{self.name.replace(' ', '-')}-{chunks}-of-{'x'.join(map(str, self.chunk))}.zarr"
        return kept(folder / name, lambda path: self.write(path, chunks))

    def write(self, path: Path, chunks: int) -> None:
        zarr.create_group(path)
        stored = {}
        for name, (dims, chunk) in self.arrays.items():
            shape = (len(chunk) * (chunks if name in self.batched else 1), *chunk.shape[1:])
            stored[name] = create(path / name, shape, chunk.shape, dimension_names=dims)
            if name not in self.batched:
                stored[name][:] = chunk

        def write_chunk(number: int) -> None:
            for name in self.batched:
                # Fresh noise would be slow. A drift is enough to expose a chunk out of place.
                drift = number / 25 if name == "values" else 0
                stored[name][self.rows(number)] = self.arrays[name][1] + drift

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write_chunk, range(chunks)))


def regrid(tiny: bool) -> Workload:
    chunk, sizes = ((2, 19, 36), (12, 25)) if tiny else ((4, 721, 1440), (500, 1000))
    arrays, axes = {"values": ((BATCH, "y", "x"), smooth(chunk))}, {}
    for dim, length, size in zip("yx", chunk[1:], sizes, strict=True):
        arrays[dim] = ((dim,), np.arange(length, dtype=np.float32))
        axes[dim] = {"to": {"start": 0, "stop": length - 1, "num": size}}
    return Workload("regrid", arrays, axes, (chunk[0], *sizes))


def levels(tiny: bool) -> Workload:
    chunk, count = ((1, 12, 9, 18), 7) if tiny else ((1, 60, 181, 360), 37)
    dims = (BATCH, "z", "y", "x")
    sigma = np.linspace(0.04, 1, chunk[1], dtype=np.float32)[:, None, None] ** 1.5
    pressure = sigma * 340 * smooth((chunk[0], 1, *chunk[2:]))
    # Above ground everywhere, because each tool has its own idea of what lies below.
    targets = np.linspace(1000, 85000, count).round().tolist()
    arrays = {"values": (dims, smooth(chunk)), "pressure": (dims, pressure)}
    axes = {"z": {"from": "pressure", "to": targets}}
    return Workload("levels", arrays, axes, (chunk[0], count, *chunk[2:]))


def _warp(name: str, chunk: tuple[int, ...], positions: str) -> Workload:
    old, new = ("y", "x")[3 - len(chunk) :], ("v", "u")[3 - len(chunk) :]
    arrays = {"values": ((BATCH, *old), smooth(chunk))}
    problem = make_problem(Case(chunk, chunk[1:], positions=positions))
    for dim, to in zip(old, problem.positions, strict=True):
        arrays[f"to_{dim}"] = ((BATCH, *new), to) if positions == "own" else (new, to[0])
    return Workload(name, arrays, {dim: {"to": f"to_{dim}"} for dim in old}, chunk)


def _images(tiny: bool) -> tuple[int, ...]:
    return (2, 24, 32) if tiny else (4, 1024, 1024)


WORKLOADS = {
    "regrid": regrid,
    "levels": levels,
    "shared warp": lambda tiny: _warp("shared warp", _images(tiny), "warp"),
    "own warp": lambda tiny: _warp("own warp", _images(tiny), "own"),
    "signals": lambda tiny: _warp("signals", (8, 64) if tiny else (1024, 4096), "own"),
}
