"""One operator after another, in one pass, with nothing stored between."""

import math
from collections.abc import Iterator
from typing import Any

from gpubatch.arrays import Array, Edges, Region, Shape
from gpubatch.arrays.regions import largest_chunk, pieces, regular_edges, shape_of, shifted, whole
from gpubatch.operators.contract import VALUES, Inputs, Operator, Result, Target
from gpubatch.planning.blocks import shrink
from gpubatch.planning.workload import Workload


class Chain(Operator):
    """The second operator reads from the first, which computes each region as it is asked for.

    Its inputs are the first's and then the second's.
    """

    reads_in_place = False

    def __init__(self, first: Operator, second: Operator) -> None:
        self.first, self.second, self.arity = first, second, first.arity + second.arity
        self.shape, self.encoding = second.shape, second.encoding
        self.sources = tuple(None if x is None else first.sources[x] for x in second.sources)
        self.signature = (first.signature, second.signature, self.shape)
        self.needs_float64 = first.needs_float64 or second.needs_float64

    def workload(self, chunks: Shape) -> Workload:
        before = self.first.workload(chunks)
        after, growth = self.second.workload(before.natural), _growth(before)
        least = before.device_memory((1,) * len(before.shape), before.stencil_bytes)
        return after._replace(
            member_bytes=math.ceil(after.member_bytes * growth) + least,
            expected_bytes=math.ceil(after.expected_bytes * growth) + least,
            stencil_bytes=math.ceil(after.stencil_bytes * growth) + least,
            # Each cut along one of the first's axes would read its input again.
            batch=tuple(sorted(after.batch, key=lambda dim: self.sources[dim] is None)),
        )

    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        for number, part in self.second.needs(region, Intermediate(self.first, inputs, math.inf)):
            if number == VALUES:
                yield from self.first.needs(part, inputs)
            else:
                yield self.first.arity + number, part

    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        between = Intermediate(self.first, inputs, limit)
        return self.second.apply(region, between, target, limit / _growth(between.work))


def _growth(work: Workload) -> float:
    """How many bytes it takes to hand on a byte of an operator's output."""
    held = work.device_memory(work.whole, work.window_bytes(work.whole))
    return 1 + held / work.output_bytes(work.whole)


class Intermediate:
    """An operator's output, as the `Inputs` of the next. `limit` is for the two together."""

    def __init__(self, operator: Operator, inputs: Inputs, limit: float) -> None:
        self._operator, self._inputs = operator, inputs
        self.context, self.once = inputs.context, inputs.once
        self.encodings = [operator.encoding] * len(inputs.encodings)
        self.work, self.edges = inputs.once((operator, "sizes"), self._sizes)
        self._limit = limit * (1 - 1 / _growth(self.work))

    def _sizes(self) -> tuple[Workload, Edges]:
        work = self._operator.workload(largest_chunk(self._inputs.edges))
        return work._replace(variables=len(self.encodings)), regular_edges(work.shape, work.natural)

    def positions(self, number: int, region: Region, dtype: Any) -> Array:
        return self._inputs.positions(self._operator.arity + number, region, dtype)

    def knows(self, number: int) -> bool:
        return self._inputs.knows(number if number == VALUES else self._operator.arity + number)

    def view(self, region: Region) -> Array | None:
        if not self._fits(shape_of(region)):
            return None
        values = self._evaluate(region)
        is_on_host = self.context.host is self.context.device
        return values if is_on_host or values.flags.c_contiguous else None

    def read(self, region: Region, out: Array) -> None:
        shape, origin = shape_of(region), [-part.start for part in region]
        piece = shrink(shape, (1,) * len(shape), self.work.order, self._fits)
        for _, local in pieces(whole(shape), regular_edges(shape, piece)):
            out[:, *local] = self._evaluate(shifted(local, origin))

    def _fits(self, shape: Shape) -> bool:
        return bool(self.work.device_memory(shape, self.work.window_bytes(shape)) <= self._limit)

    def _evaluate(self, region: Region) -> Array:
        operator, shape, stack = self._operator, shape_of(region), self.encodings
        memory = self.context.values.take((operator, "out"), (len(stack), *shape), operator.dtype)
        least = self.work.members(shape) * self.work.stencil_bytes
        limit = max(least, self._limit - self.work.device_memory(shape, 0))
        return operator.apply(region, self._inputs, Target(memory, stack, []), limit).values
