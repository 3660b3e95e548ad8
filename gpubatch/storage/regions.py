"""Reads part of a stored array into memory that the caller owns."""

import math
from typing import Any

import zarr
from numpy.typing import NDArray
from zarr.core.buffer.cpu import NDBuffer

from gpubatch.labels.arrays import cut, pieces, shifted
from gpubatch.labels.variable import Variable
from gpubatch.planning.blocks import Region


def read_into(variable: Variable, region: Region, out: NDArray[Any], group_bytes: float) -> None:
    """Decodes stored chunks together only up to `group_bytes`, however thin a slice is wanted.

    A reused buffer saves a fresh one's page faults, and a pinned one saves a copy.
    """
    room = max(1, group_bytes // max(1, variable.chunk_bytes))
    groups = []
    for part, edges in reversed(list(zip(region, variable.edges, strict=True))):
        crossed = cut(part, edges)
        together = max(1, math.floor(min(room, len(crossed))))
        groups.append(edges[[number for number, _ in crossed[::together]] + [-1]])
        room = max(1, room // together)
    for _, piece in pieces(region, tuple(reversed(groups))):
        within: Any = (*shifted(piece, [part.start for part in region]), ...)
        target = out[within]
        if isinstance(variable.data, zarr.Array):
            variable.data.get_basic_selection(piece, out=NDBuffer.from_numpy_array(target))
        else:
            target[...] = variable.data[piece]
