"""All that is fixed about an interpolation, whichever device runs it and on whichever block."""

import numbers
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.kernels.geometry import Geometry
from gpubatch.kernels.layout import Operands
from gpubatch.kernels.methods import DType, element_of
from gpubatch.kernels.ruler import Ruler


class Interpolation:
    """`dtype` is that of both values and output; `fills` comes from `make_fills`."""

    def __init__(
        self,
        geometry: Geometry,
        rulers: Sequence[Ruler],
        method: str,
        dtype: DType,
        fills: NDArray[Any],
    ) -> None:
        self.geometry = geometry
        self.rulers = tuple(rulers)
        self.locators = tuple(ruler.locator for ruler in rulers)
        self.dtype = dtype
        self.element = element_of(dtype, method)
        self.fills = fills

    def operands(self, values: Any, positions: Sequence[Any], out: Any) -> Operands:
        """Describe a call's arrays. Kernels check no bounds, so a mismatch must stop here."""
        operands = Operands.of(self.geometry, out, values, positions)
        dtypes = tuple(array.dtype for array in (out, values, *positions))
        wanted = (self.dtype, self.dtype, *(locator.position for locator in self.locators))
        if dtypes != wanted:
            raise TypeError(f"the kernel takes arrays of {wanted}, not {dtypes}")
        _check_shapes(operands, tuple(ruler.size for ruler in self.rulers))
        return operands


@lru_cache(maxsize=256)
def _check_shapes(operands: Operands, sizes: tuple[int, ...]) -> None:
    geometry, values, out = operands.geometry, operands.values.shape, operands.out.shape
    batch = tuple(1 if source is None else values[source] for source in geometry.sources)
    fits = all(
        size in (1, wanted)
        for shape in (batch, *(position.shape for position in operands.positions))
        for size, wanted in zip(shape, out, strict=True)
    )
    if not fits or tuple(values[axis] for axis in geometry.axes) != sizes:
        raise ValueError(f"the kernel's axes have {sizes} nodes, which does not fit {operands}")


def make_fills(dtype: DType, off_grid: complex, missing: int | None = None) -> NDArray[Any]:
    """The outputs for a NaN position and for one off the grid, in that order.

    An integer type has no NaN. There `missing` stands for it, or else a numeric `off_grid`, or
    else zero, which the caller must see is never used.
    """
    if not isinstance(off_grid, numbers.Number | np.bool_):
        raise TypeError(f"off_grid must be a number or NaN, not {off_grid!r}")
    is_nan = off_grid != off_grid
    if dtype.kind in "fc":
        nan = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
        largest = float(np.finfo(dtype).max)
        fits = (dtype.kind == "c" or off_grid.imag == 0) and not largest < abs(off_grid) < np.inf
        fills = [nan, nan if is_nan else off_grid if dtype.kind == "c" else off_grid.real]
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        number = (missing or 0) if is_nan else off_grid.real
        fits = off_grid.imag == 0 and low <= number <= high and number == int(number)
        fills = [number if missing is None else missing, number]
    if not fits:
        raise ValueError(f"off_grid is {off_grid!r}, which the output's type, {dtype}, cannot hold")
    return np.array(fills, dtype)
