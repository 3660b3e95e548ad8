"""A job's inputs: opening each, and knowing whether any has changed."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from zarr.buffer.cpu import Buffer
from zarr.storage import MemoryStore

from gpubatch.arrays.versions import ABSENT, Stamps, number_of
from gpubatch.cf.conventions import describing_variables
from gpubatch.cf.variable import Dataset
from gpubatch.config.schema import Input
from gpubatch.config.shared_schema import Stored
from gpubatch.config.values import SAMPLE_PREFIX
from gpubatch.errors import JobRefusedError, StoreError
from gpubatch.io.inputs.formats import format_of, open_dataset
from gpubatch.io.inputs.samples import sample_objects
from gpubatch.io.inputs.zarr_chunks import ChunkedArray
from gpubatch.io.inputs.zarr_input import open_store, open_zarr
from gpubatch.io.location import Location
from gpubatch.io.objects import Stat, objects_at
from gpubatch.io.outputs.destination import check_apart
from gpubatch.io.outputs.identity import fingerprint


class JobInputs:
    """Opens each input once. A sample is written in `scratch_dir`, or with none, in memory."""

    def __init__(self, scratch_dir: Path | None = None, *, by_zarr_alone: bool = False) -> None:
        self._scratch_dir, self._by_zarr_alone = scratch_dir, by_zarr_alone
        self._opened: list[tuple[Location, Dataset]] = []
        self._group, self._mask = "", "all"  # of the first input, which is the job's own
        self._keys: dict[str, str] = {}  # the job's names for them
        self._used: Collection[str] = ()
        self._stamps: dict[str, int] = {}  # of stored objects, by path
        self._early_listings: dict[str, dict[str, Stat]] = {}

    def open(self, stored: Input | Stored, key: str) -> Dataset:
        location = Location(stored.path, stored.storage_options)
        for earlier, dataset in self._opened:
            if earlier == location:
                return dataset
        group = (stored.group or "") if isinstance(stored, Input) else ""
        group = "/".join(filter(None, group.split("/")))
        level = stored.level if isinstance(stored, Input) else 0
        if isinstance(stored, Input):
            self._group, self._mask = group, stored.mask
        if stored.path.startswith(SAMPLE_PREFIX):
            if level:
                raise JobRefusedError("input.level: a sample has only level 0")
            dataset = self._open_sample(stored.path.removeprefix(SAMPLE_PREFIX))
        else:
            # A library goes on reading the file that it opened, whatever takes its place.
            if not location.is_remote and (found := format_of(location, key)).is_files:
                with suppress(StoreError, OSError):  # opening it says what is wrong
                    self._early_listings[str(location)] = found.listing(location, ())
            dataset = open_dataset(location, key, group, self._mask, level)
        dataset = _with_zarr_arrays(dataset) if self._by_zarr_alone else dataset
        self._opened.append((location, dataset))
        self._keys[str(location)] = key
        return dataset

    def take_fingerprints(
        self, used: Collection[str], outputs: list[Location]
    ) -> dict[str, str | None]:
        """Fingerprint the `used` variables and what describes them: listing the rest is slow.

        The listing also shows any link from an input into the output, which is refused.
        """
        self._used, found = used, dict[str, str | None]()
        for location, dataset in self._opened:
            if location.path.startswith(SAMPLE_PREFIX):
                found[location.path] = "generated"
                continue
            listing = self._early_listings.get(str(location)) or self._listing(location, dataset)
            self._stamps |= _stamps(location, listing)
            links = {Path(x.target).parent: x.target for x in listing.values() if x.target}
            for output in outputs:
                check_apart(output, (Location(target, {}) for target in links.values()))
            for name in self._names(dataset) if listing else ():
                if isinstance(data := dataset.variables[name].data, ChunkedArray):
                    data.expect(listing)
            found[str(location)] = fingerprint(listing, {**dataset.attrs, **_inherited(dataset)})
        return found

    def stamp(self, path: str) -> int:
        """The version that a stored object had when the fingerprints were taken."""
        return self._stamps.get(path, ABSENT)

    def stamps_now(self) -> Stamps | None:
        """The versions now, if any is new. A removed object was read in time, or failed the run."""
        now = dict(self._stamps)
        for location, dataset in self._opened:
            if not location.path.startswith(SAMPLE_PREFIX):
                now |= _stamps(location, self._listing(location, dataset))
        return None if now == self._stamps else lambda path: now.get(path, ABSENT)

    def _names(self, dataset: Dataset) -> set[str]:
        return dataset.variables.keys() & {*self._used, *describing_variables(dataset)}

    def _listing(self, location: Location, dataset: Dataset) -> dict[str, Stat]:
        group = self._group if dataset is self._opened[0][1] else ""
        own = (
            [dataset.image_path] if dataset.image_path else self._names(dataset) - dataset.inherited
        )
        names = [f"{group}/{x}".lstrip("/") for x in own]
        try:
            return format_of(location, self._keys[str(location)]).listing(location, names)
        except StoreError:
            if location.path.rpartition("::")[2].startswith(("http://", "https://")):
                return {}  # a web server need not list its folders
            raise

    def _open_sample(self, name: str) -> Dataset:
        contents = sample_objects(name)
        if self._scratch_dir is None:
            held = {path: Buffer.from_bytes(content) for path, content in contents.items()}
            return open_store(MemoryStore(held, read_only=True))  # type: ignore[arg-type]
        location = Location(str(self._scratch_dir / f"sample-{len(self._opened)}"), {})
        for path, content in contents.items():
            objects_at(location).put(path, content)
        return open_zarr(location, [])[location.path]


def _with_zarr_arrays(dataset: Dataset) -> Dataset:
    """The data set as Zarr itself reads it, so that a check shares no code with a run."""
    chunked = {name: x for name, x in dataset.variables.items() if isinstance(x.data, ChunkedArray)}
    plain = {name: replace(x, data=x.data.array) for name, x in chunked.items()}
    return replace(dataset, variables={**dataset.variables, **plain})


def _inherited(dataset: Dataset) -> dict[str, str]:
    """A hash of each variable of a parent group, whose objects are not in the input's listing."""
    found = (dataset.variables[name] for name in dataset.inherited)
    texts = {x.name: repr(x.attrs).encode() + _content(x.data) for x in found}
    return {f"../{name}": hashlib.sha256(text).hexdigest() for name, text in texts.items()}


def _content(array: Any) -> bytes:
    return bytes(
        array.tobytes() if array.dtype.kind in "biufcMm" else repr(array.tolist()).encode()
    )


def _stamps(location: Location, listing: dict[str, Stat]) -> dict[str, int]:
    root = "" if format_of(location).is_files else f"{location}/"
    return {root + key: number_of(key, x.size, x.version) for key, x in listing.items()}
