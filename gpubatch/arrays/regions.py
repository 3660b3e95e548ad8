"""Boxes of an array, and where its chunks cut them."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Edges, Region, Shape

_CONTIGUOUS_BYTES = 4 * 2**20


def whole(shape: Shape) -> Region:
    return tuple(slice(0, size) for size in shape)


def shape_of(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def corner(data: Any) -> Any:
    """The first element."""
    return np.asarray(data[(slice(0, 1),) * len(data.shape)]).item()


def regular_edges(shape: Shape, chunks: Sequence[int]) -> Edges:
    return tuple(
        np.append(np.arange(0, size, max(1, step)), size)
        for size, step in zip(shape, chunks, strict=True)
    )


def contiguous_chunks(shape: Shape, itemsize: int, nbytes: int = _CONTIGUOUS_BYTES) -> Shape:
    """Contiguous pieces of a C-order array that has no chunks of its own."""
    chunks, room = [], max(1, nbytes // itemsize)
    for size in reversed(shape):
        chunks.append(max(1, min(size, room)))
        room = room // size if 0 < size <= room else 1
    return tuple(reversed(chunks))


def edges_of(data: Any) -> Edges:
    if hasattr(data, "edges"):
        return tuple(data.edges)
    chunks = getattr(data, "chunks", None)
    if chunks is None:
        return tuple(np.array([0, size] if size else [0]) for size in data.shape)
    if chunks and isinstance(chunks[0], tuple):  # Dask's
        return tuple(np.cumsum([0, *sizes]) for sizes in chunks)
    return regular_edges(data.shape, chunks)


def cut(part: slice, edges: Array) -> list[tuple[int, slice]]:
    """A slice cut at edges, with the number of the chunk that each piece is in."""
    first = bisect.bisect_right(edges, part.start) - 1  # NumPy's search would give up the GIL
    stops = edges[first + 1 : bisect.bisect_left(edges, part.stop, first + 1)].tolist()
    pieces = enumerate(itertools.pairwise([part.start, *stops, part.stop]), first)
    return [(number, slice(start, stop)) for number, (start, stop) in pieces if start < stop]


def span(region: Region, edges: Edges) -> Region:
    """The numbers of the chunks that a region touches."""
    return tuple(
        slice(bisect.bisect_right(along, x.start) - 1, bisect.bisect_left(along, x.stop))
        if x.stop > x.start
        else slice(0, 0)
        for x, along in zip(region, edges, strict=True)
    )


def cell(edges: Edges, index: Shape) -> Region:
    """The region of the chunk at an index."""
    return tuple(slice(int(x[k]), int(x[k + 1])) for x, k in zip(edges, index, strict=True))


def shifted(region: Region, origin: Sequence[int]) -> Region:
    return tuple(slice(x.start - at, x.stop - at) for x, at in zip(region, origin, strict=True))


def pieces(region: Region, edges: Edges) -> Iterator[tuple[Shape, Region]]:
    for parts in itertools.product(*map(cut, region, edges)):
        yield tuple(number for number, _ in parts), tuple(part for _, part in parts)


def within(region: Region, outer: Region) -> Any:
    """The index of a region in an array that holds `outer`. It gives a view even at rank 0."""
    return (*shifted(region, [part.start for part in outer]), ...)


def largest_chunk(edges: Edges) -> Shape:
    return tuple(int(np.diff(along).max(initial=1)) for along in edges)


def clipped(region: Region, dim: int, low: int, high: int) -> Region:
    start, stop = (min(max(at, low), high) for at in (region[dim].start, region[dim].stop))
    return (*region[:dim], slice(start, stop), *region[dim + 1 :])
