"""`pchip` against SciPy, on each device."""

import numpy as np
import pytest
from scipy.interpolate import PchipInterpolator

import gpubatch
from gpubatch import reference
from tests.helpers import assert_same_bits, assert_to_rounding
from tests.kernels.test_against_reference import check, make_case

pytestmark = pytest.mark.slow


def rough(rng, shape):
    """With flat stretches, peaks and steep ends, so that every limit on a slope applies."""
    return np.where(rng.random(shape) < 0.3, 0.5, rng.random(shape))


@pytest.mark.parametrize("size", [2, 3, 4, 11])
@pytest.mark.parametrize("step", [1, -1])
def test_it_equals_scipy_on_and_beyond_the_grid(approx, rng, size, step):
    nodes, values = np.cumsum(rng.uniform(0.3, 2, size)), rough(rng, (60, size))
    positions = np.linspace(nodes[0] - 0.3, nodes[-1] + 0.3, 90)
    expected = PchipInterpolator(nodes, values, axis=1)(positions)
    nodes, values = nodes[::step], values[:, ::step].copy()
    result = approx(values, positions, nodes=nodes, method="pchip", off_grid="extrapolate")
    assert_to_rounding(result, expected, 4)
    again = reference.interpolate(values, [positions], [1], [nodes], "pchip", "extrapolate")
    assert_to_rounding(again, expected, 4)


def test_a_log_scale_and_a_period_equal_scipy(approx, rng):
    nodes, values = np.array([5.0, 30, 90, 160, 200, 270, 330]), rough(rng, (20, 7))
    positions = rng.uniform(5, 330, 50)
    expected = PchipInterpolator(np.log(nodes), values, axis=1)(np.log(positions))
    result = approx(values, positions, nodes=nodes, method="pchip", scale="log")
    assert_to_rounding(result, expected)

    positions = rng.uniform(-300, 600, 200)
    turns = np.concatenate([nodes + 360 * turn for turn in range(-2, 3)])
    expected = PchipInterpolator(turns, np.tile(values, 5), axis=1)(positions)
    result = approx(values, positions, nodes=nodes, method="pchip", period=360)
    assert_to_rounding(result, expected, 4)
    again = reference.interpolate(values, [positions], [1], [nodes], "pchip", period=360)
    assert_to_rounding(again, expected, 4)


@pytest.mark.parametrize("layout", ["shared, last axis", "shared, first axis", "own"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_layouts_and_missing_values(approx, rng, layout, dtype):
    check(approx, make_case(rng, layout, dtype, "uneven", np.float64), "pchip")


def test_columns_of_any_length_equal_scipy(approx, rng):
    nodes, values = np.cumsum(rng.uniform(0.5, 1.5, (40, 8)), axis=1), rough(rng, (40, 8))
    positions, expected = np.linspace(0, 9, 31), np.empty((40, 31))
    for k in range(40):
        valid = 2 + k % 7
        curve = PchipInterpolator(nodes[k, :valid], values[k, :valid], extrapolate=False)
        expected[k], nodes[k, valid:] = curve(positions), np.nan
    nodes[::2], values[::2] = nodes[::2, ::-1], values[::2, ::-1]
    result = approx(values, positions, nodes=approx.put(nodes), method="pchip")
    assert_to_rounding(result, expected)


def test_nodes_are_exact_and_nothing_overshoots(approx, rng):
    values = np.array([1, np.nan, -0.0, np.inf, 3, 2, 5, 4, np.nan], np.float32)
    nodes = np.arange(9.0)
    assert_same_bits(approx(values, nodes, nodes=nodes, method="pchip"), values)
    between = approx(values, nodes[:-1] + 0.5, nodes=nodes, method="pchip")
    assert np.flatnonzero(np.isfinite(between)).tolist() == [4, 5]

    steps = (rng.random((50, 9)) < 0.5).astype(np.float32) * np.float32(0.7)
    near = np.concatenate([nodes[1:] - 1e-5, rng.uniform(0, 8, 200)])
    result = approx(steps, near, nodes=nodes, method="pchip")
    assert (result.min(), result.max()) == (0, np.float32(0.7))


def test_what_it_cannot_do_names_what_can():
    with pytest.raises(ValueError, match="one axis, not 2; use cubic"):
        gpubatch.approx2(np.ones((5, 5)), [1], [1], method="pchip")
    with pytest.raises(ValueError, match="pchip cannot skip missing values; linear can"):
        gpubatch.approx1(np.ones(5), [1], method="pchip", missing="skip")


@pytest.mark.parametrize("scale", [2.0**-124, 2.0**120])
def test_the_size_of_the_values_does_not_matter(rng, scale):
    values, positions = rough(rng, (60, 11)).astype(np.float32), rng.uniform(0, 10, 90)
    plain, scaled = (gpubatch.approx1(x * values, positions, method="pchip") for x in (1, scale))
    assert_to_rounding(scaled / scale, plain)
