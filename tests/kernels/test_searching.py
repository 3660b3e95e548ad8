"""The guide to cells and the logarithm, on nodes of any spread."""

import numpy as np
import pytest

from gpubatch import reference

pytestmark = pytest.mark.slow

SPREADS = {
    "even": lambda rng: np.arange(200) / 10 - 3,
    "wobbling": lambda rng: np.cumsum(rng.uniform(0.5, 1.5, 200)),
    "crowded at the start": lambda rng: np.geomspace(1e-20, 1e20, 200),
    "crowded at the end": lambda rng: 1 - np.geomspace(1, 1e-3, 200),
    "falling": lambda rng: -np.cumsum(rng.uniform(0.1, 3, 200) ** 3),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", SPREADS)
def test_every_position_finds_its_cell(approx, rng, spread, dtype):
    nodes, labels = SPREADS[spread](rng).astype(dtype), np.arange(200, dtype=np.float32)
    inside = [nodes[:-1] + dtype(share) * np.diff(nodes) for share in (0.02, 0.5, 0.98)]
    positions = np.concatenate([nodes, *inside, [np.nan, np.inf, -np.inf]]).astype(dtype)
    found = approx(labels, positions, nodes=nodes, method="lower")
    expected = reference.interpolate(labels, [positions], [0], [nodes], "lower")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_logarithm_is_right_to_rounding_at_any_ratio(approx, dtype):
    limits = np.finfo(dtype)
    beyond = np.geomspace(1e-4, limits.max / 8, 2000, dtype=np.float64)
    positions, nodes = (2 + beyond).astype(dtype), np.array([1, 2], dtype)
    found = approx(dtype([0, 1]), positions, nodes=nodes, scale="log", off_grid="extrapolate")
    np.testing.assert_allclose(found, np.log2(positions.astype(np.longdouble)), 6 * limits.eps)
