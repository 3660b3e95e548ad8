"""A source that decodes each of its chunks once."""

import threading
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import cell, edges_of, span
from gpubatch.arrays.source import Scratch, Source

_UNREAD, _CLAIMED, _READ = range(3)


class CachedArray(Source):
    """It keeps every chunk that any thread has read, so all of them must fit in memory."""

    def __init__(self, source: Any) -> None:
        self._source, self.edges = source, edges_of(source)
        self.shape, self.dtype = tuple(source.shape), np.dtype(source.dtype).newbyteorder("=")
        self._values = np.empty(self.shape, self.dtype)  # which takes memory only as it fills
        self._states, self._changed = np.full(self.grid, _UNREAD, np.uint8), threading.Condition()

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        states = self._states[box := span(region, self.edges)]
        while (states != _READ).any():
            with self._changed:
                self._changed.wait_for(lambda: _UNREAD in states or _CLAIMED not in states)
                states[mine := states == _UNREAD] = _CLAIMED
            outcome = _UNREAD
            try:
                self._fill(np.argwhere(mine) + [x.start for x in box], scratch)
                outcome = _READ
            finally:
                with self._changed:
                    states[mine] = outcome
                    self._changed.notify_all()
        out[...] = self._values[region]

    def _fill(self, indices: Array, scratch: Scratch) -> None:
        """Chunks that form a box are asked for together, so a store can fetch them at once."""
        chunks = [cell(self.edges, tuple(index)) for index in indices]
        if chunks and len(chunks) == np.prod(np.ptp(indices, axis=0) + 1):
            ends = zip(chunks[0], chunks[-1], strict=True)
            chunks = [tuple(slice(first.start, last.stop) for first, last in ends)]
        for region in chunks:
            if isinstance(self._source, Source):
                self._source.read_into(region, self._values[region], scratch)
            else:
                self._values[region] = self._source[region]
