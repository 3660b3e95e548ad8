"""Delaunay triangles and Voronoi cells, each found from a point's nearest neighbours alone.

A triangulation of the whole grid would take most of a job's time and memory. Both work in the
gnomonic plane of the point, where great circles are straight. Neighbours come nearest first.
"""

import math

import numpy as np

from gpubatch.arrays import Array
from gpubatch.grids.geometry.vectors import (
    Vector,
    compiled,
    dot,
    inlined,
    minus,
    mix,
    put,
    row,
    tangents,
    unit,
)

MOST_CORNERS = 32
WIDEST_TRIANGLE = 3  # times the radius of the cell that holds the point; a wider one spans a gap
_AT_A_NODE = 1e-4  # of a cell's radius
_WELL_BEYOND, _WITHIN_A_CONE = 1.5, math.cos(math.radians(35))
_BEYOND_A_CELL = 16  # an empty circle as wide as this many neighbours' is a gap in the grid


@compiled
def triangles_of(
    centres: Array, points: Array, neighbours: Array, radii: Array
) -> tuple[Array, Array, Array]:
    """Each point's three centres and their weights, and whether more neighbours could change them.

    The weights are 0 where it has no triangle.
    """
    cells, weights = np.zeros((len(points), 3), np.int64), np.zeros((len(points), 3))
    is_open, flat = np.zeros(len(points), np.bool_), np.empty((neighbours.shape[1], 4))
    for at in range(len(points)):
        point, count, widest = row(points, at), 0, WIDEST_TRIANGLE * radii[at]
        east, north = tangents(point)
        for cell in neighbours[at]:
            depth = dot(row(centres, cell), point)
            if depth > 0.05:
                x, y = dot(row(centres, cell), east) / depth, dot(row(centres, cell), north) / depth
                flat[count, 0], flat[count, 1], flat[count, 3] = x, y, depth
                flat[count, 2] = (x * x + y * y) / (1 + 1 / depth)  # how far the plane is from it
                count += 1
        if count and math.hypot(flat[0, 0], flat[0, 1]) <= _AT_A_NODE * radii[at]:
            cells[at, 0], weights[at, 0] = neighbours[at, 0], 1
            continue
        seen = (
            math.hypot(flat[count - 1, 0], flat[count - 1, 1]) if count == len(flat) else math.inf
        )
        for k in range(count):
            # Centres on one circle have several triangulations. This picks the same for any point.
            noise = neighbours[at, k] * neighbours[at, k] % 1000003 * 0.6180339887 % 1
            flat[k, 2] += 1e-7 * flat[count - 1, 2] * noise
        corners = _lowest_triangle(flat, count)
        away, radius = _circle(flat, corners) if corners[0] >= 0 else (math.inf, math.inf)
        is_open[at] = away + radius > seen and seen < 2 * widest
        if away + radius <= seen and radius <= widest:
            shares, total = _shares(flat, corners), 0.0
            for k in range(3):
                cells[at, k] = neighbours[at, corners[k]]
                weights[at, k] = shares[k] / flat[corners[k], 3] * (shares[k] > 1e-9)
                total += weights[at, k]
            for k in range(3):
                weights[at, k] /= total
    return cells, weights, is_open


@inlined
def _side(flat: Array, a: int, b: int) -> float:
    return float(flat[a, 0] * flat[b, 1] - flat[b, 0] * flat[a, 1])


@inlined
def _shares(flat: Array, corners: tuple[int, int, int]) -> tuple[float, float, float]:
    """The origin's barycentric coordinates."""
    a, b, c = corners
    u, v, w = _side(flat, b, c), _side(flat, c, a), _side(flat, a, b)
    return u / (u + v + w), v / (u + v + w), w / (u + v + w)


@inlined
def _plane(flat: Array, corners: tuple[int, int, int]) -> tuple[float, float]:
    """The slopes of the plane through three lifted points, which are their circle's centre."""
    a, b, c = corners
    (ux, uy, uz), (vx, vy, vz) = (
        minus(row(flat, b), row(flat, a)),
        minus(row(flat, c), row(flat, a)),
    )
    return (uz * vy - vz * uy) / (ux * vy - vx * uy), (vz * ux - uz * vx) / (ux * vy - vx * uy)


@inlined
def _circle(flat: Array, corners: tuple[int, int, int]) -> tuple[float, float]:
    """How far its centre is from the origin, and its radius."""
    (x, y), a = _plane(flat, corners), corners[0]
    return math.hypot(x, y), math.hypot(x - flat[a, 0], y - flat[a, 1])


@compiled
def _lowest_triangle(flat: Array, count: int) -> tuple[int, int, int]:
    """Of those that hold the origin, by the simplex method; -1 if there is none."""
    left, right, most_left, most_right = -1, -1, 2.0, 2.0
    for k in range(1, count):
        facing = flat[k, 0] * flat[0, 0] + flat[k, 1] * flat[0, 1]
        side = _side(flat, 0, k)
        facing /= abs(facing) + abs(side)
        if side >= 0 and facing < most_left:
            left, most_left = k, facing
        elif side < 0 and facing < most_right:
            right, most_right = k, facing
    if min(left, right) < 0 or not min(_shares(flat, (0, left, right))) > -1e-12:
        return -1, -1, -1
    a, b, c = 0, left, right
    for _ in range(2 * count):
        (x, y), deepest, entering = _plane(flat, (a, b, c)), -1e-11 * flat[count - 1, 2], -1
        for k in range(count):
            dx, dy, dz = minus(row(flat, k), row(flat, a))
            if dz - x * dx - y * dy < deepest:
                deepest, entering = dz - x * dx - y * dy, k
        if entering < 0:
            break
        best = -math.inf
        for option in ((entering, b, c), (a, entering, c), (a, b, entering)):
            least = min(_shares(flat, option))
            if least > best:
                best, (a, b, c) = least, option
    return a, b, c


@compiled
def voronoi_cells(centres: Array, neighbours: Array) -> tuple[Array, Array]:
    """The cell of each first neighbour, and whether more neighbours could change it.

    At the edge of the grid, a cell reaches as far outwards as it does inwards.
    """
    polygons = np.full((len(neighbours), MOST_CORNERS, 3), np.nan)
    is_open, size = np.zeros(len(neighbours), np.bool_), neighbours.shape[1] - 1
    cuts, work = np.empty((size, 3)), np.empty((2, 2 * size + 8, 2))
    for at in range(len(neighbours)):
        centre = row(centres, neighbours[at, 0])
        (east, north), limit, seen, is_flat = tangents(centre), 0.0, 0.0, True
        for k in range(size):
            chord = minus(row(centres, neighbours[at, k + 1]), centre)
            put(cuts, k, (dot(chord, east), dot(chord, north), dot(chord, chord) / 2))
            seen = math.sqrt(2 * cuts[k, 2])
            limit = max(limit, seen) if k < _BEYOND_A_CELL else limit
            # Near a pole, the nearest neighbours may all lie along one parallel.
            if is_flat and abs(_side(cuts, 0, k)) > math.sqrt(cuts[0, 2] * cuts[k, 2]) * 1.4:
                limit, is_flat = max(limit, 2 * seen), False
        now, then, count = work[0], work[1], 4
        for k in range(4):
            now[k, 0], now[k, 1] = (k // 2 * 4 - 2) * limit, ((k + 1) // 2 % 2 * 4 - 2) * limit
        for k in range(size):
            now, then, count = then, now, _cut(now, count, row(cuts, k), then)
        is_open[at] = is_flat or 2 * min(_reach(now, count), limit) > seen
        for k in range(size):
            mirrored = (-cuts[k, 0], -cuts[k, 1], cuts[k, 2])
            if _faces_a_gap(now, count, mirrored, cuts, limit):
                now, then, count = then, now, _cut(now, count, mirrored, then)
                is_open[at] |= size <= _BEYOND_A_CELL  # so few leave a direction empty by chance
        for k in range(min(count, MOST_CORNERS)):
            x, y = now[k * count // min(count, MOST_CORNERS)]
            put(polygons[at], k, unit(mix(1.0, centre, 1.0, mix(x, east, y, north))))
    return polygons, is_open


@inlined
def _reach(corners: Array, count: int) -> float:
    farthest = 0.0
    for k in range(count):
        farthest = max(farthest, corners[k, 0] ** 2 + corners[k, 1] ** 2)
    return math.sqrt(farthest)


@inlined
def _faces_a_gap(corners: Array, count: int, cut: Vector, cuts: Array, limit: float) -> bool:
    """Whether a corner well beyond the cut is past the limit, or has no neighbour its way."""
    for k in range(count):
        x, y = corners[k, 0], corners[k, 1]
        if x * cut[0] + y * cut[1] > _WELL_BEYOND * cut[2]:
            is_empty, least = True, _WITHIN_A_CONE * math.sqrt(2 * (x * x + y * y))
            for other in range(len(cuts)):
                is_empty &= x * cuts[other, 0] + y * cuts[other, 1] < least * math.sqrt(
                    cuts[other, 2]
                )
            if is_empty or x * x + y * y > limit * limit:
                return True
    return False


@compiled
def _cut(corners: Array, count: int, cut: Vector, out: Array) -> int:
    """Keeps the part of a convex polygon where x a + y b is at most c."""
    kept, x0, y0 = 0, corners[count - 1, 0], corners[count - 1, 1]
    before = cut[2] - x0 * cut[0] - y0 * cut[1]
    for k in range(count):
        x1, y1 = corners[k, 0], corners[k, 1]
        after = cut[2] - x1 * cut[0] - y1 * cut[1]
        if (before < -1e-9 * cut[2]) != (after < -1e-9 * cut[2]) and max(
            before, after
        ) > 1e-9 * cut[2]:
            share = before / (before - after)
            out[kept, 0], out[kept, 1] = x0 + share * (x1 - x0), y0 + share * (y1 - y0)
            kept += 1
        if after >= -1e-9 * cut[2]:
            out[kept, 0], out[kept, 1] = x1, y1
            kept += 1
        x0, y0, before = x1, y1, after
    return kept
