"""An output from its first chunk to its metadata, over any number of runs.

It is written in place. It has no metadata, and so does not open, until every chunk is on stable
storage. During an update it keeps its earlier metadata, and each chunk changes at one stroke.
"""

from collections.abc import Callable, Collection, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io.objects import Batch, Files, Objects
from gpubatch.io.outputs.destination import (
    check_only_ours,
    contents_of,
    is_computed_chunk,
    is_half_written,
)
from gpubatch.io.outputs.identity import Identity
from gpubatch.io.outputs.lease import Lease
from gpubatch.io.outputs.record import FORMAT, Entry, Record, faults
from gpubatch.io.outputs.zarr_output import metadata_in


class OutputStore:
    """A job's output. Making one changes nothing, but refuses a path that holds foreign files.

    `record` is what is there. `stale` has the keys of the chunks and metadata that are out of date,
    or is None if nothing is to be kept.
    """

    def __init__(
        self,
        objects: Objects,
        identity: Identity,
        record: Record | None,
        stale: Collection[str] | None,
    ) -> None:
        self.objects, self._group, self._identity = objects, identity.group, identity
        self.done: MutableMapping[str, Entry] = {}
        self.summary: dict[str, Any] | None = None  # of the run that finished it, if it is whole
        self.listing, self.has_begun = contents_of(objects), False
        self._record, self._stale, self._is_damaged = record, stale, False
        self.was_finished = bool(record and record.finished and stale is not None and not stale)
        self.is_update = bool(
            record and record.published and stale is not None and not self.was_finished
        )
        if record and not self.was_finished:
            check_only_ours(objects, record, self.listing)

    def inspect(self, checking: Callable[[int], None]) -> None:
        """Find the chunks that earlier runs finished, and that are still as they wrote them."""
        if (stale := self._stale) is None or (record := self._record) is None:
            return
        record.load()
        versions = {key: stat.version for key, stat in self.listing.items()}
        current = {key: x for key, x in record.entries.items() if key not in stale}
        # An unfinished or updated job reads each chunk back once, however often it is run.
        self.done = {
            key: entry
            for key, entry in current.items()
            if not self.was_finished and entry.checked and entry.checked == versions.get(key)
        }
        if unchecked := {key: x for key, x in current.items() if key not in self.done}:
            checking(len(unchecked))
        for key, fault in faults(self.objects, unchecked, self.listing):
            if not fault:
                self.done[key] = unchecked[key]._replace(checked=versions[key])
                if not record.published:
                    record.add({key: self.done[key]})
        self._is_damaged = len(self.done) < len(current)
        if record.published:
            self._inspect_published(record, record.published)

    def _inspect_published(self, record: Record, published: dict[str, Any]) -> None:
        edited, damaged = record.changed_documents(self.listing)
        self._is_damaged |= bool(damaged)
        self._is_damaged |= bool(record.finished) and len(record.entries) != published["chunks"]
        if self.was_finished and not self._is_damaged:
            self.summary = published["summary"]
            return
        check_only_ours(self.objects, record, self.listing)
        if edited:
            raise JobRefusedError(
                f"output.path: {self.objects.location} is not as this job left it, and "
                f"{'a repair' if self.was_finished else 'an update'} would undo the edit of "
                f"'{edited[0]}'. Pass --overwrite to compute it anew."
            )

    def begin(self) -> None:
        """Make the first change to the output. Unless it is being updated, it no longer opens."""
        if self._stale is not None and (record := self._record):
            if record.published and not self._is_damaged:
                record.start_update()
            else:
                self._hide()
                record.reopen()
            record.forget_all_but(dict(self.done))
            self.done = record.entries
            self.migrate()
            record.describe(self._identity.as_record())
        else:
            if self._record:  # if one cannot be read, the earlier output stays
                readers = self._group.copied_chunks().values()
                list(self.objects.map(lambda read: len(read()), readers))
            self._clear()
            self._record = Record.start(self.objects, self._identity.as_record())
            self.done = self._record.entries
        self.has_begun = True
        chunks = {key: x for key, x in self._group.copied_chunks().items() if key not in self.done}
        batch: Batch = []

        def copy(key: str) -> Entry:
            self.objects.put(key, content := chunks[key](), batch)
            return Entry.of(content)

        entries = dict(zip(chunks, self.objects.map(copy, chunks), strict=True))
        self.objects.commit(batch)
        self.add(entries)

    def migrate(self) -> None:
        """Give a record of an earlier format the state of the inputs, which it lacks."""
        if self._record and self._record.job["format"] != FORMAT:
            if isinstance(self.objects, Files):
                self.objects.sync(self.done)  # their writer did not
            self._record.describe(self._identity.as_record())

    def tidy(self) -> None:
        """Remove what a run left beside a finished output."""

    def add(self, entries: Mapping[str, Any]) -> None:
        assert self._record is not None
        self._record.add(entries)

    def suspend(self) -> int:
        """Save a failed run's computed chunks and count them. With none, remove the output."""
        record = self._record
        assert record is not None
        kept = sum(is_computed_chunk(record, key) for key in record.entries)
        if kept or self._stale is not None:
            record.save()
        else:
            self.listing = contents_of(self.objects)
            check_only_ours(self.objects, record, self.listing)
            self._clear()
        return kept

    def doubt(self, sources: dict[str, Any]) -> None:
        """Record another state of the inputs, unless the output has been removed."""
        if self._record and self.objects.size(self._record.job_key) is not None:
            self._record.describe(self._record.job | {"sources": sources})

    def publish(self, summary: dict[str, Any], _lease: Lease, _scratch_dir: Path) -> None:
        record, listing = self._record, contents_of(self.objects)
        assert record is not None
        for array in self._group.arrays.values():
            for key, _ in array.objects():
                stat, entry = listing.get(key), self.done.get(key)
                if stat is None or entry is None or stat.size != entry.size:
                    raise self._lost(key)
        self.objects.remove(key for key in listing if is_half_written(key))
        self.objects.sync_names(self.done)  # each writer has synced what its chunks hold
        self.listing, documents = listing, self._group.documents()
        if is_update := bool(record.published):
            record.start_update(keeps_metadata=False)
        else:
            self._hide()  # opening an unfinished store for writing makes an empty group in it
            record.finish(documents, summary)
        for keys in metadata_in(documents):
            self.objects.put_durably({key: documents[key] for key in keys})
        if is_update:
            record.finish(documents, summary)

    def _lost(self, key: str) -> JobFailedError:
        return JobFailedError(f"{self.objects.location}/{key} was lost during the run")

    def _hide(self) -> None:
        for keys in reversed(metadata_in(self.listing)):
            self.objects.remove_durably(keys)

    def _clear(self) -> None:
        """Empty the store, in an order that always leaves it unopenable and known as ours."""
        last = [self._record.job_key] if self._record else []
        self._hide()
        if self._record:
            self._record.reopen()
        for keys in ([key for key in self.listing if key not in last], last):
            self.objects.remove(keys)
            self.objects.prune(keys)
