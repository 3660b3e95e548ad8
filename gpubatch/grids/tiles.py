"""Tables over a target grid that are computed a tile at a time, and once."""

import io
import math
import random
import threading
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import pieces, regular_edges, whole
from gpubatch.backends.cpu.threads import usable_threads
from gpubatch.grids.cache import Cache
from gpubatch.grids.grid import Grid

type Tile = Mapping[str, Array]

DEFAULT_KEPT_BYTES = 2**30
_FEWEST_TILES = 8  # so that threads can share the work
_SMALLEST_TILE = 2**13  # cells of either grid


class TileStore(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, content: bytes) -> None: ...


class Table(ABC):
    """Its tiles depend on the job alone, so its numbers are the same however it is read.

    `cache` holds tiles and what operators make of them. With a `store`, they outlast the process.
    """

    density: float = 1  # about how many entries it has for each target cell

    variant = ""  # whatever else its tiles depend on, besides its kind and its grids

    def __init__(self, source: Grid, target: Grid, most_points: float) -> None:
        self.source, self.target = source, target
        self.cache, self.name = Cache(DEFAULT_KEPT_BYTES), ""  # until a job has set its own
        self.keeps_grids = True  # one of many should not
        self.store: TileStore | None = None
        self.prefix = ""  # of its keys there
        tiles = min(_FEWEST_TILES, max(source.size, target.size) // _SMALLEST_TILE or 1)
        self._tile = _squarish(target.shape, min(most_points, target.size / tiles))
        self._edges = regular_edges(target.shape, self._tile)

    @abstractmethod
    def _compute(self, region: Region) -> Tile: ...

    def indices(self) -> list[Shape]:
        return [index for index, _ in pieces(whole(self.target.shape), self._edges)]

    def key(self, index: Shape) -> str:
        return f"{self.prefix}-{self.name}-{'.'.join(map(str, index))}.npz"

    def tile(self, index: Shape) -> Tile:
        tile: Tile = self.keep(index, partial(self._load, index), _bytes_in)
        return tile

    def keep(self, key: Hashable, make: Callable[[], Any], size: Callable[[Any], int]) -> Any:
        return self.cache.get((self.name, key), make, size)

    def tiles_over(self, region: Region) -> Iterator[tuple[Region, Region, Tile]]:
        """Each part of a region, in any order, with the region of its tile and that tile."""
        parts = list(pieces(region, self._edges))
        if threading.current_thread() is not threading.main_thread():
            random.shuffle(parts)  # so that threads that want the same tiles compute different ones
        with ThreadPoolExecutor(threads := usable_threads()) as pool:
            tiles = (pool.map if min(threads, len(parts)) > 1 else map)(self.tile, dict(parts))
            for (index, part), tile in zip(parts, tiles, strict=True):
                yield part, self.region(index), tile

    def release_grids(self) -> None:
        self.source.cache.clear()
        self.target.cache.clear()

    def region(self, index: Shape) -> Region:
        pairs = zip(self._edges, index, strict=True)
        return tuple(slice(int(edges[k]), int(edges[k + 1])) for edges, k in pairs)

    def _load(self, index: Shape) -> Tile:
        if self.store and (content := self.store.get(self.key(index))):
            # The archive has checksums, so a torn one is found, and computed again.
            with suppress(zipfile.BadZipFile, ValueError, EOFError):
                return dict(np.load(io.BytesIO(content)))
        tile = self._compute(self.region(index))
        if not self.keeps_grids:
            self.source.cache.clear()
        if self.store:
            np.savez(file := io.BytesIO(), allow_pickle=False, **tile)
            self.store.put(self.key(index), file.getvalue())
        return tile


def _bytes_in(tile: Tile) -> int:
    return sum(x.nbytes for x in tile.values())


def _squarish(shape: Shape, points: float) -> Shape:
    tile = list(shape)
    while math.prod(tile) > max(1, points):
        longest = tile.index(max(tile))
        tile[longest] = -(-tile[longest] // 2)
    return tuple(tile)
