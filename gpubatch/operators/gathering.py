"""Reads the cells of a grid that some rows of a sparse matrix need, along one dimension."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self

import numpy as np

from gpubatch.arrays import Array, Edges, Region, Shape
from gpubatch.arrays.regions import pieces, shape_of, whole, within
from gpubatch.operators.contract import Inputs
from gpubatch.operators.placement import Forwarded, Placement
from gpubatch.planning.workload import READ_GROUP_BYTES

_MOST_READ_FOR_ONE = 1.5  # cells, in a box that is taken whole
_MOST_MASKED_FOR_ONE = 16  # beyond that, sorting is quicker


class Part(NamedTuple):
    box: Region  # of the grid, within one stored chunk
    cells: Array | None = None  # numbered within the box; None for all
    places: Array | slice = slice(None)  # among those selected


class Selection:
    """A box of whole rows, or else some `picked` cells in order."""

    def __init__(self, grid: Shape, box: Region, picked: Array | None = None) -> None:
        self._grid, self._box, self._picked = grid, box, picked
        self.size = math.prod(shape_of(box)) if picked is None else max(1, len(picked))
        self.nbytes = 0 if picked is None else 3 * picked.nbytes
        self.is_box, self._parts = picked is None, dict[bytes, list[Part]]()

    @classmethod
    def of(cls, cells: Array, grid: Shape) -> tuple[Self, Array]:
        """One that has these cells, and their places in it."""
        if not len(cells):
            return cls(grid, whole(grid), cells), cells
        width = math.prod(grid[1:])
        rows = slice(int(cells.min()) // width, int(cells.max()) // width + 1)
        box, span = (rows, *whole(grid[1:])), (rows.stop - rows.start) * width
        if span > _MOST_MASKED_FOR_ONE * len(cells):
            picked, places = np.unique(cells, return_inverse=True)
            return cls(grid, box, picked.astype(np.int64)), places
        cells, is_needed = cells - rows.start * width, np.zeros(span, np.bool_)
        is_needed[cells] = True
        if span <= _MOST_READ_FOR_ONE * np.count_nonzero(is_needed):
            return cls(grid, box), cells
        picked = np.flatnonzero(is_needed) + rows.start * width
        return cls(grid, box, picked), (is_needed.cumsum() - 1)[cells]

    def parts(self, edges: Edges) -> list[Part]:
        if self._picked is None:
            return [Part(self._box)]
        if (key := b"".join(x.tobytes() for x in edges)) not in self._parts:
            self._parts[key] = self._by_chunk(self._picked, edges) if len(self._picked) else []
        return self._parts[key]

    def _by_chunk(self, picked: Array, edges: Edges) -> list[Part]:
        subscripts = np.unravel_index(picked, self._grid)
        numbers = [
            np.searchsorted(x, k, "right") - 1 for x, k in zip(edges, subscripts, strict=True)
        ]
        chunks = np.ravel_multi_index(numbers, [len(x) - 1 for x in edges])
        order, parts = np.argsort(chunks, kind="stable"), []
        for group in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1):
            own = [k[group] for k in subscripts]
            box = tuple(slice(int(k.min()), int(k.max()) + 1) for k in own)
            cells = np.ravel_multi_index([k - k.min() for k in own], shape_of(box))
            is_run = group[-1] - group[0] + 1 == len(group)
            parts.append(
                Part(box, cells, slice(int(group[0]), int(group[-1]) + 1) if is_run else group)
            )
        return parts


class Gathered(Forwarded):
    """`kept` lasts as long as the selection does, and `owner` names its buffers."""

    def __init__(
        self,
        inputs: Inputs,
        placement: Placement,
        selection: Selection,
        kept: dict[Hashable, Any],
        owner: Hashable,
    ) -> None:
        super().__init__(inputs)
        self._dims, self._start, self._kept, self._owner = (
            placement.dims,
            placement.start,
            kept,
            owner,
        )
        self._is_box = selection.is_box
        self._parts = selection.parts(tuple(inputs.edges[dim] for dim in self._dims))
        batch = [x for dim, x in enumerate(inputs.edges) if dim not in self._dims]
        self.edges = (*batch[: self._start], np.array([0, selection.size]), *batch[self._start :])
        # The stored dimensions, in the order that has the grid's together.
        others = [dim for dim in range(len(inputs.edges)) if dim not in self._dims]
        self._order = (*others[: self._start], *self._dims, *others[self._start :])

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            made = make()
            self.context.backend.wait()
            self._kept.setdefault(key, made)
        return self._kept[key]

    def view(self, region: Region) -> Array | None:
        if not self._is_box or sorted(self._order) != list(self._order):
            return None
        held = self.inputs.view(self._stored(region, self._parts[0].box))
        return self._flat(held) if held is not None and held.flags.c_contiguous else None

    def read(self, region: Region, out: Array) -> None:
        before = (slice(None),) * (1 + self._start)
        for box, cells, places in self._parts:
            if cells is None:
                split = (*out.shape[: len(before)], *shape_of(box), *out.shape[len(before) + 1 :])
                back = [1 + self._order.index(dim) for dim in range(len(self._order))]
                self.inputs.read(
                    self._stored(region, box), out.reshape(split).transpose((0, *back))
                )
                continue
            at: Any = (*before, self.beside_values(places))
            is_small = (
                out.nbytes / out.shape[len(before)] * math.prod(shape_of(box)) <= READ_GROUP_BYTES
            )
            for members in [region] if is_small else [x for _, x in pieces(region, self.edges)]:
                if (held := self.inputs.view(stored := self._stored(members, box))) is None:
                    shape = (len(out), *shape_of(stored))
                    held = self.context.values.take((self._owner, "box"), shape, out.dtype)
                    self.inputs.read(stored, held)
                out[:, *within(members, region)][at] = self._picked(held, cells)

    def _stored(self, region: Region, box: Region) -> Region:
        parts = (*region[: self._start], *box, *region[self._start + 1 :])
        return tuple(parts[self._order.index(dim)] for dim in range(len(parts)))

    def _flat(self, held: Array) -> Array:
        after = held.shape[1 + self._start + len(self._dims) :]
        return held.reshape((*held.shape[: 1 + self._start], -1, *after))

    def _picked(self, held: Array, cells: Array) -> Any:
        held, axis = held.transpose((0, *(1 + dim for dim in self._order))), 1 + self._start
        if held.flags.c_contiguous:
            return self._flat(held).take(self.beside_values(cells), axis)
        subscripts = np.unravel_index(cells, held.shape[axis : axis + len(self._dims)])
        index: Any = (*[slice(None)] * axis, *map(self.beside_values, subscripts))
        return held[index]
