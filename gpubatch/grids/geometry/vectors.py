"""Points on the unit sphere: as arrays whose last dimension is 3, and as tuples when compiled."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.cpu.loops.compiler import compile_function
from gpubatch.formulas.angles import build_quarter_sine

type Vector = tuple[float, float, float]

EARTH_RADIUS = 6_371_000.0  # metres


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    return cast(Function, compile_function(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    options["_nrt"] = False  # or it would count references to each array that it is given
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def to_vectors(longitudes: Array, latitudes: Array) -> Array:
    """From degrees. Whatever is not on the Earth becomes NaN."""
    east, north = np.broadcast_arrays(longitudes, latitudes)
    out = np.empty((*east.shape, 3))
    east, north = (np.array(x, float, order="C").ravel() for x in (east, north))
    _to_vectors(east, north, out.reshape(-1))
    return out


_quarter_sine = build_quarter_sine(cast(Any, inlined), np.float64)


@inlined
def _cosine(degrees: float) -> float:
    """Unlike a library's, it vectorises."""
    return float(_quarter_sine((90 - abs(degrees - 360 * np.rint(degrees / 360))) / 90))


@compiled
def _to_vectors(east: Array, north: Array, out: Array) -> None:
    for k in range(len(east)):
        is_real = (abs(north[k]) <= 90.001) & (abs(east[k]) <= 720)
        # A pole keeps a trace of its longitude, which says where east is.
        radius = max(_cosine(north[k]), 1e-17) if is_real else math.nan
        out[3 * k] = radius * _cosine(east[k])
        out[3 * k + 1] = radius * _cosine(east[k] - 90)
        out[3 * k + 2] = _quarter_sine(north[k] / 90) if is_real else math.nan


def to_degrees(vectors: Array) -> tuple[Array, Array]:
    """Longitudes from -180 to 180, and latitudes."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def normalised(vectors: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(vectors / lengths(vectors)[..., None])


def lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...k,...k", vectors, vectors)))


def east_and_north(vectors: Array) -> tuple[Array, Array]:
    east = normalised(np.stack([-vectors[..., 1], vectors[..., 0], 0 * vectors[..., 2]], -1))
    return east, np.cross(vectors, east)


@inlined
def row(vectors: Array, k: int) -> Vector:
    return vectors[k, 0], vectors[k, 1], vectors[k, 2]


@inlined
def put(vectors: Array, k: int, a: Vector) -> None:
    vectors[k, 0], vectors[k, 1], vectors[k, 2] = a


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def mix(s: float, a: Vector, t: float, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inlined
def unit(a: Vector) -> Vector:
    scale = 1 / math.sqrt(dot(a, a))
    return scale * a[0], scale * a[1], scale * a[2]


@inlined
def tangents(a: Vector) -> tuple[Vector, Vector]:
    """Two directions at right angles in the plane that touches the sphere there."""
    first = unit((-a[1], a[0], 0.0) if abs(a[2]) < 0.9 else (0.0, -a[2], a[1]))
    return first, cross(a, first)


@inlined
def corners_of(polygons: Array, cell: int, out: Array) -> int:
    """Copies a polygon's corners without its padding, and counts them."""
    count = 0
    for k in range(polygons.shape[1]):
        if not math.isnan(polygons[cell, k, 0]):
            put(out, count, (polygons[cell, k, 0], polygons[cell, k, 1], polygons[cell, k, 2]))
            count += 1
    return count if count > 2 else 0
