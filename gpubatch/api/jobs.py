"""Jobs from Python."""

from os import PathLike
from pathlib import Path
from typing import Any

from gpubatch.job.loading import JobSource, load_job
from gpubatch.runner import Observer, run_job


def run(
    job: JobSource, *, overwrite: bool = False, report: str | PathLike[str] | None = None
) -> dict[str, Any]:
    """Run a job file, or a dictionary of the same keys, and return the summary.

    A cluster of several workers, or of any GPU workers, starts processes that import the calling
    script. Call this under `if __name__ == "__main__":` there.

    Raises:
        gpubatch.errors.JobRefusedError: The job is bad, or an output is in the way.
        gpubatch.errors.JobFailedError: The job failed while it was running.
    """
    page = None if report is None else Path(report)
    return run_job(load_job(job), Observer(), overwrite=overwrite, report=page)
