"""Sources that are made of other arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType, Edges, Region, Shape
from gpubatch.arrays.regions import (
    contiguous_chunks,
    edges_of,
    pieces,
    regular_edges,
    shape_of,
    shifted,
    span,
    whole,
    within,
)
from gpubatch.arrays.source import Scratch, Source
from gpubatch.arrays.versions import Stamps, mixed, number_of, versions_of


class ConcatenatedArray(Source):
    """An array in parts. `fetch(index, region)` reads from the part at an index of `seams`.

    `parts` are the stored arrays behind those, in C order, if they are known.
    """

    def __init__(
        self,
        seams: Edges,
        dtype: DType,
        fetch: Callable[[Shape, Region], Array],
        edges: Edges | None = None,
        parts: Sequence[Any] = (),
    ) -> None:
        self.shape, self.dtype = tuple(int(along[-1]) for along in seams), dtype
        self.edges, self._seams, self._fetch = edges or seams, seams, fetch
        self._parts = parts

    def versions(self, stamps: Stamps) -> Array | None:
        found = np.empty(self.grid, np.uint64)
        boxes = (box for _, box in pieces(whole(self.shape), self._seams))
        for part, box in zip(self._parts, boxes, strict=False):
            if (own := versions_of(part, stamps)) is None:
                return None
            cells = found[within(span(box, self.edges), whole(self.grid))]
            # Files may be chunked unlike each other, and then each is one stored object anyway.
            own = (
                own if own.shape == cells.shape else np.array(number_of(*np.unique(own)), np.uint64)
            )
            cells[...] = mixed(own, [x.start for x in box])
        return found if self._parts else None

    def __getitem__(self, region: Region) -> Array:
        out = np.empty(shape_of(region), self.dtype)
        for index, piece in pieces(region, self._seams):
            origin = [int(along[number]) for along, number in zip(self._seams, index, strict=True)]
            part = self._fetch(index, shifted(piece, origin))
            if piece == region:
                return part.astype(self.dtype, copy=False)
            out[within(piece, region)] = part
        return out


class Stacked(Source):
    """Sources of one shape, along a new first dimension."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts, self.shape = parts, (len(parts), *parts[0].shape)
        self.dtype = np.result_type(*{x.dtype for x in parts})
        self.edges = (np.arange(len(parts) + 1), *parts[0].edges)

    def versions(self, stamps: Stamps) -> Array | None:
        found = np.empty(self.grid, np.uint64)
        for number, part in enumerate(self._parts):
            if (own := part.versions(stamps)) is None:
                return None
            found[number] = number_of(own.tobytes())
        return found

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        for number, part in enumerate(self._parts[region[0]]):
            part.read_into(region[1:], out[number], scratch)


class Selected(Source):
    """Along each dimension, all of an array (None), some indices, or one, which drops it."""

    def __init__(self, base: Any, choices: Sequence[Array | int | None]) -> None:
        self._base, self._choices, self._base_edges = base, list(choices), edges_of(base)
        self.dtype = base.dtype
        self.edges = tuple(
            edges if choice is None else _edges_after(edges, choice)
            for choice, edges in zip(choices, self._base_edges, strict=True)
            if not isinstance(choice, int)
        )
        self.shape = tuple(int(along[-1]) for along in self.edges)

    def __getitem__(self, region: Region) -> Array:
        out = np.empty(shape_of(region), self.dtype)
        # Along a chosen dimension, each piece lies in one stored chunk.
        kept = [x for x in self._choices if not isinstance(x, int)]
        seams = tuple(x[[0, -1]] if c is None else x for x, c in zip(self.edges, kept, strict=True))
        for _, piece in pieces(region, seams):
            out[within(piece, region)] = self._read(piece)
        return out

    def versions(self, stamps: Stamps) -> Array | None:
        if (found := versions_of(self._base, stamps)) is None:
            return None
        for dim, (choice, edges) in enumerate(zip(self._choices, self._base_edges, strict=True)):
            if choice is not None:
                indices = np.atleast_1d(choice)
                runs = np.split(indices, _edges_after(edges, indices)[1:-1])
                found = found.take(np.searchsorted(edges, [x[0] for x in runs], "right") - 1, dim)
                chosen = np.array([number_of(x.tobytes()) for x in runs], np.uint64)
                found = found * chosen.reshape(-1, *[1] * (found.ndim - 1 - dim))
        return found.reshape(self.grid)

    def _read(self, piece: Region) -> Array:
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


def _edges_after(edges: Array, indices: Array) -> Array:
    chunks = np.searchsorted(edges, indices, "right")
    return np.concatenate([[0], np.flatnonzero(np.diff(chunks)) + 1, [len(indices)]])


def mapped(data: Any, function: Callable[[Array], Array], dtype: Any) -> Any:
    """An array of the same kind, with an elementwise function applied as it is read."""
    if isinstance(data, np.ndarray):
        return function(data)
    if hasattr(data, "dask"):
        return data.map_blocks(function, meta=np.empty((0,) * data.ndim, dtype))
    seams = tuple(along[[0, -1]] for along in edges_of(data))
    return ConcatenatedArray(
        seams, np.dtype(dtype), partial(_apply, data, function), edges_of(data), [data]
    )


def _apply(data: Any, function: Callable[[Array], Array], _index: Shape, region: Region) -> Array:
    return function(np.asarray(data[region]))


class Computed(Source):
    """An array that a function gives, a region at a time."""

    def __init__(self, shape: Shape, dtype: DType, read: Callable[[Region], Array]) -> None:
        self.shape, self.dtype, self._read = shape, dtype, read
        self.edges = regular_edges(shape, contiguous_chunks(shape, dtype.itemsize))

    def __getitem__(self, region: Region) -> Array:
        return self._read(region)


class Outline(NamedTuple):
    """Stands for an array that is never read. A broadcast one would be pickled at its full size."""

    shape: Shape
    dtype: DType
