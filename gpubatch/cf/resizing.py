"""`to: {factor}`: the pixels of an axis that is resized, with its outer edges where they were."""

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf.variable import Dataset, Variable

_MOST_PIXELS = 10**8


def resized(dim: str, size: int, factor: float, nodes: Variable | None) -> Dataset:
    """The new coordinate and its bounds. Uneven nodes are resized by their indices."""
    if not 1 <= (count := round(size * factor)) <= _MOST_PIXELS:
        raise ValueError(f"a factor of {factor:g} makes {count:,} pixels of {size:,}")
    if nodes is not None and nodes.dtype.kind not in "iuf":
        raise TypeError(f"a factor needs nodes that are numbers, not {nodes.dtype}")
    line = np.arange(float(size)) if nodes is None else nodes.read().astype(float)
    steps = np.diff(line) if size > 1 else np.ones(1)
    if not ((steps > 0).all() or (steps < 0).all()):
        raise ValueError("a factor needs nodes that rise or fall all the way")
    if size == 1 < count and nodes is not None:
        raise ValueError("a factor needs the spacing of the nodes, and there is only one")
    padded = np.r_[line[0] - steps[0], line, line[-1] + steps[-1]]

    def placed(pixels: Array) -> Array:
        return np.asarray(np.interp(pixels * size / count - 0.5, np.arange(-1, size + 1), padded))

    edges, name = placed(np.arange(count + 1)), f"{dim}_bnds"
    centres = Variable(dim, (dim,), placed(np.arange(count) + 0.5), {"bounds": name}, role="plain")
    return Dataset(
        {dim: centres, name: Variable(name, (dim, "bnds"), np.c_[edges[:-1], edges[1:]])}
    )
