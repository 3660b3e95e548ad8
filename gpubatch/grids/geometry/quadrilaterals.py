"""The quadrilaterals between the centres of a curvilinear grid."""

import math

import numpy as np

from gpubatch.arrays import Array
from gpubatch.grids.geometry.vectors import Vector, compiled, dot, inlined, mix, row, tangents, unit

_AT_A_NODE = 1e-4  # of a cell, which allows for coordinates that were rounded to float32
_NEWTON_STEPS = 12


@compiled
def around(corners: Array, j: Array, i: Array) -> Array:
    """The polygons of some cells, from the corners that a grid's cells share."""
    polygons = np.empty((len(j), 4, 3))
    for cell in range(len(j)):
        for k, (down, across) in enumerate(((0, 0), (0, 1), (1, 1), (1, 0))):
            for part in range(3):
                polygons[cell, k, part] = corners[j[cell] + down, i[cell] + across, part]
    return polygons


@compiled
def extrapolate(centres: Array) -> None:
    """Fills each missing centre that continues two others along a row."""
    for j in range(centres.shape[0]):
        line, filled = centres[j], -3
        for i in range(len(line)):
            if math.isnan(line[i, 0]):
                for step in (1, -1):
                    if 0 <= i + 2 * step < len(line) and (step > 0 or filled < i - 2):
                        guess = unit(mix(2.0, row(line, i + step), -1.0, row(line, i + 2 * step)))
                        if not math.isnan(guess[0]):
                            line[i, 0], line[i, 1], line[i, 2] = guess
                            filled = i
                            break


@compiled
def locate(
    centres: Array,
    is_real: Array,
    quads: Array,
    sizes: Array,
    points: Array,
    pairs: tuple[Array, Array],
    found: Array,
) -> None:
    """Puts a point's row and column in `found`, and the size of the quadrilateral that holds it.

    Of several, the smallest is taken: grids with an inland sea set into them overlap themselves.
    """
    width = centres.shape[1] - 1
    for pair in range(len(pairs[0])):
        number, at = pairs[0][pair], pairs[1][pair]
        if sizes[number] >= found[2, at]:
            continue
        j, i, point = quads[number] // width, quads[number] % width, row(points, at)
        plane = tangents(point)
        ax, ay = _flat(centres, j, i, plane)
        bx, by = _flat(centres, j, i + 1, plane)
        cx, cy = _flat(centres, j + 1, i, plane)
        dx, dy = _flat(centres, j + 1, i + 1, plane)
        slack = 2 * _AT_A_NODE * sizes[number]
        if max(min(ax, bx, cx, dx), min(ay, by, cy, dy)) > slack:
            continue
        if min(max(ax, bx, cx, dx), max(ay, by, cy, dy)) < -slack:
            continue
        s, t = _inverse(
            (ax, bx - ax, cx - ax, ax - bx - cx + dx), (ay, by - ay, cy - ay, ay - by - cy + dy)
        )
        if 0 <= s <= 1 and 0 <= t <= 1 and is_real[j + (t > 0.5), i + (s > 0.5)]:
            found[0, at], found[1, at], found[2, at] = j + t, i + s, sizes[number]


@inlined
def _flat(centres: Array, j: int, i: int, plane: tuple[Vector, Vector]) -> tuple[float, float]:
    centre = (centres[j, i, 0], centres[j, i, 1], centres[j, i, 2])
    return dot(centre, plane[0]), dot(centre, plane[1])


@inlined
def _inverse(x: tuple[float, ...], y: tuple[float, ...]) -> tuple[float, float]:
    """Where two bilinear forms, each as the terms in 1, s, t and st, are both zero."""
    s = t = 0.5
    for _ in range(_NEWTON_STEPS):
        xs, xt, ys, yt = x[1] + x[3] * t, x[2] + x[3] * s, y[1] + y[3] * t, y[2] + y[3] * s
        u, v, scale = x[0] + xs * s + x[2] * t, y[0] + ys * s + y[2] * t, 1 / (xs * yt - xt * ys)
        ds, dt = (u * yt - v * xt) * scale, (v * xs - u * ys) * scale
        s, t = s - ds, t - dt
        if abs(ds) + abs(dt) < 1e-5:
            return _snapped(s), _snapped(t)
    return math.nan, math.nan


@inlined
def _snapped(share: float) -> float:
    return 0.0 if abs(share) < _AT_A_NODE else 1.0 if abs(share - 1) < _AT_A_NODE else share
