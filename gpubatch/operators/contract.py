"""All that the planner and the executor know of what is computed.

An operator holds no data but its tables. It takes a *stack* of variables at once: every array that
it reads or writes has one more dimension in front, which regions leave out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from gpubatch.arrays import Array, DType, Edges, Region, Shape
from gpubatch.arrays.encoding import Encoding
from gpubatch.backends.backend import ThreadContext
from gpubatch.backends.program import can_write
from gpubatch.planning.workload import Workload

VALUES = -1  # stands for the values among the numbers of an operator's inputs


class Inputs(Protocol):
    """Where an operator gets its arrays. They last until the thread's next call for the same."""

    context: ThreadContext
    edges: Edges  # of the values' chunks
    encodings: list[Encoding]  # of each variable; all have one stored type

    def read(self, region: Region, out: Array) -> None:
        """Put values in `out`, as they are stored."""

    def view(self, region: Region) -> Array | None:
        """The same, if they can be had with no copy."""

    def positions(self, number: int, region: Region, dtype: Any) -> Array:
        """Positions, or per-column nodes, in C order."""

    def knows(self, number: int) -> bool:
        """Whether those can be read before anything is computed. VALUES asks of its own tables."""

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` gave the first time that any thread asked."""


class Missing(NamedTuple):
    """How many outputs have no value, by cause."""

    off_grid: int = 0
    missing_input: int = 0
    bad_column: int = 0


class Target(NamedTuple):
    memory: Array  # in C order, with the region's shape
    encodings: Sequence[Encoding]  # for each variable; kernels must be able to write them
    pieces: Sequence[Region]  # of the region, in which missing outputs are counted


class Result(NamedTuple):
    values: Array  # in the target's memory, but perhaps in another order
    missing: list[Missing]  # for each piece of each variable
    masked: Collection[int] = ()  # the variables that had values beyond their limits


class Operator(ABC):
    shape: Shape  # of the output
    sources: tuple[int | None, ...]  # the values' dimension that each of those keeps, if any
    encoding: Encoding  # of the output as it is computed; only an integer type has markers
    arity: int  # how many arrays of positions and per-column nodes it takes
    reads_in_place: bool  # whether values that are in memory need no copy
    casts = True  # whether it writes any encoding that a kernel can, and not only its own
    needs_float64 = False  # so that a device without it is refused before anything is written
    signature: Hashable  # operators on the same axes and dimensions are the same if this is

    @property
    def dtype(self) -> DType:
        return self.encoding.stored

    def writes(self, encoding: Encoding) -> bool:
        return can_write(encoding, self.dtype) if self.casts else encoding == self.encoding

    @abstractmethod
    def workload(self, chunks: Shape) -> Workload:
        """What pieces of the output are expected to cost, given the chunks of the values."""

    @abstractmethod
    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        """The regions of each input that `apply` may read."""

    @abstractmethod
    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        """Compute a region, with at most `limit` bytes of values held at once."""
