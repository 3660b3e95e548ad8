"""The positions that a transform gives, point by point."""

from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region, Shape

_SLACK = 1e-8  # of a pixel, beyond an end node


def positions_of(rows: Array, moves: Any, shape: Shape, size: int, region: Region) -> Array:
    """Along one axis of `size` nodes, for a region of an output whose last dimensions are the axes.

    `rows` are that axis's of the matrices, and `moves` is its part of the displacement, or None.
    Both have the output's dimensions, with size 1 where they do not vary.
    """
    indices, count = np.mgrid[region], rows.shape[-1] - 1
    own = rows[tuple(np.minimum(x, n - 1) for x, n in zip(indices, rows.shape, strict=False))]
    found = own[..., -1]
    for k, index in enumerate(indices[-count:]):
        found = found + own[..., k] * index
    if moves is not None:
        sizes = zip(indices, moves.shape, shape, strict=True)
        at = [x * (m - 1) / max(1, n - 1) for x, m, n in sizes]
        box = tuple(slice(int(x.min()), int(np.ceil(x.max())) + 1) for x in at)
        found = found + _linear(moves[box], [x - y.start for x, y in zip(at, box, strict=True)], ())
    clipped = found.clip(0, size - 1)
    return np.asarray(np.where(abs(found - clipped) <= _SLACK, clipped, found))


def _linear(values: Array, at: list[Array], later: tuple[Array, ...]) -> Array:
    if not at:
        return np.asarray(values[later])
    *earlier, x = at
    low, high = (_linear(values, earlier, (f(x).astype(int), *later)) for f in (np.floor, np.ceil))
    return np.asarray(low + x % 1 * (high - low))
