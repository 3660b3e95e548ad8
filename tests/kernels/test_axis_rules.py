"""Periods, scales, edge rules, skipping, three axes and per-column nodes."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal
from scipy.interpolate import RegularGridInterpolator, interp1d

import gpubatch
from gpubatch import reference
from tests.helpers import ON_ANY_NODES, assert_same_bits, assert_to_rounding

pytestmark = pytest.mark.slow

CIRCLES = {
    "global": np.arange(0.0, 360, 30),
    "descending": np.arange(170.0, -190, -30),
    "across zero": np.array([300.0, 330, 0, 40, 70, 110, 150, 180, 220, 260]),
    "last repeats first": np.arange(-180.0, 181, 45),
    "regional": np.array([350.0, 355, 0, 5]),
    "regional, gap inside": np.array([0.5, 325.5, 330.5, 335.5, 340.5, 345.5, 350.5, 355.5]),
}


def test_round_the_seam(approx):
    options = {"nodes": [-180, -90, 0, 90], "period": 360}
    result = approx([0.0, 10, 20, 30], [135, 180, 270, -225, inf, nan], off_grid=7, **options)
    assert_array_equal(result, [15, 0, 10, 15, 7, nan])


def test_a_regional_grid_has_a_gap(approx):
    nodes = CIRCLES["regional, gap inside"]
    assert_array_equal(approx(np.arange(8.0), [180, 358], nodes=nodes, period=360), [nan, 3.5])
    clamped = approx(np.arange(8.0), [20, 300], nodes=nodes, period=360, off_grid="clamp")
    assert_array_equal(clamped, [0, 1])


def test_a_turned_position_is_at_its_float32_node(approx):
    nodes = np.float32([0.1, 90.1, 180.1, 270.1])
    assert_array_equal(approx([nan, nan, nan, 3], [-89.9, 630.1], nodes=nodes, period=360), [3, 3])


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("circle", CIRCLES)
def test_periods_against_the_reference(approx, rng, circle, method):
    nodes = CIRCLES[circle]
    values, positions = rng.random((3, len(nodes))), np.append(rng.uniform(-800, 800, 400), nodes)
    expected = reference.interpolate(values, [positions], [1], [nodes], method, period=360)
    assert_to_rounding(
        approx(values, positions, nodes=nodes, method=method, period=360), expected, 360
    )


def test_the_reference_goes_round_as_numpy_does(rng):
    nodes, values, positions = CIRCLES["across zero"], rng.random(10), rng.uniform(-800, 800, 99)
    actual = reference.interpolate(values, [positions], [0], [nodes], period=360)
    assert_to_rounding(actual, np.interp(positions, nodes, values, period=360), 360)


@pytest.mark.parametrize(
    "nodes", [np.arange(0.0, 400, 40) * 1.2, [0, 90, 45, 180, 200, 210, 220, 230, 240, 250]]
)
def test_nodes_must_go_round_once(approx, nodes):
    with pytest.raises(ValueError, match="at most once"):
        approx(np.zeros(10), [1.0], nodes=nodes, period=360)


@pytest.mark.parametrize("method", ON_ANY_NODES)
@pytest.mark.parametrize("off_grid", ["clamp", "extrapolate"])
def test_edge_rules_on_a_log_scale(approx, rng, method, off_grid):
    nodes, values = np.array([1000.0, 850, 500, 200, 50]), rng.random((2, 5))
    positions = np.concatenate([rng.uniform(20, 1200, 200), nodes, [nan]])
    options = {"method": method, "off_grid": off_grid, "scale": "log"}
    expected = reference.interpolate(values, [positions], [1], [nodes], **options)
    assert_to_rounding(approx(values, positions, nodes=nodes, **options), expected, 16)


def test_the_reference_extrapolates_logs_as_scipy_does(rng):
    nodes, values, positions = np.array([1.0, 3, 20]), rng.random(3), rng.uniform(0.5, 40, 50)
    actual = reference.interpolate(
        values, [positions], [0], [nodes], "linear", "extrapolate", None, "log"
    )
    expected = interp1d(np.log(nodes), values, fill_value="extrapolate")(np.log(positions))
    assert_to_rounding(actual, expected)


def test_extrapolation_continues_the_edge_cell(approx):
    squares = np.arange(5.0) ** 2
    assert_array_equal(approx(squares, [-2, 6], off_grid="extrapolate"), [-2, 30])
    assert_array_equal(approx(squares, [-2, 6], off_grid="extrapolate", method="cubic"), [4, 36])


def test_each_axis_has_its_own_rule(approx):
    values, y, x = np.arange(4.0).reshape(2, 2), np.array([[-1.0], [1]]), np.array([[0.0, 5]])
    assert_array_equal(approx(values, y, x, off_grid=("clamp", 9)), [[0, 9], [2, 9]])
    assert_array_equal(approx(values, y, x, off_grid=(8, nan)), [[8, nan], [2, nan]])
    assert_array_equal(approx(values.T, y, x, off_grid=(8, 9)), [[8, 8], [1, 9]])
    with pytest.raises(ValueError, match=r"position dim_0 = -1, dim_1 = 5 is off the grid"):
        approx(values, y, x, off_grid=(8, "error"))


def test_times_in_different_units(approx):
    nodes, at = (
        np.array(["2020-01-01", "2020-01-03"], "M8[s]"),
        np.array(["2020-01-02", "NaT"], "M8[ns]"),
    )
    result = gpubatch.approx1(approx.put(np.array([0.0, 2])), at, nodes=nodes, off_grid="clamp")
    assert_array_equal(approx.take(result), [1, nan])


def test_skip_shares_the_weight_among_valid_nodes(approx):
    values = np.array([[1, nan, nan], [3, 5, nan]])
    y, x = np.array([0.5, 0, 0.5, 0.5]), np.array([0.5, 1, 1.5, 2])
    assert_array_equal(approx(values, y, x, missing="skip"), [3, nan, 5, nan])
    assert approx(np.array([nan, 2 + 4j]), [0.5], missing="skip") == [2 + 4j]
    with pytest.raises(ValueError, match="linear can"):
        approx(values, y, x, missing="skip", method="cubic")


@pytest.mark.parametrize("axes", [(1, 2), (0, 1)])
def test_skip_against_the_reference_and_with_nothing_to_skip(approx, rng, axes):
    values = rng.random((9, 9, 9), np.float32)
    grid = np.ix_(*[np.linspace(0, 8, 21, dtype=np.float32)] * 2)
    assert_same_bits(
        approx(values, *grid, axes=axes, missing="skip"), approx(values, *grid, axes=axes)
    )
    values[rng.random(values.shape) < 0.4] = nan
    expected = reference.interpolate(values, grid, axes, missing="skip")
    assert_to_rounding(approx(values, *grid, axes=axes, missing="skip"), expected)


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
def test_three_axes(approx, rng, method):
    values, points = (
        rng.random((2, 5, 6, 7), np.float32),
        rng.uniform(-0.2, 5, (3, 300)).astype(np.float32),
    )
    for positions in (points, np.ix_(*points[:, :20])):
        expected = reference.interpolate(values, positions, (1, 2, 3), method=method)
        assert_to_rounding(approx(values, *positions, method=method), expected)
    if method != "cubic":
        scipy = RegularGridInterpolator(
            tuple(map(np.arange, (5, 6, 7))), values[0].astype(float), method, bounds_error=False
        )
        assert_to_rounding(approx(values[0], *points, method=method), scipy(points.T.astype(float)))


def test_columns_run_either_way_end_in_nan_or_are_bad(approx):
    nodes = np.array(
        [
            [1, 2, 3, 4],
            [4, 3, 2, 1],
            [nan, 2, 3, nan],
            [1, 3, 2, 4],
            [1, nan, 3, 4],
            [nan] * 4,
            [nan, nan, 3, nan],
        ]
    )
    expected = [
        [0, 15, 20],
        [30, 15, 10],
        [-1, 15, 20],
        [nan] * 3,
        [nan] * 3,
        [nan] * 3,
        [-1, -1, 20],
    ]
    assert_array_equal(approx([[0.0, 10, 20, 30]], [1, 2.5, 3], nodes=nodes, off_grid=-1), expected)


@pytest.mark.parametrize(
    ("method", "dtype", "options"),
    [
        *((method, np.float32, {}) for method in ON_ANY_NODES),
        ("linear", np.float64, {"scale": "log", "off_grid": "extrapolate"}),
        ("linear", np.complex64, {"off_grid": "clamp", "missing": "skip"}),
    ],
)
def test_columns_against_the_reference(approx, rng, method, dtype, options):
    values = rng.random((2, 3, 7, 20)).astype(dtype)
    values[rng.random(values.shape) < 0.03] = nan
    nodes = np.cumsum(rng.uniform(0.5, 1, (1, 3, 7, 20)), 2).astype(np.float32)
    nodes[..., ::2] = nodes[:, :, ::-1, ::2]
    nodes[np.broadcast_to(np.arange(7)[:, None] >= np.arange(20) % 9, nodes.shape)] = nan
    own = np.concatenate([rng.uniform(0.4, 5, (1, 3, 4, 20)), nodes[:, :, :3]], 2).astype(
        np.float32
    )
    for positions in (own, np.float32([3, 1.2, 4.4])):
        expected = reference.interpolate(values, [positions], [2], [nodes], method, **options)
        actual = approx(
            values, positions, axis=2, nodes=approx.put(nodes), method=method, **options
        )
        assert_to_rounding(actual, expected, 64 if "scale" in options else 1)


def test_a_position_that_misses_a_columns_node_by_rounding_is_at_it(approx):
    nodes, values = np.float32([[0.1, 0.4, 0.7]] * 3), np.where(np.eye(3), [1.0, 2, 3], nan)
    assert_array_equal(approx(values, [0.1, 0.4, 0.7], nodes=nodes), values)


def test_a_log_scale_keeps_its_precision_over_many_decades(approx):
    result = approx(
        np.float32([0, 1]), np.float32([0.1, 1]), nodes=np.float32([1e5, 1e-3]), scale="log"
    )
    assert_to_rounding(result, np.array([0.75, 0.625]))


def test_per_column_times_may_be_missing():
    nodes = np.datetime64("2020-01-01", "ns") + np.array(
        [[0, 1000, "NaT"], ["NaT", 1000, 2000]], "m8[ns]"
    )
    at = np.datetime64("2020-01-01", "ns") + np.array([50, "NaT"], "m8[ns]")
    assert_array_equal(
        gpubatch.approx1([[0.0, 20, 40]], at, nodes=nodes, off_grid="clamp"), [[1, nan], [20, nan]]
    )
