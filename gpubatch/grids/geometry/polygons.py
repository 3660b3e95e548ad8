"""Polygons whose edges are great circles: what bounds them, holds them and overlaps them."""

import math

import numpy as np

from gpubatch.arrays import Array
from gpubatch.grids.geometry.vectors import (
    Vector,
    compiled,
    corners_of,
    cross,
    dot,
    inlined,
    minus,
    mix,
    put,
    row,
    tangents,
    unit,
)

ONLY_ROUNDING = 1e-8  # of the smaller cell: an overlap that would only spread missing values
_ON_AN_EDGE = 1e-5  # of its length


@compiled
def caps_of(polygons: Array) -> tuple[Array, Array]:
    """The middle of each, and the chord to its farthest corner. NaN where there is no polygon."""
    middles, radii = np.full((len(polygons), 3), np.nan), np.full(len(polygons), np.nan)
    corners = np.empty((polygons.shape[1], 3))
    for cell in range(len(polygons)):
        count, middle, farthest = corners_of(polygons, cell, corners), (0.0, 0.0, 0.0), 0.0
        if count:
            for k in range(count):
                middle = mix(1.0, middle, 1.0, row(corners, k))
            middle = unit(middle)
            for k in range(count):
                chord = minus(row(corners, k), middle)
                farthest = max(farthest, dot(chord, chord))
            put(middles, cell, middle)
            radii[cell] = math.sqrt(farthest)
    return middles, radii


@compiled
def hold(polygons: Array, points: Array) -> Array:
    """Whether each polygon holds the point of the same number, if only on an edge."""
    held, corners = np.zeros(len(points), np.bool_), np.empty((polygons.shape[1], 3))
    for cell in range(len(points)):
        count, point = corners_of(polygons, cell, corners), row(points, cell)
        if not count or dot(point, row(corners, 0)) <= 0:
            continue
        (east, north), is_inside, is_on = tangents(point), False, False
        x0, y0 = dot(row(corners, count - 1), east), dot(row(corners, count - 1), north)
        for k in range(count):
            x1, y1 = dot(row(corners, k), east), dot(row(corners, k), north)
            side, slack = x0 * y1 - x1 * y0, _ON_AN_EDGE * ((x1 - x0) ** 2 + (y1 - y0) ** 2)
            is_on |= abs(side) < slack and x0 * x1 + y0 * y1 < slack
            is_inside ^= (y0 > 0) != (y1 > 0) and (side > 0) == (y1 > y0)
            x0, y0 = x1, y1
        held[cell] = is_inside or is_on
    return held


@compiled
def overlaps_of(
    sources: Array, targets: Array, source_of: Array, target_of: Array
) -> tuple[Array, Array]:
    """For each pair, the area that its polygons share, and the source's whole area."""
    shared, wholes = np.zeros(len(source_of)), np.zeros(len(source_of))
    source, target = np.empty((sources.shape[1], 3)), np.empty((targets.shape[1], 3))
    fan, work = np.empty((3, 3)), np.empty((2, 4 * (len(source) + len(target)), 3))
    for pair in range(len(source_of)):
        sides = corners_of(sources, source_of[pair], source)
        count = corners_of(targets, target_of[pair], target)
        whole, area = _area(source, sides), 0.0
        if _is_convex(source, sides, whole):
            area = _clipped_area(target, count, source, sides, whole, work)
        else:
            # The triangles of a fan that turn backwards take away what the others add.
            put(fan, 0, row(source, 0))
            for k in range(2, sides):
                put(fan, 1, row(source, k - 1))
                put(fan, 2, row(source, k))
                turn = _area(fan, 3)
                if turn:
                    part = _clipped_area(target, count, fan, 3, turn, work)
                    area += part if turn * whole > 0 else -part
        if area > ONLY_ROUNDING * min(abs(whole), abs(_area(target, count))) > 0:
            shared[pair], wholes[pair] = area, abs(whole)
    return shared, wholes


@inlined
def _area(corners: Array, count: int) -> float:
    """Positive if they run anticlockwise."""
    total, a = 0.0, row(corners, 0)
    for k in range(2, count):
        b, c = row(corners, k - 1), row(corners, k)
        volume = dot(a, cross(minus(b, a), minus(c, a)))
        total += 2 * math.atan2(volume, 1 + dot(a, b) + dot(b, c) + dot(c, a))
    return total


@inlined
def _normal(corners: Array, count: int, k: int, turn: float) -> Vector:
    """Of an edge's plane, pointing inwards."""
    edge = minus(row(corners, (k + 1) % count), row(corners, k))
    return cross(row(corners, k), edge) if turn > 0 else cross(edge, row(corners, k))


@inlined
def _is_convex(corners: Array, count: int, turn: float) -> bool:
    for k in range(count):
        normal = _normal(corners, count, k, turn)
        for other in range(count):
            if dot(normal, minus(row(corners, other), row(corners, k))) < -1e-10 * abs(turn):
                return False
    return True


@compiled
def _clipped_area(
    subject: Array, count: int, convex: Array, sides: int, turn: float, work: Array
) -> float:
    """By Sutherland and Hodgman's method, with planes through the centre in place of lines."""
    now, then = work[0], work[1]
    for k in range(count):
        put(now, k, row(subject, k))
    for side in range(sides):
        normal, origin, kept = _normal(convex, sides, side, turn), row(convex, side), 0
        a = row(now, count - 1)
        before = dot(normal, minus(a, origin))
        for k in range(min(count, len(then) // 2)):
            b = row(now, k)
            after = dot(normal, minus(b, origin))
            if (before < 0) != (after < 0):
                put(then, kept, unit(mix(1.0, a, before / (before - after), minus(b, a))))
                kept += 1
            if after >= 0:
                put(then, kept, b)
                kept += 1
            a, before = b, after
        now, then, count = then, now, kept
        if count < 3:
            return 0.0
    return abs(_area(now, count))
