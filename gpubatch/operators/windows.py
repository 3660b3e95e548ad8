"""Which of the values a block's stencils touch, and how to take them a bounded window at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import Region, Shape, cut
from gpubatch.cf.fields import Field
from gpubatch.operators.axis_table import AxisTable
from gpubatch.operators.missing import first_nodes
from gpubatch.operators.overlaps import spans
from gpubatch.operators.slice_maps import SliceMap, stretches

Array = NDArray[Any]
_FEWEST_POINTS_SORTED = 4096
_NODES_PER_POINT_SORTED = 16  # so that sorting points takes no more memory than the window


class WrapCopy(NamedTuple):
    """Nodes that a window has twice, because it goes right round a period."""

    axis: int
    source: slice
    target: slice


class Window(NamedTuple):
    """A box of the rulers' nodes. Whatever `reads` leaves out, no stencil touches."""

    origins: Shape
    shape: Shape
    reads: list[tuple[SliceMap, ...]]
    echoes: list[WrapCopy]


class ReadPass(NamedTuple):
    window: Window
    points: tuple[Array, ...] | None  # subscripts of those that it serves; None for all
    box: Region | None = None  # in place of points: a stretch of each axis's target cells

    @property
    def serves_all(self) -> bool:
        return self.points is None and self.box is None


def sweeps(field: Field, positions: Sequence[Array], most_nodes: float) -> Iterator[ReadPass]:
    """Windows of at most `most_nodes`, that between them serve each point once.

    `positions` have the output's dimensions. A sweep of some points has one member of their batch.
    """
    tables = field.interpolation.tables
    edges = [field.values.edges[field.values.dims.index(axis.dim)] for axis in field.axes]
    sizes = [table.size for table in tables]
    if field.columns or (math.prod(sizes) <= most_nodes and all(len(x) == 2 for x in edges)):
        yield ReadPass(_dense(tables, [0] * len(sizes), sizes), None)
        return
    if field.interpolation.recipe.is_banded:
        bands = [spans(x.parameters, at.ravel()) for x, at in zip(tables, positions, strict=True)]
        yield from _boxes(tables, edges, bands, most_nodes, None)
        return
    firsts = [first_nodes(table, x) for table, x in zip(tables, positions, strict=True)]
    window = _window_of(tables, edges, firsts, most_nodes)
    if window is not None:
        yield ReadPass(window, None)
        return

    shape = np.broadcast_shapes(*(x.shape for x in firsts))
    own = [field.dims.index(dim) for dim in field.batch_dims if shape[field.dims.index(dim)] > 1]
    tile, step = _tile(tables, edges, most_nodes), int(most_nodes // _NODES_PER_POINT_SORTED)
    for start in range(0, count := math.prod(shape), step := max(step, _FEWEST_POINTS_SORTED)):
        at = np.unravel_index(np.arange(start, min(start + step, count)), shape)
        found = [np.broadcast_to(x, shape)[at] for x in firsts]
        lost = np.minimum.reduce(found) < 0
        keys = [np.where(lost, -1, x // size) for x, size in zip(found, tile, strict=True)]
        keys += [at[dim] for dim in own]
        order = np.lexsort(keys)
        changes = np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])
        for group in np.split(order, np.flatnonzero(changes) + 1):
            window = _window_of(tables, edges, [x[group] for x in found], math.inf)
            assert window is not None
            yield ReadPass(window, tuple(x[group] for x in at))


def _boxes(
    tables: Sequence[AxisTable],
    edges: list[Array],
    bands: list[tuple[Array, Array]],
    most_nodes: float,
    box: Region | None,
) -> Iterator[ReadPass]:
    """Halves a grid of target cells until the source cells under each part fit."""
    parts = box or tuple(slice(0, len(firsts)) for firsts, _ in bands)
    held = [(firsts[x], counts[x]) for (firsts, counts), x in zip(bands, parts, strict=True)]
    reached = [(firsts[firsts >= 0], (firsts + counts)[firsts >= 0]) for firsts, counts in held]
    if not all(firsts.size for firsts, _ in reached):
        yield ReadPass(Window((0,) * len(parts), (1,) * len(parts), [], []), None, box)
        return
    starts, stops = [int(x.min()) for x, _ in reached], [int(x.max()) for _, x in reached]
    dense = _dense(tables, starts, stops)
    divisible = [axis for axis, part in enumerate(parts) if part.stop - part.start > 1]
    if math.prod(dense.shape) > most_nodes and divisible:
        # Across the most stored chunks, so that few are decoded twice.
        axis = max(divisible, key=lambda k: dense.shape[k] / np.diff(edges[k]).max())
        start, stop = parts[axis].start, parts[axis].stop
        for half in (slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)):
            smaller = (*parts[:axis], half, *parts[axis + 1 :])
            yield from _boxes(tables, edges, bands, most_nodes, smaller)
        return
    pieces = list(map(_pieces, tables, edges, starts, stops))
    touches = []
    for along, (firsts, ends), start in zip(pieces, reached, starts, strict=True):
        lows, highs = np.array([(x.local.start, x.local.stop) for x in along]).T + start
        begun = np.searchsorted(np.sort(firsts), highs, "left")
        touches.append(np.flatnonzero(begun > np.searchsorted(np.sort(ends), lows, "right")))
    touched = np.zeros([len(along) for along in pieces], np.bool_)
    touched[np.ix_(*touches)] = True
    yield ReadPass(_only(touched, pieces, dense), None, box)


def _tile(tables: Sequence[AxisTable], edges: list[Array], most_nodes: float) -> list[int]:
    """How many first nodes along each axis share a window: whole stored chunks, if they fit."""
    tile = [int(np.diff(along).max()) for along in edges]

    def nodes(sizes: list[int]) -> int:
        return math.prod(
            min(n + x.locator.taps - 1, x.size) for n, x in zip(sizes, tables, strict=True)
        )

    for axis in range(len(tile)):
        while tile[axis] > 1 and nodes(tile) > most_nodes:
            tile[axis] = -(-tile[axis] // 2)
    for axis in reversed(range(len(tile))):
        while (
            tile[axis] < tables[axis].size
            and nodes(larger := [n << (k == axis) for k, n in enumerate(tile)]) <= most_nodes
        ):
            tile = larger
    return tile


def _window_of(
    tables: Sequence[AxisTable], edges: list[Array], firsts: list[Array], most_nodes: float
) -> Window | None:
    is_grid = all(
        sum(size > 1 for size in sizes) <= 1
        for sizes in zip(*(x.shape for x in firsts), strict=True)
    )
    if is_grid:
        firsts = [x[x >= 0] for x in firsts]
    else:
        firsts = list(np.broadcast_arrays(*firsts))
        has_stencil = np.logical_and.reduce([x >= 0 for x in firsts])
        firsts = [x[has_stencil] for x in firsts]
    taps = [table.locator.taps for table in tables]
    if not all(x.size for x in firsts):
        return Window((0,) * len(taps), tuple(taps), [], [])
    starts = [int(x.min()) for x in firsts]
    stops = [int(x.max()) + count for x, count in zip(firsts, taps, strict=True)]
    if math.prod(stop - start for start, stop in zip(starts, stops, strict=True)) > most_nodes:
        return None

    dense = _dense(tables, starts, stops)
    pieces = list(map(_pieces, tables, edges, starts, stops))
    if all(len(along) == 1 for along in pieces):
        return dense
    # For each axis and tap, the piece that it is in.
    touches = []
    for along, x, start, count in zip(pieces, firsts, starts, taps, strict=True):
        piece_of = np.repeat(
            np.arange(len(along), dtype=np.int32), [p.local.stop - p.local.start for p in along]
        )
        by_tap = [piece_of[tap:][x - start] for tap in range(count)]
        touches.append([np.unique(by_tap)] if is_grid else by_tap)
    touched = np.zeros([len(along) for along in pieces], np.bool_)
    for corner in itertools.product(*touches):
        touched[np.ix_(*corner) if is_grid else corner] = True
    return _only(touched, pieces, dense)


def _only(touched: Array, pieces: list[list[SliceMap]], dense: Window) -> Window:
    if touched.all():
        return dense
    reads: list[tuple[SliceMap, ...]] = []
    for index in np.argwhere(touched).tolist():
        *outer, inner = (along[number] for along, number in zip(pieces, index, strict=True))
        if reads and list(reads[-1][:-1]) == outer and (joined := _joined(reads[-1][-1], inner)):
            reads.pop()
            inner = joined
        reads.append((*outer, inner))
    return dense._replace(reads=reads, echoes=[])


def _joined(before: SliceMap, after: SliceMap) -> SliceMap | None:
    if any(a.stop != b.start for a, b in zip(before, after, strict=True)):
        return None
    return SliceMap(*(slice(a.start, b.stop) for a, b in zip(before, after, strict=True)))


def _moved(part: slice, by: int) -> slice:
    return slice(part.start + by, part.stop + by)


def _pieces(table: AxisTable, edges: Array, start: int, stop: int) -> list[SliceMap]:
    """A window along one axis, cut where stored chunks meet."""
    return [
        SliceMap(piece, _moved(piece, local.start - stored.start))
        for stored, local in stretches(table, start, stop)
        for _, piece in cut(stored, edges)
    ]


def _dense(tables: Sequence[AxisTable], starts: list[int], stops: list[int]) -> Window:
    read: list[list[SliceMap]] = []
    echoes = []
    for axis, (table, start, stop) in enumerate(zip(tables, starts, stops, strict=True)):
        main, *others = sorted(
            stretches(table, start, stop), key=lambda x: x.local.start - x.local.stop
        )
        read.append([main])
        for other in others:
            if main.stored.start <= other.stored.start and other.stored.stop <= main.stored.stop:
                source = _moved(other.stored, main.local.start - main.stored.start)
                echoes.append(WrapCopy(axis, source, other.local))
            else:
                read[-1].append(other)
    shape = tuple(stop - start for start, stop in zip(starts, stops, strict=True))
    return Window(tuple(starts), shape, list(itertools.product(*read)), echoes)
