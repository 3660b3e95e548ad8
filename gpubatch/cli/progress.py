"""A run's progress, on standard error."""

from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from gpubatch.cli.summary import console
from gpubatch.cluster.hardware import Resources
from gpubatch.cluster.session import Observer
from gpubatch.timing.wording import size


class ProgressBar(Observer):
    def __init__(self) -> None:
        columns = BarColumn(), MofNCompleteColumn(), "blocks", TimeRemainingColumn(True, True)
        self._progress = Progress(*columns, console=console(stderr=True), redirect_stdout=False)
        self._awaited = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._progress.tasks:
            self._progress.stop()

    def assembling(self) -> None:
        self._say("Copying the chunks into one file")

    def checking(self, chunks: int) -> None:
        self._say(f"Checking {chunks:,} chunks from an earlier run")

    def started(self, resources: Resources, blocks: int, dashboard: str) -> None:
        workers = f"{resources.workers} worker{'s' if resources.workers != 1 else ''}"
        self._say(f"Running on {resources.device}: {workers} x {resources.threads} threads")
        self._say(f"Dashboard: {dashboard}")
        self._task = self._progress.add_task("", total=blocks)
        self._progress.start()

    def tabulating(self, tiles: int) -> None:
        self._say(f"Computing weights, in {tiles:,} tile{'s' * (tiles != 1)}")

    def staging(self, names: list[str], nbytes: int) -> None:
        self._say(f"Rechunking {', '.join(names)} into a temporary copy of {size(nbytes)}")

    def advanced(self, blocks: int) -> None:
        self._progress.advance(self._task, blocks)
        # A log file shows no bar until the end.
        task = self._progress.tasks[0]
        tenths = [
            10 * done // (task.total or 1) for done in (task.completed - blocks, task.completed)
        ]
        if not self._progress.console.is_terminal and tenths[0] < tenths[1] < 10:
            self._say(f"{task.completed:.0f} of {task.total} blocks")

    def waiting(self, what: str) -> None:
        if what != self._awaited:
            self._awaited = what
            self._say(f"Waiting for {what}")

    def refused(self, worker: str, problem: str) -> None:
        self._say(f"Refused worker {worker}: {problem}")

    def _say(self, line: str) -> None:
        self._progress.console.print(line, soft_wrap=True)
