"""A source that decodes each of its chunks once."""

import threading
from typing import Any

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import cell, edges_of, pieces, within
from gpubatch.arrays.source import Scratch, Source


class CachedArray(Source):
    """It keeps every chunk that any thread has read, so all of them must fit in memory."""

    def __init__(self, source: Any) -> None:
        self._source, self.edges = source, edges_of(source)
        self.shape, self.dtype = tuple(source.shape), source.dtype
        self._chunks: dict[Shape, Array] = {}
        self._locks: dict[Shape, threading.Lock] = {}

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        awaited = []
        # A thread first decodes the chunks that no other is decoding.
        for index, piece in pieces(region, self.edges):
            if not self._copy(index, piece, out[within(piece, region)], waits=False):
                awaited.append((index, piece))
        for index, piece in awaited:
            self._copy(index, piece, out[within(piece, region)], waits=True)

    def _copy(self, index: Shape, piece: Region, out: Array, *, waits: bool) -> bool:
        chunk = cell(self.edges, index)
        if index not in self._chunks:
            if not (lock := self._locks.setdefault(index, threading.Lock())).acquire(waits):
                return False
            try:
                if index not in self._chunks:
                    self._chunks[index] = self._source[chunk]
            finally:
                lock.release()
        out[...] = self._chunks[index][within(piece, chunk)]
        return True
