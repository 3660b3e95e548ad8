"""Arrays that are read a region at a time: where their stored chunks meet, and views of them."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.geometry import Shape
from gpubatch.formulas.methods import DType
from gpubatch.planning.blocks import Region, shape_of

Edges: TypeAlias = tuple[NDArray[np.int64], ...]  # for each dimension, from 0 to its size

_SLAB_BYTES = 4 * 2**20


def whole(shape: Shape) -> Region:
    return tuple(slice(0, size) for size in shape)


def corner(data: Any) -> Any:
    """The first element."""
    return np.asarray(data[(slice(0, 1),) * len(data.shape)]).item()


def regular_edges(shape: Shape, chunks: Sequence[int]) -> Edges:
    return tuple(
        np.append(np.arange(0, size, max(1, step)), size)
        for size, step in zip(shape, chunks, strict=True)
    )


def slab_chunks(shape: Shape, itemsize: int) -> Shape:
    """Contiguous pieces of a C-order array that has no chunks of its own."""
    chunks, room = [], max(1, _SLAB_BYTES // itemsize)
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


def cut(part: slice, edges: NDArray[np.int64]) -> list[tuple[int, slice]]:
    """A stretch cut at edges, with the number of the chunk that each piece is in."""
    first = bisect.bisect_right(edges, part.start) - 1  # NumPy's search would give up the GIL
    stops = edges[first + 1 : bisect.bisect_left(edges, part.stop, first + 1)].tolist()
    pieces = enumerate(itertools.pairwise([part.start, *stops, part.stop]), first)
    return [(number, slice(start, stop)) for number, (start, stop) in pieces if start < stop]


def shifted(region: Region, origin: Sequence[int]) -> Region:
    return tuple(slice(x.start - at, x.stop - at) for x, at in zip(region, origin, strict=True))


def pieces(region: Region, edges: Edges) -> Iterator[tuple[Shape, Region]]:
    for parts in itertools.product(*map(cut, region, edges)):
        yield tuple(number for number, _ in parts), tuple(part for _, part in parts)


class ConcatenatedArray:
    """An array in parts. `fetch(index, region)` reads from the part at an index of `seams`."""

    def __init__(
        self,
        seams: Edges,
        dtype: DType,
        fetch: Callable[[Shape, Region], NDArray[Any]],
        edges: Edges | None = None,
    ) -> None:
        self.shape, self.dtype = tuple(int(along[-1]) for along in seams), dtype
        self.edges, self._seams, self._fetch = edges or seams, seams, fetch

    def __getitem__(self, region: Region) -> NDArray[Any]:
        out = np.empty(shape_of(region), self.dtype)
        for index, piece in pieces(region, self._seams):
            origin = [int(along[number]) for along, number in zip(self._seams, index, strict=True)]
            part = self._fetch(index, shifted(piece, origin))
            if piece == region:
                return part.astype(self.dtype, copy=False)
            out[shifted(piece, [x.start for x in region])] = part
        return out


class Selected:
    """Along each dimension, all of an array (None), some indices, or one, which drops it."""

    def __init__(self, base: Any, choices: Sequence[NDArray[np.int64] | int | None]) -> None:
        self._base, self._choices, self._base_edges = base, list(choices), edges_of(base)
        self.dtype = base.dtype
        self.edges = tuple(
            edges if choice is None else _edges_after(edges, choice)
            for choice, edges in zip(choices, self._base_edges, strict=True)
            if not isinstance(choice, int)
        )
        self.shape = tuple(int(along[-1]) for along in self.edges)

    def __getitem__(self, region: Region) -> NDArray[Any]:
        out = np.empty(shape_of(region), self.dtype)
        # Along a chosen dimension, each piece lies in one stored chunk.
        kept = [x for x in self._choices if not isinstance(x, int)]
        seams = tuple(x[[0, -1]] if c is None else x for x, c in zip(self.edges, kept, strict=True))
        for _, piece in pieces(region, seams):
            out[shifted(piece, [x.start for x in region])] = self._read(piece)
        return out

    def _read(self, piece: Region) -> NDArray[Any]:
        parts, box, picks = iter(piece), [], {}
        for dim, choice in enumerate(self._choices):
            if choice is None:
                box.append(next(parts))
                continue
            indices = np.array([choice]) if isinstance(choice, int) else choice[next(parts)]
            box.append(slice(int(indices.min()), int(indices.max()) + 1))
            if (np.diff(indices) != 1).any():
                picks[dim] = indices - box[-1].start
        block = np.asarray(self._base[tuple(box)])
        for dim, indices in picks.items():
            block = block.take(indices, dim)
        return block.reshape(shape_of(piece))


def _edges_after(edges: NDArray[np.int64], indices: NDArray[np.int64]) -> NDArray[np.int64]:
    chunks = np.searchsorted(edges, indices, "right")
    return np.concatenate([[0], np.flatnonzero(np.diff(chunks)) + 1, [len(indices)]])
