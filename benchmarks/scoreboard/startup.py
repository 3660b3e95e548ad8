"""Whole processes, with warm caches."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from gpubatch.timing.wording import duration

from .racing import once, race
from .settings import Settings
from .stores import remove, scratch
from .tables import Row, ratio
from .workloads import regrid

FLOOR = "import xarray and Numba, start and stop a cluster"


def _python(*arguments: str) -> None:
    # An installed package has its bytecode, and so should a checkout.
    warm = {key: x for key, x in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=warm)
    if process.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{process.stderr}")


def rows(settings: Settings) -> Iterator[Row]:
    with scratch(settings.folder) as folder:
        job, target = folder / "job.yaml", folder / "out.zarr"
        commands = {
            "`gpubatch run`, a tiny job": ("-m", "gpubatch", "run", str(job)),
            "`gpubatch --help`": ("-m", "gpubatch", "--help"),
        }
        commands = {name: words for name, words in commands.items() if settings.wants(name)}
        if not commands:
            return
        commands[FLOOR] = ("-m", f"{__package__}.bare_cluster")
        work = regrid(tiny=True)
        job.write_text(json.dumps(work.job(work.stored(settings.folder, 2), target, "cpu")))
        turns = {
            name: once(partial(_python, *words), partial(remove, target))
            for name, words in commands.items()
        }
        # The extra round fills the caches, and so is not the best.
        best = race(turns, settings.rounds + (not settings.tiny))
    for name, seconds in best.items():
        cells = {"Process": name, "Time": duration(seconds)}
        yield Row("Start-up", cells | {"Time over the bare cluster": ratio(seconds, best[FLOOR])})
