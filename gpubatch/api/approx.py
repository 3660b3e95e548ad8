"""Interpolation of arrays that have no names."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpubatch.api.arguments import is_lazy
from gpubatch.api.eager import interpolate_now
from gpubatch.api.request import Request
from gpubatch.backends.registry import backend_of, device_named, open_backend
from gpubatch.errors import refusal, suggest
from gpubatch.formulas.methods import method_named
from gpubatch.operators.axis_table import Rules

type OffGrid = complex | Literal["clamp", "extrapolate", "error"]
type Scale = Literal["linear", "log"]
type Missing = Literal["propagate", "skip"]
type Device = Literal["cpu", "cuda", "opencl"]

_DEFAULT_RULES = Rules()


def approx1(
    values: ArrayLike,
    pos: ArrayLike,
    *,
    axis: int = -1,
    nodes: ArrayLike | None = None,
    method: str = "linear",
    off_grid: OffGrid = math.nan,
    period: float | None = None,
    scale: Scale = "linear",
    missing: Missing = "propagate",
    dtype: DTypeLike | None = None,
    out: Any = None,
    threads: int | None = None,
    device: Device | None = None,
) -> Any:
    """Interpolate a NumPy, CuPy or Dask array along one axis; every other dimension is a batch.

    Parameters
    ----------
    values : array_like
        The data, in any memory order.
    pos : array_like
        Where values are wanted. 1-D positions are shared by the batch. Positions with the values'
        number of dimensions broadcast against the batch.
    axis : int
        The interpolated axis.
    nodes : array_like, optional
        Where the values sit, strictly rising or falling; by default 0, 1, 2 and so on. With the
        values' number of dimensions, each column has its own.
    method : str
        Any that a job file takes, such as "nearest", "linear" or "cubic".
    off_grid : number or {"clamp", "extrapolate", "error"}
        The result beyond the first or the last node.
    period : float, optional
        Takes nodes and positions round a circle of this length.
    scale : {"linear", "log"}
        "log" interpolates in the logarithm of the coordinate.
    missing : {"propagate", "skip"}
        "skip" shares a missing value's weight among its valid neighbours.
    dtype : data-type, optional
        The result's type, if not the computed one. Integers round, and cannot be missing.
    out : array, optional
        An array of the result's shape and type to write into.
    threads : int, optional
        The most that a large NumPy array is shared among. By default every core, but one if the
        call is not made on the main thread.
    device : {"cpu", "cuda", "opencl"}, optional
        Where NumPy data, lazy or not, is computed; the result is NumPy's all the same. By default
        the work is done where the values are.

    Returns
    -------
    array
        Of the same kind as `values`, with the positions' length along `axis`.
    """
    how = method, off_grid, period, scale, missing
    return _approx(values, (pos,), (axis,), (nodes,), *how, dtype, out, threads, device)


def approx2(
    values: ArrayLike,
    pos0: ArrayLike,
    pos1: ArrayLike,
    *,
    axes: tuple[int, int] = (-2, -1),
    nodes: Sequence[ArrayLike | None] | None = None,
    method: str = "linear",
    off_grid: OffGrid | Sequence[OffGrid] = math.nan,
    period: float | Sequence[float | None] | None = None,
    scale: Scale | Sequence[Scale] = "linear",
    missing: Missing = "propagate",
    dtype: DTypeLike | None = None,
    out: Any = None,
    threads: int | None = None,
    device: Device | None = None,
) -> Any:
    """Interpolate along two axes; every other dimension is a batch.

    Parameters
    ----------
    pos0, pos1 : array_like
        Positions along each of `axes`. They broadcast to one shape: 2-D for a grid or warp shared
        by the batch, 1-D for shared scattered points, or with the values' number of dimensions for
        positions that vary over the batch. For a regrid, pass ``y[:, None]`` and ``x[None, :]``.
    axes : tuple of int
    nodes : sequence, optional
        1-D nodes, or None, for each axis.
    off_grid, period, scale
        As in `approx1`: one for all axes, or one for each.
    values, method, missing, dtype, out, threads, device
        As in `approx1`.

    Returns
    -------
    array
        Of the same kind as `values`.
    """
    how = method, off_grid, period, scale, missing
    return _approx(values, (pos0, pos1), axes, nodes, *how, dtype, out, threads, device)


def approx3(
    values: ArrayLike,
    pos0: ArrayLike,
    pos1: ArrayLike,
    pos2: ArrayLike,
    *,
    axes: tuple[int, int, int] = (-3, -2, -1),
    nodes: Sequence[ArrayLike | None] | None = None,
    method: str = "linear",
    off_grid: OffGrid | Sequence[OffGrid] = math.nan,
    period: float | Sequence[float | None] | None = None,
    scale: Scale | Sequence[Scale] = "linear",
    missing: Missing = "propagate",
    dtype: DTypeLike | None = None,
    out: Any = None,
    threads: int | None = None,
    device: Device | None = None,
) -> Any:
    """Interpolate along three axes; every other dimension is a batch.

    Parameters
    ----------
    pos0, pos1, pos2 : array_like
        Positions along each of `axes`, which broadcast as those of `approx2` do.
    values, axes, nodes, method, off_grid, period, scale, missing, dtype, out, threads, device
        As in `approx2`.

    Returns
    -------
    array
        Of the same kind as `values`.
    """
    how = method, off_grid, period, scale, missing
    return _approx(values, (pos0, pos1, pos2), axes, nodes, *how, dtype, out, threads, device)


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
    dtype: Any,
    out: Any,
    threads: int | None,
    device: str | None,
) -> Any:
    count = len(positions)
    nodes = (None,) * count if nodes is None else nodes
    try:
        if off_grid is math.nan and period is None and scale == "linear":
            rules = (_DEFAULT_RULES,) * count  # small calls would notice the other branch
        else:
            rules = _rules(count, off_grid=off_grid, period=period, scale=scale)
        if len(axes) != count or len(nodes) != count:
            _for_each_axis(count, axes=list(axes), nodes=list(nodes))
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise ValueError(f"threads must be a positive integer, not {threads!r}")
        skips = skips_missing(missing)
        device = device if device is None else device_named(device)
        how = rules, method_named(method), skips, device
        request = Request(values, positions, tuple(axes), nodes, *how)
        if dtype is None:
            return _interpolate(request, out, threads)
        from gpubatch.api.result_type import delivered, encoding_for

        result = _interpolate(request, None, threads)
        encoding = encoding_for(result.dtype, values, dtype, how[1], [x.off_grid for x in rules])
        return delivered(result, encoding, out)
    except (ValueError, TypeError) as error:
        raise refusal(error).with_traceback(error.__traceback__) from None


def _interpolate(request: Request, out: Any, threads: int | None) -> Any:
    values = request.values
    if type(values) is np.ndarray:
        return interpolate_now(open_backend("cpu"), request, out, threads)
    if not is_lazy(values):
        with (backend := backend_of(values)).holding(values):
            return interpolate_now(backend, request, out, threads)
    if out is not None:
        raise TypeError("a Dask result is lazy, so it cannot be written to `out`")
    from gpubatch.api.lazy import interpolate_in_chunks

    return interpolate_in_chunks(request)


def skips_missing(missing: str) -> bool:
    return _is_second("missing", missing, ("propagate", "skip"))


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
    """An array of no dimensions can change, and prints rounded, so it cannot name an operator."""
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
