"""How the dimensions of the values, the positions and the output line up."""

import itertools
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpubatch.arrays import Array, Shape


class Geometry(NamedTuple):
    """The roles of dimensions. Positions have the output's dimensions, of size 1 where shared."""

    axes: tuple[int, ...]  # the values' interpolated dimensions
    sources: tuple[int | None, ...]  # for each output dimension, the values' batch dimension

    @property
    def batch(self) -> tuple[int, ...]:
        """The output's batch dimensions."""
        return tuple(dim for dim, source in enumerate(self.sources) if source is not None)

    def batch_shape(self, shape: Shape) -> Shape:
        """An input's batch dimensions in the output's places, and 1 in the others."""
        return tuple(1 if source is None else shape[source] for source in self.sources)

    def stacked(self) -> "Geometry":
        """With one more batch dimension in front."""
        sources = (None if source is None else source + 1 for source in self.sources)
        return Geometry(tuple(axis + 1 for axis in self.axes), (0, *sources))


class Arrangement(NamedTuple):
    geometry: Geometry
    position_shapes: tuple[Shape, ...]  # with the output's number of dimensions
    out_shape: Shape

    def varies_over_batch(self, axis: int) -> bool:
        return any(self.position_shapes[axis][dim] != 1 for dim in self.geometry.batch)


@lru_cache(maxsize=256)
def arrange(values: Shape, positions: tuple[Shape, ...], axes: tuple[int, ...]) -> Arrangement:
    """Line up arrays that have no dimension names, by their shapes alone."""
    axes = normalize_axis_tuple(axes, len(values), "axes")
    shapes = f"values have shape {values} and positions {' and '.join(map(str, positions))}"
    try:
        rank = len(np.broadcast_shapes(*positions))
    except ValueError:
        raise ValueError(f"positions must broadcast against each other: {shapes}") from None

    if rank == len(values):
        owned = list(range(rank))
    elif rank in (1, len(axes)):
        owned = sorted(axes)[:rank]
    else:
        allowed = " or ".join(map(str, sorted({1, len(axes), len(values)})))
        raise ValueError(f"positions must have {allowed} dimensions: {shapes}")

    kept = [dim for dim in range(len(values)) if dim in owned or dim not in axes]
    sizes = [dict(zip(reversed(owned), reversed(shape), strict=False)) for shape in positions]
    aligned = tuple(tuple(size.get(dim, 1) for dim in kept) for size in sizes)
    batch = tuple(1 if dim in axes else values[dim] for dim in kept)
    try:
        out_shape = np.broadcast_shapes(batch, *aligned)
    except ValueError:
        raise ValueError(
            f"each batch dimension of the positions must be the values' size or 1: {shapes}, "
            f"interpolated along {axes}"
        ) from None
    sources = tuple(None if dim in axes else dim for dim in kept)
    return Arrangement(Geometry(axes, sources), aligned, out_shape)


def with_columns(out: Shape, values: Shape, nodes: Shape, axis: int) -> Shape:
    """The output's shape once per-column nodes have broadcast against it."""
    problem = f"values have shape {values} and nodes {nodes}"
    if len(nodes) != len(values) or nodes[axis] != values[axis]:
        raise ValueError(f"nodes must be 1-D, or have the values' dimensions and length: {problem}")
    try:
        return np.broadcast_shapes(out, (*nodes[:axis], 1, *nodes[axis + 1 :]))
    except ValueError:
        raise ValueError(f"nodes must broadcast against the output, {out}: {problem}") from None


def laid_out_like(out: Array, values: Any, geometry: Geometry) -> Array:
    """The memory of a fresh output, in the order of the values', so that no kernel transposes."""
    if values.flags.c_contiguous:
        return out
    sizes = zip(values.shape, values.strides, strict=True)
    steps = [abs(step) if size > 1 and step else math.inf for size, step in sizes]
    if (real := [step for step in steps if step < math.inf]) == sorted(real, reverse=True):
        return out
    axes = itertools.cycle(sorted(geometry.axes))
    wanted = [-steps[next(axes) if source is None else source] for source in geometry.sources]
    order = sorted(range(out.ndim), key=wanted.__getitem__)
    stored = out.reshape(tuple(out.shape[dim] for dim in order))
    return stored.transpose(tuple(map(order.index, range(out.ndim))))
