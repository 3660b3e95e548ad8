"""The rules for nodes, edges and missing values, on inputs small enough to work by hand."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

from tests.helpers import (
    AT_POINTS,
    ON_ANY_NODES,
    assert_same_bits,
    assert_to_rounding,
    quick_unless_even,
)

EXACT_AT_NODES = [name for name in AT_POINTS if name != "spline"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_spoils_only_outputs_that_give_it_weight(approx, dtype):
    values, positions = np.array([1, nan, 3, 4], dtype), np.array([0, 2, 2.5, 0.5], dtype)
    expected = [1, 3, 3.5, nan]
    assert_array_equal(approx(values, positions), expected)
    assert_array_equal(approx(values[None], positions), [expected])
    square = np.stack([values, np.full(4, nan, dtype)])
    assert_array_equal(approx(square, np.zeros(4, dtype), positions), expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", AT_POINTS)
def test_nan_never_reaches_another_member(approx, rng, method):
    values, positions = rng.random((100, 20)), np.linspace(0, 19, 77)
    clean = approx(values, positions, method=method)
    values[40, 7] = nan
    spoiled = approx(values, positions, method=method)
    assert np.isnan(spoiled[40]).any()
    assert_same_bits(np.delete(spoiled, 40, 0), np.delete(clean, 40, 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "nodes"),
    [
        *((method, None) for method in EXACT_AT_NODES),
        *((method, np.array([9.5, 7, 3.3, 1, 0.1, -4, -5])) for method in ON_ANY_NODES),
    ],
)
def test_at_a_node_the_value_is_exact_whatever_is_beside_it(approx, method, nodes):
    values = np.array([0.1, nan, -0.0, inf, 1e-300, -inf, 0.7])
    positions = np.arange(7.0) if nodes is None else nodes
    assert_same_bits(approx(values, positions, nodes=nodes, method=method), values)


@pytest.mark.parametrize(("method", "expected"), [("linear", 4.5), ("nearest", 6), ("lower", 3)])
def test_descending_nodes(approx, method, expected):
    assert approx([6.0, 3, 0], [45.0], nodes=[60.0, 30, 0], method=method) == [expected]


@pytest.mark.parametrize(
    ("method", "expected"),
    [("linear", [25, 5, 15]), ("nearest", [30, 10, 20]), ("lower", [20, 0, 10])],
)
def test_positions_keep_their_order_and_ties_go_up(approx, method, expected):
    assert_array_equal(approx([0.0, 10, 20, 30], [2.5, 0.5, 1.5], method=method), expected)


def test_nearest_just_below_a_half(approx):
    assert approx([0.0, 1], [np.nextafter(0.5, 0)], method="nearest") == [0]


def test_nearest_copies_integers_exactly(approx):
    labels = np.array([2**62 + 1, 2**62 + 3])
    assert_same_bits(approx(labels, [0.2, 0.9], method="nearest"), labels)


def test_integer_nodes_and_positions_compare_exactly(approx):
    nodes = 2**60 + np.array([0, 2, 2**55])
    positions = 2**60 + np.array([-1, 0, 1, 2, 3, 2**55 + 1])
    assert_array_equal(
        approx([0.0, 2, nan], positions, nodes=nodes, off_grid=9), [9, 0, 1, 2, nan, 9]
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", EXACT_AT_NODES)
def test_positions_that_miss_float32_nodes_by_rounding_are_at_them(approx, method):
    nodes = np.float32([0.1, 0.4, 0.7])
    values = np.where(np.eye(3), [1.0, 2, 3], nan)
    assert_array_equal(approx(values, [0.1, 0.4, 0.7], nodes=nodes, method=method), values)


def test_rounding_at_the_ends_is_two_units_in_the_last_place(approx):
    unit = np.spacing(np.float32(9))
    positions = np.float32([-3 * unit, -2 * unit, 9 + 2 * unit, 9 + 3 * unit])
    assert_array_equal(approx(np.arange(10, dtype=np.float32), positions), [nan, 0, 9, nan])


def test_rounding_is_at_most_a_hundredth_of_the_cell(approx):
    nodes = np.float32([2**20, 2**20 + 1, 2**20 + 2])  # two units in the last place are 0.25
    positions = 2**20 + np.array([-0.02, -0.009, 1.009, 1.02])
    assert_to_rounding(
        approx([0.0, 1, 2], positions, nodes=nodes), np.array([nan, 0, 1, 1.02]), 2**20
    )


@pytest.mark.parametrize("method", ["linear", "cosine", "cubic"])
def test_float64_positions_are_not_narrowed_onto_a_node(approx, method):
    values = np.float32([0, 0, 0, nan, 4, nan, 0, 0, 0])
    assert_array_equal(approx(values, [4 - 1e-12, 4, 4 + 1e-12], method=method), [nan, 4, nan])


@pytest.mark.parametrize("method", quick_unless_even(AT_POINTS))
def test_off_the_grid_and_nan_positions(approx, method):
    positions = [-0.01, 4.01, inf, -inf, 1e300, -1e300, nan, 0, 4]
    result = approx(np.arange(5.0), positions, method=method, off_grid=-9)
    ends = [0, 4] if method in EXACT_AT_NODES else approx(np.arange(5.0), [0, 4], method=method)
    assert_array_equal(result, [-9] * 6 + [nan, *ends])


def test_a_nan_position_outranks_one_off_the_grid(approx):
    y, x = np.array([-1, nan, 0]), np.array([nan, 9, 0, 0])
    expected = [[nan, 5, 5, 5], [nan] * 4, [nan, 5, 1, 1]]
    assert_array_equal(approx(np.ones((3, 3)), y[:, None], x[None], off_grid=5), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("off_grid", "expected"), [(2, 2 + 0j), (1 - 3j, 1 - 3j)])
def test_complex_off_grid(approx, off_grid, expected):
    result = approx(np.complex64([1j, 3]), np.float32([0.5, 7]), off_grid=off_grid)
    assert_array_equal(result, [1.5 + 0.5j, expected])


@pytest.mark.slow
@pytest.mark.parametrize("method", AT_POINTS)
def test_an_axis_of_one_node_has_that_one_point(approx, method):
    assert_array_equal(approx([[7.0], [8]], [0, 0.5], method=method), [[7, nan], [8, nan]])
    assert_array_equal(approx([7.0], [3.0, 0], nodes=[3.0], method=method), [7, nan])


def test_cubic_on_two_nodes_is_linear(approx):
    assert approx([0.0, 8], [0.25], method="cubic") == [2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "nodes", [np.arange(6.0), np.array([0, 0.3, 2, 2.5, 4, 5]), np.array([5.0, 1, 0])]
)
def test_cubic_is_exact_for_quadratics_up_to_the_edge(approx, nodes):
    positions = np.linspace(0, 5, 41)
    result = approx(nodes**2, positions, nodes=nodes, method="cubic")
    assert_to_rounding(result, positions**2, 25)


def test_cubic_is_catmull_rom_inside_an_even_grid(approx):
    assert_array_equal(
        approx(np.eye(4), [1.5], method="cubic")[:, 0], np.array([-1, 9, 9, -1]) / 16
    )


def test_an_end_cell_of_cubic_uses_three_nodes(approx):
    result = approx([0.0, 1, 2, nan, 4, 5, 6], [0.5, 1.5, 4.5, 5.5], method="cubic")
    assert_array_equal(result, [0.5, nan, nan, 5.5])


@pytest.mark.parametrize("method", ["linear", "cosine"])
def test_constants_and_infinities_are_kept(approx, rng, method):
    positions = rng.uniform(0.01, 0.99, 500).astype(np.float32)
    values = np.float32([[99.9, 99.9], [-inf, 1], [1, inf]])
    expected = np.float32([[99.9], [-inf], [inf]]).repeat(500, 1)
    assert_same_bits(approx(values, positions, method=method), expected)
