"""A finished NetCDF output: the chunks within it, and the record that follows its last byte.

HDF5 ignores what lies beyond its own end, so no reader shows the record or copies it to another
file. HDF5 cuts it off when it changes the file, which then no longer counts as gpubatch's.
"""

import json
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import google_crc32c
import numpy as np

from gpubatch.errors import JobRefusedError, StoreError
from gpubatch.io.location import Location
from gpubatch.io.objects import Objects, Stat, objects_at
from gpubatch.io.outputs.destination import never_replaced
from gpubatch.io.outputs.netcdf_output import HEADER, NetcdfGroup
from gpubatch.io.outputs.record import Entry, Record, check_format, entries_from

NO_RECORD = "was not made by gpubatch, or has since been opened for writing, edited or cut short"

_MARK = b"gpubatch"
_END = struct.Struct("<QI8s")  # the record's size and checksum, and the mark
_RENAMED = "_nc4_non_coord_"  # by NetCDF, a variable that has a dimension's name but is not it

type Ranges = Mapping[str, list[tuple[int, int]]]  # by key, where each part starts and ends


class NoRecordError(JobRefusedError):
    """There is a file, but nothing shows that it holds only what gpubatch wrote."""


def parts_of(file: Location) -> Location:
    """The folder that holds a file's chunks until all are done."""
    path, mark, query = file.path.partition("?") if file.is_remote else (file.path, "", "")
    return Location(f"{path.rstrip('/')}.parts{mark}{query}", file.options)


class _Ranges(Objects):
    """The parts of one file, as objects to read."""

    def __init__(self, location: Location, ranges: Ranges) -> None:
        super().__init__(location)
        self._ranges = ranges

    def read(self, start: int, end: int) -> bytes:
        filesystem, path = self._fs_and_root
        return bytes(filesystem.cat_file(path, start=start, end=end))

    def _get(self, key: str) -> bytes:
        return b"".join(self.read(*x) for x in self._ranges[key])

    def _listing(self, key: str) -> Iterator[tuple[str, Stat]]:
        for name, parts in self._ranges.items():
            yield name, Stat(sum(end - start for start, end in parts), None, None)


class FileRecord(Record):
    """It is only read. A file is never changed, but replaced."""

    _header: Entry

    @classmethod
    def at(cls, location: Location) -> Self | None:
        """None if the path is vacant. Anything but a file that gpubatch made is refused."""
        try:
            if not (listing := objects_at(location).listing()) and not _is_folder(location):
                return None
            if "" not in listing:
                raise JobRefusedError(
                    f"output.path: {location} is a folder, so it is never replaced by a NetCDF "
                    "file. If it is Zarr from an earlier version, rename it to end in .zarr, and "
                    "give that name as output.path to go on using it."
                )
            stored = location.attempt("", partial(_stored_record, location, listing[""].size))
        except StoreError as error:
            raise JobRefusedError(f"output.path: cannot look at {error}") from None
        if stored is None:
            raise NoRecordError(str(never_replaced(location, NO_RECORD)))
        check_format(stored["job"], objects_at(location))
        record = cls(_Ranges(location, stored["ranges"]), stored["job"])
        record.entries, record.published = entries_from(stored["chunks"]), stored["finished"]
        record._header = record.entries.pop(HEADER)
        return record

    def load(self) -> None:
        """All of it has been read."""

    def changed_documents(self, listing: Mapping[str, Stat]) -> tuple[list[str], list[str]]:
        is_whole = Entry.of(self.objects.get(HEADER) or b"") == self._header
        return [], [] if is_whole else [HEADER]


def _is_folder(location: Location) -> bool:
    return not location.is_remote and Path(location.path).is_dir()


def _stored_record(location: Location, size: int) -> Any:
    file, end = _Ranges(location, {}), size - _END.size
    length, checksum, mark = _END.unpack(file.read(end, size)) if end > 0 else (0, 0, b"")
    if mark != _MARK or length > end:
        return None
    content = file.read(end - length, end)
    return json.loads(content) if google_crc32c.value(content) == checksum else None


def assemble(
    path: Path,
    group: NetcdfGroup,
    chunks: Callable[[list[str]], Iterator[bytes]],
    entries: Mapping[str, Entry],
    job: dict[str, Any],
    summary: dict[str, Any],
) -> None:
    """Write a whole file. `chunks` gives the encoded ones for some keys."""
    group.define(path)
    ranges = _write_chunks(path, group, chunks)
    edges = [0, *(x for (both,) in sorted(ranges.values()) for x in both), path.stat().st_size]
    ranges[HEADER] = [x for x in zip(edges[::2], edges[1::2], strict=True) if x[0] < x[1]]
    header = Entry.of(_Ranges(Location(str(path), {}), ranges).get(HEADER) or b"")
    metadata = {key: Entry.of(content) for key, content in group.documents().items()}
    finished = {"chunks": len(ranges) - 1, "metadata": metadata, "summary": summary}
    kept = {key: entries[key]._replace(checked=None) for key in ranges if key != HEADER}
    stored = {"job": job, "chunks": kept | {HEADER: header}, "finished": finished, "ranges": ranges}
    with path.open("ab") as file:
        file.write(content := json.dumps(stored).encode())
        file.write(_END.pack(len(content), google_crc32c.value(content), _MARK))


def _write_chunks(
    path: Path, group: NetcdfGroup, chunks: Callable[[list[str]], Iterator[bytes]]
) -> dict[str, list[tuple[int, int]]]:
    import h5py

    ranges = {}
    with h5py.File(path, "r+", locking=False) as file:
        for name, array in group.arrays.items():
            stored = file.get(_RENAMED + name) or file[name]
            keys = {tuple(x.start for x in region): key for key, region in array.objects()}
            contents = chunks(list(keys.values()))
            if not array.shape:
                stored[()] = np.frombuffer(next(contents), stored.dtype)[0]
                start = stored.id.get_offset()
                ranges[keys[()]] = [(start, start + stored.nbytes)]
                continue
            stored.resize(array.shape)
            for corner, content in zip(keys, contents, strict=True):
                stored.id.write_direct_chunk(corner, content)
            found: list[Any] = []
            stored.id.chunk_iter(found.append)
            ranges |= {
                keys[x.chunk_offset]: [(x.byte_offset, x.byte_offset + x.size)] for x in found
            }
    return ranges
