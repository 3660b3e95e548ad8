"""Regrids a source that is somewhere else at each step along one dimension, as a moving nest is."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import clipped, within
from gpubatch.operators.contract import Inputs, Missing, Operator, Result, Target
from gpubatch.operators.placement import Forwarded
from gpubatch.planning.workload import Workload


class Moving(Operator):
    """It has an operator for each step along a dimension of the output."""

    arity, reads_in_place = 0, False

    def __init__(self, operators: Sequence[Operator], dim: int) -> None:
        self._operators, self._dim, first = operators, dim, operators[0]
        self.shape, self.sources, self.encoding = first.shape, first.sources, first.encoding
        self.signature, self.needs_float64 = first.signature, first.needs_float64

    def workload(self, chunks: Shape) -> Workload:
        return self._operators[0].workload(chunks)

    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        for k in range(region[self._dim].start, region[self._dim].stop):
            yield from self._operators[k].needs(clipped(region, self._dim, k, k + 1), inputs)

    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        totals = [Missing()] * len(target.encodings) * len(target.pieces)
        for k in range(region[self._dim].start, region[self._dim].stop):
            own, *parts = (clipped(x, self._dim, k, k + 1) for x in (region, *target.pieces))
            out, context = target.memory[:, *within(own, region)], inputs.context
            memory = context.values.take(self, out.shape, out.dtype)
            step = _Step(inputs)
            found = self._operators[k].apply(
                own, step, Target(memory, target.encodings, parts), limit
            )
            out[...] = found.values
            totals = [
                Missing(*map(int.__add__, *x)) for x in zip(totals, found.missing, strict=True)
            ]
        return Result(target.memory, totals)


class _Step(Forwarded):
    """Nothing is kept for the next region, since that has other positions."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._kept: dict[Hashable, Any] = {}

    def view(self, region: Region) -> Array | None:
        return self.inputs.view(region)

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = make()
            self.context.backend.wait()  # it was uploaded on another queue than kernels use
        return self._kept[key]
