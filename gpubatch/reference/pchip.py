"""Fritsch and Butland's monotone cubic, with Moler's end slopes."""

import numpy as np

from gpubatch.arrays import Array
from gpubatch.reference.taps import Taps


def pchip(taps: Taps, y: list[Array]) -> Array:
    """From the values at four taps. At an end of the grid, two of those are the same node."""
    if np.iscomplexobj(y[0]):
        result = pchip(taps, [each.real for each in y]).astype(complex)
        result.imag = pchip(taps, [each.imag for each in y])
        return result
    x = taps.places
    h = [(x[k + 1] - x[k]).astype(np.float64) for k in range(3)]
    m = [(y[k + 1] - y[k]) / h[k] for k in range(3)]
    start = np.where(h[0] == 0, _end(h[1], h[2], m[1], m[2]), _inner(h[0], h[1], m[0], m[1]))
    end = np.where(h[2] == 0, _end(h[1], h[0], m[1], m[0]), _inner(h[1], h[2], m[1], m[2]))
    t, u = (taps.x - x[1]) / h[1], (x[2] - taps.x) / h[1]
    curve = u * u * (1 + 2 * t) * y[1] + t * t * (1 + 2 * u) * y[2]
    curve = curve + h[1] * t * u * (u * start - t * end)
    curve = np.where(np.isnan(y).any(axis=0), np.nan, curve)
    return np.where(t == 0, y[1], np.where(u == 0, y[2], curve))


def _inner(h0: Array, h1: Array, m0: Array, m1: Array) -> Array:
    w0, w1 = 2 * h1 + h0, h1 + 2 * h0
    return np.where(np.sign(m0) * np.sign(m1) > 0, (w0 + w1) * m0 * m1 / (w0 * m1 + w1 * m0), 0)


def _end(h0: Array, h1: Array, m0: Array, m1: Array) -> Array:
    slope = m0 + h0 * (m0 - m1) / (h0 + h1)
    too_steep = (np.sign(m0) != np.sign(m1)) & (abs(slope) > 3 * abs(m0))
    return np.where(np.sign(slope) != np.sign(m0), 0, np.where(too_steep, 3 * m0, slope))
