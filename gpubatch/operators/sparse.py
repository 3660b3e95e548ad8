"""Regrids by a sparse matrix, whose rows are the target's cells."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import Arrangement, Geometry
from gpubatch.arrays.regions import shape_of, shifted, whole
from gpubatch.backends.cpu.schedule import MOST_LANE_BYTES
from gpubatch.formulas import slots
from gpubatch.formulas.methods import by_rows
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.operators import axis_table
from gpubatch.operators.axis_table import AxisSpec, AxisTable, Rules
from gpubatch.operators.cells import Cells
from gpubatch.operators.contract import VALUES, Inputs, Operator, Result, Target
from gpubatch.operators.gathering import Gathered, Selection
from gpubatch.operators.kinds import computed_encoding
from gpubatch.operators.placement import Placement
from gpubatch.operators.weights import WeightsOperator
from gpubatch.planning.workload import Extra, Workload

_BYTES_FOR_AN_ENTRY = 48  # in its tile, in its block, and while that is put together
_BYTES_FOR_A_ROW = 96
_MEMBERS_TOGETHER = 8  # that repay a pass over the weights


class Rows(NamedTuple):
    """Compressed sparse rows."""

    starts: Array
    cells: Array
    weights: Array


class Matrix(Protocol):
    density: float  # about how many entries a row has

    def rows(self, region: Region, *, adds: bool) -> Rows: ...

    def keep(self, key: Hashable, make: Callable[[], Any], size: Callable[[Any], int]) -> Any:
        """What `make` gave before, if there has been room for it."""

    def describe(self, region: Region, row: int) -> str: ...


class SparseOperator(Operator):
    """It has its own weights, so it takes no positions."""

    arity, reads_in_place, needs_float64 = 0, True, True

    def __init__(
        self,
        placement: Placement,
        matrix: Matrix,
        method: Method,
        values: Encoding,
        treatment: Treatment,
        off_grid: complex | str,
    ) -> None:
        self._placement, self._matrix, self._method = placement, matrix, method
        self._treatment = Treatment() if method.width == 1 else treatment
        self.shape, self.sources, self._off_grid = placement.shape, placement.sources, off_grid
        self.encoding = computed_encoding(values, method)
        self._grid = tuple(placement.values[dim] for dim in placement.dims)
        ones = (1,) * len(placement.target)
        empty = _Block(Rows(np.zeros(2, int), np.zeros(0, int), np.zeros(0)), self._grid)
        self.signature = (self._kernel_for(empty, whole(ones)).signature, id(matrix), placement)

    def workload(self, chunks: Shape) -> Workload:
        placement, itemsize, density = self._placement, self.dtype.itemsize, self._matrix.density
        new, cells = tuple(range(len(self.shape))[placement.new]), math.prod(self._grid)
        share = math.prod(chunks[dim] for dim in placement.dims) / cells
        natural = [
            math.ceil(size * share ** (1 / len(new))) if dim is None else chunks[dim]
            for size, dim in zip(self.shape, self.sources, strict=True)
        ]
        needed = min(cells, math.ceil(density * math.prod(placement.target)))
        lanes = min(2 * _MEMBERS_TOGETHER * itemsize * needed, MOST_LANE_BYTES) / math.prod(
            placement.target
        )
        return Workload(
            shape=self.shape,
            itemsize=itemsize,
            natural=tuple(max(1, size) for size in natural),
            batch=tuple(k for k, dim in enumerate(self.sources) if dim is not None),
            scaling=new,
            member_bytes=itemsize * cells,
            expected_bytes=itemsize * needed,
            stencil_bytes=itemsize * min(cells, math.ceil(density)),
            extras=(
                Extra(new, math.ceil(_BYTES_FOR_A_ROW + _BYTES_FOR_AN_ENTRY * density + lanes)),
            ),
            together=_MEMBERS_TOGETHER,
        )

    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        edges, boxes = tuple(inputs.edges[dim] for dim in self._placement.dims), [whole(self._grid)]
        if inputs.knows(VALUES) and any(len(along) > 2 for along in edges):
            boxes = [x.box for x in self._block(region).selection.parts(edges)]
        return ((VALUES, self._placement.input_region(region, box)) for box in boxes)

    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        block, new, context = self._block(region), self._placement.new, inputs.context
        key = (self.signature, context.backend, context.backend.current)
        if "kernel" not in (kept := block.kept.setdefault(key, {})):
            kept.setdefault("kernel", self._kernel_for(block, region[new]))
        kernel: Operator = kept["kernel"]
        origin = [x.start * (dim is None) for x, dim in zip(region, self.sources, strict=True)]
        target = target._replace(pieces=[shifted(x, origin) for x in target.pieces])
        gathered = Gathered(inputs, self._placement, block.selection, kept, self)
        return kernel.apply(shifted(region, origin), gathered, target, math.inf)

    def _block(self, region: Region) -> "_Block":
        part, adds = region[self._placement.new], self._method.adds

        def make() -> _Block:
            return _Block(self._matrix.rows(part, adds=adds), self._grid)

        block: _Block = self._matrix.keep((repr(part), adds), make, lambda x: x.nbytes)
        return block

    def _kernel_for(self, block: "_Block", part: Region) -> "_RowsOperator":
        """Of a block alone, on values whose grid is one dimension of the cells that it reads."""
        start, sizes = self._placement.start, shape_of(part)
        batch = [k for k, dim in enumerate(self.sources) if dim is not None]
        numbers = {k: n + (n >= start) for n, k in enumerate(batch)}
        geometry = Geometry((start,), tuple(map(numbers.get, range(len(self.shape)))))
        before, after = self.shape[:start], self.shape[start + len(sizes) :]
        rows = (*[1] * len(before), *sizes, *[1] * len(after))
        axis = AxisSpec(
            "(latitude, longitude)",
            block.selection.size,
            block.parameters,
            np.dtype(np.int64),
            Rules(self._off_grid),
            Cells(np.arange(math.prod(sizes))),
            partial(self._matrix.describe, part),
        )
        layout = Arrangement(geometry, (rows,), (*before, *sizes, *after))
        kernel = _RowsOperator(
            layout, [axis], by_rows(self._method), self.encoding, self._treatment
        )
        kernel.owner = self
        return kernel


class _Block:
    """The rows of a region, laid out for kernels, and the source cells that they read."""

    def __init__(self, rows: Rows, grid: Shape) -> None:
        self.selection, cells = Selection.of(rows.cells, grid)
        counts, header = np.diff(rows.starts), slots.BAND_SIZE * (len(rows.starts) - 1)
        self.parameters = np.empty(header + 2 * len(cells))
        bands = self.parameters[:header].reshape(-1, slots.BAND_SIZE)
        bands[:, slots.BAND_FIRST] = np.where(counts, 0, slots.OFF_GRID)
        bands[:, slots.BAND_COUNT] = counts
        bands[:, slots.BAND_WEIGHTS] = header + 2 * rows.starts[:-1]
        self.parameters[header::2], self.parameters[header + 1 :: 2] = rows.weights, cells
        self.nbytes = self.parameters.nbytes + 16 * len(counts) + self.selection.nbytes
        self.kept: dict[Hashable, dict[Hashable, Any]] = {}


class _RowsOperator(WeightsOperator):
    """Its axis has a block's parameters in place of nodes."""

    def _table(self, axis: AxisSpec, state: int) -> AxisTable:
        spec = axis_table.stencil_spec(False, axis.positions, self.dtype, self.method, None)
        return AxisTable(spec, axis.size, axis.shared_nodes, 0, axis.size, 1)
