"""The contract of an array that is read a region at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType, Edges, Region, Shape
from gpubatch.arrays.regions import shape_of
from gpubatch.arrays.versions import Stamps

type Scratch = Callable[[str, Shape, Any], Array]  # memory for a use, of a shape and type


def fresh(_use: str, shape: Shape, dtype: Any) -> Array:
    return np.empty(shape, dtype)


class Source:
    """A subclass defines whichever of the two ways of reading suits it, and gets the other."""

    shape: Shape
    dtype: DType
    edges: Edges
    is_in_memory = False  # so that a region within one part is a view

    def __getitem__(self, region: Region) -> Array:
        self.read_into(region, out := np.empty(shape_of(region), self.dtype), fresh)
        return out

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        """A reused `out` saves a fresh one's page faults, and a pinned one saves a copy."""
        out[...] = self[region]

    def versions(self, stamps: Stamps) -> Array | None:
        """The version of each chunk between `edges`, or None if it cannot tell them apart."""
        return None

    @property
    def grid(self) -> Shape:
        """How many chunks it has along each dimension."""
        return tuple(len(along) - 1 for along in self.edges)
