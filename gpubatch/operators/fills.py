"""What is written where a position has no stencil.

A NaN can say why it is there, in the payload of its real part. That carries the reason from any
device to the host at no cost to the kernel; `survey.tally` counts the payloads and removes them.
"""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import DType
from gpubatch.errors import suggest
from gpubatch.formulas.dialect import MAX_AXES
from gpubatch.operators.axis_table import EDGE_RULES

OFF_GRID_CODE, BAD_COLUMN_CODE, FORBIDDEN_CODE = 1, 2, 3


def is_numeric(off_grid: complex | str) -> bool:
    if isinstance(off_grid, str):
        if off_grid not in EDGE_RULES:
            raise ValueError(
                f"off_grid is {off_grid!r}, not a number. {suggest(off_grid, EDGE_RULES)}"
            )
        return False
    if not isinstance(off_grid, numbers.Number | np.bool_):
        raise TypeError(f"off_grid must be a number, NaN or a rule, not {off_grid!r}")
    return bool(off_grid == off_grid)


def make_fills(
    dtype: DType, off_grids: Sequence[complex | str], marker: int | None, *, coded: bool
) -> NDArray[Any]:
    """A value for each state. `off_grids` are in the order of their states.

    An integer type has no NaN. There `marker` stands for it, or else a numeric `off_grid`, or else
    zero, which the caller must see is never used.
    """
    given = {k: _held(x, dtype) for k, x in enumerate(off_grids) if is_numeric(x)}
    missing: Any = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
    if dtype.kind not in "fc":
        missing = next(iter(given.values()), 0) if marker is None else marker
    fills = np.array([missing, missing, *(given.get(k, missing) for k in range(MAX_AXES))], dtype)
    if coded and dtype.kind in "fc":
        codes = [BAD_COLUMN_CODE, 0] + [
            0 if k in given else FORBIDDEN_CODE if off_grid == "error" else OFF_GRID_CODE
            for k, off_grid in enumerate(off_grids)
        ]
        bits = fills.real.view(f"u{fills.real.itemsize}")
        bits[: len(codes)] += np.array(codes, bits.dtype)
    return fills


def _held(number: Any, dtype: DType) -> Any:
    if dtype.kind in "fc":
        too_large = float(np.finfo(dtype).max) < abs(number) < np.inf
        fits = (dtype.kind == "c" or number.imag == 0) and not too_large
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = number.imag == 0 and low <= number.real <= high and number == int(number.real)
    if not fits:
        raise ValueError(f"off_grid is {number!r}, which the output's type, {dtype}, cannot hold")
    return number if dtype.kind == "c" else number.real
