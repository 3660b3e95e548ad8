"""A method of any width is one entry in the table: here, one of six taps."""

import dask.array as da
import numpy as np
import pytest

import gpubatch
from gpubatch.formulas.locate import build_find_cell, build_node
from gpubatch.formulas.methods import METHODS
from gpubatch.formulas.spec import Method
from tests.helpers import assert_same_bits, assert_to_rounding

pytestmark = pytest.mark.slow

WEIGHTS = np.array([1, -2, 4, 8, -16, 32], np.float32) / 27


def fixed_weights(jit, spec, Index):
    """The last is scaled by how far the outermost nodes are apart, so those must be right too."""
    find_cell, node, Weight = build_find_cell(jit, spec, Index), build_node(jit, spec), spec.weight
    a, b, c, d, e, f = map(Weight, WEIGHTS)

    def stencil(x, beyond, axis):
        _header, _parameters, size = axis
        cell, _before, _after, _width = find_cell(x, axis)
        first = Index(cell - Index(2)) if cell > Index(2) else Index(0)
        first = first if first < Index(size - Index(6)) else Index(size - Index(6))
        span = Weight(node(axis, first + 5) - node(axis, first))
        return first, (a, b, c, d, e, f * span)

    return jit(stencil)


SIX = Method("six taps", 6, fixed_weights, min_nodes=6, fallback=METHODS["cubic"], can_skip=False)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(METHODS, SIX.name, SIX)


def matrix(nodes, positions):
    weights = np.zeros((len(positions), len(nodes)))
    for row, first in zip(weights, np.searchsorted(nodes, positions) - 3, strict=True):
        row[first : first + 6] = WEIGHTS * [1, 1, 1, 1, 1, nodes[first + 5] - nodes[first]]
    return weights


@pytest.fixture
def axis(rng):
    nodes = np.cumsum(rng.uniform(0.1, 0.3, 14))
    return nodes, rng.uniform(nodes[2], nodes[-3], 40)


def test_every_path(approx, rng, axis):
    (nodes, at), values = axis, rng.random((9, 14, 14))
    options = {"nodes": (nodes, nodes), "method": SIX.name}
    regrid = approx(values, at[:, None], at[None], **options)
    assert_to_rounding(regrid, matrix(*axis) @ values @ matrix(*axis).T, 8)
    warp = [x.copy() for x in np.broadcast_arrays(at[:, None], at[None])]
    assert_same_bits(approx(values, *warp, **options), regrid)
    lines = approx(values.transpose(1, 2, 0).copy(), *warp, axes=(0, 1), **options)
    assert_same_bits(lines.transpose(2, 0, 1), regrid)


def test_columns(approx, rng, axis):
    (nodes, at), values = axis, rng.random((30, 14))
    result = approx(values, at, nodes=approx.put(np.tile(nodes, (30, 1))), method=SIX.name)
    assert_to_rounding(result, values @ matrix(*axis).T, 4)


def test_chunks_and_a_period(rng):
    values, at = rng.random((3, 12)), rng.uniform(0, 12, 50)
    result = gpubatch.approx1(da.from_array(values, 2), at, period=12, method=SIX.name).compute()
    expected = np.tile(values, 3) @ matrix(np.arange(-12.0, 24), at).T
    assert_to_rounding(result, expected, 16)
