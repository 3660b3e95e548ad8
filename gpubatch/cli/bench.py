"""The `bench` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpubatch.cli.outcome import AsJson, reporting_errors


class Mode(StrEnum):
    CORRECTNESS = "correctness"
    PERFORMANCE = "performance"
    BOTH = "both"


class Form(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def _listed(text: str) -> object:
    return typer.Option(help=text, metavar="LIST")


def bench(
    problems: Annotated[
        list[str] | None,
        typer.Argument(help="The values' shape and their last axes' new sizes: 8x181x360:361x720."),
    ] = None,
    batch: Annotated[list[Path] | None, typer.Option(help="A file of cases.")] = None,
    device: Annotated[str | None, _listed("cpu, cuda, opencl")] = None,
    method: Annotated[str | None, _listed("Any that a job file takes")] = None,
    dtype: Annotated[str | None, _listed("float32, float64, complex64, complex128")] = None,
    positions: Annotated[str | None, _listed("grid, warp, own, random")] = None,
    position_dtype: Annotated[str | None, _listed("float32, float64")] = None,
    nodes: Annotated[str | None, _listed("index, even, uneven, column")] = None,
    layout: Annotated[str | None, _listed("c, fortran, batch-last")] = None,
    outside: Annotated[str | None, _listed("The share of positions off the grid")] = None,
    seed: Annotated[str | None, _listed("Of the data")] = None,
    match: Annotated[str | None, typer.Option(help="Keep cases that this regex finds.")] = None,
    skip: Annotated[str | None, typer.Option(help="Skip cases that this regex finds.")] = None,
    mode: Annotated[Mode, typer.Option(help="What to do with each case.")] = Mode.CORRECTNESS,
    max_ms: Annotated[int, typer.Option(min=0, help="Time each case for this long.")] = 500,
    min_times: Annotated[int, typer.Option(min=1, help="But for at least this many rounds.")] = 5,
    fix_times: Annotated[int | None, typer.Option(min=1, help="Exactly this many rounds.")] = None,
    peers: Annotated[bool, typer.Option("--peers", help="Time other libraries too.")] = False,
    allow_unimplemented: Annotated[
        bool, typer.Option("--allow-unimplemented", help="Such cases do not set the exit status.")
    ] = False,
    form: Annotated[Form, typer.Option("--format", help="Of the results.")] = Form.TABLE,
    verbosity: Annotated[
        int, typer.Option("--verbosity", "-v", min=0, max=2, help="0: problems only. 2: details.")
    ] = 1,
    as_json: AsJson = False,
) -> None:
    """Check and time kernels. With no cases, runs a small built-in set.

    Every combination of the comma lists is a case.
    """
    given = dict(locals())
    form = Form.JSON if as_json else form
    with reporting_errors(form is Form.JSON):
        from gpubatch.bench.cases import OPTIONS
        from gpubatch.bench.harness import Settings
        from gpubatch.bench.running import run_cases, select_cases
        from gpubatch.cli.bench_output import print_results

        options = {name: given[name] for name in OPTIONS if given[name] is not None}
        cases = select_cases(problems or (), batch or (), options, match)
        settings = Settings(
            checks=mode is not Mode.PERFORMANCE,
            times=mode is not Mode.CORRECTNESS or peers,
            peers=peers,
            min_iters=fix_times or min_times,
            min_time=0 if fix_times else max_ms / 1000,
        )
        totals = print_results(run_cases(cases, settings, skip), settings, form, verbosity)
    if totals["failed"] or (totals["unimplemented"] and not allow_unimplemented):
        raise typer.Exit(1)
