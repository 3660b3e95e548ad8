"""Decides what a run does with what is at its output's path: resume, update, replace or refuse."""

from collections.abc import Callable
from typing import NamedTuple

from gpubatch.errors import JobRefusedError
from gpubatch.io.location import Location
from gpubatch.io.objects import Objects, objects_at
from gpubatch.io.outputs.destination import (
    check_only_ours,
    contents_of,
    is_computed_chunk,
    record_at,
)
from gpubatch.io.outputs.netcdf_file import FileRecord, parts_of
from gpubatch.io.outputs.netcdf_output import NetcdfGroup
from gpubatch.io.outputs.netcdf_store import NetcdfStore
from gpubatch.io.outputs.record import Record
from gpubatch.io.outputs.replacement import replacement_of
from gpubatch.io.outputs.store import OutputStore
from gpubatch.jobs.prepare import Prepared
from gpubatch.jobs.staleness import staleness_of


class Comparison(NamedTuple):
    """A job against a record."""

    prepared: Prepared  # with the record's chunks, if those can be kept
    stale: set[str] | None  # the objects that are out of date; None if none can be kept
    difference: str | None = None  # what the record is of, if not of this job and these inputs
    can_update: bool = False
    needs_asking: bool = False  # whether even an unfinished output is updated only on request


class Destination(NamedTuple):
    prepared: Prepared
    store: OutputStore
    is_replacement: bool = False  # it lies beside the output until it is whole


def check_flags(*, overwrite: bool, update: bool) -> None:
    if overwrite and update:
        raise JobRefusedError("--update keeps an output and --overwrite replaces it; pass one")


def compare(prepared: Prepared, record: Record) -> Comparison:
    job = record.job
    alike = prepared.chunked_as(job)
    if difference := alike.identity.difference_from(job):
        return Comparison(prepared, None, difference)
    if not (path := alike.identity.changed_input(job) or alike.identity.raced_input(job)):
        return Comparison(alike, set())
    difference = f"an output of this job, but the input {path} has changed since"
    if shrunk := alike.identity.shrunk_from(job):
        return Comparison(prepared, None, f"{difference}, and an update would {shrunk}")
    if not alike.identity.is_laid_out_as(job):
        return Comparison(prepared, None, difference, can_update=True)
    stale, vanished = staleness_of(alike, record)
    if not stale:
        return Comparison(alike, set())
    # A purge looks the same as chunks that were rewritten as fill.
    difference += f", and chunks of '{vanished}' have gone from it" * bool(vanished)
    return Comparison(alike, stale, difference, True, bool(vanished))


def open_destination(
    prepared: Prepared,
    location: Location,
    *,
    overwrite: bool,
    update: bool,
    reach: Callable[[Location], Objects] = objects_at,
) -> Destination:
    """Find where a run writes, and what it keeps there. Nothing is changed."""
    if isinstance(prepared.identity.group, NetcdfGroup):
        return _open_netcdf(prepared, location, overwrite, update, reach(parts_of(location)))
    record = record_at(objects := reach(location))
    found = compare(prepared, record) if record else Comparison(prepared, None)
    # An unfinished output of this very job is resumed even so, or `--overwrite` in a script
    # would make every pre-empted job start again.
    is_redone = overwrite and record and record.finished
    is_asked = update or not (found.needs_asking or (record and record.finished))
    if found.stale is not None and (is_asked or not found.stale) and not is_redone:
        return _destination(objects, record, found)

    listing = contents_of(objects)
    has_work = record and (record.published or any(is_computed_chunk(record, x) for x in listing))
    if record:
        check_only_ours(objects, record, listing)
    if has_work and not (overwrite or (found.can_update and is_asked)):
        raise JobRefusedError(f"output.path: {location} holds {_with_remedies(found)}")
    if not location.is_remote and (has_work or not record):
        earlier = record_at(beside := reach(replacement_of(location)))
        begun = compare(prepared, earlier) if earlier else Comparison(prepared, None)
        if begun.stale is None or begun.needs_asking:
            begun = Comparison(prepared, None)
        # With no output, a run was killed in mid-swap, or the old one was removed to make room.
        if has_work or begun.stale is not None:
            return _destination(beside, earlier, begun)._replace(is_replacement=True)
    return _destination(objects, record, Comparison(prepared, None))


def _open_netcdf(
    prepared: Prepared, location: Location, overwrite: bool, update: bool, parts: Objects
) -> Destination:
    """A file is always made anew, from its `parts` and what still holds of the earlier file."""
    earlier, record, afresh = FileRecord.at(location), record_at(parts), Comparison(prepared, None)
    found = compare(prepared, earlier) if earlier and not overwrite else afresh
    if found.difference and not (update and found.can_update):
        raise JobRefusedError(f"output.path: {location} holds {_with_remedies(found)}")
    begun = compare(found.prepared, record) if record else found._replace(stale=None)
    # Chunks that are kept must be cut alike.
    is_unlike = found.stale is not None and begun.prepared.cuts != found.prepared.cuts
    if begun.stale is None or (begun.needs_asking and not update) or is_unlike:
        has_work = record and any(is_computed_chunk(record, x) for x in contents_of(parts))
        is_asked = overwrite or (begun.can_update and (update or not begun.needs_asking))
        if has_work and not (earlier or is_asked):
            raise JobRefusedError(f"output.path: {parts.location} holds {_with_remedies(begun)}")
        begun = found._replace(stale=None)
    store = NetcdfStore(parts, begun.prepared.identity, record, begun.stale, location)
    if earlier and found.stale is not None:
        store.build_on(earlier, found.stale)
    return Destination(begun.prepared, store)


def _destination(objects: Objects, record: Record | None, found: Comparison) -> Destination:
    store = OutputStore(objects, found.prepared.identity, record, found.stale)
    return Destination(found.prepared, store)


def _with_remedies(found: Comparison) -> str:
    if not found.can_update:
        return f"{found.difference}. Pass --overwrite to replace it, or choose another path."
    identity = found.prepared.identity
    keys = [key for x in identity.interpolated for key, _ in identity.group.arrays[x].objects()]
    count = len(keys) if found.stale is None else sum(key in found.stale for key in keys)
    return (
        f"{found.difference}. --update would compute {count:,} of {len(keys):,} chunks. "
        "Pass that, or --overwrite to replace it, or choose another path."
    )
