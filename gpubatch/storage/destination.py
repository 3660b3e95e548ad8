"""Guards the output's path: it only ever holds a finished store, and nothing else is replaced."""

import json
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpubatch.errors import JobFailedError, JobRefusedError

MARKER = ".gpubatch"


def check_destination(path: Path, inputs: Iterable[Path], *, overwrite: bool) -> None:
    """Paths must be resolved, so that links cannot hide an overlap."""
    for source in inputs:
        if path.is_relative_to(source) or source.is_relative_to(path):
            raise JobRefusedError(
                f"output.path: {path} overlaps the input {source}; choose another"
            )
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if foreign := _why_not_ours(path):
        raise JobRefusedError(
            f"output.path: {path} exists and {foreign}, so it is never replaced. "
            "Choose another path, or remove it yourself."
        )
    if not overwrite:
        raise JobRefusedError(
            f"output.path: {path} holds an earlier output. "
            "Pass --overwrite to replace it, or choose another path."
        )


@contextmanager
def workshop_beside(path: Path) -> Iterator[Path]:
    """A folder on the output's file system for unfinished work, removed afterwards."""
    folder = path.with_name(f"{path.name}.partial-{secrets.token_hex(4)}")
    made = [parent for parent in folder.parents if not parent.exists()]
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise JobRefusedError(
            f"output.path: cannot write in {path.parent}: {error.strerror}"
        ) from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for parent in made:
            if not any(parent.iterdir()):
                parent.rmdir()


def _mark_as_ours(store: Path) -> None:
    """List what a store holds.

    Not in an attribute, which tools copy to what they derive. In an array's folder, because Zarr
    warns about a stray file in a group's.
    """
    entries = sorted(store.iterdir())
    array = next(entry for entry in entries if entry.is_dir())
    (array / MARKER).write_text(json.dumps([entry.name for entry in entries]))


def publish(finished: Path, path: Path, *, overwrite: bool) -> None:
    """Move a finished store out of the workshop. What it replaces goes with the workshop."""
    _mark_as_ours(finished)
    try:
        check_destination(path, (), overwrite=overwrite)
    except JobRefusedError:
        kept = finished.rename(path.with_name(f"{path.name}.finished-{secrets.token_hex(4)}"))
        raise JobFailedError(
            f"something else wrote to {path} during the run, and was left alone. "
            f"This job's output is in {kept}."
        ) from None
    replaced = finished.with_name("replaced")
    try:
        if path.exists():
            path.rename(replaced)
        finished.rename(path)
    finally:
        if replaced.exists() and not path.exists():
            replaced.rename(path)


def _why_not_ours(path: Path) -> str | None:
    try:
        ours = set(json.loads(next(path.glob(f"*/{MARKER}")).read_bytes()))
    except (OSError, ValueError, TypeError, StopIteration):
        return "was not made by gpubatch"
    added = sorted(x.name for x in path.iterdir() if x.name not in ours and x.name[0] != ".")
    return f"holds '{added[0]}', which gpubatch did not write" if added else None
