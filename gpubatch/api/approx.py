"""Interpolation of arrays that have no names."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpubatch.api.arguments import is_lazy
from gpubatch.api.eager import Request, interpolate_now
from gpubatch.errors import suggest
from gpubatch.formulas.methods import Method
from gpubatch.operators.axis_table import Rules

OffGrid: TypeAlias = complex | Literal["clamp", "extrapolate", "error"]
Scale: TypeAlias = Literal["linear", "log"]
Missing: TypeAlias = Literal["propagate", "skip"]

_DEFAULT_RULES = Rules()


def approx1(
    values: ArrayLike,
    pos: ArrayLike,
    *,
    axis: int = -1,
    nodes: ArrayLike | None = None,
    method: Method = "linear",
    off_grid: OffGrid = math.nan,
    period: float | None = None,
    scale: Scale = "linear",
    missing: Missing = "propagate",
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """Interpolate a NumPy, CuPy or Dask array along one axis; every other dimension is a batch.

    Args:
        values: The data, in any memory order.
        pos: Where values are wanted. 1-D positions are shared by the batch. Positions with the
            values' number of dimensions broadcast against the batch.
        axis: The interpolated axis.
        nodes: Where the values sit, strictly rising or falling. By default 0, 1, 2 and so on.
            With the values' number of dimensions, each column has its own.
        method: `nearest`, `lower`, `linear`, `cosine`, `cubic`, `pchip` or `conservative`.
        off_grid: Beyond the first or the last node: a number, `clamp`, `extrapolate` or `error`.
        period: Takes nodes and positions round a circle of this length.
        scale: `log` interpolates in the logarithm of the coordinate.
        missing: `skip` shares a missing value's weight among its valid neighbours.
        out: An array of the result's shape and type to write into.
        threads: The most that a large NumPy array is shared among. By default every core, but
            one if the call is not made on the main thread.

    Returns:
        An array of the same kind as `values`, with the positions' length along `axis`.
    """
    return _approx(
        values, (pos,), (axis,), (nodes,), method, off_grid, period, scale, missing, out, threads
    )


def approx2(
    values: ArrayLike,
    pos0: ArrayLike,
    pos1: ArrayLike,
    *,
    axes: tuple[int, int] = (-2, -1),
    nodes: Sequence[ArrayLike | None] | None = None,
    method: Method = "linear",
    off_grid: OffGrid | Sequence[OffGrid] = math.nan,
    period: float | Sequence[float | None] | None = None,
    scale: Scale | Sequence[Scale] = "linear",
    missing: Missing = "propagate",
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """Interpolate along two axes; every other dimension is a batch.

    `pos0` runs along `axes[0]` and `pos1` along `axes[1]`. They broadcast to one shape: 2-D for a
    grid or warp shared by the batch, 1-D for shared scattered points, or with the values' number
    of dimensions for positions that vary over the batch. For a regrid, pass `y[:, None]` and
    `x[None, :]`. `nodes` has an entry for each axis, and `off_grid`, `period` and `scale` may.
    The rest is as in `approx1`.
    """
    return _approx(
        values, (pos0, pos1), axes, nodes, method, off_grid, period, scale, missing, out, threads
    )


def approx3(
    values: ArrayLike,
    pos0: ArrayLike,
    pos1: ArrayLike,
    pos2: ArrayLike,
    *,
    axes: tuple[int, int, int] = (-3, -2, -1),
    nodes: Sequence[ArrayLike | None] | None = None,
    method: Method = "linear",
    off_grid: OffGrid | Sequence[OffGrid] = math.nan,
    period: float | Sequence[float | None] | None = None,
    scale: Scale | Sequence[Scale] = "linear",
    missing: Missing = "propagate",
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """Interpolate along three axes, as `approx2` does along two."""
    positions = (pos0, pos1, pos2)
    return _approx(
        values, positions, axes, nodes, method, off_grid, period, scale, missing, out, threads
    )


def _approx(
    values: Any,
    positions: Sequence[Any],
    axes: Sequence[int],
    nodes: Any,
    method: str,
    off_grid: Any,
    period: Any,
    scale: Any,
    missing: str,
    out: Any,
    threads: int | None,
) -> Any:
    count = len(positions)
    nodes = (None,) * count if nodes is None else nodes
    if off_grid is math.nan and period is None and scale == "linear":
        rules = (_DEFAULT_RULES,) * count  # small calls would notice the other branch
    else:
        rules = _rules(count, off_grid=off_grid, period=period, scale=scale)
    if len(axes) != count or len(nodes) != count:
        _for_each_axis(count, axes=list(axes), nodes=list(nodes))
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise ValueError(f"threads must be a positive integer, not {threads!r}")
    skips = _is_second("missing", missing, ("propagate", "skip"))
    request = Request(values, positions, tuple(axes), nodes, rules, method, skips)
    if not is_lazy(values):
        return interpolate_now(request, out, threads)
    if out is not None:
        raise TypeError("a Dask result is lazy, so it cannot be written to `out`")
    from gpubatch.api.lazy import interpolate_later

    return interpolate_later(request)


def _rules(count: int, **given: Any) -> tuple[Rules, ...]:
    return tuple(
        Rules(
            _plain(off_grid),
            None if period == "none" else _plain(period),
            _is_second("scale", scale, ("linear", "log")),
        )
        for off_grid, period, scale in zip(*_for_each_axis(count, **given), strict=True)
    )


def _plain(number: Any) -> Any:
    """An array of no dimensions can change, and prints rounded, so it cannot name a route."""
    is_boxed = getattr(number, "ndim", None) == 0 and not np.ma.is_masked(number)
    return number.item() if is_boxed else number


def _for_each_axis(count: int, **given: Any) -> list[Sequence[Any]]:
    lists = {name: x if isinstance(x, list | tuple) else (x,) * count for name, x in given.items()}
    for name, x in lists.items():
        if len(x) != count:
            raise ValueError(f"{name} must have an entry for each of {count} axes, not {len(x)}")
    return list(lists.values())


def _is_second(name: str, word: str, choices: tuple[str, str]) -> bool:
    if word not in choices:
        raise ValueError(f"{name} cannot be {word!r}. {suggest(word, choices)}")
    return word == choices[1]
