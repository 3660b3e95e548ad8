"""The resume record: which job an output belongs to, and which of its chunks are done."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

import google_crc32c

from gpubatch.errors import JobRefusedError
from gpubatch.io.objects import Objects, Stat, in_threads

FORMAT = 2
_READABLE_FORMATS = (1, 2)  # the first lacks `sources`, and is rewritten when it is next changed
# In an array's folder, because Zarr warns about a stray one in a group's. Not in attributes,
# which tools copy to what they derive.
FOLDER = ".gpubatch"
_JOB, _FINISHED = "job.json", "finished.json"
_PAGE = re.compile(r".*/chunks-(\d+)\.json")
# A kill loses the work since the last page: this share of the run, within these seconds.
_SHARE_AT_RISK, _SECONDS_AT_RISK = 0.01, (0.1, 30)
_BYTES_CHECKED_AT_ONCE = 128 * 2**20


class Entry(NamedTuple):
    size: int
    checksum: int
    # Off the grid, from missing input, in bad columns; and then a 1 if limits masked any input.
    missing: tuple[int, ...] = ()
    checked: str | None = None  # the object's version when it was last read back

    @classmethod
    def of(cls, content: bytes, missing: tuple[int, ...] = ()) -> Self:
        return cls(len(content), google_crc32c.value(content), missing if any(missing) else ())


class Record:
    def __init__(self, objects: Objects, job: dict[str, Any]) -> None:
        self.job, self.folder = job, f"{job['interpolated'][0]}/{FOLDER}"
        self.entries: dict[str, Entry] = {}
        # What was noted when the output last came to open, if it still does.
        self.published: dict[str, Any] | None = None
        self.objects = objects
        self._pages: list[int] = []
        self._unsaved: dict[str, Entry] = {}
        self._opened, self._next_save = time.monotonic(), 0.0

    @classmethod
    def start(cls, objects: Objects, job: dict[str, Any]) -> Self:
        (record := cls(objects, job)).describe(job)
        return record

    @classmethod
    def find(cls, objects: Objects, folders: list[str]) -> Self | None:
        for folder in folders:
            job = _parsed(objects.get(f"{folder}/{FOLDER}/{_JOB}"))
            check_format(job or {}, objects)
            if job and job.get("interpolated", [])[:1] == [folder]:
                record = cls(objects, job)
                found = _parsed(objects.get(f"{record.folder}/{_FINISHED}")) or {}
                record.published = (
                    found if {"chunks", "metadata", "summary"} <= set(found) else None
                )
                return record
        return None

    def describe(self, job: dict[str, Any]) -> None:
        """Say which job, and which state of its inputs, the entries belong to."""
        self.job = {"format": FORMAT, **job}
        self.objects.put_durably({self.job_key: json.dumps(self.job).encode()})

    @property
    def finished(self) -> dict[str, Any] | None:
        return None if not self.published or self.published.get("updating") else self.published

    @property
    def job_key(self) -> str:
        return f"{self.folder}/{_JOB}"

    def load(self) -> None:
        """Read the pages, later over earlier. The chunks of a torn page count as not done."""
        if self._pages:
            return
        found = map(_PAGE.fullmatch, self.objects.listing(self.folder))
        self._pages = sorted(int(page[1]) for page in found if page)
        for page in self.objects.map(self.objects.get, map(self._page_key, self._pages)):
            self.entries |= entries_from(_parsed(page) or {})

    @property
    def documents(self) -> dict[str, Entry]:
        """The entries of the output's metadata files, as they were written."""
        return entries_from(self.published["metadata"]) if self.published else {}

    def changed_documents(self, listing: Mapping[str, Stat]) -> tuple[list[str], list[str]]:
        """The metadata files that someone has edited, and those that are missing or torn."""
        changed = [key for key, fault in faults(self.objects, self.documents, listing) if fault]
        edited = [key for key in changed if _parsed(self.objects.get(key)) is not None]
        return edited, [key for key in changed if key not in edited]

    def add(self, entries: Mapping[str, Any]) -> None:
        self._unsaved |= (added := entries_from(entries))
        self.entries |= added
        if time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            self._write_page(self._unsaved)

    def forget_all_but(self, entries: dict[str, Entry]) -> None:
        """Replace every page with one that holds these entries."""
        self.entries, earlier = entries, list(self._pages)
        self._write_page(entries, durably=True)
        self.objects.remove_durably([*map(self._page_key, earlier)])
        del self._pages[:-1]

    def finish(self, documents: Mapping[str, bytes], summary: dict[str, Any]) -> None:
        self.forget_all_but(self.entries)
        metadata = {key: Entry.of(content) for key, content in documents.items()}
        self._note({"chunks": len(self.entries), "metadata": metadata, "summary": summary})

    def start_update(self, *, keeps_metadata: bool = True) -> None:
        """The output stays open, but is no longer finished."""
        assert self.published
        metadata = self.published["metadata"] if keeps_metadata else {}
        self._note({**self.published, "updating": True, "metadata": metadata})

    def reopen(self) -> None:
        self.objects.remove_durably([f"{self.folder}/{_FINISHED}"])
        self.published = None

    def _note(self, published: dict[str, Any]) -> None:
        self.objects.put_durably({f"{self.folder}/{_FINISHED}": json.dumps(published).encode()})
        self.published = published

    def _write_page(self, entries: Mapping[str, Entry], *, durably: bool = False) -> None:
        self._pages.append(number := max(self._pages[-1:], default=0) + 1)
        key, content = self._page_key(number), json.dumps(entries).encode()
        self.objects.put_durably({key: content}) if durably else self.objects.put(key, content)
        self._unsaved, now = {}, time.monotonic()
        least, most = _SECONDS_AT_RISK
        self._next_save = now + min(max(least, _SHARE_AT_RISK * (now - self._opened)), most)

    def _page_key(self, number: int) -> str:
        return f"{self.folder}/chunks-{number}.json"


def check_format(job: Mapping[str, Any], objects: Objects) -> None:
    if job.get("format", FORMAT) not in _READABLE_FORMATS:
        raise JobRefusedError(
            f"output.path: {objects.location} was made by a later version of gpubatch. "
            "Upgrade, or choose another path."
        )


def faults(
    objects: Objects, entries: Mapping[str, Entry], listing: Mapping[str, Stat]
) -> Iterator[tuple[str, str | None]]:
    """Read each object back, and say what is wrong with it, if anything."""

    def fault(key: str) -> str | None:
        if key in listing and listing[key].size != entries[key].size:
            return f"has {listing[key].size} bytes, not {entries[key].size}"
        if key not in listing or (content := objects.get(key)) is None:
            return "is missing"
        return None if Entry.of(content)[:2] == entries[key][:2] else "does not match its checksum"

    largest = max((entry.size for entry in entries.values()), default=0)
    threads = _BYTES_CHECKED_AT_ONCE // max(1, largest)
    return zip(entries, in_threads(fault, entries, threads), strict=True)


def _parsed(content: bytes | None) -> dict[str, Any] | None:
    with suppress(ValueError):
        found = json.loads(content or b"")
        return found if isinstance(found, dict) else None
    return None


def entries_from(stored: Mapping[str, Any]) -> dict[str, Entry]:
    return {key: Entry(x[0], x[1], tuple(x[2]), x[3]) for key, x in stored.items()}
