"""A job's inputs: opening each, and knowing whether any has changed."""

from collections.abc import Collection
from pathlib import Path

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
        self._fingerprints: dict[str, str | None] = {}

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
        self._used = used
        for place, dataset in self._opened:
            if place.path.startswith(SAMPLE_PREFIX):
                self._fingerprints[place.path] = "generated"
                continue
            try:
                listing = self._listing(place, dataset)
            except StoreError:
                listing = {}
            links = {Path(x.target).parent: x.target for x in listing.values() if x.target}
            check_apart(output, (Place(target, {}) for target in links.values()))
            for name in self._names(dataset) if listing else ():
                if isinstance(data := dataset.variables[name].data, ChunkedArray):
                    data.expect(listing)
            self._fingerprints[str(place)] = fingerprint(listing, dataset.attrs)
        return self._fingerprints

    def changed(self) -> str | None:
        """An input that no longer has its fingerprint."""
        for place, dataset in self._opened:
            before = self._fingerprints[str(place)]
            is_listed = before and not place.path.startswith(SAMPLE_PREFIX)
            if is_listed and before != fingerprint(self._listing(place, dataset), dataset.attrs):
                return str(place)
        return None

    def _names(self, dataset: Dataset) -> set[str]:
        return dataset.variables.keys() & {*self._used, *describing_variables(dataset)}

    def _listing(self, place: Place, dataset: Dataset) -> dict[str, Stat]:
        return stored_objects(place, self._names(dataset))

    def _open_sample(self, name: str) -> Dataset:
        contents = sample_objects(name)
        if self._workshop is None:
            held = {path: Buffer.from_bytes(content) for path, content in contents.items()}
            return open_zarr(MemoryStore(held, read_only=True))  # type: ignore[arg-type]
        place = Place(str(self._workshop / f"sample-{len(self._opened)}"), {})
        for path, content in contents.items():
            objects_at(place).put(path, content)
        return open_zarr(place.store(read_only=True), objects_at(place))
