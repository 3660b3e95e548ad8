"""What is written where a position has no stencil.

A NaN can say why it is there, in the payload of its real part. That carries the reason from any
device to the host at no cost to the kernel; `count_causes` counts the payloads and removes them.
"""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType, Region
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.regions import shape_of
from gpubatch.backends.cpu.inspection import count_nans
from gpubatch.errors import suggest
from gpubatch.formulas.dialect import MAX_AXES
from gpubatch.operators.axis_table import EDGE_RULES
from gpubatch.operators.contract import Missing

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


def make_fills(encoding: Encoding, off_grids: Sequence[complex | str]) -> tuple[Array, Array]:
    """A value for each state, plain and coded. `off_grids` are in the order of their states.

    An integer type has no NaN. There its marker stands for it, or else a numeric `off_grid`, or
    else zero, which the caller must see is never used.
    """
    dtype = encoding.stored
    given = {k: _held(x, dtype) for k, x in enumerate(off_grids) if is_numeric(x)}
    missing: Any = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
    if dtype.kind not in "fc":
        missing = (*encoding.missing, *given.values(), 0)[0]
    plain = np.array([missing, missing, *(given.get(k, missing) for k in range(MAX_AXES))], dtype)
    if dtype.kind not in "fc":
        return plain, plain
    codes = [BAD_COLUMN_CODE, 0] + [
        0 if k in given else FORBIDDEN_CODE if off_grid == "error" else OFF_GRID_CODE
        for k, off_grid in enumerate(off_grids)
    ]
    bits = (coded := plain.copy()).real.view(f"u{plain.real.itemsize}")
    bits[: len(codes)] += np.array(codes, bits.dtype)
    return plain, coded


def count_causes(out: Array) -> tuple[Missing, int]:
    """The NaNs of a coded output, which become plain; and apart, those that `error` forbids."""
    total, off_grid, bad_column, forbidden = count_nans(out)
    return Missing(off_grid, total - off_grid - bad_column - forbidden, bad_column), forbidden


def count_missing(out: Array, encoding: Encoding) -> int:
    if out.dtype.kind in "fc":
        return count_nans(out)[0]
    return sum(int(np.count_nonzero(out == marker)) for marker in set(encoding.missing))


def causes_in(probed: Array, piece: Region) -> Missing:
    """Those that positions and nodes alone decide, in a piece over which a probe broadcasts."""
    parts = (x if size > 1 else slice(1) for x, size in zip(piece, probed.shape, strict=True))
    found, _ = count_causes(part := probed[*parts, ...].copy())
    times = math.prod(shape_of(piece)) // max(1, part.size)
    return Missing(off_grid=times * found.off_grid, bad_column=times * found.bad_column)


def first_forbidden(probed: Array) -> Any:
    """The subscripts of the first output that an `error` rule forbids, or None."""
    bits = f"u{probed.itemsize}"
    found = probed.view(bits) == probed.dtype.type(np.nan).view(bits) + FORBIDDEN_CODE
    return np.unravel_index(found.argmax(), found.shape) if found.any() else None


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
