"""Methods between cells that the batch shares: a banded matrix of weights along each axis."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Edges, Region
from gpubatch.formulas import slots
from gpubatch.operators import axis_table
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.operators.axis_table import AxisSpec, AxisTable
from gpubatch.operators.evaluation import Evaluation
from gpubatch.operators.overlaps import bands_of, tabulate
from gpubatch.operators.windows import ReadPass, Window, chunk_pieces, dense_window, only_touched


class WeightsOperator(AlongAxes):
    """Where one window cannot hold all that a region needs, each pass serves a box of its cells."""

    def _table(self, axis: AxisSpec, state: int) -> AxisTable:
        nodes, cells, period = axis.shared_nodes, axis.cells, axis.rules.period
        assert cells
        axis_table.check_nodes(nodes, axis.size, axis.rules)
        dtypes = (nodes.dtype, *cells.dtypes)
        if all(x.kind != "f" for x in dtypes) and not (period or cells.pole):
            # Counted from nearby, times stay exact as floats.
            origin = nodes[:1].astype(np.int64)
            nodes, cells = nodes.astype(np.int64) - origin, cells.counted_from(origin)
        rounding = axis_table.cell_rounding(float(np.abs(nodes).max()), period, *dtypes)
        spec = axis_table.stencil_spec(False, axis.positions, self.dtype, self.method, None)
        # A neighbour's value in an uncovered cell would add to a total.
        reaches = axis.rules.edge and not self.method.adds
        return tabulate(spec, nodes, cells, period, rounding, None if reaches else state)

    def _read_passes(self, positions: list[Array], edges: Edges, most: float) -> Iterator[ReadPass]:
        bands = [
            bands_of(table, x.ravel()) for table, x in zip(self.tables, positions, strict=True)
        ]
        return self._halves(bands, edges, most, None)

    def _halves(
        self, bands: list[tuple[Array, Array]], edges: Edges, most: float, box: Region | None
    ) -> Iterator[ReadPass]:
        """Halves a grid of target cells until the source cells under each part fit."""
        parts = box or tuple(slice(0, len(firsts)) for firsts, _ in bands)
        held = [(firsts[x], counts[x]) for (firsts, counts), x in zip(bands, parts, strict=True)]
        reached = [(firsts[firsts >= 0], (firsts + counts)[firsts >= 0]) for firsts, counts in held]
        if not all(firsts.size for firsts, _ in reached):
            yield ReadPass(Window((0,) * len(parts), (1,) * len(parts)), box)
            return
        starts, stops = [int(x.min()) for x, _ in reached], [int(x.max()) for _, x in reached]
        dense = dense_window(self.tables, starts, stops)
        divisible = [axis for axis, part in enumerate(parts) if part.stop - part.start > 1]
        if math.prod(dense.shape) > most and divisible:
            # Across the most stored chunks, so that few are decoded twice.
            axis = max(divisible, key=lambda k: dense.shape[k] / np.diff(edges[k]).max())
            start, stop = parts[axis].start, parts[axis].stop
            for half in (slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)):
                yield from self._halves(
                    bands, edges, most, (*parts[:axis], half, *parts[axis + 1 :])
                )
            return
        pieces, touches = list(map(chunk_pieces, self.tables, edges, starts, stops)), []
        for along, (firsts, ends), start in zip(pieces, reached, starts, strict=True):
            lows, highs = np.array([(x.local.start, x.local.stop) for x in along]).T + start
            begun = np.searchsorted(np.sort(firsts), highs, "left")
            touches.append(np.flatnonzero(begun > np.searchsorted(np.sort(ends), lows, "right")))
        yield ReadPass(only_touched(dense, pieces, [np.ix_(*touches)]), box)

    def apply_pass(self, window: Window, part: Any, evaluation: Evaluation) -> None:
        box, chosen, out = [slice(None)] * evaluation.out.ndim, [], evaluation.out
        for axis, (given, cells) in enumerate(zip(evaluation.positions, part, strict=True)):
            some = given[tuple(cells if size > 1 else slice(None) for size in given.shape)]
            box = [cells if size > 1 else x for size, x in zip(given.shape, box, strict=True)]
            chosen.append(evaluation.take(("part", axis), some.shape, some.dtype))
            chosen[-1][...] = some
        memory = evaluation.take("part", out[*box].shape, out.dtype)
        out[*box] = evaluation.run(window, evaluation.region, chosen, memory)

    def _apply_to_zeros(self, positions: list[Array], nodes: Array | None) -> Array:
        """The tables say it all, and a kernel would sum zeros over the whole source grid."""
        firsts = [bands_of(table, x)[0] for table, x in zip(self.tables, positions, strict=True)]
        states = np.minimum.reduce(np.broadcast_arrays(*firsts))
        return np.where(
            states < 0, self.stacked.fills[np.minimum(states, -1) - slots.BAD_COLUMN], 0
        )
