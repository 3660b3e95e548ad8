"""All that is fixed about an interpolation, whichever device runs it and on whichever block."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gpubatch.arrays.geometry import Geometry
from gpubatch.arrays.regions import DType
from gpubatch.backends.operands import Operands, Strided
from gpubatch.formulas.blend import Blend
from gpubatch.formulas.methods import copies_bits, element_of, why_unsupported
from gpubatch.formulas.parameters import OFF_GRID
from gpubatch.formulas.spec import KernelSpec
from gpubatch.operators.axis_table import AxisSpec, make_table
from gpubatch.operators.fills import is_numeric, make_fills


class Call(NamedTuple):
    """A kernel's arrays, all on its device."""

    values: Any  # along each axis, the ruler's nodes from its origin on
    positions: Sequence[Any]
    out: Any
    nodes: Any = None  # of each column
    origins: tuple[int, ...] = ()  # 0 where not given


class Interpolation:
    """`dtype` is that of both values and output. `marker` and `coded` are those of `make_fills`."""

    def __init__(
        self,
        geometry: Geometry,
        axes: Sequence[AxisSpec],
        method: str,
        dtype: DType,
        *,
        skips: bool = False,
        marker: int | None = None,
        coded: bool = False,
    ) -> None:
        if reason := why_unsupported(method, len(axes), skips=skips):
            raise ValueError(reason)
        self.geometry, self.axes, self.method, self.dtype = geometry, tuple(axes), method, dtype
        off_grids = [axis.rules.off_grid for axis in axes]
        # Off the grid along several axes, an error outranks NaN, and NaN a number.
        ranks = [
            (x != "error", is_numeric(x), dim)
            for x, dim in zip(off_grids, geometry.axes, strict=True)
        ]
        order = sorted(range(len(axes)), key=ranks.__getitem__)
        self.tables = tuple(
            make_table(axis, dtype, method, OFF_GRID + order.index(k))
            for k, axis in enumerate(axes)
        )
        self.locators = tuple(table.locator for table in self.tables)
        if len(axes) > 1 and any(locator.column for locator in self.locators):
            raise ValueError("per-column nodes allow only one interpolated axis")
        self.fills = make_fills(dtype, [off_grids[k] for k in order], marker, coded=coded)
        self.forbids = "error" in off_grids
        self.can_mark_missing = (
            dtype.kind in "fc" or marker is not None or all(map(is_numeric, off_grids))
        )
        taps = tuple(locator.taps for locator in self.locators)
        skips = skips and not copies_bits(method)
        blend = Blend(element_of(dtype, method), taps, skips, monotone=method == "pchip")
        self.recipe = KernelSpec(blend, self.locators, tuple(table.size for table in self.tables))

    def as_given(self, positions: Sequence[Any]) -> list[Any]:
        """The positions that a kernel's stand for, which under `conservative` are cell numbers."""
        return [
            x if axis.cells is None else axis.cells.centres[x]
            for x, axis in zip(positions, self.axes, strict=True)
        ]

    def operands(self, call: Call) -> Operands:
        """Describe a call's arrays. Kernels check no bounds, so a mismatch must stop here."""
        arrays = [call.out, call.values, *call.positions]
        wanted = [self.dtype, self.dtype, *(locator.position for locator in self.locators)]
        if self.locators[0].column:
            arrays.append(call.nodes)
            wanted.append(self.locators[0].column)
        if (dtypes := [array.dtype for array in arrays]) != wanted:
            raise TypeError(f"the kernel takes arrays of {wanted}, not {dtypes}")
        out, values, *others = (Strided(array.shape, array.strides) for array in arrays)
        nodes = others.pop() if self.locators[0].column else None
        operands = Operands(self.geometry, out, values, tuple(others), nodes)
        _check_shapes(operands, self.recipe)
        return operands


@lru_cache(maxsize=256)
def _check_shapes(operands: Operands, recipe: KernelSpec) -> None:
    geometry, values, out = operands.geometry, operands.values.shape, operands.out.shape
    lengths = recipe.sizes if operands.nodes else recipe.blend.taps
    shapes = [position.shape for position in operands.positions]
    fits = True
    for held in (values, *([operands.nodes.shape] if operands.nodes else [])):
        shapes.append(tuple(1 if source is None else held[source] for source in geometry.sources))
        fits &= all(held[axis] >= n for axis, n in zip(geometry.axes, lengths, strict=True))
    fits &= all(size in (1, n) for shape in shapes for size, n in zip(shape, out, strict=True))
    if operands.nodes and recipe.locators[0].bounded:
        fits &= operands.nodes.shape[geometry.axes[0]] == 3 * recipe.sizes[0]
    if not fits:
        raise ValueError(
            f"the kernel's axes have {recipe.sizes} nodes, which does not fit {operands}"
        )
