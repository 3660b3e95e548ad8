"""What is common to the operators that take one grid on the Earth to another."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, Region, Shape
from gpubatch.operators.contract import Inputs


class Placement(NamedTuple):
    """The target's dimensions stand in the output where the first of the source's stood."""

    values: Shape
    dims: Shape  # of the values, in the source grid's own order
    target: Shape

    @property
    def start(self) -> int:
        return min(self.dims)

    @property
    def new(self) -> slice:
        return slice(self.start, self.start + len(self.target))

    @property
    def sources(self) -> tuple[int | None, ...]:
        batch = [dim for dim in range(len(self.values)) if dim not in self.dims]
        return (*batch[: self.start], *[None] * len(self.target), *batch[self.start :])

    @property
    def shape(self) -> Shape:
        sizes = iter(self.target)
        return tuple(next(sizes) if x is None else self.values[x] for x in self.sources)

    def input_region(self, region: Region, box: Region) -> Region:
        """The members of a region of the output, and a box of the source grid."""
        parts = dict(zip((*self.sources, *self.dims), (*region, *box), strict=True))
        return tuple(parts[dim] for dim in range(len(self.values)))


class Forwarded:
    """`Inputs` that are another's, but for what a subclass changes."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.context = inputs, inputs.context
        self.edges, self.encodings = inputs.edges, inputs.encodings

    def beside_values(self, array: Any) -> Any:
        """An array of the host's, where the values are. Anything else stays as it is."""
        is_moved = self.context.is_resident and isinstance(array, np.ndarray)
        return self.context.backend.library.asarray(array) if is_moved else array

    def read(self, region: Region, out: Array) -> None:
        self.inputs.read(region, out)

    def view(self, region: Region) -> Array | None:
        return None

    def positions(self, number: int, region: Region, dtype: Any) -> Array:
        return self.inputs.positions(number, region, dtype)

    def knows(self, number: int) -> bool:
        return self.inputs.knows(number)

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        return self.inputs.once(key, make)
