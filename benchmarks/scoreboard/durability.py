"""What it costs to have every chunk on stable storage before an output opens. It needs a disk."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import zarr

import gpubatch
from gpubatch.arrays import Array
from gpubatch.timing.wording import duration, size

from .racing import once, race, same
from .settings import Settings
from .stores import remove, scratch
from .tables import Row, ratio, verdict
from .workloads import regrid

OURS, UNSYNCED, LATE = "gpubatch", "never synced", "one sync at the end"


def rows(settings: Settings) -> Iterator[Row]:
    work = regrid(settings.tiny)
    counts = {"short": 2, "long": 4 if settings.tiny else work.chunks_in(settings.gigabytes)}
    for name, count in counts.items():
        if settings.wants(f"syncing, {name}"):
            with scratch(settings.folder) as folder:
                target = folder / "out.zarr"
                job = work.job(work.stored(settings.folder, count), target, "cpu")
                yield _row(job, target, settings.rounds)


def _row(job: dict[str, Any], target: Path, rounds: int) -> Row:
    samples: dict[str, Array] = {}

    def run(side: str) -> None:
        with ExitStack() as patches:
            for name in ("fsync", "posix_fadvise") if side != OURS else ():
                patches.enter_context(mock.patch.object(os, name))
            gpubatch.run(job)
        if side == LATE:
            os.sync()

    def clear() -> None:
        remove(target)
        os.sync()  # so that no side waits for another's writes

    for side in (OURS, UNSYNCED):
        once(partial(run, side), clear)()
        samples[side] = zarr.open_array(target / "values", mode="r")[-1]
    written = sum(x.stat().st_size for x in target.rglob("*") if x.is_file())
    best = race({x: once(partial(run, x), clear) for x in (OURS, UNSYNCED, LATE)}, rounds)
    cells = {"Written": size(written), **{side: duration(x) for side, x in best.items()}}
    cells |= {f"Time over {side}": ratio(best[OURS], best[side]) for side in (UNSYNCED, LATE)}
    agrees = same(*samples.values())
    return Row("Syncing a regrid", cells | {"Results": verdict([UNSYNCED] * (not agrees))}, agrees)
