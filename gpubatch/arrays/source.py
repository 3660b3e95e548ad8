"""Reads part of a stored array into memory that the caller owns."""

import math
from typing import Any

from numpy.typing import NDArray

from gpubatch.arrays.regions import cut, pieces, shifted
from gpubatch.cf.variable import Variable
from gpubatch.io.inputs.zarr_chunks import ChunkedArray, Scratch
from gpubatch.planning.blocks import Region


def read_into(
    variable: Variable, region: Region, out: NDArray[Any], group_bytes: float, scratch: Scratch
) -> None:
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
        if isinstance(variable.data, ChunkedArray):
            variable.data.read_into(piece, target, scratch)
        else:
            target[...] = variable.data[piece]
