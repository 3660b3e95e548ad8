"""Regrids a structured source with an operator along its two axes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import shape_of, within
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.operators.contract import VALUES, Inputs, Operator, Result, Target
from gpubatch.operators.placement import Forwarded, Placement
from gpubatch.operators.unfolding import Copied, Unfolding
from gpubatch.planning.workload import Workload

# For an axis of the source, fills an array with the positions of a region of the target.
type PositionReader = Callable[[int, Region, Array], None]

_MEMBERS_TOGETHER = 8  # that repay locating each position


class Warp(Operator):
    """It has its own positions, so it takes none. `inner` works on the unfolded source."""

    arity, reads_in_place = 0, False

    def __init__(
        self, inner: AlongAxes, placement: Placement, unfolding: Unfolding, read: PositionReader
    ) -> None:
        self.inner, self.placement, self.unfolding, self.read = inner, placement, unfolding, read
        self.shape, self.sources, self.encoding = inner.shape, inner.sources, inner.encoding
        self.needs_float64 = inner.needs_float64
        self.signature = (inner.signature, id(read))

    def workload(self, chunks: Shape) -> Workload:
        sizes = dict(zip(self.placement.dims, self.unfolding.shape, strict=True))
        pairs = enumerate(zip(chunks, self.placement.values, strict=True))
        work = self.inner.workload(
            tuple(sizes.get(k, n) if n >= size else n for k, (n, size) in pairs)
        )
        return work._replace(together=_MEMBERS_TOGETHER)

    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        flat = _Unfolded(self, inputs)
        for number, part in self.inner.needs(region, flat):
            if number == VALUES:
                box = flat.box_of(part)
                core = self.unfolding.core(box)[0]
                boxes = [
                    core,
                    *(x.box for x in self.unfolding.copies(box) if not _holds(core, x.box)),
                ]
                yield from ((VALUES, flat.with_box(part, x)) for x in boxes if all(shape_of(x)))

    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        return self.inner.apply(region, _Unfolded(self, inputs), target, limit)


class _Unfolded(Forwarded):
    def __init__(self, warp: Warp, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._warp, self._unfolding, self._dims = warp, warp.unfolding, warp.placement.dims
        edges = [self._unfolding.flat_edges(k, inputs.edges[x]) for k, x in enumerate(self._dims)]
        self.edges = self.with_box(inputs.edges, edges)

    def box_of(self, region: Region) -> Region:
        return tuple(region[dim] for dim in self._dims)

    def with_box(self, parts: Sequence[Any], box: Sequence[Any]) -> tuple[Any, ...]:
        own = dict(zip(self._dims, box, strict=True))
        return tuple(own.get(dim, part) for dim, part in enumerate(parts))

    def knows(self, number: int) -> bool:
        return self.inputs.knows(VALUES)

    def positions(self, number: int, region: Region, dtype: Any) -> Array:
        out: Array = self.context.host.take((self._warp, number), (1, *shape_of(region)), dtype)
        axis, part = self._dims.index(sorted(self._dims)[number]), region[self._warp.placement.new]
        self._warp.read(axis, part, out.reshape(shape_of(part)))
        return out

    def view(self, region: Region) -> Array | None:
        if self._copies(box := self.box_of(region)):
            return None
        return self.inputs.view(self.with_box(region, self._unfolding.core(box)[0]))

    def read(self, region: Region, out: Array) -> None:
        core, local = self._unfolding.core(box := self.box_of(region))
        if all(shape_of(core)):
            everything = [slice(None)] * len(region)
            self.inputs.read(self.with_box(region, core), out[:, *self.with_box(everything, local)])
        for part, source, cells in self._copies(box):
            if _holds(core, source):
                held = self._grid_last(out)[..., *local][..., *within(source, core)[:-1]]
            else:
                shape = (len(out), *shape_of(stored := self.with_box(region, source)))
                held = self.context.values.take((self._warp, "copied"), shape, out.dtype)
                self.inputs.read(stored, held)
                held = self._grid_last(held)
            self._grid_last(out)[..., *part] = held[..., *map(self.beside_values, cells)]

    def _copies(self, box: Region) -> list[Copied]:
        find: Any = partial(list, self._unfolding.copies(box))
        is_whole = shape_of(box) == self._unfolding.shape
        found: list[Copied] = self.once((self._warp, "copies"), find) if is_whole else find()
        return found

    def _grid_last(self, array: Array) -> Any:
        grid = [1 + dim for dim in self._dims]
        return array.transpose((*(k for k in range(array.ndim) if k not in grid), *grid))


def _holds(outer: Region, inner: Region) -> bool:
    return all(x.start <= y.start and y.stop <= x.stop for x, y in zip(outer, inner, strict=True))


def read_lines(lines: Sequence[Array], axis: int, region: Region, out: Array) -> None:
    """A `PositionReader` where each axis of the source is one of the target."""
    np.copyto(out, lines[axis][region[axis]].reshape(out.shape), "unsafe")
