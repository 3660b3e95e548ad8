"""Guards the output's path: nothing that gpubatch did not write is ever changed."""

import glob
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fsspec.utils import glob_translate

from gpubatch.errors import JobRefusedError, StoreError
from gpubatch.io.location import Location
from gpubatch.io.objects import UNFINISHED, Objects, Stat, objects_at
from gpubatch.io.outputs.lease import LEASE, Lease, leasing
from gpubatch.io.outputs.record import FOLDER, Record
from gpubatch.io.outputs.zarr_output import METADATA

_CHUNK = r"c(/\d+)*|\d+(\.\d+)*"
_OWN_NAME = re.compile(
    rf"({_CHUNK}|{'|'.join(map(re.escape, METADATA))}|{re.escape(FOLDER)}/[^/]+)"
    rf"(\.\w+{re.escape(UNFINISHED)})?"
)
# Left by file systems and file managers, and by runs.
_NOT_CONTENT = re.compile(rf"\.DS_Store|\._.*|\.nfs\w+|{re.escape(LEASE)}.*")
_MOST_SEARCHED = 10_000  # folders, for a record


def check_apart(location: Location, inputs: Iterable[Location]) -> None:
    for source in inputs:
        if location.overlaps(source):
            raise JobRefusedError(
                f"output.path: {location} overlaps the input {source}; choose another"
            )
        if source.is_glob and re.match(glob_translate(str(source)), str(location)):
            raise JobRefusedError(
                f"output.path: {location} would match the input {source}; choose another"
            )


def record_at(objects: Objects) -> Record | None:
    """An output's resume record, or None if its path is vacant. Anything else is refused."""
    try:
        names = [name for name in objects.children() if not _NOT_CONTENT.fullmatch(name)]
        if not names or (record := Record.find(objects, names[:_MOST_SEARCHED])):
            return record if names else None
        # A run that was killed as it began or was cleared away leaves only the record's folder.
        if len(names) == 1 and all(
            f"/{FOLDER}/" in x and is_half_written(x) for x in contents_of(objects)
        ):
            return None
    except StoreError as error:
        raise JobRefusedError(f"output.path: cannot look at {error}") from None
    raise never_replaced(objects.location, "was not made by gpubatch")


def contents_of(objects: Objects) -> dict[str, Stat]:
    return {
        key: x
        for key, x in objects.listing().items()
        if not (key.startswith(LEASE) or _NOT_CONTENT.fullmatch(key.rpartition("/")[2]))
    }


def check_only_ours(objects: Objects, record: Record, listing: Mapping[str, Stat]) -> None:
    folders = {"", *record.job["interpolated"], *record.job["copied"]}
    for key, stat in listing.items():
        folder, _, name = key.partition("/") if "/" in key else ("", "", key)
        is_ours = folder in folders and bool(_OWN_NAME.fullmatch(name))
        if is_ours and folder and re.fullmatch(_CHUNK, name):  # unless it has been appended
            _, shape, _, unit = record.job["layout"][folder]
            index = map(int, re.findall(r"\d+", name))
            is_ours = all(k * step < n for k, step, n in zip(index, unit, shape, strict=False))
        if stat.target or not is_ours:
            what = "a link that gpubatch did not make" if is_ours else "not written by gpubatch"
            raise never_replaced(objects.location, f"holds '{key}', {what}")


def is_computed_chunk(record: Record, key: str) -> bool:
    folder, _, name = key.partition("/")
    return folder in record.job["interpolated"] and bool(re.fullmatch(_CHUNK, name))


def is_half_written(key: str) -> bool:
    is_ours = any(map(_OWN_NAME.fullmatch, (key, key.partition("/")[2])))
    return key.endswith(UNFINISHED) and is_ours


def never_replaced(location: Location, why: str) -> JobRefusedError:
    return JobRefusedError(
        f"output.path: {location} exists and {why}, so it is never replaced, "
        "even with --overwrite. Choose another path, or remove it yourself."
    )


def local_base_path(location: Location) -> Path:
    """The path beside which a run keeps its own files: in the current folder, for a URL."""
    return Path.cwd() / Path(str(location)).name if location.is_remote else Path(location.path)


def scratch_dir_of(location: Location, token: str) -> Path:
    beside = local_base_path(location)
    return beside.with_name(f"{beside.name}.run-{token}")


@contextmanager
def lease_and_scratch_dir(location: Location, leased: Location) -> Iterator[tuple[Lease, Path]]:
    """Hold a lease on the folder of an output's chunks, and a scratch directory, for a run."""
    beside = local_base_path(leased)
    made = [folder for folder in (beside, *beside.parents) if not folder.exists()]
    made = [beside, *made] if leased != location and not leased.is_remote else made
    # A run that is killed as it replaces an output leaves no lease to name its folder.
    earlier = glob.glob(glob.escape(str(scratch_dir_of(location, ""))) + "[0-9a-f]" * 8)  # noqa: PTH207
    tokens = [] if location.is_remote else [path[-8:] for path in earlier]
    try:
        with leasing(objects_at(leased)) as lease:
            for token in () if lease.refusal else {*tokens, *lease.taken_from}:
                shutil.rmtree(scratch_dir_of(location, token), ignore_errors=True)
            scratch_dir = scratch_dir_of(location, lease.token)
            try:
                scratch_dir.mkdir()
            except OSError as error:
                lease.refusal = f"cannot write in {beside.parent}: {error.strerror}"
            try:
                yield lease, scratch_dir
            finally:
                shutil.rmtree(scratch_dir, ignore_errors=True)
    finally:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
