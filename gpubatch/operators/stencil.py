"""Methods of a fixed width, on nodes that the batch shares."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType, Edges
from gpubatch.arrays.regions import shape_of
from gpubatch.backends.cpu.inspection import first_nodes
from gpubatch.formulas import slots
from gpubatch.formulas.spec import Method
from gpubatch.operators import axis_table
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.operators.axis_table import AxisSpec, AxisTable
from gpubatch.operators.evaluation import Evaluation
from gpubatch.operators.periods import unroll
from gpubatch.operators.windows import ReadPass, Window, chunk_pieces, dense_window, only_touched

LAST_EXACT_FLOAT32 = 2**24
_EVEN = 1e-3  # of a step, by which the steps between even nodes may differ
_FEWEST_INDEXED = 16  # cells
_MOST_LOOKED_AT = 2**16  # positions, to spare a copy
_FEWEST_POINTS_SORTED = 4096
_NODES_PER_POINT_SORTED = 16  # so that sorting points takes no more memory than the window


class StencilOperator(AlongAxes):
    """Where one window cannot hold all that a region needs, each pass serves some of its points."""

    def _table(self, axis: AxisSpec, state: int) -> AxisTable:
        if axis.nodes is None and axis.rules.period is None and not axis.rules.log:
            rules = axis.rules
            return _index_table(
                axis.size, axis.positions, self.dtype, self.method, rules.edge, rules.extent, state
            )
        return _node_table(axis, self.dtype, self.method, state)

    def _window_of_one_chunk(self, positions: list[Array]) -> Window:
        """Just the stored nodes of an axis whose seam no stencil crosses, so none are copied."""
        starts, stops = [0] * len(positions), list(self.spec.sizes)
        for k, (table, x) in enumerate(zip(self.tables, positions, strict=True)):
            start = -table.shift % table.cycle
            stop, is_few = start + table.cycle, x.size <= _MOST_LOOKED_AT
            if is_few and table.size > table.cycle >= table.reach and stop <= table.size:
                firsts = first_nodes(table.stencil, table.parameters, table.size, x)
                if ((firsts < 0) | (firsts >= start) & (firsts + table.reach <= stop)).all():
                    starts[k], stops[k] = start, stop
        return dense_window(self.tables, starts, stops)

    def _read_passes(self, positions: list[Array], edges: Edges, most: float) -> Iterator[ReadPass]:
        pairs = zip(self.tables, positions, strict=True)
        firsts = [first_nodes(table.stencil, table.parameters, table.size, x) for table, x in pairs]
        if window := self._window(firsts, edges, most):
            yield ReadPass(window)
            return

        shape = np.broadcast_shapes(*(x.shape for x in firsts))
        tile, step = self._tile(edges, most), int(most // _NODES_PER_POINT_SORTED)
        for start in range(0, count := math.prod(shape), step := max(step, _FEWEST_POINTS_SORTED)):
            at = np.unravel_index(np.arange(start, min(start + step, count)), shape)
            found = [np.broadcast_to(x, shape)[at] for x in firsts]
            lost = np.minimum.reduce(found) < 0
            keys = [np.where(lost, -1, x // size) for x, size in zip(found, tile, strict=True)]
            # Points of one pass are in one member, where members have positions of their own.
            keys += [at[dim] for dim in self.geometry.batch if shape[dim] > 1]
            order = np.lexsort(keys)
            changes = np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])
            for group in np.split(order, np.flatnonzero(changes) + 1):
                window = self._window([x[group] for x in found], edges, math.inf)
                assert window
                yield ReadPass(window, tuple(x[group] for x in at))

    def apply_pass(self, window: Window, part: Any, evaluation: Evaluation) -> None:
        """Line some points up along one dimension, interpolate them, and put them back."""
        region, positions, out = evaluation.region, evaluation.positions, evaluation.out
        extent, batch = np.broadcast_shapes(*(x.shape for x in positions))[1:], self.geometry.batch
        picked = [k for k, size in enumerate(extent) if size > 1 or k not in batch]
        member = list(region)
        for k in picked:
            member[k] = slice(at := region[k].start + int(part[k][0]), at + 1)
        along, line = list(shape_of(tuple(member))), [1] * len(extent)
        for k in itertools.islice((k for k in picked if k not in batch), 1):
            along[k] = line[k] = len(part[k])

        chosen = [
            evaluation.take(("part", k), (1, *line), x.dtype) for k, x in enumerate(positions)
        ]
        for some, given in zip(chosen, positions, strict=True):
            some.flat = np.broadcast_to(given[0], extent)[part]
        memory = evaluation.take("part", (len(out), *along), out.dtype)
        result = evaluation.run(window, tuple(member), chosen, memory)

        order = [0, *(1 + k for k in sorted(range(len(extent)), key=picked.__contains__))]
        others = [result.shape[k] for k in order[: len(order) - len(picked)]]
        lined_up = result.transpose(order).reshape((*others, -1) if picked else others)
        out.transpose(order)[..., *(part[k] for k in picked)] = lined_up

    def _tile(self, edges: Edges, most: float) -> list[int]:
        """How many first nodes along each axis share a window: whole stored chunks, if they fit."""
        tile, tables = [int(np.diff(along).max()) for along in edges], self.tables

        def fits(sizes: list[int]) -> bool:
            pairs = zip(sizes, tables, strict=True)
            return math.prod(min(n + x.reach - 1, x.size) for n, x in pairs) <= most

        for axis in range(len(tile)):
            while tile[axis] > 1 and not fits(tile):
                tile[axis] = -(-tile[axis] // 2)
        for axis in reversed(range(len(tile))):
            while tile[axis] < tables[axis].size and fits(
                larger := [n << (k == axis) for k, n in enumerate(tile)]
            ):
                tile = larger
        return tile

    def _window(self, firsts: list[Array], edges: Edges, most: float) -> Window | None:
        taps, shapes = self.spec.blend.taps, (x.shape for x in firsts)
        if is_grid := all(sum(n > 1 for n in sizes) <= 1 for sizes in zip(*shapes, strict=True)):
            firsts = [x[x >= 0] for x in firsts]
        else:
            firsts = list(np.broadcast_arrays(*firsts))
            has_stencil = np.logical_and.reduce([x >= 0 for x in firsts])
            firsts = [x[has_stencil] for x in firsts]
        if not all(x.size for x in firsts):
            return Window((0,) * len(taps), taps)
        starts = [int(x.min()) for x in firsts]
        stops = [int(x.max()) + count for x, count in zip(firsts, taps, strict=True)]
        if math.prod((dense := dense_window(self.tables, starts, stops)).shape) > most:
            return None

        pieces = list(map(chunk_pieces, self.tables, edges, starts, stops))
        if all(len(along) == 1 for along in pieces):
            return dense
        # For each axis and tap, the piece that it is in.
        touches = []
        for along, x, start, count in zip(pieces, firsts, starts, taps, strict=True):
            lengths = [piece.local.stop - piece.local.start for piece in along]
            piece_of = np.repeat(np.arange(len(along), dtype=np.int32), lengths)
            touches.append([piece_of[tap:][x - start] for tap in range(count)])
        corners = [np.ix_(*map(np.unique, touches))] if is_grid else itertools.product(*touches)
        return only_touched(dense, pieces, corners)


@lru_cache(maxsize=256)
def _index_table(
    size: int, positions: DType, values: DType, method: Method, edge: Any, extent: Any, state: int
) -> AxisTable:
    spec = axis_table.stencil_spec(size <= LAST_EXACT_FLOAT32, positions, values, method, edge)
    ends = np.array(sorted({0, min(1, size - 1), max(0, size - 2), size - 1}), spec.coordinate)
    header = axis_table.make_header(
        ends, axis_table.rounding_at(size - 1, positions), edge, lone_width=1
    )
    header[slots.OFF_STATE] = state
    _reach_out(header, extent)
    return AxisTable(spec._replace(indexed=True).on(size), size, header, 0, size)


def _node_table(axis: AxisSpec, values: DType, method: Method, state: int) -> AxisTable:
    nodes, positions, edge = axis.shared_nodes, axis.positions, axis.rules.edge
    _, period, log, extent = axis.rules
    axis_table.check_nodes(nodes, axis.size, axis.rules)
    spec = axis_table.stencil_spec(
        nodes.dtype.char in "ef" and not period, positions, values, method, edge
    )
    spec = spec._replace(periodic=period is not None, log=log)
    if "f" not in (nodes.dtype.kind, positions.kind) and not period and not log:
        spec = spec._replace(position=np.int64, coordinate=np.int64)
    largest = np.abs(nodes).max() if period else max(abs(nodes[0].item()), abs(nodes[-1].item()))
    rounding = axis_table.rounding_at(float(largest), nodes.dtype, positions)

    if period is None:
        sign, shift, cycle, base = 1 if nodes[-1] >= nodes[0] else -1, 0, axis.size, 0.0
        rising = nodes.astype(spec.coordinate) * spec.coordinate(sign)
        if rising.dtype.kind != nodes.dtype.kind and not (rising[1:] > rising[:-1]).all():
            raise ValueError(
                "these integer nodes are too large for floating positions to tell apart"
            )
    else:
        # Turning a position rounds it at the size of the period.
        rounding = max(rounding, axis_table.rounding_at(float(largest) + period, np.dtype(float)))
        rising, sign, shift, cycle, base, is_closed = unroll(nodes, period, spec.margin, rounding)
        if is_closed:
            edge, spec = "round", spec._replace(extrapolates=False)

    if method.needs_even and len(rising) > 2 and (log or not _is_even(rising, rounding)):
        raise ValueError(
            f"{method} needs even nodes on a linear scale, which those of '{axis.name}' are not; "
            "cubic takes any"
        )
    density, index = _search_index(rising)
    header = axis_table.make_header(rising, rounding, edge)
    _reach_out(header, extent and [sign * end for end in extent], rounding)
    inner_rounding = rounding if nodes.dtype.kind == "f" else 0
    header[slots.SIGN :] = sign, inner_rounding, density, state, base, period or 0
    parameters = np.concatenate([header, rising, index])
    return AxisTable(spec.on(len(rising)), len(rising), parameters, shift, cycle)


def _is_even(rising: Array, rounding: float) -> bool:
    steps = np.diff(rising)
    return bool(np.ptp(steps) <= _EVEN * steps.mean() + 2 * rounding)


def _reach_out(header: Array, extent: Any, rounding: float = 0) -> None:
    if extent:
        header[slots.LOWEST] = min(header[slots.LOWEST], min(extent) - rounding)
        header[slots.HIGHEST] = max(header[slots.HIGHEST], max(extent) + rounding)


def _search_index(rising: Array) -> tuple[float, Array]:
    """Buckets for each unit, and the index that `slots.py` describes; or 0 and none."""
    real, cells = rising.dtype.type, len(rising) - 1
    if rising.dtype.kind != "f" or not _FEWEST_INDEXED <= cells <= LAST_EXACT_FLOAT32:
        return 0, rising[:0]
    density = cells / float(rising[-1] - rising[0])
    if not float(np.finfo(real).smallest_normal) <= density <= float(np.finfo(real).max):
        return 0, rising[:0]
    # The kernel's own arithmetic: it is monotonic, so what holds at nodes holds between them.
    held = np.bincount(((rising - rising[0]) * real(density)).astype(np.intp))
    candidates = min(int(held.max()) + 1, cells)
    firsts = np.minimum(np.maximum(held.cumsum() - held - 1, 0), cells - candidates)
    return density, np.concatenate([[candidates], firsts]).astype(real)
