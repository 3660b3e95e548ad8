"""The cells round an axis's nodes and positions."""

from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType
from gpubatch.arrays.geometry import Arrangement
from gpubatch.formulas.dialect import on_host
from gpubatch.formulas.intervals import build_midpoints
from gpubatch.formulas.spec import Method
from gpubatch.operators.periods import unroll


class Cells(NamedTuple):
    """Bounds have a row of two for each cell, in either order. None stands for midpoints."""

    centres: Array  # all the axis's positions; a kernel takes their numbers in their place
    source: Array | None = None
    target: Array | None = None
    pole: float = 0  # of an axis of latitudes, in its units
    instants: bool = False  # the nodes have no width, and each counts whole in the cell it is in

    @property
    def dtypes(self) -> list[DType]:
        return [x.dtype for x in (self.centres, self.source, self.target) if x is not None]

    def counted_from(self, origin: Array) -> "Cells":
        """The same cells of integers, with `origin` as their zero."""
        source, target = (
            None if x is None else x.astype(np.int64) - origin for x in (self.source, self.target)
        )
        centres = self.centres.astype(np.int64) - origin
        return self._replace(centres=centres, source=source, target=target)


def check_grid(method: Method, layout: Arrangement) -> None:
    """Raise unless positions run along a new dimension each."""
    geometry, shapes, _ = layout
    along = [[dim for dim, size in enumerate(shape) if size != 1] for shape in shapes]
    dims = [dim for each in along for dim in each]
    in_batch = any(geometry.sources[dim] is not None for dim in dims)
    if in_batch or len(set(dims)) < len(dims) or max(map(len, along)) > 1:
        raise ValueError(
            f"{method} needs a grid: for each axis one list of positions, along a dimension of "
            "its own and shared by the batch. For warps, scattered points and positions that vary "
            "over the batch, use linear."
        )


def bounds_of(
    centres: Array, given: Array | None, period: float | None, pole: float, rounding: float
) -> Array:
    """Each cell's low and high bound. On a circle, they lie in the same turn as its centre."""
    centres = centres.astype(np.float64)
    if given is not None:
        bounds = _stated(centres, given.astype(np.float64), period, rounding)
    elif period is None or len(centres) < 2:
        bounds = _midpoints(centres)
    else:
        line = unroll(centres, period, 1, rounding)
        nodes = line.sign * line.rising
        own = np.arange(line.cycle) + line.is_closed  # a closed line has neighbours at both ends
        own = own[np.argsort((own + line.shift) % line.cycle)][np.arange(len(centres)) % line.cycle]
        bounds = _midpoints(nodes)[own] + whole_turns(centres - nodes[own], period)[:, None]
    bounds.sort(axis=1)
    return bounds.clip(-pole, pole) if pole else bounds


def whole_turns(distance: Array, period: float) -> Array:
    return np.asarray(period * np.rint(distance / period))


def _midpoints(centres: Array) -> Array:
    if len(centres) == 0:
        return np.empty((0, 2))
    if len(centres) == 1:
        raise ValueError("a lone cell has no width; give it as a variable that has CF bounds")
    at = np.arange(len(centres))
    before, after = centres[np.maximum(at - 1, 0)], centres[np.minimum(at + 1, at[-1])]
    return np.stack(build_midpoints(on_host)(before, centres, after, (at == 0, at == at[-1])), 1)


def _stated(centres: Array, bounds: Array, period: float | None, rounding: float) -> Array:
    if not np.isfinite(bounds).all():
        raise ValueError("some bounds are missing or infinite")
    if period is not None:
        # Bounds such as 359.5 and 0.5 have gone round the seam, and do not hold their centre.
        offsets = bounds - centres[:, None]
        astray = (offsets.min(axis=1) > rounding) | (offsets.max(axis=1) < -rounding)
        # With its centre on a bound, such a cell shows only by overlapping the others.
        widths = np.ptp(bounds, axis=1)
        if len(bounds) > 1 and widths[~astray].sum() > 1.25 * period:
            astray |= (widths > period / 2) & (abs(offsets).min(axis=1) <= rounding)
        bounds = bounds - astray[:, None] * whole_turns(offsets, period)
        if (np.ptp(bounds, axis=1) > period + rounding).any():
            raise ValueError(f"some cells are wider than the period, {period:g}")
    if len(bounds) and (bounds[:, 0] == bounds[:, 1]).all():
        raise ValueError("the bounds give no cell a width; remove them, or use linear")
    outside = np.maximum(bounds.min(axis=1) - centres, centres - bounds.max(axis=1))
    if (far := np.flatnonzero(outside > np.ptp(bounds, axis=1) + rounding)).size:
        raise ValueError(
            f"number {far[0]} lies far outside its own bounds. If the coordinate was changed, "
            "change its bounds too, or remove them"
        )
    return bounds
