"""How much a piece of an output reads, writes and holds."""

import math
from typing import NamedTuple

from gpubatch.arrays import Shape

READ_GROUP_BYTES = 16 * 2**20  # of stored chunks that are decoded together
MOST_COPIED_BYTES = (
    256 * 2**20
)  # of a caller's array at once, where a kernel cannot read it in place
COPIES_OF_EXTRAS = 4  # stored, decoded, in order, and the codec's


class Limits(NamedTuple):
    """Bytes for one thread."""

    host: float
    device: float = math.inf


class Extra(NamedTuple):
    """Positions or nodes, with all that is derived from them."""

    dims: tuple[int, ...]  # of the output, that they vary over
    nbytes: int  # for each element over those

    @classmethod
    def over(cls, shape: Shape, nbytes: int) -> "Extra":
        return cls(tuple(dim for dim, size in enumerate(shape) if size > 1), nbytes)


class Workload(NamedTuple):
    """The sizes of variables that are interpolated together. Tuples follow the output.

    Values count at the size in which they are computed, which no stored type exceeds.
    """

    shape: Shape
    itemsize: int
    natural: Shape  # the piece of the output that one stored chunk of the input gives
    batch: tuple[int, ...]  # in the order in which they are cut
    scaling: tuple[int, ...]  # new dimensions along which less output reads less input
    member_bytes: int  # of one variable's values, for one member of the batch
    expected_bytes: int  # how many of those the whole output is expected to need at once
    stencil_bytes: int  # and the fewest that will do
    stored_chunk_bytes: int = 0
    extras: tuple[Extra, ...] = ()
    variables: int = 1
    together: int = 1  # members that a slab should have, to share the cost of its tables
    cast_itemsize: int = 0  # of the temporaries that `output.dtype` needs
    covering: Shape = ()  # the piece that a slab should be, if not `natural`

    @property
    def whole(self) -> Shape:
        return tuple(max(size, 1) for size in self.shape)

    @property
    def order(self) -> list[int]:
        """The dimensions, in the order in which they are cut."""
        return [*self.batch, *(dim for dim in range(len(self.shape)) if dim not in self.batch)]

    def members(self, piece: Shape) -> int:
        return self.variables * math.prod(piece[dim] for dim in self.batch)

    def output_bytes(self, piece: Shape) -> int:
        return self.variables * self.itemsize * math.prod(piece)

    def window_bytes(self, piece: Shape) -> int:
        """An estimate. A slab that needs more than it may hold makes several passes."""
        share = math.prod(piece[dim] / self.whole[dim] for dim in self.scaling)
        return self.members(piece) * max(self.stencil_bytes, math.ceil(self.expected_bytes * share))

    def moved_bytes(self, piece: Shape) -> int:
        return self.window_bytes(piece) + self.output_bytes(piece)

    def device_memory(self, slab: Shape, window: int) -> int:
        extras = sum(x.nbytes * math.prod(slab[dim] for dim in x.dims) for x in self.extras)
        return self.output_bytes(slab) + window + extras

    def host_memory(self, slab: Shape, window: int) -> int:
        """Variables are decoded and encoded one at a time."""
        one_window = window // self.variables
        # The stored form and its mask; and chunks, compressed and not, as they are decoded.
        reading = 3 * one_window // 2 + 2 * max(
            self.stored_chunk_bytes, min(one_window, READ_GROUP_BYTES)
        )
        # The codec's own copy of the output, and its compressed form.
        writing = (2 * self.itemsize + self.cast_itemsize) * math.prod(slab)
        return self.device_memory(slab, window) + reading + writing

    def fits(self, slab: Shape, window: int, limits: Limits) -> bool:
        on_device = self.device_memory(slab, window) <= limits.device
        return on_device and self.host_memory(slab, window) <= limits.host
