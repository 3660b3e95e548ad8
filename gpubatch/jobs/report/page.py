"""Writes the report as one HTML file that loads nothing else."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import gpubatch
from gpubatch.cf.contents import Contents
from gpubatch.config.loading import dump_job
from gpubatch.config.schema import Job
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from gpubatch.pages.rendering import render

_MOST_COMPARISONS = 8


def check_report_path(path: Path, stores: list[Path]) -> None:
    """Check the report's path first, so that hours of work do not end on a typing mistake."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise JobRefusedError(f"--report: {path} must name a file that ends in .html")
    for store in stores:
        if path.resolve().is_relative_to(store):
            raise JobRefusedError(f"--report: {path} is inside the store {store}; choose another")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JobRefusedError(f"--report: cannot make {path.parent}: {error.strerror}") from None


def write_report(path: Path, job: Job, contents: Contents, summary: dict[str, Any]) -> None:
    from gpubatch.jobs.report.comparing import compare  # Matplotlib is slow to import

    location = Location(job.output.path, job.output.storage_options)
    result = open_dataset(location, "output.path", mask="declared")
    drawn = [x for x in contents.fields if all(x.shape) and x.name in result.variables]
    page = render(
        "report.html",
        job=summary,
        version=gpubatch.__version__,
        when=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        comparisons=list(compare(drawn[:_MOST_COMPARISONS], contents, result)),
        not_drawn=[x.name for x in drawn[_MOST_COMPARISONS:]],
        attributes={field.name: field.attrs for field in contents.fields},
        settings=dump_job(job, shown=True),
    )
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise JobFailedError(
            f"{summary['output']} is complete, but the report could not be written: {error}"
        ) from None
