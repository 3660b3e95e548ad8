"""Boxes of an operator's nodes, and the stored values that fill them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import cut, shape_of
from gpubatch.operators.axis_table import AxisTable


class SliceMap(NamedTuple):
    stored: slice
    local: slice  # counted from the start of the window


class WrapCopy(NamedTuple):
    """Nodes that a window has twice, because it goes right round a period or past an end."""

    axis: int
    source: slice
    target: slice


class Window(NamedTuple):
    """Whatever `reads` leaves out, no stencil touches."""

    origins: Shape
    shape: Shape
    reads: Sequence[tuple[SliceMap, ...]] = ()
    wraps: Sequence[WrapCopy] = ()

    def array_shape(self, batch: Region, axes: Shape) -> Shape:
        sizes = dict(zip(axes, self.shape, strict=True))
        return tuple(sizes.get(dim, size) for dim, size in enumerate(shape_of(batch)))

    def regions(self, batch: Region, axes: Shape) -> Iterator[tuple[Region, Region]]:
        """Each stored region that fills it for a region of the batch, and where that goes."""
        for box in self.reads:
            stored, local = list(batch), [slice(None)] * len(batch)
            for axis, part in zip(axes, box, strict=True):
                stored[axis], local[axis] = part
            yield tuple(stored), tuple(local)

    def fill(
        self, out: Any, batch: Region, axes: Shape, read: Callable[[Region, Any], None]
    ) -> None:
        for stored, local in self.regions(batch, axes):
            read(stored, out[..., *local])
        for axis, source, target in self.wraps:
            inner = [slice(None)] * (len(batch) - 1 - axes[axis])
            out[..., target, *inner] = out[..., source, *inner]


class ReadPass(NamedTuple):
    window: Window
    part: Any = None  # the outputs that it serves, in its operator's own terms; None for all


def dense_window(
    tables: Sequence[AxisTable], starts: Sequence[int], stops: Sequence[int]
) -> Window:
    """Past the ends of an axis that is no circle, it has the nodes mirrored about the end ones."""
    reads: list[list[SliceMap]] = []
    wraps = []
    for axis, (table, start, stop) in enumerate(zip(tables, starts, stops, strict=True)):
        low, high = start, stop
        if table.size == table.cycle and (start < 0 or stop > table.size):
            low, high = max(start, 0), min(stop, table.size)
        turns = (x._replace(local=_moved(x.local, low - start)) for x in _turns(table, low, high))
        main, *others = sorted(turns, key=lambda x: x.local.start - x.local.stop)
        reads.append([main])
        for other in others:
            if main.stored.start <= other.stored.start and other.stored.stop <= main.stored.stop:
                source = _moved(other.stored, main.local.start - main.stored.start)
                wraps.append(WrapCopy(axis, source, other.local))
            else:
                reads[-1].append(other)
        wraps += _mirrors(axis, low - start, high - start, stop - start)
    shape = tuple(stop - start for start, stop in zip(starts, stops, strict=True))
    return Window(tuple(starts), shape, list(itertools.product(*reads)), wraps)


def chunk_pieces(table: AxisTable, edges: Array, start: int, stop: int) -> list[SliceMap]:
    """A window along one axis, cut where stored chunks meet."""
    return [
        SliceMap(piece, _moved(piece, local.start - stored.start))
        for stored, local in _turns(table, start, stop)
        for _, piece in cut(stored, edges)
    ]


def only_touched(dense: Window, pieces: list[list[SliceMap]], corners: Any) -> Window:
    """The window that reads just the `pieces` at some indices, which `corners` lists in batches."""
    touched = np.zeros([len(along) for along in pieces], np.bool_)
    for corner in corners:
        touched[corner] = True
    if touched.all():
        return dense
    reads: list[tuple[SliceMap, ...]] = []
    for index in np.argwhere(touched).tolist():
        *outer, inner = (along[number] for along, number in zip(pieces, index, strict=True))
        if reads and list(reads[-1][:-1]) == outer and (joined := _joined(reads[-1][-1], inner)):
            reads.pop()
            inner = joined
        reads.append((*outer, inner))
    return dense._replace(reads=reads, wraps=())


def _turns(table: AxisTable, start: int, stop: int) -> Iterator[SliceMap]:
    """The stored nodes behind some of a table's: one slice, unless they go round a period."""
    at = start
    while at < stop:
        stored = (at + table.shift) % table.cycle
        count = min(stop - at, table.cycle - stored)
        yield SliceMap(slice(stored, stored + count), slice(at - start, at - start + count))
        at += count


def _mirrors(axis: int, low: int, high: int, size: int) -> Iterator[WrapCopy]:
    """Copies that widen `low:high` to all of `size`. A short axis is reflected several times."""
    step = high - low - 1
    for end in range(low, 0, -step) if low else ():
        count = min(step, end)
        yield WrapCopy(axis, slice(end + count, end, -1), slice(end - count, end))
    for end in range(high - 1, size - 1, step) if high < size else ():
        count = min(step, size - 1 - end)
        yield WrapCopy(axis, slice(end - count, end), slice(end + count, end, -1))


def _joined(before: SliceMap, after: SliceMap) -> SliceMap | None:
    if any(a.stop != b.start for a, b in zip(before, after, strict=True)):
        return None
    return SliceMap(*(slice(a.start, b.stop) for a, b in zip(before, after, strict=True)))


def _moved(part: slice, by: int) -> slice:
    return slice(part.start + by, part.stop + by)
