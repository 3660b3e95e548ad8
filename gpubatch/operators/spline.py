"""Operators for `spline`: the plain ones, which read its coefficients in place of the values."""

from collections.abc import Iterator
from typing import Any, override

import numpy as np

from gpubatch.arrays import Array, Edges, Region, Shape
from gpubatch.formulas.spline import RADIUS
from gpubatch.operators.affine import Affine
from gpubatch.operators.axis_table import AxisSpec, AxisTable
from gpubatch.operators.contract import VALUES, Inputs, Result, Target
from gpubatch.operators.prefilter import Coefficients, radius_of
from gpubatch.operators.stencil import StencilOperator
from gpubatch.operators.windows import Window, dense_window
from gpubatch.planning.workload import Workload

# A window of coefficients, and the prefilter's two buffers. Their margins take a third more, of the
# room that plans leave for stored values, which these buffers hold.
_GROWTH = 3


class SplineOperator(StencilOperator):
    """Its windows are whole boxes: each piece of one would decode its neighbours again."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.spec.blend.turn:
            raise ValueError(f"{self.method} cannot take angles the short way round; cubic can")
        self.reads_in_place, self._filters = False, any(map(radius_of, self.tables))

    @override
    def _table(self, axis: AxisSpec, state: int) -> AxisTable:
        table = super()._table(axis, state)
        return table._replace(widest=table.reach + 2 * radius_of(table))

    @override
    def _window(self, firsts: list[Array], edges: Edges, most: float) -> Window | None:
        return super()._window(firsts, tuple(np.take(x, [0, -1]) for x in edges), most)

    @override
    def workload(self, chunks: Shape) -> Workload:
        work = super().workload(chunks)
        return work._replace(
            member_bytes=_GROWTH * max(work.member_bytes, work.stencil_bytes),
            expected_bytes=_GROWTH * work.expected_bytes,
            stencil_bytes=_GROWTH * work.stencil_bytes,
        )

    @override
    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        for number, part in super().needs(region, inputs):
            parts = Coefficients(self, inputs).sources(part) if number == VALUES else [part]
            yield from ((number, x) for x in parts)

    @override
    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        if self._filters:
            inputs = Coefficients(self, inputs, limit)
        return super().apply(region, inputs, target, limit / _GROWTH)


class SplineAffine(SplineOperator, Affine):
    """It filters a whole box, but reads only the stored chunks in reach of a turned region."""

    @override
    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        for number, box in super().needs(region, inputs):
            if number == VALUES:
                parts = self._in_reach(box, region, inputs.edges).regions(box, self.mapping.axes)
                yield from ((number, x) for x, _ in parts)
            else:
                yield number, box

    @override
    def _hold(self, inputs: Inputs, part: Region, window: Window) -> Any:
        def read(box: Region, out: Array) -> None:
            self._in_reach(box, part, inputs.edges).fill(out, box, self.mapping.axes, stored.read)

        if isinstance(inputs, Coefficients):
            stored, inputs.read_values = inputs.inputs, read
        return super()._hold(inputs, part, window)

    @override
    def _touched(self, window: Window, region: Region, edges: Edges, margin: int = 0) -> Window:
        return window

    def _in_reach(self, box: Region, region: Region, edges: Edges) -> Window:
        """What a region of the output needs of a box of the values."""
        starts, stops = zip(*((x.start, x.stop) for x in self.mapping.box(box)), strict=True)
        return super()._touched(dense_window(self.tables, starts, stops), region, edges, RADIUS)
