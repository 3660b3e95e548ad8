"""Guards the output's path: it opens only when whole, and nothing else is ever replaced."""

import json
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.storage.places import Place

MARKER = ".gpubatch"
METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")


def check_destination(place: Place, inputs: Iterable[Place], *, overwrite: bool) -> None:
    for source in inputs:
        if place.overlaps(source):
            raise JobRefusedError(
                f"output.path: {place} overlaps the input {source}; choose another"
            )
    try:
        filesystem, path = place.filesystem()
        if not filesystem.exists(path) or not (entries := filesystem.ls(path, detail=False)):
            return
        foreign = _why_not_ours(place, entries)
    except Exception as error:  # each file system has its own
        raise JobRefusedError(
            f"output.path: cannot look at {place}: {place.describe(error)}"
        ) from None
    if foreign:
        raise JobRefusedError(
            f"output.path: {place} exists and {foreign}, so it is never replaced. "
            "Choose another path, or remove it yourself."
        )
    if not overwrite:
        raise JobRefusedError(
            f"output.path: {place} holds an earlier output. "
            "Pass --overwrite to replace it, or choose another path."
        )


def local_stand_in(place: Place) -> Path:
    """The path beside which a run keeps its own files: in the current folder, for a URL."""
    return Path.cwd() / Path(str(place)).name if place.is_remote else Path(place.path)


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


@contextmanager
def draft_of(
    place: Place, workshop: Path, arrays: list[str], *, overwrite: bool
) -> Iterator[Place]:
    """Where to write the output. It is published if the block ends well, and otherwise removed."""
    if not place.is_remote:
        draft = Place(str(workshop / "output"), {})
        _mark_as_ours(draft, arrays)
        yield draft
        _publish(Path(draft.path), Path(place.path), overwrite=overwrite)
        return
    # An object store cannot rename, so an earlier output must go first.
    check_destination(place, (), overwrite=overwrite)
    _remove(place)
    try:
        _mark_as_ours(place, arrays)
        yield place
    except BaseException:
        with suppress(Exception):
            _remove(place)
        raise


def _remove(place: Place) -> None:
    filesystem, path = place.filesystem()
    found = filesystem.find(path)
    # Metadata first, so that what an interrupt leaves does not open; and the marker last.
    stage = {MARKER: 2, **dict.fromkeys(METADATA, 0)}
    for number in range(3):
        if files := [file for file in found if stage.get(Path(file).name, 1) == number]:
            filesystem.rm(files)


def _mark_as_ours(place: Place, arrays: list[str]) -> None:
    """List a store's arrays.

    Not in an attribute, which tools copy to what they derive. In an array's folder, because Zarr
    warns about a stray file in a group's.
    """
    filesystem, path = place.filesystem()
    if not place.is_remote:
        filesystem.makedirs(f"{path}/{arrays[0]}")
    filesystem.pipe_file(f"{path}/{arrays[0]}/{MARKER}", json.dumps(arrays).encode())


def _publish(finished: Path, path: Path, *, overwrite: bool) -> None:
    """Move a finished store out of the workshop. What it replaces goes with the workshop."""
    try:
        check_destination(Place(str(path), {}), (), overwrite=overwrite)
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


def _why_not_ours(place: Place, entries: list[str]) -> str | None:
    filesystem, _ = place.filesystem()
    for entry in entries:
        with suppress(OSError, ValueError, TypeError):
            ours = {"zarr.json", *json.loads(filesystem.cat_file(f"{entry}/{MARKER}"))}
            names = sorted(Path(entry).name for entry in entries)
            added = [name for name in names if name not in ours and not name.startswith(".")]
            return f"holds '{added[0]}', which gpubatch did not write" if added else None
    return "was not made by gpubatch"
