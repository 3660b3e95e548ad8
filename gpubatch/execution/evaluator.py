"""Computes the slabs of a plan. It serves jobs and lazy arrays alike."""

import itertools
import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, Self

from gpubatch.arrays import Region, Shape
from gpubatch.arrays.caching import CachedArray
from gpubatch.arrays.regions import clipped, pieces, regular_edges, shape_of, within
from gpubatch.backends.backend import ThreadContext
from gpubatch.cf.casting import cast
from gpubatch.cf.fields import Field
from gpubatch.errors import JobFailedError, LostValueError, OffGridError
from gpubatch.execution.plan import Plan, workload_of
from gpubatch.execution.reading import Reader, naming_failures
from gpubatch.operators.contract import Missing, Result, Target


class SlabEvaluator:
    """A stack of variables on one backend, for any number of threads."""

    def __init__(
        self, fields: Sequence[Field], window: float = math.inf, unit: Shape | None = None
    ) -> None:
        """`unit` is the shape of a stored object, and `window` is that of a plan."""
        self._fields, self._operator, self._window = fields, fields[0].operator, window
        self._edges = None if unit is None else regular_edges(fields[0].shape, unit)
        self._kept: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, plan: Plan, *, counts: bool = True) -> Self:
        fields = plan.reading({x: CachedArray(x.data) for x in plan.cached}).fields
        return cls(fields, plan.window, (plan.shards or plan.chunks) if counts else None)

    def evaluate(self, region: Region, context: ThreadContext) -> Result:
        """A slab of each variable as it is stored, in the context's buffers.

        Missing outputs are counted in each stored object, if it has a `unit`.
        """
        fields, shape = self._fields, (len(self._fields), *shape_of(region))
        is_direct = self._operator.writes(fields[0].encoding)
        encodings = [x.encoding if is_direct else x.operator.encoding for x in fields]
        with naming_failures("interpolate", fields[0].name, region):
            memory = context.host.take("out", shape, encodings[0].stored)
            objects = [] if self._edges is None else [x for _, x in pieces(region, self._edges)]
            target = Target(memory, encodings, objects)
            try:
                reader = Reader(fields, context, self._kept)
                result = self._apply(region, reader, target, self._window)
                result = result._replace(masked=reader.masked)
                if is_direct:
                    return result
                stored = context.host.take("cast", shape, fields[0].encoding.stored)
                for k, field in enumerate(fields):
                    cast(result.values[k, ...], encodings[k], field.encoding, stored[k, ...])
                return result._replace(values=stored)
            except (OffGridError, LostValueError) as error:
                names = " or ".join(f"'{field.name}'" for field in fields)
                raise type(error)(f"{names}: {error}") from None

    def _apply(self, region: Region, reader: Reader, target: Target, limit: float) -> Result:
        """If the device runs out of memory, the batch is halved first, and then the window."""
        # In an `except` block, the traceback would hold on to the device's arrays.
        with suppress(MemoryError):
            return self._operator.apply(region, reader, target, limit)
        work = workload_of(self._fields[0])._replace(variables=len(self._fields))
        shape, context = shape_of(region), reader.context
        if not (divisible := [dim for dim, size in enumerate(shape) if size > 1]):
            raise JobFailedError(
                f"{context.backend.description} is out of memory even for one output of "
                f"'{self._fields[0].name}'. Free it of other work, or lower cluster.threads."
            )
        context.device.clear()
        dim = max(divisible, key=lambda k: (k in work.batch, shape[k]))
        limit = min(limit, work.members(shape) * work.member_bytes) / 2
        start, stop = region[dim].start, region[dim].stop
        totals = [Missing()] * len(target.encodings) * len(target.pieces)
        for low, high in itertools.pairwise((start, (start + stop) // 2, stop)):
            half, *parts = (clipped(x, dim, low, high) for x in (region, *target.pieces))
            out = target.memory[:, *within(half, region)]
            memory = context.host.take(("half", shape), out.shape, out.dtype)
            least = work.members(shape_of(half)) * work.stencil_bytes
            out[...], found, _ = self._apply(
                half, reader, Target(memory, target.encodings, parts), max(least, limit)
            )
            totals = [Missing(*map(int.__add__, *x)) for x in zip(totals, found, strict=True)]
        return Result(target.memory, totals)
