"""`spline`, as one weight for each value."""

import numpy as np

from gpubatch.arrays import Array

SPLINE_RADIUS = 12  # the prefilter's and the basis's together
_NODES = 81  # so many that their ends do not matter
_TRACE = 1e-50  # weights cancel at a node, but a missing value still gets through


def _basis(distances: Array) -> Array:
    powers = [np.maximum(0, k - abs(distances)) ** 3 for k in (2, 1)]
    return np.asarray(powers[0] - 4 * powers[1]) / 6


def cardinal_spline(distances: Array) -> Array:
    """The spline through a lone 1, with its coefficients beyond ten nodes moved in to there."""
    nodes = np.arange(_NODES) - _NODES // 2
    places = nodes.clip(2 - SPLINE_RADIUS, SPLINE_RADIUS - 2)
    coefficients = np.linalg.solve(_basis(nodes[:, None] - nodes), nodes == 0)
    kept, which = np.unique(places, return_inverse=True)
    weights = _basis(distances[..., None] - kept) @ np.bincount(which, coefficients)
    return np.where((weights == 0) & (abs(distances) < SPLINE_RADIUS), _TRACE, weights)
