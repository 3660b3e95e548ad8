"""A temporary copy of an input in small tiles, for jobs whose chunks cross the input's."""

import itertools
import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Edges, Region, Shape
from gpubatch.arrays.regions import cell, pieces, shape_of, shifted, within
from gpubatch.arrays.source import Scratch, Source
from gpubatch.io.location import Location
from gpubatch.planning.blocks import grid_of

_MOST_READ_BYTES = 4 * 2**20  # at once, so that a window is not held twice


class StagedArray(Source):
    """Each block between `seams` is a file of uncompressed tiles, and has one writer.

    A block is made of whole stored chunks, so copying reads the input once.
    """

    def __init__(self, name: str, source: Any, seams: Edges, tile: Shape, folder: Path) -> None:
        self.name, self._source = name, source
        self.seams, self._tile, self._folder = seams, tile, folder
        self.shape, self.dtype = tuple(source.shape), np.dtype(source.dtype).newbyteorder("=")
        self.edges = tuple(
            np.concatenate([*(np.arange(*x, step) for x in itertools.pairwise(along)), along[-1:]])
            for along, step in zip(seams, tile, strict=True)
        )

    @property
    def blocks(self) -> Shape:
        return tuple(len(along) - 1 for along in self.seams)

    @property
    def stored_bytes(self) -> int:
        return math.prod(self.grid) * math.prod(self._tile) * self.dtype.itemsize

    def copy_block(self, index: Shape) -> None:
        values = np.asarray(self._source[cell(self.seams, index)], self.dtype)
        grid = grid_of(values.shape, self._tile)
        padded = _spread(grid, self._tile)
        if padded != values.shape:
            values = np.pad(values, [(0, m - n) for m, n in zip(padded, values.shape, strict=True)])
        rank = len(grid)
        split = values.reshape([n for pair in zip(grid, self._tile, strict=True) for n in pair])
        tiles = np.ascontiguousarray(
            split.transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
        )

        def store() -> None:
            self._folder.mkdir(exist_ok=True)
            # Never truncated: a block that is done twice may already have readers.
            with os.fdopen(
                os.open(self._path(index), os.O_WRONLY | os.O_CREAT, 0o666), "wb"
            ) as file:
                file.write(tiles.data)

        Location(str(self._path(index)), {}).attempt("", store)

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        for index, piece in pieces(region, self.seams):
            read = partial(self._read, index, piece, out[within(piece, region)], scratch)
            Location(str(self._path(index)), {}).attempt("", read)

    def _read(self, index: Shape, piece: Region, out: Array, scratch: Scratch) -> None:
        """Reads runs of tiles, which lie together along the last dimension that has several."""
        block, tile = cell(self.seams, index), self._tile
        grid, local = grid_of(shape_of(block), tile), shifted(piece, [x.start for x in block])
        tile_bytes = math.prod(tile) * self.dtype.itemsize
        along = max((dim for dim, count in enumerate(grid) if count > 1), default=0)
        steps = [*tile]
        steps[along] *= max(1, _MOST_READ_BYTES // tile_bytes)
        edges = tuple(
            np.arange(x.start - x.start % size, x.stop + step, step)
            for x, size, step in zip(local, tile, steps, strict=True)
        )
        with self._path(index).open("rb", buffering=0) as file:
            for _, part in pieces(local, edges):
                first = [x.start // size for x, size in zip(part, tile, strict=True)]
                count = -(-part[along].stop // tile[along]) - first[along]
                run = scratch("tiles", (count, *tile), self.dtype)
                offset = tile_bytes * int(np.ravel_multi_index(first, grid))
                if os.preadv(file.fileno(), [run.data], offset) < run.nbytes:
                    raise ValueError("it is truncated")
                joined = np.moveaxis(run, 0, along).reshape(*tile[:along], -1, *tile[along + 1 :])
                out[within(part, local)] = joined[shifted(part, _spread(first, tile))]

    def _path(self, index: Shape) -> Path:
        return self._folder / ".".join(map(str, index))


def _spread(counts: Any, tile: Shape) -> Shape:
    return tuple(count * size for count, size in zip(counts, tile, strict=True))
