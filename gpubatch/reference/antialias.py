"""The weights of a filter that is as much wider as the positions are farther apart."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.reference.grids import ALWAYS_ON, round_the_circle, rounding_of
from gpubatch.reference.means import Bounds, Shares, midpoints
from gpubatch.reference.windowed import RADII, windowed_sinc

FILTERS: dict[str, Any] = {
    "antialiased linear": lambda d: np.maximum(1 - d, 0),
    "antialiased cubic": lambda d: np.select(
        [d < 1, d < 2], [(1 - d) * (1 + d - 1.5 * d**2), (1 - d) * (2 - d) ** 2 / 2]
    ),
    **{f"antialiased {name}": partial(windowed_sinc, name) for name in RADII},
}
_LEAST_WEIGHT = 1e-6


def axis_filter(
    method: str, positions: Array, nodes: Array, bounds: Bounds, off_grid: Any, period: Any
) -> Shares:
    cells = midpoints(positions, period) if bounds.target is None else bounds.target
    slack = max(rounding_of(nodes, positions), 8 * rounding_of(abs(nodes) + (period or 0.0)))
    grid = nodes[order := np.argsort(nodes)]
    if period is not None:
        positions, grid, order = round_the_circle(positions, nodes, period, slack)
    elif nodes.dtype.kind == positions.dtype.kind == "i":
        positions, grid, slack = positions - grid[0], grid - grid[0], 0
    grid, cycle = grid.astype(float), len(np.unique(order))
    off = ((positions < grid[0] - slack) | (positions > grid[-1] + slack)) & (
        off_grid not in ALWAYS_ON
    )
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for target in np.flatnonzero(~off):
        x, ratio = positions[target], 1.0
        if len(grid) > 1:
            spacing = np.interp(x, grid[:-1] + np.diff(grid) / 2, np.diff(grid))
            ratio = max(1, np.ptp(cells[target]) / spacing)
        centre = float(np.interp(x, grid, range(len(grid))))
        reach = ratio * max(RADII.values())
        taps = np.arange(math.floor(centre - reach), math.ceil(centre + reach) + 1)
        weights = FILTERS[method](abs(taps - centre) / ratio)
        kept = abs(weights) > _LEAST_WEIGHT
        if cycle == len(grid):  # otherwise it goes round, and its nodes come again
            kept &= (taps >= 0) & (taps < cycle)
        found.append((np.full(kept.sum(), target), order[taps[kept] % cycle], weights[kept]))
    targets, sources, weights = map(np.concatenate, zip(*found, strict=True))
    return Shares(targets, sources, weights, off, np.ones(len(weights)))
