"""Jobs whose output chunks cross the input's: how much they read, and how long they take."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import zarr

import gpubatch
from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import pieces, regular_edges, shape_of, whole
from gpubatch.config.loading import load_job
from gpubatch.io.objects import Files
from gpubatch.jobs.verify import verify_job
from gpubatch.timing.wording import duration, size

from .racing import once, race
from .settings import Settings
from .stores import NOISE, create, kept, remove, scratch
from .tables import Row, verdict

_TITLE = "Crossed chunks: times that the values are read, and the whole job's time"


class Case(NamedTuple):
    dims: str
    shape: Shape
    chunks: Shape
    keys: dict[str, Any]  # of the job
    # For each axis, its positions from the output's indices.
    positions: dict[str, Callable[..., Array]]


def quarter_turn(share: float) -> Case:
    side = round(16384 * math.sqrt(share))
    positions = {"y": lambda y, x: x + 0 * y, "x": lambda y, x: side - 1 - y + 0 * x}
    return Case("yx", (side, side), (64, side), {}, positions)


def time_series(share: float) -> Case:
    side = round(450 * math.sqrt(share))
    keys = {
        "axes": {"t": {"to": {"start": 0, "stop": 1332.5, "step": 0.5}}},
        "output": {"chunks": {"t": 2666, "y": 20, "x": 20}},
    }
    return Case("tyx", (1334, side, side), (1, side, side), keys, {})


def mild_warp(share: float) -> Case:
    side = round(288 * (10 * share) ** (1 / 3))

    def moved(axis: int, *at: Array) -> Array:
        return np.clip(at[axis] + 3 * np.sin(at[axis - 1] / 40) + 0 * sum(at), 0, side - 1)

    positions = {dim: partial(moved, axis) for axis, dim in enumerate("zyx")}
    return Case("zyx", (side,) * 3, (64,) * 3, {"cluster": {"memory": "800MiB"}}, positions)


CASES = {
    "quarter turn of strips": quarter_turn,
    "maps to time series": time_series,
    "mild warp in 800 MiB": mild_warp,
}


def rows(settings: Settings) -> Iterator[Row]:
    for name, build in CASES.items():
        for share in (0.0005,) if settings.tiny else (0.1, 1):
            if settings.wants(f"{name}, {'large' if share == 1 else 'small'}"):
                with scratch(settings.folder) as folder:
                    yield _row(name, build(share), settings, folder / "out.zarr")


def job_of(case: Case, source: Path, target: Path) -> dict[str, Any]:
    return {
        "input": {"path": source, "variables": ["values"]},
        "axes": case.keys.get("axes") or {dim: {"to": f"to_{dim}"} for dim in case.positions},
        "output": {"path": target, **case.keys.get("output", {})},
        "cluster": {"device": "cpu", **case.keys.get("cluster", {})},
    }


def _write(case: Case, path: Path) -> None:
    rng = np.random.default_rng(0)

    def values(*at: Array) -> Array:
        waves = 280 + sum(np.sin(x / 90) for x in at)
        return waves + NOISE * rng.standard_normal(waves.shape, np.float32)

    zarr.create_group(path)
    arrays = {"values": values, **{f"to_{dim}": x for dim, x in case.positions.items()}}
    for name, function in arrays.items():
        dims = [dim if name == "values" else dim.upper() for dim in case.dims]
        array = create(path / name, case.shape, case.chunks, dimension_names=dims)
        for _, region in pieces(whole(case.shape), regular_edges(case.shape, case.chunks)):
            array[region] = np.broadcast_to(function(*_indices(region)), shape_of(region))


def _indices(region: Region) -> list[Array]:
    return [x.astype(np.float32) for x in np.ogrid[region]]


def _row(name: str, case: Case, settings: Settings, target: Path) -> Row:
    label = "x".join(map(str, case.shape))
    source = kept(settings.folder / f"crossed-{label}.zarr", partial(_write, case))
    job, read, real = job_of(case, source, target), list[int](), Files.read_into

    def counted(files: Files, key: str, take: Any) -> Any:
        content = real(files, key, take)
        read.append(len(content) * key.startswith("values/"))
        return content

    with mock.patch.object(Files, "read_into", counted):
        gpubatch.run(job)  # untimed: it also compiles
    is_right = verify_job(load_job(job), samples=4, seed=0)["ok"]
    turn = once(partial(gpubatch.run, job), partial(remove, target))
    stored = sum(x.stat().st_size for x in (source / "values/c").rglob("*") if x.is_file())
    cells = {
        "Job": name,
        "Values": f"{label}, {size(4 * math.prod(case.shape))}",
        "Reads": f"{sum(read) / stored:.1f}",
        "Time": duration(race({name: turn}, settings.rounds)[name]),
        "Results": verdict([] if is_right else ["reference"]),
    }
    return Row(_TITLE, cells, is_right)
