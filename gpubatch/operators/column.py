"""Any method along one axis, on which each column has its own nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.formulas import slots
from gpubatch.operators import axis_table
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.operators.axis_table import AxisSpec, AxisTable, ColumnNodes
from gpubatch.operators.contract import Inputs
from gpubatch.operators.overlaps import target_bounds
from gpubatch.planning.workload import COPIES_OF_EXTRAS, Extra, Workload


class ColumnOperator(AlongAxes):
    """It always holds whole columns. Its last input is their nodes, in the values' dimensions."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if len(self.axes) > 1:
            raise ValueError("per-column nodes allow only one interpolated axis")
        self.arity += 1

    def _table(self, axis: AxisSpec, state: int) -> AxisTable:
        """Its header has only the rules: how far beyond the ends, and the rounding at size 1."""
        assert isinstance(axis.nodes, ColumnNodes)
        self._nodes, cells, edge = (
            axis.nodes,
            axis.cells,
            None if self.method.adds else axis.rules.edge,
        )
        axis_table.require_real("nodes", dtype := axis.nodes.dtype)
        if axis.rules.period is not None:
            raise ValueError("per-column nodes cannot have a period")
        narrow, dtype = dtype.char in "ef", dtype if dtype.kind == "f" else np.dtype(float)
        spec = axis_table.stencil_spec(
            narrow and not cells, axis.positions, self.dtype, self.method, edge
        )
        spec = spec._replace(column=np.float32 if narrow else np.float64, log=axis.rules.log)
        header = axis_table.make_header(np.zeros(1, spec.coordinate), 0, edge)
        header[slots.ROUNDING] = axis_table.rounding_at(1, dtype, axis.positions)
        header[slots.OFF_STATE] = state
        if cells:
            if cells.pole:
                raise ValueError(
                    f"{self.method} needs latitudes that all columns share; linear does not"
                )
            header[slots.ROUNDING] = axis_table.cell_rounding(1, None, dtype, *cells.dtypes)
            header = np.concatenate([header, target_bounds(cells, None, 0).ravel()])
            spec = spec._replace(bounded=axis.nodes.bounded)
        return AxisTable(spec.on(axis.size), axis.size, header, 0, axis.size)

    def workload(self, chunks: Shape) -> Workload:
        work, (shape, dtype, bounded) = super().workload(chunks), self._nodes
        nbytes = COPIES_OF_EXTRAS * dtype.itemsize * self.axes[0].size * (3 if bounded else 1)
        natural = (
            n if dim in work.batch else work.whole[dim] for dim, n in enumerate(work.natural)
        )
        return work._replace(
            natural=tuple(natural),
            scaling=(),
            expected_bytes=work.member_bytes,
            stencil_bytes=work.member_bytes,
            extras=(*work.extras, Extra.over(self.geometry.batch_shape(shape), nbytes)),
        )

    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        yield from super().needs(region, inputs)
        yield 1, self.input_region(region)

    def read_nodes(self, region: Region, inputs: Inputs) -> Array:
        return inputs.positions(1, self.input_region(region), self.spec.stencils[0].column)
