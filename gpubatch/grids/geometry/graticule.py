"""Polygons against meridians and parallels. Angles are in radians.

On the plane of longitude and the sine of latitude, area is true and a graticule's cells are
rectangles. So a polygon's outline is cut where it crosses them, and Green's theorem does the rest.
"""

import math

import numpy as np

from gpubatch.arrays import Array
from gpubatch.grids.geometry.polygons import ONLY_ROUNDING
from gpubatch.grids.geometry.vectors import (
    Vector,
    compiled,
    corners_of,
    dot,
    inlined,
    minus,
    mix,
    put,
    row,
    unit,
)

_TURN = 2 * math.pi


@compiled
def boxes_of(polygons: Array) -> Array:
    """The west, south, east and north of each, with east past west. NaN where there is none."""
    boxes = np.full((len(polygons), 4), np.nan)
    corners, outline = np.empty((polygons.shape[1], 3)), np.empty((2 * polygons.shape[1], 3))
    for cell in range(len(polygons)):
        count = _with_extremes(corners, corners_of(polygons, cell, corners), outline)
        if not count:
            continue
        start = west = east = longitude = _longitude(row(outline, 0), 0.0)
        south, north = 2.0, -2.0
        for k in range(1, count + 1):
            x, y, z = row(outline, k % count)
            longitude = _longitude((x, y, z), longitude)
            latitude = math.atan2(z, math.hypot(x, y))
            west, east = min(west, longitude), max(east, longitude)
            south, north = min(south, latitude), max(north, latitude)
        if abs(longitude - start) > math.pi:
            south, north = (south, _TURN / 4) if south + north > 0 else (-_TURN / 4, north)
        boxes[cell, 0], boxes[cell, 1], boxes[cell, 2], boxes[cell, 3] = west, south, east, north
    return boxes


def points_in_caps(middles: Array, radii: Array, longitudes: Array, sines: Array) -> Array:
    """Pairs of a cap and a point in its box. The lines rise, the first by less than a turn."""
    room = 4 * len(radii)
    while True:
        pairs = np.empty((2, room), np.int64)
        if (found := _pair_up(middles, radii, longitudes, sines, pairs)) <= room:
            return pairs[:, :found]
        room = found


@compiled
def _pair_up(middles: Array, radii: Array, longitudes: Array, sines: Array, pairs: Array) -> int:
    """It counts those too that do not fit. An array that could grow would slow every step."""
    found, width = 0, len(longitudes)
    for cap in range(len(radii)):
        if not radii[cap] > 0:
            continue
        x, y, z = row(middles, cap)
        across, reach = math.sqrt(x * x + y * y), radii[cap] * (1.001 + radii[cap] ** 2)
        rise = reach * (across + reach / 2) + 1e-15  # no less than the change in the sine
        low = high = _count_below(sines, z - rise)
        while high < len(sines) and sines[high] <= z + rise:
            high += 1
        if low == high:
            continue
        ratio = reach / across
        half = ratio * (1 + ratio * ratio) if ratio < 0.9 else math.pi  # no less than its arcsine
        west = math.atan2(y, x) - half
        west -= _TURN * np.floor((west - longitudes[0]) / _TURN)
        first = _count_below(longitudes, west)
        for column in range(first, first + width):
            wrapped = column - width * (column >= width)
            if longitudes[wrapped] + _TURN * (column >= width) > west + 2 * half:
                break
            for line in range(low, high):
                if found < pairs.shape[1]:
                    pairs[0, found], pairs[1, found] = cap, line * width + wrapped
                found += 1
    return found


@compiled
def overlaps_with(
    polygons: Array, meridians: Array, parallels: Array, columns: Array, rows: Array
) -> tuple[Array, Array, Array, Array]:
    """Each overlap's polygon, cell and area; and each polygon's whole area.

    The lines rise, right round and from pole to pole. A cell's number is the sum of the entries of
    `columns` and `rows` for the spaces between them, and there is no cell where one is negative.
    """
    sines, width = np.sin(parallels), len(meridians) - 1
    planes = np.stack((-np.sin(meridians), np.cos(meridians), 0 * meridians), 1)
    corners, outline = np.empty((polygons.shape[1], 3)), np.empty((2 * polygons.shape[1], 3))
    pieces, sums = np.empty((2 * len(outline) + 16, 4)), np.empty((64, 2))
    pairs, areas = np.empty((4 * len(polygons), 2), np.int64), np.empty((4 * len(polygons), 1))
    wholes, found = np.zeros(len(polygons)), 0
    for cell in range(len(polygons)):
        count = _with_extremes(corners, corners_of(polygons, cell, corners), outline)
        if not count:
            continue
        cut = _cut(outline, count, meridians, planes, sines, pieces)
        while cut < 0:
            pieces = _grown(pieces, 0)
            cut = _cut(outline, count, meridians, planes, sines, pieces)
        low, high, first, last, turned = len(sines), 0, 2**62, -(2**62), 0.0
        for k in range(cut):
            low, high = min(low, int(pieces[k, 0])), max(high, int(pieces[k, 0]))
            first, last = min(first, int(pieces[k, 1])), max(last, int(pieces[k, 1]))
            turned += pieces[k, 2]
        winding, is_north = np.rint(turned / _TURN), False
        if winding:
            is_north = outline[:count, 2].sum() > 0
            low, high = (low, len(sines) - 2) if is_north else (0, high)
        span = min(last - first + 1, width)
        size = (high - low + 1) * span
        if len(sums) < size:
            sums = np.empty((2 * size, 2))
        for k in range(size):
            sums[k, 0] = sums[k, 1] = 0
        for k in range(cut):
            column = int(pieces[k, 1]) - first
            at = (int(pieces[k, 0]) - low) * span + (column if column < span else column % span)
            sums[at, 0] += pieces[k, 2]
            sums[at, 1] += pieces[k, 3]

        whole, start = 0.0, first if 0 <= first < width else first % width
        for k in range(span):
            column = start + k - width * (start + k >= width)
            above = -winding * (meridians[column + 1] - meridians[column]) * is_north
            for line in range(high, low - 1, -1):
                at = (line - low) * span + k
                sums[at, 1] += above * (sines[line + 1] - sines[line])
                above += sums[at, 0]
                whole += sums[at, 1]
        wholes[cell] = abs(whole)
        if found + size > len(pairs):
            pairs, areas = _grown(pairs, size), _grown(areas, size)
        for line in range(low, high + 1):
            for k in range(span):
                column = start + k - width * (start + k >= width)
                area = sums[(line - low) * span + k, 1] * math.copysign(1, whole)
                own = (meridians[column + 1] - meridians[column]) * (sines[line + 1] - sines[line])
                is_cell = rows[line] >= 0 and columns[column] >= 0
                if is_cell and area > ONLY_ROUNDING * min(abs(whole), own) > 1e-28:
                    pairs[found, 0], pairs[found, 1] = cell, rows[line] + columns[column]
                    areas[found, 0] = area
                    found += 1
    return pairs[:found, 0], pairs[:found, 1], areas[:found, 0], wholes


@compiled
def _cut(
    outline: Array, count: int, meridians: Array, planes: Array, sines: Array, pieces: Array
) -> int:
    """Cuts an outline at every line, and counts the pieces; or gives -1 if they do not fit.

    Each has a row, a column that counts on past a turn, its change of longitude, and the area
    between it and the foot of its row.
    """
    width, top, found, a = len(meridians) - 1, len(sines) - 2, 0, row(outline, 0)
    start = _longitude(a, meridians[0] + math.pi)
    line = min(max(_count_below(sines, a[2]) - 1, 0), top)
    column, turns = min(max(_count_below(meridians, start) - 1, 0), width - 1), 0
    longitude, height = start, _half_tangent(a)
    for k in range(1, count + 1):
        origin, b = a, row(outline, k if k < count else 0)
        end = _longitude(b, longitude)
        while True:
            rise = int(line < top and b[2] > sines[line + 1]) - int(line > 0 and b[2] < sines[line])
            c, reached = b, end
            if rise:
                c = _on_parallel(origin, b, sines[line + (rise > 0)], rise)
                reached = _longitude(c, (longitude + end) / 2)
                reached = min(max(reached, min(longitude, end)), max(longitude, end))
            while True:
                west, east = (
                    meridians[column] + turns * _TURN,
                    meridians[column + 1] + turns * _TURN,
                )
                step, d, after = int(reached > east) - int(reached < west), c, reached
                if step:
                    after, plane = east if step > 0 else west, row(planes, column + (step > 0))
                    near, far = abs(dot(plane, a)), abs(dot(plane, c))
                    d = unit(mix(far, a, near, c)) if near + far > 1e-15 else a
                if found == len(pieces):
                    return -1
                change, following = after - longitude, _half_tangent(d)
                pieces[found, 0], pieces[found, 1] = line, column + turns * width
                pieces[found, 2] = change
                pieces[found, 3] = _area_under(change, height, following) - sines[line] * change
                found, longitude, height = found + 1, after, following
                if not step:
                    break
                column += step
                if not 0 <= column < width:
                    column, turns = column - step * width, turns + step
            a, line = c, line + rise
            if not rise:
                break
    return found


@inlined
def _count_below(lines: Array, x: float) -> int:
    """Code that uses `np.searchsorted` imports SciPy's linear algebra when it is loaded."""
    count, left = 0, len(lines)
    while left > 1:
        half = left >> 1
        count, left = count + half * (lines[count + half - 1] < x), left - half
    return count + int(left > 0 and lines[count] < x)


@inlined
def _with_extremes(corners: Array, count: int, out: Array) -> int:
    """Adds a corner wherever an edge turns from north to south, or back."""
    found = 0
    for k in range(count):
        a, b = row(corners, k), row(corners, k + 1 if k + 1 < count else 0)
        edge = minus(b, a)
        put(out, found, a)
        found += 1
        along = mix(1.0, edge, -dot(a, edge), a)
        if along[2] * (edge[2] - dot(b, edge) * b[2]) < 0:
            along, sign = unit(along), math.copysign(1, along[2])
            put(out, found, unit(mix(sign * a[2], a, sign * along[2], along)))
            found += 1
    return found


@inlined
def _on_parallel(a: Vector, b: Vector, sine: float, rise: int) -> Vector:
    """Where an arc that only rises or falls crosses it, by the tangent of half the angle gone."""
    edge = minus(b, a)
    along = unit(mix(1.0, edge, -dot(a, edge), a))
    slope = along[2] + rise * math.sqrt(max(0.0, along[2] ** 2 + (a[2] - sine) * (a[2] + sine)))
    half = (sine - a[2]) / slope if slope * rise > 0 else 0.0
    return unit(mix(1 - half * half, a, 2 * half, along))


@inlined
def _longitude(a: Vector, near: float) -> float:
    longitude = math.atan2(a[1], a[0])
    return float(longitude + _TURN * np.rint((near - longitude) / _TURN))


@inlined
def _half_tangent(a: Vector) -> float:
    """Of the latitude."""
    return a[2] / (1 + math.sqrt(a[0] * a[0] + a[1] * a[1]))


@inlined
def _area_under(change: float, first: float, second: float) -> float:
    """Between the equator and an arc, from its change of longitude and its ends' half tangents."""
    mean, h = (first + second) / (1 + first * second), change / 2
    if abs(h) > 0.01:
        return 2 * math.atan(math.tan(h) * mean)
    t = mean * h * (1 + h * h * (1 / 3 + h * h * (2 / 15 + h * h * (17 / 315))))
    return 2 * t * (1 - t * t * (1 / 3 - t * t * (1 / 5 - t * t / 7)))


@compiled
def _grown(rows: Array, more: int) -> Array:
    larger = np.empty((2 * len(rows) + more, rows.shape[1]), rows.dtype)
    for k in range(len(rows)):
        for j in range(rows.shape[1]):
            larger[k, j] = rows[k, j]
    return larger
