"""The fields of GRIB files, which ecCodes finds and decodes. No index is ever stored."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cfgrib
import numpy as np
from cfgrib.dataset import get_values_in_order

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import pieces, regular_edges, within
from gpubatch.arrays.source import Scratch, Source
from gpubatch.arrays.versions import ABSENT, Stamps, number_of
from gpubatch.errors import StoreError
from gpubatch.io.location import Location

type Place = tuple[str, Any]  # a file, and what cfgrib calls a field's offset in it

# To read a message of several fields, cfgrib turns on a switch that all threads share.
_FETCHING = threading.Lock()
_MOST_PADDING = 2**16  # bytes between messages
_LONGEST_HEADING = 256  # of a bulletin, among that padding


class Fields(Mapping[Place, Any]):
    """Those of several files, as one set for cfgrib to index."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def __getitem__(self, place: Place) -> Any:
        with _FETCHING:
            return cfgrib.FileStream(place[0], "raise")[place[1]]

    def __iter__(self) -> Iterator[Place]:
        return (place for place, _ in self.items())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def items(self) -> Any:
        for path in self._paths:
            try:
                yield from _scan(path)
            except FileNotFoundError:
                raise
            except Exception as error:  # ecCodes has dozens
                raise StoreError(f"{path}: it is truncated, corrupt or not GRIB: {error}") from None


def _scan(path: str) -> Iterator[tuple[Place, Any]]:
    """ecCodes passes over a message whose start is damaged, so what it skips is looked at."""
    with _FETCHING, Path(path).open("rb") as file:

        def check_padding(start: int, stop: int) -> None:
            file.seek(start)
            text = file.read(max(0, min(stop - start, _MOST_PADDING))).strip(b"\0")
            is_long = stop - start > _MOST_PADDING or len(text) > _LONGEST_HEADING
            if is_long or text.endswith(b"7777") or text in (b"G", b"GR", b"GRI", b"GRIB"):
                raise ValueError(f"bytes {start:,} to {stop:,} are no message")

        end = 0
        for offset, message in cfgrib.FileStream(path, "raise").items():
            if not isinstance(offset, tuple):  # a later field of the same message
                check_padding(end, offset)
                file.seek(offset)
                # ecCodes gives the length of one field, and GRIB 1 codes large ones in a trick.
                is_second = (start := file.read(16))[7] == 2
                end = offset + (int.from_bytes(start[8:]) if is_second else message["totalLength"])
            yield (path, offset), message
        check_padding(end, file.seek(0, 2))


class GribArray(Source):
    """Each field is a chunk. One that no file holds is missing."""

    def __init__(self, shape: Shape, field_rank: int, places: Mapping[Shape, Place]) -> None:
        self.shape, self.dtype, self._places = shape, np.dtype(np.float32), places
        self._outer = outer = len(shape) - field_rank
        self.edges = regular_edges(shape, (*[1] * outer, *shape[outer:]))

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        for index, piece in pieces(region, self.edges):
            if place := self._places.get(index[: self._outer]):
                field = Location(place[0], {}).attempt("", partial(self._decoded, place))
                out[within(piece, region)] = field[piece[self._outer :]]
            else:
                out[within(piece, region)] = np.nan

    def versions(self, stamps: Stamps) -> Array:
        found = np.full(self.grid, ABSENT, np.uint64)
        for index, (path, offset) in self._places.items():
            found[index] = number_of(stamps(path), offset)
        return found

    def _decoded(self, place: Place) -> Array:
        message, shape = Fields(())[place], self.shape[self._outer :]
        values = np.reshape(get_values_in_order(message, shape), shape)
        values[values == message["missingValue"]] = np.nan
        return values
