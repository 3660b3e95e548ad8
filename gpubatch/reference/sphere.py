"""Regridding, one target cell at a time, by other means than a job's: Shapely, Qhull and LAPACK.

Points are unit vectors. Where rounding could decide, a function gives every right answer.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpubatch.arrays import Array

SLIVER = 1e-4  # of an area, that the straight pieces of an outline may get wrong
_PIECE = 0.002  # radians
_MOST_PIECES = 64
_MOST_ON_A_CIRCLE = 12


def overlaps(target: Array, sources: list[Array]) -> tuple[Array, Array, float]:
    """The area that each outline shares with the target, each one's own, and the target's."""
    middle = target.sum(axis=0)
    ours, *theirs = (_shape(x, middle) for x in (target, *sources))
    shared = [ours.intersection(x).area for x in theirs]
    return np.array(shared), np.array([x.area for x in theirs]), float(ours.area)


def touches(target: Array, source: Array) -> bool:
    """Whether they are near enough to share a sliver."""
    ours, theirs = (_shape(x, target.sum(axis=0)) for x in (target, source))
    return bool(ours.distance(theirs) <= SLIVER * math.sqrt(ours.area))


def distances_to(point: Array, outlines: list[Array]) -> Array:
    """From a point to each outline's edge; below 0 if it is inside."""
    from shapely import Point

    origin, shapes = Point(0, 0), [_shape(x, point) for x in outlines]
    return np.array([x.boundary.distance(origin) * (1 - 2 * x.contains(origin)) for x in shapes])


def along_great_circles(corners: Array) -> Array:
    corners = corners[~np.isnan(corners[:, 0])]
    edges = np.roll(corners, -1, axis=0) - corners
    count = min(_MOST_PIECES, math.ceil(np.linalg.norm(edges, axis=1).max() / _PIECE + 1e-9))
    points = corners[:, None] + edges[:, None] * (np.arange(count) / count)[:, None]
    return np.asarray(points / np.linalg.norm(points, axis=-1, keepdims=True)).reshape(-1, 3)


def between_lines(south: float, north: float, west: float, east: float) -> Array:
    """The outline of a cell between parallels and meridians, which are in degrees."""
    rising = np.arange(_MOST_PIECES) / _MOST_PIECES
    u = np.concatenate([rising, np.ones_like(rising), 1 - rising, np.zeros_like(rising)])
    x, y = np.radians([west + (east - west) * u, south + (north - south) * np.roll(u, len(rising))])
    return np.stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)], 1)


def within_quadrilaterals(point: Array, corners: Array) -> tuple[Array, Array]:
    """For each, how far down and across the point is, by Newton's method. NaN where that fails."""
    a, b, d, c = np.moveaxis(corners - point, 1, 0)
    unknowns = np.tile([0.5, 0.5, 0], (len(corners), 1))
    for _ in range(20):
        t, s, depth = unknowns.T[..., None]
        across, down = (1 - t) * (b - a) + t * (d - c), (1 - s) * (c - a) + s * (d - b)
        miss = a + t * (c - a) + s * across - depth * point
        slopes = np.stack([down, across, np.broadcast_to(-point, a.shape)], -1)
        unknowns = (unknowns - (np.linalg.pinv(slopes) @ miss[..., None])[..., 0]).clip(-2, 3)
    is_found = np.linalg.norm(miss, axis=1) <= 1e-6 * np.linalg.norm(d - a, axis=1)
    return np.where(is_found, unknowns[:, 0], np.nan), unknowns[:, 1]


def triangles(point: Array, centres: Array) -> tuple[list[tuple[list[int], Array]], float]:
    """The Delaunay triangles that hold a point, with their weights, and their circle's radius."""
    from scipy.spatial import Delaunay, QhullError

    x, y, z = _in_frame(centres, point)
    flat = 2 * np.stack([x, y], 1) / (1 + z)[:, None]  # stereographic, which keeps circles
    try:
        mesh = Delaunay(flat / abs(flat).max(), qhull_options="Qbb Qc Qz Q12 Qt")
    except QhullError:
        return [], math.inf
    for corners in mesh.simplices[np.argsort(np.linalg.norm(flat[mesh.simplices].mean(1), axis=1))]:
        if _weights(point, centres[corners]) is not None:
            own = flat[corners]
            middle = np.linalg.solve(2 * (own[1:] - own[0]), (own[1:] ** 2 - own[0] ** 2).sum(1))
            radius = float(np.linalg.norm(own[0] - middle))
            on_it = np.flatnonzero(np.linalg.norm(flat - middle, axis=1) <= radius * 1.0001)
            return list(_each_of(point, centres, on_it.tolist())), radius
    return [], math.inf


def _each_of(
    point: Array, centres: Array, on_circle: list[int]
) -> Iterator[tuple[list[int], Array]]:
    if len(on_circle) > _MOST_ON_A_CIRCLE:  # any triangle's value lies between theirs
        yield from (([k], np.ones(1)) for k in on_circle)
        return
    for corners in map(list, itertools.combinations(on_circle, 3)):
        if (weights := _weights(point, centres[corners])) is not None:
            yield corners, weights


def _weights(point: Array, corners: Array) -> Array | None:
    x, y, z = _in_frame(corners, point)
    weights = np.cross(x, y)
    weights = weights / weights.sum() if weights.sum() else weights - 1
    return weights.clip(0) if weights.min() > -1e-9 and z.min() > 0 else None


def combined(values: Array, weights: Array, method: str, least: float | None) -> list[Any]:
    """A mean, a sum or a mode. With a `least` valid share, missing values are skipped."""
    is_valid, nothing = ~np.isnan(values), [math.nan]
    share = weights[is_valid].sum() / weights.sum()
    if not is_valid.all() and (least is None or not is_valid.any() or share < least - SLIVER):
        return nothing
    values, weights = values[is_valid], weights[is_valid]
    found = [
        weights
        @ values
        / (weights.sum() if method == "mean" or (method == "given" and least is not None) else 1)
    ]
    if method == "mode":
        totals = {x: weights[values == x].sum() for x in np.unique(values)}
        found = [
            x for x, total in totals.items() if total >= max(totals.values()) * (1 - 10 * SLIVER)
        ]
    return found + nothing * bool(not is_valid.all() and share < (least or 0) + SLIVER)


def _in_frame(points: Array, up: Array) -> Array:
    axes = np.linalg.svd(up[None])[2]
    return np.asarray(np.stack([axes[1], axes[2], up / np.linalg.norm(up)]) @ points.T)


def _shape(outline: Array, middle: Array) -> Any:
    """On Lambert's equal-area map about a point."""
    from shapely import Polygon, make_valid

    x, y, z = _in_frame(outline, middle)
    return make_valid(Polygon(np.stack([x, y], 1) * np.sqrt(2 / (1 + z))[:, None]))
