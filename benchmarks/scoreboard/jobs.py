"""Whole jobs, Zarr to Zarr."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import zarr

import gpubatch
from gpubatch.arrays import Array
from gpubatch.timing.statistic import Statistic
from gpubatch.timing.wording import duration, size

from .bare_copy import bare_copy
from .pipelines import expert, store, usual, with_cupyx
from .racing import once, race, same
from .settings import Settings
from .stores import remove, scratch
from .tables import Row, met_or_missed, ratio, verdict
from .workloads import WORKLOADS, Workload

Side = Callable[[Workload, Path, Path], None]  # from an input to an output
OURS, USUAL, BARE, ON_CPU = "gpubatch", "usual tool", "bare copy", "CPU run"
SHORT = 2  # chunks in the job whose time stands for start-up


def rows(settings: Settings) -> Iterator[Row]:
    for name, build in WORKLOADS.items():
        if settings.wants(name):
            with scratch(settings.folder) as folder:
                yield _row(build(settings.tiny), settings, folder / "out.zarr")


def _gpubatch(device: str, work: Workload, source: Path, target: Path) -> None:
    gpubatch.run(work.job(source, target, device))


def _rivals(settings: Settings, result: Array) -> dict[str, Side]:
    if settings.device == "cuda":
        sides = {ON_CPU: partial(_gpubatch, "cpu")}
        if settings.gpu_peers:
            sides["cupyx"] = partial(store, with_cupyx)
    else:
        sides = {USUAL: partial(store, usual)} if settings.usual else {}
        sides["expert"] = partial(store, expert)
    return sides | {BARE: partial(bare_copy, result)}


def _read(work: Workload, target: Path, *chunks: int) -> Array:
    array = zarr.open_array(target / "values", mode="r")
    return np.stack([array[work.rows(number)] for number in chunks])


def _row(work: Workload, settings: Settings, target: Path) -> Row:
    count = max(2 * SHORT, 0 if settings.tiny else work.chunks_in(settings.gigabytes))
    sources = {chunks: work.stored(settings.folder, chunks) for chunks in (SHORT, count)}
    samples: dict[str, Array] = {}

    def run(side: Side, chunks: int) -> Statistic:
        return once(partial(side, work, sources[chunks], target), partial(remove, target))()

    def turn(name: str, chunks: int) -> Statistic:
        times = run(sides[name], chunks)
        if chunks == count and name not in samples:
            samples[name] = _read(work, target, 0, count // 2, count - 1)
        return times

    # One untimed run of each side compiles and imports.
    ours = partial(_gpubatch, settings.device)
    run(ours, SHORT)
    rivals = _rivals(settings, _read(work, target, 0)[0])
    for side in rivals.values():
        run(side, SHORT)

    sides = {OURS: ours, **rivals}
    turns = {(name, chunks): partial(turn, name, chunks) for name in sides for chunks in sources}
    best = race(turns, settings.rounds, patience={(USUAL, count): 0})
    sustained = {name: best[name, count] - best[name, SHORT] for name in sides}

    cells = {"Job": work.name, "Input": size(count * work.chunk_bytes)}
    for name, seconds in sustained.items():
        shown = duration(seconds) if seconds > 0 else "too short"
        cells[name] = f"{shown} (+{duration(best[name, SHORT])})"
    for name in rivals:
        if name == BARE:
            cells[f"Time over {name}"] = ratio(sustained[OURS], sustained[name])
        else:
            cells[f"Speed over {name}"] = ratio(sustained[name], sustained[OURS])
    if ON_CPU in rivals:  # start-up included
        cells["Target"] = met_or_missed(best[OURS, count] <= best[ON_CPU, count])
    samples[BARE] = samples[BARE][:1]  # it repeats the first chunk
    differing = [x for x in rivals if not same(samples[OURS][: len(samples[x])], samples[x])]
    title = f"Whole jobs on {settings.device}: sustained time (+ the job cut to {SHORT} chunks)"
    return Row(title, cells | {"Results": verdict(differing)}, not differing)
