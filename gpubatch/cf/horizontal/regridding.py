"""Chooses the operator that takes a variable from its grid to the target."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType, Region
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import Arrangement, Geometry
from gpubatch.arrays.regions import shape_of
from gpubatch.arrays.views import Computed
from gpubatch.cf.horizontal import weights_files
from gpubatch.cf.horizontal.located import Located
from gpubatch.cf.horizontal.targets import TargetGrid
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.grids.cache import Cache
from gpubatch.grids.curvilinear import Curvilinear
from gpubatch.grids.geometry.vectors import EARTH_RADIUS
from gpubatch.grids.grid import Grid
from gpubatch.grids.lines import Line
from gpubatch.grids.positions import CurvilinearPositions, Positions, ProjectedPositions
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.tiles import DEFAULT_KEPT_BYTES, Table
from gpubatch.grids.unstructured import Unstructured
from gpubatch.grids.weights import WITH_SHARES, Overlaps, PointWeights, Weights
from gpubatch.operators.axis_table import AxisSpec, Rules
from gpubatch.operators.cells import Cells
from gpubatch.operators.contract import Operator
from gpubatch.operators.kinds import operator_for
from gpubatch.operators.moving import Moving
from gpubatch.operators.placement import Placement
from gpubatch.operators.sparse import SparseOperator
from gpubatch.operators.unfolding import Unfolding
from gpubatch.operators.warp import PositionReader, Warp, read_lines

MARGIN = 16  # cells past a seam or a fold, for the widest stencil
_ON_A_MESH = ("nearest", "linear")
_AREA = {"standard_name": "cell_area", "long_name": "area that the source covers", "units": "m2"}


class Regridding:
    """Variables that are alike share an operator, and those on one grid its tables."""

    def __init__(self, target: TargetGrid, weights: Dataset | None) -> None:
        self.target, self.weights = target, weights
        self.tables: list[Table] = []
        self.cache, self._known = Cache(DEFAULT_KEPT_BYTES), dict[Hashable, Any]()

    def operator(
        self,
        values: Variable,
        located: Located,
        method: Method,
        treatment: Treatment,
        off_grid: Any,
    ) -> Operator:
        dims = tuple(map(values.dims.index, located.dims))
        placement = Placement(values.shape, dims, self.target.grid.shape)
        rest = (placement, method, values.encoding, treatment, off_grid, bool(located.moves_along))
        operators = tuple(self._once(self._operator, grid, *rest) for grid in located.grids)
        if not located.moves_along:
            return operators[0]
        return self._once(
            Moving, operators, placement.sources.index(values.dims.index(located.moves_along))
        )

    def cell_area(self, name: str, located: Located) -> Variable:
        """The part of each target cell that a grid covers."""
        target, readers = self.target.grid, list[Callable[[Region], Array]]()
        for grid in located.grids:
            if self._is_separable(grid, has_cells=True):
                assert isinstance(grid, Rectilinear)
                assert isinstance(target, Rectilinear)
                readers.append(partial(_outer, target.y.covered(grid.y), target.x.covered(grid.x)))
            else:
                readers.append(self._table(Overlaps, grid).covered)
        steps = (located.moves_along,) if located.moves_along else ()
        shape = (*[len(readers)] * len(steps), *target.shape)
        data = Computed(shape, np.dtype(float), partial(_areas, readers, bool(steps)))
        return Variable(name, (*steps, *self.target.dims), data, _AREA)

    def _once[Made](self, make: Callable[..., Made], *arguments: Any) -> Made:
        if (key := (make, *arguments)) not in self._known:
            self._known[key] = make(*arguments)
        made: Made = self._known[key]
        return made

    def _table[Made: Table](self, make: Callable[..., Made], source: Grid, *more: Any) -> Made:
        if not (table := self._once(make, source, self.target.grid, *more)).name:
            table.cache, table.name = self.cache, str(len(self.tables) + 1)
            self.tables.append(table)
        return table

    def _is_separable(self, grid: Grid, *, has_cells: bool) -> bool:
        target = self.target.grid
        if not (isinstance(grid, Rectilinear) and isinstance(target, Rectilinear)):
            return False
        # Only on latitude and longitude is a cell's area a product of two lengths.
        return grid.crs == target.crs and not (has_cells and (grid.crs or target.x.has_halo))

    def _operator(
        self,
        grid: Grid,
        placement: Placement,
        method: Method,
        values: Encoding,
        treatment: Treatment,
        off_grid: Any,
        is_moving: bool,
    ) -> Operator:
        is_separable = self._is_separable(grid, has_cells=method.takes_cells)
        is_sparse = (
            self.weights
            or isinstance(grid, Unstructured)
            or (method.takes_cells and not is_separable)
        )
        if Rules(off_grid).edge and (is_sparse or isinstance(grid, Curvilinear)):
            raise ValueError(
                f"off_grid cannot be {off_grid} here, for {method} on {grid.description}. "
                "Set grid.off_grid to nan, a number or error."
            )
        if is_sparse:
            matrix = self._weights(grid, method)
            matrix.keeps_grids = not is_moving
            return SparseOperator(placement, matrix, method, values, treatment, off_grid)

        assert isinstance(grid, Rectilinear | Curvilinear)
        unfolding = Unfolding(grid.topology, MARGIN)
        if is_separable:
            axes, read = self._along_lines(grid, method, off_grid)
        else:
            table: Positions = (
                self._table(ProjectedPositions, grid)
                if isinstance(grid, Rectilinear)
                else self._table(CurvilinearPositions, grid, MARGIN)
            )
            table.keeps_grids, read = not is_moving, self._once(getattr, table, "read")
            axes = [_index_axis(size, table.dtype, method, off_grid) for size in unfolding.shape]
            if isinstance(grid, Rectilinear):
                for k, line in enumerate((grid.y, grid.x)):
                    axes[k] = axes[k] if line.step else _axis(line, table.dtype, method, off_grid)
        ones, start = [1] * len(placement.shape), placement.start
        shapes = [
            (
                *ones[:start],
                *(
                    n if k == axis or not is_separable else 1
                    for k, n in enumerate(placement.target)
                ),
                *ones[placement.new.stop :],
            )
            for axis in range(2)
        ]
        order = sorted(range(2), key=placement.dims.__getitem__)
        geometry = Geometry(tuple(sorted(placement.dims)), placement.sources)
        layout = Arrangement(geometry, tuple(shapes[k] for k in order), placement.shape)
        inner = operator_for(layout, [axes[k] for k in order], method, values, treatment)
        return Warp(inner, placement, unfolding, read)

    def _along_lines(
        self, grid: Grid, method: Method, off_grid: Any
    ) -> tuple[list[AxisSpec], PositionReader]:
        target = self.target.grid
        assert isinstance(grid, Rectilinear)
        assert isinstance(target, Rectilinear)
        axes = []
        for line, new in ((grid.y, target.y), (grid.x, target.x)):
            axis = _axis(line, new.stored.dtype, method, off_grid)
            cells = Cells(new.stored, line.bounds, new.all_bounds, line.pole)
            axes.append(axis._replace(cells=cells) if method.takes_cells else axis)
        return axes, self._once(_reader_of, target)

    def _weights(self, grid: Grid, method: Method) -> Weights:
        found: Weights
        if self.weights:
            found = self._table(self._given_weights, grid)
        elif not method.takes_cells:
            if method.name not in _ON_A_MESH:
                raise ValueError(
                    f"{method} needs rows and columns, and this is {grid.description}. "
                    "Use nearest, linear, conservative, sum or mode."
                )
            found = self._table(PointWeights, grid, method.name == "linear")
        elif not self.target.has_cells:
            raise ValueError(f"{method} needs cells, and points have none. Use linear or nearest.")
        else:
            found = self._table(Overlaps, grid)
            found.variant = WITH_SHARES if method.adds else found.variant
        return found

    def _given_weights(self, source: Grid, target: Grid) -> Weights:
        assert self.weights
        try:
            return weights_files.weights_in(self.weights, source, target)
        except ValueError as error:
            raise ValueError(f"cannot use grid.weights: {error}") from None


def _reader_of(target: Rectilinear) -> PositionReader:
    return partial(read_lines, (target.y.stored, target.x.stored))


def _index_axis(size: int, positions: DType, method: Method, off_grid: Any) -> AxisSpec:
    """A method that copies a cell's value has one for all of that cell."""
    extent = (-0.5, size - 0.5) if method.copies_bits else None
    return AxisSpec("", size, None, positions, Rules(off_grid, extent=extent))


def _axis(line: Line, positions: DType, method: Method, off_grid: Any) -> AxisSpec:
    extent = line.extent if method.copies_bits else line.caps
    name = "latitude" if line.pole else "longitude" if line.period else "coordinate"
    return AxisSpec(
        name, len(line.nodes), line.nodes, positions, Rules(off_grid, line.period, extent=extent)
    )


def _outer(heights: Array, widths: Array, region: Region) -> Array:
    return np.outer(heights[region[0]], widths[region[1]])


def _areas(readers: list[Callable[[Region], Array]], moves: bool, region: Region) -> Array:
    steps, part = (readers[region[0]], region[1:]) if moves else (readers, region)
    return np.reshape([EARTH_RADIUS**2 * read(part) for read in steps], shape_of(region))
