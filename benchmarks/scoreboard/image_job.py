"""A whole job that turns uint16 volumes, against SimpleITK under Dask's threads."""

import math
import sys
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from gpubatch.arrays import Shape
from gpubatch.bench.peers import agrees

from .processes import job_process, last_member, process, race_processes, row_of
from .settings import Settings
from .stores import create, kept, scratch, smooth
from .tables import Row
from .turning import turn_of

_WANTED = 3
_NEAR = 1  # SimpleITK rounds down


def row(name: str, settings: Settings) -> Row:
    volume = (12, 14, 16) if settings.tiny else (256,) * 3
    count = 2 if settings.tiny else math.ceil(settings.gigabytes * 1e9 / 2 / math.prod(volume))
    label = "x".join(map(str, shape := (count, *volume)))
    source = kept(settings.folder / f"volumes-{label}.zarr", partial(_write, shape))
    transform = {"axes": list("zyx"), "matrix": turn_of(volume).tolist()}
    with scratch(settings.folder) as folder:
        target, other = folder / "out.zarr", folder / "out2.zarr"
        output = {"path": str(target), "dtype": "same"}
        ours = job_process(source, target, transform=transform, off_grid=0, output=output)
        ours()  # untimed: it compiles
        result = last_member(target)
        theirs = process(sys.executable, "-m", f"{__package__}.turning", source, other)
        best = race_processes({"ours": ours, "theirs": theirs}, settings, folder)
        is_same = agrees(np.where(result, result, np.nan), last_member(other), _NEAR)
    times, peer = (best["ours"], best["theirs"]), "SimpleITK under Dask"
    return row_of("Volumes: whole processes", f"{name} `{label}`", peer, times, _WANTED, is_same)


def _write(shape: Shape, path: Path) -> None:
    zarr.create_group(path)
    array = create(path / "values", shape, (1, *shape[1:]), "u2", dimension_names=list("tzyx"))
    volume = (100 * smooth(shape[1:])).astype("u2")
    for number in range(shape[0]):
        array[number] = volume + number
