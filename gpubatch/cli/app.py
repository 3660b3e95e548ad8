"""The commands. Each imports what it needs when called, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from gpubatch.cli.bench import bench
from gpubatch.cli.outcome import AsJson, print_json, reporting_errors

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file (YAML).")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in cluster.workers=4."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier gpubatch output.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a page about the run.")
]


@app.callback()
def main() -> None:
    """Interpolate arrays too large for one machine, on GPUs or CPUs."""


@app.command()
def run(
    job_file: JobFile,
    overwrite: Overwrite = False,
    report: Report = None,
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
            summary = run_job(job, progress, overwrite=overwrite, report=report)
    (print_json if as_json else print_summary)(summary)


@app.command()
def plan(job_file: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Show what a job would do, and write nothing."""
    with reporting_errors(as_json):
        from gpubatch.job.loading import load_job

        job = load_job(job_file, settings or ())

        from gpubatch.cli.summary import print_plan
        from gpubatch.cluster.session import expected_resources
        from gpubatch.preparation import describe_plan

        planned = describe_plan(job, expected_resources(job.cluster))
    (print_json if as_json else print_plan)(planned)


@app.command()
def submit(
    job_file: JobFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the scripts.")] = False,
    overwrite: Overwrite = False,
    report: Report = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Put a whole run in a batch queue, and return."""
    with reporting_errors(as_json):
        from gpubatch.job.loading import load_job

        job = load_job(job_file, settings or ())

        from gpubatch.cli.summary import print_submission
        from gpubatch.submission import submit_job

        submitted = submit_job(job, overwrite=overwrite, report=report, dry_run=dry_run)
    (print_json if as_json else print_submission)(submitted)


@app.command()
def keys(folder: Path, as_json: AsJson = False) -> None:
    """Write new TLS keys, cert.pem and key.pem, for a cluster that you start yourself."""
    with reporting_errors(as_json):
        from gpubatch.cluster.credentials import make_credentials

        files = make_credentials(folder)
    if as_json:
        print_json(files)


app.command()(bench)


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Show versions and devices, and run a small kernel on each device."""
    from gpubatch.cluster.doctor import examine

    found = examine()
    if as_json:
        print_json(found)
    else:
        lines = [f"{name:14} {version}" for name, version in found["versions"].items()]
        lines += ["", *(f"{x['device']}: {x['error'] or 'works'}" for x in found["devices"])]
        print("\n".join([*lines, found["advice"] or ""]).rstrip())
    if not found["ok"]:
        raise typer.Exit(1)
