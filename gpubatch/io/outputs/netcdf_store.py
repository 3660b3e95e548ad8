"""A NetCDF output from its first chunk to the finished file, over any number of runs.

Its chunks wait in a folder, which resumes as a Zarr output does. The file is put together in the
run's scratch directory and renamed into place, so an earlier one stays readable until then.
"""

import itertools
import os
import shutil
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gpubatch.errors import JobFailedError
from gpubatch.io.location import Location
from gpubatch.io.objects import Objects, sync_path
from gpubatch.io.outputs.destination import check_only_ours, contents_of
from gpubatch.io.outputs.identity import Identity
from gpubatch.io.outputs.lease import Lease
from gpubatch.io.outputs.netcdf_file import FileRecord, assemble
from gpubatch.io.outputs.netcdf_output import NetcdfGroup
from gpubatch.io.outputs.record import Entry, Record, faults
from gpubatch.io.outputs.store import OutputStore

_BYTES_FETCHED_AT_ONCE = 64 * 2**20


class NetcdfStore(OutputStore):
    """`objects`, `record` and `stale` are those of the folder of chunks."""

    def __init__(
        self,
        objects: Objects,
        identity: Identity,
        record: Record | None,
        stale: Collection[str] | None,
        file: Location,
    ) -> None:
        super().__init__(objects, identity, record, stale)
        self._file = file
        self._earlier: FileRecord | None = None
        self._kept: dict[str, Entry] = {}  # the chunks that the earlier file gives

    def build_on(self, earlier: FileRecord, stale: Collection[str]) -> None:
        """Keep the chunks of the file that is there, other than these."""
        self._earlier, self.was_finished, self.is_update = earlier, not stale, bool(stale)
        self._kept = {key: x for key, x in earlier.entries.items() if key not in stale}

    def inspect(self, checking: Callable[[int], None]) -> None:
        if (earlier := self._earlier) and earlier.published:
            checking(len(self._kept))
            listing = earlier.objects.listing()
            torn = [key for key, fault in faults(earlier.objects, self._kept, listing) if fault]
            for key in torn:
                del self._kept[key]
            if self.was_finished and not (torn or any(earlier.changed_documents(listing))):
                self.done, self.summary = self._kept, earlier.published["summary"]
                return
        super().inspect(checking)
        self.done = ChainMap(self._kept, self.done)

    def begin(self) -> None:
        self.done = {key: x for key, x in self.done.items() if key not in self._kept}
        super().begin()
        self.done = ChainMap(self._kept, self.done)

    def migrate(self) -> None:
        """No earlier format of record was ever written for NetCDF."""

    def publish(self, summary: dict[str, Any], lease: Lease, scratch_dir: Path) -> None:
        assert self._record
        assert isinstance(self._group, NetcdfGroup)
        self._record.save()
        made = scratch_dir / "assembled.nc"
        try:
            assemble(made, self._group, self._chunks, self.done, self._record.job, summary)
            sync_path(made)
            FileRecord.at(self._file)  # in case someone has put another there
            lease.check(anew=True)
            self._put_in_place(made)
        except (OSError, RuntimeError) as error:  # HDF5 raises either
            raise JobFailedError(f"could not write {self._file}: {error}") from None

    def tidy(self) -> None:
        # The chunks of another job may be the beginning of a replacement.
        if self._record and (self.has_begun or self._stale is not None):
            self.listing = contents_of(self.objects)
            check_only_ours(self.objects, self._record, self.listing)
            self._clear()

    def _chunks(self, keys: list[str]) -> Iterator[bytes]:
        def checked(key: str) -> bytes:
            holder = self._earlier if self._earlier and key in self._kept else self
            content = holder.objects.get(key)
            if (
                content is None
                or key not in self.done
                or Entry.of(content)[:2] != self.done[key][:2]
            ):
                raise self._lost(key)
            return content

        largest = max((self.done[key].size for key in keys if key in self.done), default=1)
        for some in itertools.batched(keys, max(1, _BYTES_FETCHED_AT_ONCE // largest)):
            yield from self.objects.map(checked, some)

    def _put_in_place(self, made: Path) -> None:
        """A successor removes the scratch directory, which stops a late rename."""
        if self._file.is_remote:
            filesystem, path = self._file.filesystem()
            self._file.attempt("", partial(filesystem.put_file, str(made), path))
            return
        target = Path(self._file.path)
        with suppress(OSError):  # it is no more open to others than an earlier file was
            shutil.copymode(target, made)
            os.chown(made, -1, target.stat().st_gid)
        made.replace(target)
        sync_path(target.parent)
