"""A job's inputs: opening each, and knowing whether any has changed."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from zarr.core.buffer.cpu import Buffer
from zarr.storage import MemoryStore

from gpubatch.errors import StoreError
from gpubatch.job.fields import SAMPLE_PREFIX
from gpubatch.job.schema import Input, Stored
from gpubatch.labels.conventions import describing_variables
from gpubatch.labels.variable import Dataset
from gpubatch.storage.chunks import ChunkedArray
from gpubatch.storage.destination import check_apart
from gpubatch.storage.identity import fingerprint
from gpubatch.storage.inputs import open_dataset, stored_objects
from gpubatch.storage.objects import Stat, objects_at
from gpubatch.storage.places import Place
from gpubatch.storage.samples import sample_objects
from gpubatch.storage.zarr_input import open_zarr


class Sources:
    """Samples are written in the workshop, or with none, in memory."""

    def __init__(self, workshop: Path | None = None, *, by_zarr_alone: bool = False) -> None:
        self._workshop, self._by_zarr_alone = workshop, by_zarr_alone
        self._opened: list[tuple[Place, Dataset]] = []
        self._used: Collection[str] = ()
        self._seen: dict[str, Any] = {}

    def open(self, stored: Input | Stored, key: str) -> Dataset:
        place = Place(stored.path, stored.storage_options)
        for earlier, dataset in self._opened:
            if earlier == place:
                return dataset
        if stored.path.startswith(SAMPLE_PREFIX):
            dataset = self._open_sample(stored.path.removeprefix(SAMPLE_PREFIX))
        else:
            dataset = open_dataset(place, key, by_zarr_alone=self._by_zarr_alone)
        self._opened.append((place, dataset))
        return dataset

    def take_fingerprints(self, used: Collection[str], output: Place) -> dict[str, str | None]:
        """Of the `used` variables and what describes them: listing an archive's rest is slow.

        The listing also shows any link from an input into the output, which is refused.
        """
        self._used, found = used, dict[str, str | None]()
        for place, dataset in self._opened:
            if place.path.startswith(SAMPLE_PREFIX):
                found[place.path] = "generated"
                continue
            listing = self._listing(place, dataset)
            self._seen[str(place)] = _hashes(listing)
            links = {Path(x.target).parent: x.target for x in listing.values() if x.target}
            check_apart(output, (Place(target, {}) for target in links.values()))
            for name in self._names(dataset) if listing else ():
                if isinstance(data := dataset.variables[name].data, ChunkedArray):
                    data.expect(listing)
            found[str(place)] = fingerprint(listing, dataset.attrs)
        return found

    def changed(self) -> str | None:
        """An input with a new or altered object. One that has gone was read in time, or missed."""
        for place, dataset in self._opened:
            if len(seen := self._seen.get(str(place), ())):
                now = _hashes(self._listing(place, dataset))
                if not np.isin(now, seen).all():
                    return str(place)
        return None

    def _names(self, dataset: Dataset) -> set[str]:
        return dataset.variables.keys() & {*self._used, *describing_variables(dataset)}

    def _listing(self, place: Place, dataset: Dataset) -> dict[str, Stat]:
        try:
            return stored_objects(place, self._names(dataset))
        except StoreError:
            if place.path.rpartition("::")[2].startswith(("http://", "https://")):
                return {}  # a web server need not list its folders
            raise

    def _open_sample(self, name: str) -> Dataset:
        contents = sample_objects(name)
        if self._workshop is None:
            held = {path: Buffer.from_bytes(content) for path, content in contents.items()}
            return open_zarr(MemoryStore(held, read_only=True))  # type: ignore[arg-type]
        place = Place(str(self._workshop / f"sample-{len(self._opened)}"), {})
        for path, content in contents.items():
            objects_at(place).put(path, content)
        return open_zarr(place.store(read_only=True), objects_at(place))


def _hashes(listing: dict[str, Stat]) -> Any:
    """Eight bytes for each object, of which an archive has millions."""
    return np.array([hash((key, x.size, x.version)) for key, x in listing.items()], np.int64)
