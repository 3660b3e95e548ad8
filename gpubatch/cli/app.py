"""The commands. Each imports what it needs when called, so that `--help` answers at once."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpubatch import __version__
from gpubatch.cli.bench import bench
from gpubatch.cli.imports import import_without_extras
from gpubatch.cli.outcome import AsJson, print_json, reporting_errors

if TYPE_CHECKING:
    from gpubatch.config.schema import Job

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help loads a Markdown parser and a syntax highlighter
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file (YAML).")]
Input = Annotated[
    str,
    typer.Argument(
        metavar="INPUT",
        help="Zarr, NetCDF, GRIB, TIFF, .npy, a quoted glob, a URL or sample:ridges.",
    ),
]
_GRID = typer.Option(
    "--grid",
    metavar="GRID",
    help="Degrees, a file whose grid to take, a CSV of points, or as in '{healpix: 7}'.",
)
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in cluster.workers=4."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier gpubatch output.")]
Update = Annotated[
    bool, typer.Option("--update", help="Compute only the chunks whose inputs have changed.")
]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a page about the run.")
]


def _load(job_file: Path | dict[str, Any], settings: list[str] | None) -> "Job":
    """Load a job before the slow imports, so that a mistake in it is reported at once."""
    from gpubatch.config.loading import load_job

    job = load_job(job_file, settings or ())
    import_without_extras()
    return job


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpubatch {__version__}")
        raise typer.Exit


@app.callback()
def main(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Show the version and exit."),
    ] = False,
) -> None:
    """Interpolate arrays too large for one machine, on GPUs or CPUs.

    To try it: gpubatch init sample:ridges && gpubatch run job.yaml
    """


@app.command()
def init(
    source: Input,
    job_file: Annotated[
        Path, typer.Option("--job", metavar="FILE", help="The job file to write.")
    ] = Path("job.yaml"),
    options: Annotated[
        list[str] | None,
        typer.Option("--storage-option", metavar="KEY=VALUE", help="For a URL, as in anon=true."),
    ] = None,
    group: Annotated[str | None, typer.Option(help="A group within the input.")] = None,
    grid: Annotated[str | None, _GRID] = None,
    as_json: AsJson = False,
) -> None:
    """Look at a data set, and write a job file for it."""
    with reporting_errors(as_json):
        from gpubatch.cli.summary import print_created
        from gpubatch.jobs.init.creation import create_job

        created = create_job(source, job_file, options or (), group, grid)
    (print_json if as_json else print_created)(created)


@app.command()
def run(
    job_file: JobFile,
    overwrite: Overwrite = False,
    update: Update = False,
    report: Report = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Run a job, resume it, or update its output."""
    with reporting_errors(as_json):
        _run(_load(job_file, settings), as_json, overwrite=overwrite, update=update, report=report)


@app.command()
def regrid(
    source: Input,
    output: Annotated[str, typer.Argument(metavar="OUTPUT", help="Zarr, or a .nc file.")],
    grid: Annotated[str, _GRID],
    method: Annotated[
        str | None, typer.Option(help="linear (the default), conservative, nearest and others.")
    ] = None,
    overwrite: Overwrite = False,
    update: Update = False,
    report: Report = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Put a data set on another grid, with no job file."""
    with reporting_errors(as_json):
        from gpubatch.config.grid_text import target_named

        keys = {"input": {"path": source}, "output": {"path": output}, "method": method}
        job = _load({**keys, "grid": {"to": target_named(grid)}}, settings)
        _run(job, as_json, overwrite=overwrite, update=update, report=report)


def _run(job: "Job", as_json: bool, **options: Any) -> None:
    from gpubatch.cli.progress import ProgressBar
    from gpubatch.cli.summary import print_summary
    from gpubatch.jobs.run import run_job

    with ProgressBar() as progress:
        summary = run_job(job, progress, **options)
    (print_json if as_json else print_summary)(summary)


@app.command()
def plan(job_file: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Show what a job would do, and write nothing."""
    with reporting_errors(as_json):
        job = _load(job_file, settings)

        from gpubatch.cli.summary import print_plan
        from gpubatch.cluster.session import expected_resources
        from gpubatch.jobs.planning import describe_plan

        planned = describe_plan(job, expected_resources(job), needs_room=True)
    (print_json if as_json else print_plan)(planned)


@app.command()
def verify(
    job_file: JobFile,
    samples: Annotated[
        int, typer.Option(min=0, help="Patches to recompute in each variable.")
    ] = 32,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the patches.")] = 0,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Check that a job's output is whole and right."""
    with reporting_errors(as_json):
        job = _load(job_file, settings)

        from gpubatch.cli.summary import print_verdict
        from gpubatch.jobs.verify import verify_job

        verdict = verify_job(job, samples=samples, seed=seed)
    (print_json if as_json else print_verdict)(verdict)
    if not verdict["ok"]:
        raise typer.Exit(1)


@app.command()
def submit(
    job_file: JobFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the scripts.")] = False,
    overwrite: Overwrite = False,
    update: Update = False,
    report: Report = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Put a whole run in a batch queue, and return."""
    with reporting_errors(as_json):
        job = _load(job_file, settings)

        from gpubatch.cli.summary import print_submission
        from gpubatch.jobs.submit import submit_job

        submitted = submit_job(
            job, overwrite=overwrite, update=update, report=report, dry_run=dry_run
        )
    (print_json if as_json else print_submission)(submitted)


@app.command()
def schema(_as_json: AsJson = False) -> None:
    """Print the JSON Schema of job files, for editors."""
    from gpubatch.config.json_schema import job_schema

    print_json(job_schema())


@app.command()
def keys(folder: Path, as_json: AsJson = False) -> None:
    """Write TLS keys for a cluster that you start yourself.

    They are cert.pem and key.pem, in the given folder.
    """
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
