"""How a command ends: its message, its JSON and its exit status."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from gpubatch.errors import GpubatchError

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]

_INTERRUPTED = 130


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


@contextmanager
def reporting_errors(as_json: bool) -> Iterator[None]:
    # A queue ends a job with SIGTERM, and a lost login with SIGHUP. Both tidy up as Ctrl-C does.
    endings = [x for x in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(x) == signal.SIG_DFL]
    for ending in endings:
        signal.signal(ending, _interrupt)
    try:
        yield
    except (GpubatchError, KeyboardInterrupt) as error:
        known = isinstance(error, GpubatchError)
        lines = [str(error) if known else "interrupted", *getattr(error, "__notes__", ())]
        message = "\n".join(lines)
        print(f"gpubatch: {message}", file=sys.stderr)
        if as_json:
            print_json({"error": message})
        raise typer.Exit(getattr(error, "exit_status", _INTERRUPTED)) from None
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)


def _interrupt(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # queues repeat it, which would cut the tidying short
    raise KeyboardInterrupt
