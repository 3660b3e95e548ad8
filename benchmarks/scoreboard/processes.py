"""Races between whole processes, which write `out*` in one folder."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import yaml
import zarr

from gpubatch.arrays import Array
from gpubatch.timing.wording import duration

from .racing import once, race
from .settings import Settings
from .stores import remove
from .tables import Row, met_or_missed, ratio, verdict


def process(*words: Any) -> Callable[[], Any]:
    return partial(subprocess.run, [*map(str, words)], check=True, capture_output=True)


def job_process(source: Path, target: Path, **keys: Any) -> Callable[[], Any]:
    job = {
        "input": {"path": str(source)},
        "output": {"path": str(target)},
        "cluster": {"device": "cpu"},
    }
    (file := target.with_suffix(".yaml")).write_text(yaml.safe_dump(job | keys))
    return process(sys.executable, "-m", "gpubatch", "run", file)


def race_processes(
    sides: dict[str, Callable[[], Any]], settings: Settings, folder: Path
) -> dict[str, float]:
    def clear() -> None:
        for path in folder.glob("out*.zarr"):
            remove(path)
        for path in folder.glob("out*.nc"):
            path.unlink()

    return race({name: once(side, clear) for name, side in sides.items()}, settings.rounds)


def last_member(path: Path) -> Array:
    if path.suffix == ".zarr":
        return np.asarray(zarr.open_array(path / "values", mode="r")[-1])
    with xr.open_dataset(path) as data:
        return data["values"][-1].values


def row_of(
    title: str, name: str, peer: str, times: tuple[float, float], wanted: float, agrees: bool
) -> Row:
    cells = {"Job": name, "gpubatch": duration(times[0]), "Peer": f"{peer}: {duration(times[1])}"}
    cells |= {
        "Speed": ratio(times[1], times[0]),
        "Target": f"{wanted:.3g}x, {met_or_missed(times[1] >= wanted * times[0])}",
    }
    return Row(title, cells | {"Results": verdict([] if agrees else [peer])}, agrees)


def cdo(*words: Any) -> Callable[[], Any]:
    return process("cdo", "-s", "-P", len(os.sched_getaffinity(0)), *words)


def global_grid(step: float, folder: Path) -> Path:
    """CDO's description of what `resolution` gives."""
    sizes = {"gridtype": "lonlat", "xsize": round(360 / step), "ysize": round(180 / step)}
    sizes |= {"xinc": step, "yinc": step, "xfirst": step / 2, "yfirst": step / 2 - 90}
    (grid := folder / "grid.txt").write_text("".join(f"{k} = {x}\n" for k, x in sizes.items()))
    return grid
