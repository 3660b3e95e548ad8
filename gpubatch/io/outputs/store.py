"""An output from its first chunk to its metadata, over any number of runs.

It is written in place. It has no metadata, and so does not open, until every chunk is there.
"""

from collections.abc import Callable, Mapping
from typing import Any

from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io.objects import Objects
from gpubatch.io.outputs.destination import (
    check_only_ours,
    contents_of,
    is_computed_chunk,
    is_half_written,
    record_at,
)
from gpubatch.io.outputs.identity import Identity
from gpubatch.io.outputs.record import Entry, Record, faults
from gpubatch.io.outputs.zarr_output import metadata_in


class OutputStore:
    """A job's output. Making one changes nothing, but refuses a path that holds another."""

    def __init__(self, objects: Objects, identity: Identity, *, overwrite: bool) -> None:
        self.objects, self._group, self._identity = objects, identity.group, identity
        self.done: dict[str, Entry] = {}
        self.summary: dict[str, Any] | None = None  # of the run that finished it, if it is whole
        self._record = record = record_at(objects)
        self._listing = contents_of(objects)
        self._resumes = self.has_begun = False
        if record is None:
            return
        difference = identity.difference_from(record.job)
        # An unfinished output of this very job is resumed even so, or `--overwrite` in a script
        # would make every pre-empted job start again.
        self._resumes = not difference and not (overwrite and record.finished)
        if not self.was_finished:
            check_only_ours(objects, record, self._listing)
        has_work = record.finished or any(is_computed_chunk(record, key) for key in self._listing)
        if difference and has_work and not overwrite:
            raise JobRefusedError(
                f"output.path: {objects.location} holds {difference}. "
                "Pass --overwrite to replace it, or choose another path."
            )

    @property
    def was_finished(self) -> bool:
        return bool(self._resumes and self._record and self._record.finished)

    def inspect(self, checking: Callable[[int], None]) -> None:
        """Find the chunks that earlier runs finished, and that are still as they wrote them."""
        if not self._resumes or (record := self._record) is None:
            return
        record.load()
        versions = {key: stat.version for key, stat in self._listing.items()}
        # An unfinished job reads each chunk back once, however often it is resumed.
        self.done = {
            key: entry
            for key, entry in record.entries.items()
            if not record.finished and entry.checked and entry.checked == versions.get(key)
        }
        if unchecked := {key: x for key, x in record.entries.items() if key not in self.done}:
            checking(len(unchecked))
        for key, fault in faults(self.objects, unchecked, self._listing):
            if not fault:
                self.done[key] = unchecked[key]._replace(checked=versions[key])
                if not record.finished:
                    record.add({key: self.done[key]})
        if record.finished:
            self._inspect_finished(record, record.finished)

    def _inspect_finished(self, record: Record, finished: dict[str, Any]) -> None:
        edited, damaged = record.changed_documents(self._listing)
        if len(self.done) == finished["chunks"] and not damaged:
            self.summary = finished["summary"]
            return
        check_only_ours(self.objects, record, self._listing)
        if edited:
            raise JobRefusedError(
                f"output.path: {self.objects.location} is not as this job left it, and a repair "
                f"would undo the edit of '{edited[0]}'. Pass --overwrite to compute it anew."
            )

    def begin(self) -> None:
        """Make the first change to the output, which from now on does not open."""
        if self._resumes and self._record:
            self._hide()
            self._record.reopen()
            self._record.forget_all_but(self.done)
        else:
            if self._record:  # if one cannot be read, the earlier output stays
                readers = self._group.copied_chunks().values()
                list(self.objects.map(lambda read: len(read()), readers))
            self._clear()
            self._record = Record.start(self.objects, self._identity.as_record())
            self.done = self._record.entries
        self.has_begun = True
        chunks = {key: x for key, x in self._group.copied_chunks().items() if key not in self.done}

        def copy(key: str) -> Entry:
            self.objects.put(key, content := chunks[key]())
            return Entry.of(content)

        self.add(dict(zip(chunks, self.objects.map(copy, chunks), strict=True)))

    def add(self, entries: Mapping[str, Any]) -> None:
        assert self._record is not None
        self._record.add(entries)

    def suspend(self) -> int:
        """Save a failed run's computed chunks and count them. With none, remove the output."""
        record = self._record
        assert record is not None
        if kept := sum(is_computed_chunk(record, key) for key in self.done):
            record.save()
        else:
            self._listing = contents_of(self.objects)
            check_only_ours(self.objects, record, self._listing)
            self._clear()
        return kept

    def distrust(self, keeping: set[str]) -> None:
        """Forget every chunk but these."""
        assert self._record is not None
        self.done = {key: entry for key, entry in self.done.items() if key in keeping}
        self._record.forget_all_but(self.done)

    def publish(self, summary: dict[str, Any]) -> None:
        assert self._record is not None
        listing = self.objects.listing()
        for array in self._group.arrays.values():
            for key, _ in array.objects():
                stat, entry = listing.get(key), self.done.get(key)
                if stat is None or entry is None or stat.size != entry.size:
                    raise JobFailedError(f"{self.objects.location}/{key} was lost during the run")
        self.objects.remove(key for key in listing if is_half_written(key))
        self._listing = {x: listing[x] for x in listing if x.count("/") < 2}
        self._hide()  # opening an unfinished store for writing makes an empty group in it
        self._record.finish(documents := self._group.documents(), summary)
        for keys in metadata_in(documents):
            list(self.objects.map(lambda key: self.objects.put(key, documents[key]), keys))

    def _hide(self) -> None:
        for keys in reversed(metadata_in(self._listing)):
            self.objects.remove(keys)

    def _clear(self) -> None:
        """Empty the store, in an order that always leaves it unopenable and known as ours."""
        last = [self._record.job_key] if self._record else []
        self._hide()
        if self._record:
            self._record.reopen()
        for keys in ([key for key in self._listing if key not in last], last):
            self.objects.remove(keys)
            self.objects.prune()
