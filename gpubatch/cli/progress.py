"""A run's progress, on standard error."""

from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from gpubatch.cli.outcome import console
from gpubatch.cluster.hardware import Resources
from gpubatch.runner import Observer


class ProgressBar(Observer):
    def __init__(self) -> None:
        columns = BarColumn(), MofNCompleteColumn(), "blocks", TimeRemainingColumn(True, True)
        self._progress = Progress(*columns, console=console(stderr=True), redirect_stdout=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._progress.tasks:
            self._progress.stop()

    def started(self, resources: Resources, blocks: int, dashboard: str) -> None:
        workers = f"{resources.workers} worker{'s' if resources.workers != 1 else ''}"
        self._progress.console.print(
            f"Running on {resources.device}: {workers} x {resources.threads} threads\n"
            f"Dashboard: {dashboard}",
            soft_wrap=True,
        )
        self._task = self._progress.add_task("", total=blocks)
        self._progress.start()

    def advanced(self, blocks: int) -> None:
        self._progress.advance(self._task, blocks)
