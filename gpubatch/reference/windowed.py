"""`lanczos`, `sinc` and `spline`, which mirror the values about the end nodes."""

from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.reference.spline import SPLINE_RADIUS, cardinal_spline

RADII = {"lanczos": 3, "sinc": 8, "spline": SPLINE_RADIUS}


def windowed_sinc(method: str, distances: Array) -> Any:
    share = np.minimum(abs(distances) / RADII[method], 1)
    window = np.sinc(share) if method == "lanczos" else np.i0(5 * np.sqrt(1 - share**2)) / np.i0(5)
    is_zero = (share == 1) | ((distances % 1 == 0) & (distances != 0))
    return np.where(is_zero, 0, np.sinc(distances) * window)


def windowed_taps(
    x: Array, grid: Array, cycle: int, method: str
) -> tuple[list[Array], list[Array]]:
    """If the grid has more nodes than `cycle`, it goes round a circle, and has no ends."""
    cell = np.minimum(np.searchsorted(grid, x, side="right") - 1, len(grid) - 2)
    t, last = (x - grid[cell]) / (grid[cell + 1] - grid[cell]), len(grid) - 1
    # The far ones first, so that their small terms add little rounding to a sum.
    shifts = sorted(range(1 - RADII[method], RADII[method] + 1), key=abs, reverse=True)
    distances = np.array([t - k for k in shifts])
    weights = cardinal_spline(distances) if method == "spline" else windowed_sinc(method, distances)
    if cycle < len(grid):
        nodes = [(cell + k) % cycle for k in shifts]
    else:
        nodes = [last - abs((cell + k) % (2 * last) - last) for k in shifts]
    return nodes, list(weights / weights.sum(0))
