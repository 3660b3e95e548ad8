"""Each method's order of accuracy, in the largest error anywhere and in the end cells alone."""

import numpy as np
import pytest

import gpubatch
from gpubatch.formulas.methods import METHODS

pytestmark = pytest.mark.slow

# `cosine` has no slope at a node, and `conservative` takes a cell to be flat: both are first order.
# `pchip` is third order on monotone data and smoothly spaced nodes.
# A mirror puts a kink in data that slopes at an end.
ORDERS = {
    "nearest": 1,
    "lower": 1,
    "linear": 2,
    "cosine": 1,
    "cubic": 3,
    "pchip": 3,
    "spline": 1,
    "lanczos": 1,
    "sinc": 1,
    "conservative": 1,
    "sum": 1,
    "mode": 1,
}


def errors(method, cells, stretch):
    """For exp, whose mean over a cell is known too."""
    even = np.linspace(0, 1, cells + 1)
    nodes = even + stretch * even * (1 - even)
    positions = np.linspace(0, 1, 37 * cells + 1)
    values, truth = np.exp(nodes), np.exp(positions)
    if method in ("conservative", "sum"):
        values, truth = map(cell_means, (nodes, positions))
    before, after = map(np.gradient, (nodes, positions)) if method == "sum" else (1, 1)  # widths
    result = gpubatch.approx1(values * before, positions, nodes=nodes, method=method) / after
    error = abs(result - truth)
    return np.array(
        [x.max() for x in (error, error[positions < nodes[1]], error[positions > nodes[-2]])]
    )


def cell_means(centres):
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    edges = (padded[:-1] + padded[1:]) / 2
    return np.diff(np.exp(edges)) / np.diff(edges)


@pytest.mark.parametrize(
    ("method", "stretch"),
    [(name, k) for name, x in METHODS.items() for k in ([0] if x.needs_even else [0, 0.4])],
)
def test_the_order_holds_up_to_the_edge(method, stretch):
    orders = np.log2(errors(method, 64, stretch) / errors(method, 128, stretch))
    np.testing.assert_allclose(orders, ORDERS[method], atol=0.1)


@pytest.mark.parametrize(("method", "order"), [("spline", 4), ("lanczos", 1), ("sinc", 1)])
def test_the_order_where_mirrors_make_no_kink(method, order):
    def error(cells):
        values, positions = np.cos(np.linspace(0, np.pi, cells + 1)), np.linspace(0, 1, 1001)
        result = gpubatch.approx1(values, cells * positions, method=method)
        return abs(result - np.cos(np.pi * positions)).max()

    cells = 8 if order > 1 else 128
    assert np.log2(error(cells) / error(2 * cells)) == pytest.approx(order, abs=0.1)


def test_pchip_is_second_order_at_a_peak():
    def error(cells):
        nodes, positions = (np.arange(-cells, cells) + 0.5) / cells, np.linspace(-0.9, 0.9, 1001)
        result = gpubatch.approx1(np.cos(nodes), positions, nodes=nodes, method="pchip")
        return abs(result - np.cos(positions)).max()

    assert np.log2(error(32) / error(64)) == pytest.approx(2, abs=0.1)
