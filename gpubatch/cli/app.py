"""The commands. Each imports what it needs when called, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from gpubatch.cli.outcome import print_json, reporting_errors

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file (YAML).")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in cluster.workers=4."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


@app.callback()
def main() -> None:
    """Interpolate arrays too large for one machine, on GPUs or CPUs."""


@app.command()
def run(
    job_file: JobFile,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier gpubatch output.")
    ] = False,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Run a job."""
    with reporting_errors(as_json):
        from gpubatch.job.loading import load_job

        job = load_job(job_file, settings or ())

        from gpubatch.cli.progress import ProgressBar
        from gpubatch.cli.summary import print_summary
        from gpubatch.runner import run_job

        with ProgressBar() as progress:
            summary = run_job(job, progress, overwrite=overwrite)
    (print_json if as_json else print_summary)(summary)
