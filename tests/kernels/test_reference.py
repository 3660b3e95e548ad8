"""The reference against SciPy and NumPy, which share nothing with it."""

import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline, RegularGridInterpolator, interp1d

from gpubatch.reference import Bounds, interpolate


def uneven(rng, size):
    return np.cumsum(rng.uniform(0.2, 2, size))


def hermite(nodes, values, axis=0):
    slopes = np.gradient(values, nodes, axis=axis, edge_order=2)
    return CubicHermiteSpline(nodes, values, slopes, axis=axis, extrapolate=False)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("method", "kind"), [("linear", "linear"), ("nearest", "nearest-up"), ("lower", "previous")]
)
def test_one_axis(rng, method, kind, direction):
    nodes, values = uneven(rng, 12), rng.random((3, 12)) + 1j * rng.random((3, 12))
    positions = np.concatenate([rng.uniform(-1, nodes[-1] + 1, 200), nodes])
    expected = interp1d(nodes, values, kind, bounds_error=False, fill_value=-7)(positions)
    actual = interpolate(values[:, ::direction], [positions], [1], [nodes[::direction]], method, -7)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("size", [3, 4, 5, 12])
def test_cubic(rng, size):
    nodes, values = uneven(rng, size), rng.random(size)
    positions = rng.uniform(0, nodes[-1] + 1, 300)
    actual = interpolate(values, [positions], [0], [nodes], "cubic")
    np.testing.assert_allclose(actual, hermite(nodes, values)(positions), rtol=0, atol=1e-13)


def test_cosine(rng):
    values, positions = rng.random(9), rng.uniform(0, 8, 100)
    eased = np.floor(positions) + (1 - np.cos(np.pi * (positions % 1))) / 2
    actual = interpolate(values, [positions], [0], method="cosine")
    np.testing.assert_allclose(actual, interp1d(np.arange(9), values)(eased), rtol=0, atol=1e-14)


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_two_axes(rng, method):
    nodes, values = (uneven(rng, 7), uneven(rng, 9)), rng.random((7, 9))
    y, x = rng.uniform(0, 9, (2, 20, 10))
    expected = RegularGridInterpolator(nodes, values, method, bounds_error=False)((y, x))
    actual = interpolate(values, [y, x], [0, 1], nodes, method)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-14)


def test_cubic_on_two_axes(rng):
    rows, columns, values = uneven(rng, 7), uneven(rng, 9), rng.random((7, 9))
    y, x = np.linspace(rows[0], rows[-1], 15), np.linspace(columns[0], columns[-1], 17)
    expected = hermite(columns, hermite(rows, values)(y), axis=1)(x)
    actual = interpolate(values, [y[:, None], x], [0, 1], [rows, columns], "cubic")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13)


class Watched:
    """Offers no more than an input that is too large to load."""

    def __init__(self, array):
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype
        self._array, self.seen = array, np.zeros(array.shape, bool)

    def __getitem__(self, index):
        assert all(np.asarray(x).dtype.kind == "i" for x in index)
        self.seen[index] = True
        return self._array[index]


@pytest.mark.parametrize(
    ("method", "read"),
    [
        ("nearest", [3, 8]),
        ("linear", [3, 7, 8]),
        ("cubic", [3, 6, 7, 8, 9]),
        ("pchip", [3, 6, 7, 8, 9]),
        ("conservative", [2, 3, 4, 7, 8]),
    ],
)
def test_it_reads_only_nodes_that_have_weight(rng, method, read):
    values, cells = Watched(rng.random((2, 20))), np.array([[2, 4], [7, 8], [25, 35]])
    interpolate(values, [np.array([3, 7.5, 30])], [1], method=method, bounds=[Bounds(None, cells)])
    assert np.flatnonzero(values.seen.any(axis=0)).tolist() == read
