"""Tiles of columns give the bits of one column at a time."""

import numpy as np
import pytest

import gpubatch
from gpubatch import reference
from tests.helpers import assert_same_bits, assert_to_rounding
from tests.kernels.test_memory import fenced

pytestmark = pytest.mark.slow

COLUMNS, LEVELS = 300, 9


def awkward_nodes(rng):
    """Columns that run either way, end early at either end, are bad, or are empty."""
    nodes = np.cumsum(rng.uniform(0.5, 1.5, (COLUMNS, LEVELS)), 1).astype(np.float32)
    for column in nodes[COLUMNS // 3 :]:
        column[:] = column[:: rng.choice([1, -1])]
        column[: rng.choice([0, 0, 2, 7])] = column[rng.choice([9, 9, 6, 1]) :] = np.nan
        column[4] = rng.choice([column[4]] * 8 + [column[3], np.nan, np.inf])
    return nodes


@pytest.mark.parametrize(
    ("method", "dtype", "rules"),
    [
        ("linear", "f4", {}),
        ("cubic", "f4", {}),
        ("nearest", "f4", {"off_grid": -1}),
        ("linear", "c8", {"scale": "log", "off_grid": "extrapolate"}),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("positions_of", [(1, 1), (1, COLUMNS), (2, 1)])
def test_tiles_match_single_columns(rng, method, dtype, rules, order, positions_of):
    nodes, values = awkward_nodes(rng), rng.random((2, COLUMNS, LEVELS)).astype(dtype)
    values[rng.random(values.shape) < 0.02] = np.nan
    positions = rng.uniform(0.3, 11, (*positions_of, 20)).astype(np.float32)
    positions[..., :5] = [np.nan, np.inf, nodes[0, 3], nodes[0, 0], np.nextafter(nodes[1, -1], 99)]
    if rules.get("off_grid") == "extrapolate":
        positions[..., 1] = 1
    values, nodes, positions = (
        fenced(x, "end") if order == "C" else fenced(x.T, "start").T
        for x in (values, nodes[None], positions)
    )

    def some(part):
        own = positions[:, part] if positions.shape[1] > 1 else positions
        return gpubatch.approx1(values[:, part], own, nodes=nodes[:, part], method=method, **rules)

    tiled = some(slice(None))
    assert_same_bits(tiled, np.hstack([some(slice(k, k + 5)) for k in range(0, COLUMNS, 5)]))
    assert 0.3 < np.isfinite(tiled).mean() < 0.95
    expected = reference.interpolate(values, [positions], [2], [nodes], method, **rules)
    assert_to_rounding(tiled, expected, scale=max(1, np.nanmax(abs(expected))))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_columns_end_where_shared_nodes_do(rng, dtype):
    """With ends of any size, and cells so narrow that they limit the rounding."""
    limits, values = np.finfo(dtype), np.array([0, 1], dtype)
    for exponent in np.linspace(limits.minexp + 2 * limits.nmant, limits.maxexp - 3, 200):
        start = np.array(rng.choice([-1, 1]) * rng.choice([1, 1.3]) * 2.0 ** int(exponent), dtype)
        step = np.spacing(abs(start))
        nodes = (start + np.array([0, rng.integers(-300, 300) | 1]) * step).astype(dtype)
        positions = (nodes + np.arange(-6, 7)[:, None] * (step / 2)).astype(dtype).ravel()
        shared = gpubatch.approx1(values[None], positions, nodes=nodes)
        own = gpubatch.approx1(np.tile(values, (2, 1)), positions, nodes=np.tile(nodes, (2, 1)))
        assert_same_bits(own[:1], shared)
