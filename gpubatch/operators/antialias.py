"""Methods that are widened by the ratio of the spacings, as Pillow's are, so that none aliases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.formulas.slots import BAND_FIRST, BAND_SIZE
from gpubatch.formulas.spec import Method
from gpubatch.formulas.windowed import KAISER_BETA
from gpubatch.operators import axis_table
from gpubatch.operators.axis_table import AxisSpec, AxisTable
from gpubatch.operators.overlaps import target_bounds
from gpubatch.operators.periods import unroll
from gpubatch.operators.weights import WeightsOperator

_NO_WEIGHT = 1e-6  # so that rounding lets no missing value in from a zero of the filter
_SEAM_MARGIN = 2  # nodes, that give the spacing on both sides of a period's seam


def _triangle(distance: Array) -> Array:
    return 1 - distance


def _catmull_rom(distance: Array) -> Array:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    return np.where(distance < 1, near, ((2.5 - 0.5 * distance) * distance - 4) * distance + 2)


def _lanczos(distance: Array) -> Array:
    return np.asarray(np.sinc(distance) * np.sinc(distance / 3))


def _kaiser_sinc(distance: Array) -> Array:
    window = np.i0(KAISER_BETA * np.sqrt(np.maximum(0, 1 - (distance / 8) ** 2)))
    return np.asarray(np.sinc(distance) * window / np.i0(KAISER_BETA))


@dataclass(frozen=True, eq=False, repr=False)
class Antialiased(Method):
    """Kernels take it for a mean between cells, with other weights."""

    radius: int = 1  # in nodes, before it is widened
    weigh: Callable[[Array], Array] = _triangle  # at distances within that

    def __reduce__(self) -> tuple[Callable[[str], Method], tuple[str]]:
        return antialiased, (self.name.rpartition(" ")[2],)


ANTIALIASED = {
    "linear": Antialiased("antialiased linear", None),
    "cubic": Antialiased("antialiased cubic", None, can_skip=False, radius=2, weigh=_catmull_rom),
    "lanczos": Antialiased("antialiased lanczos", None, can_skip=False, radius=3, weigh=_lanczos),
    "sinc": Antialiased(
        "antialiased sinc", None, max_axes=1, can_skip=False, radius=8, weigh=_kaiser_sinc
    ),
}


def antialiased(name: str) -> Method:
    return ANTIALIASED[name]


def gives_cells(method: Method) -> bool:
    """Whether each output stands for a cell, and not for a point."""
    return method.takes_cells and not isinstance(method, Antialiased)


class AntialiasOperator(WeightsOperator):
    """Distances count in nodes. At an end the filter is cut off, and the rest sums to 1."""

    method: Antialiased

    def _table(self, axis: AxisSpec, state: int) -> AxisTable:
        nodes, cells, (_, period, _, extent) = axis.shared_nodes, axis.cells, axis.rules
        assert cells
        axis_table.check_nodes(nodes, axis.size, axis.rules)
        dtypes = (nodes.dtype, *cells.dtypes)
        if all(x.kind != "f" for x in dtypes) and not (period or extent):
            origin = nodes[:1].astype(np.int64)  # counted from nearby, times stay exact as floats
            nodes, cells = nodes.astype(np.int64) - origin, cells.counted_from(origin)
        rounding = axis_table.cell_rounding(float(np.abs(nodes).max()), period, *dtypes)
        widths = np.ptp(target_bounds(cells._replace(pole=0), period, rounding), axis=1)
        sign, shift, cycle, is_closed = 1 if nodes[-1] >= nodes[0] else -1, 0, axis.size, False
        line, at = sign * nodes.astype(float), sign * cells.centres.astype(float)
        if period:
            line, sign, shift, cycle, base, is_closed = unroll(
                nodes, period, _SEAM_MARGIN, rounding
            )
            at = base + (sign * cells.centres.astype(float) - base) % period
        low, high = np.sort(sign * np.array(extent)) if extent else line[[0, -1]]
        is_on = bool(axis.rules.edge) | (at >= low - rounding) & (at <= high + rounding)

        firsts, counts, weights = self._bands(line, at, widths, is_closed)
        # Round a period, the table goes on for as far as any band reaches.
        start = int(firsts.min(initial=0))
        size = int((firsts + counts).max(initial=len(line))) - start
        starts = BAND_SIZE * len(at) + np.cumsum(counts) - counts
        bands = np.stack([firsts - start, counts, starts], 1) * is_on[:, None]
        bands[~is_on, BAND_FIRST] = state
        spec = axis_table.stencil_spec(False, axis.positions, self.dtype, self.method, None)
        parameters = np.concatenate([bands.ravel(), weights])
        return AxisTable(
            spec, size, parameters, (shift + start) % cycle, cycle, int(counts.max(initial=1))
        )

    def _bands(
        self, line: Array, at: Array, widths: Array, is_closed: bool
    ) -> tuple[Any, Any, Any]:
        """For each position, the first node with weight and how many follow; and those weights."""
        centres, ratios = np.interp(at, line, np.arange(len(line)))[:, None], np.ones((len(at), 1))
        if len(line) > 1:
            spacings = np.interp(at, (line[1:] + line[:-1]) / 2, np.diff(line))
            ratios = np.maximum(1, widths / spacings)[:, None]
        reach = self.method.radius * ratios
        firsts, most = np.ceil(centres - reach).astype(int), int(2 * reach.max(initial=0)) + 1
        if not is_closed:
            firsts, most = np.maximum(firsts, 0), min(most, len(line))
        taps = firsts + np.arange(most)
        distances = abs(taps - centres) / ratios
        weights = self.method.weigh(distances) * (distances < self.method.radius)
        weights *= (abs(weights) > _NO_WEIGHT) & (is_closed | (taps < len(line)))
        weights /= weights.sum(1, keepdims=True)
        used = weights != 0
        is_in_band = used.cumsum(1).astype(bool) & used[:, ::-1].cumsum(1).astype(bool)[:, ::-1]
        return firsts[:, 0] + used.argmax(1), is_in_band.sum(1), weights[is_in_band]
