"""Jobs from Python."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any

from gpubatch.cluster.hardware import Resources
from gpubatch.cluster.session import Observer
from gpubatch.config.loading import JobSource, load_job
from gpubatch.jobs.run import run_job

logger = logging.getLogger("gpubatch")


class _Log(Observer):
    _awaited = ""

    def checking(self, chunks: int) -> None:
        logger.info("Checking %d chunks from an earlier run", chunks)

    def started(self, resources: Resources, blocks: int, dashboard: str) -> None:
        logger.info("Running %d blocks on %s; dashboard: %s", blocks, resources.device, dashboard)

    def staging(self, names: list[str], nbytes: int) -> None:
        logger.info("Rechunking %s into a temporary copy of %d bytes", ", ".join(names), nbytes)

    def waiting(self, what: str) -> None:
        if what != self._awaited:
            self._awaited = what
            logger.warning("Waiting for %s", what)

    def refused(self, worker: str, problem: str) -> None:
        logger.warning("Refused worker %s: %s", worker, problem)


def run(
    job: JobSource,
    *,
    overwrite: bool = False,
    update: bool = False,
    report: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Run or resume a job.

    A cluster of several workers, or of any GPU workers, starts processes that import the calling
    script. Call this under ``if __name__ == "__main__":`` there.

    Parameters
    ----------
    job : path or dict
        A job file, or a dictionary of the same keys.
    overwrite : bool
        Whether to replace an earlier output.
    update : bool
        Whether to bring a finished output up to date with an input that has changed.
    report : path, optional
        Where to write an HTML page about the run.

    Returns
    -------
    dict
        The summary.

    Raises
    ------
    gpubatch.errors.JobRefusedError
        If the job is bad, or an output is in the way.
    gpubatch.errors.JobFailedError
        If the job fails while it is running.
    """
    page = None if report is None else Path(report)
    return run_job(load_job(job), _Log(), overwrite=overwrite, update=update, report=page)
