"""One region of an operator along axes, from reading its windows to counting what is missing."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from gpubatch.arrays import Array, DType, Region
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import laid_out_like
from gpubatch.arrays.regions import shape_of, whole, within
from gpubatch.backends.program import Call, can_read
from gpubatch.backends.registry import backend_of
from gpubatch.errors import LostValueError, OffGridError
from gpubatch.operators import fills
from gpubatch.operators.contract import Inputs, Missing, Result, Target
from gpubatch.operators.windows import Window

if TYPE_CHECKING:
    from gpubatch.operators.along_axes import AlongAxes


def for_kernels(
    values: Array, inputs: Inputs, dtype: DType, take: Callable[[], Array]
) -> tuple[Array, list[Encoding]]:
    """Stored values and their encodings; decoded into new memory, if no kernel can read them."""
    if all(can_read(encoding, dtype) for encoding in inputs.encodings):
        return values, inputs.encodings
    decoded = take()
    with inputs.context.watch.measure("host_to_host", decoded.nbytes):
        for k, encoding in enumerate(inputs.encodings):
            encoding.decode(values[k, ...], decoded[k, ...])
    return decoded, [Encoding(dtype)] * len(inputs.encodings)


class Evaluation:
    def __init__(
        self, operator: "AlongAxes", region: Region, inputs: Inputs, target: Target
    ) -> None:
        self._operator, self._inputs, self._target = operator, inputs, target
        self.region, self.out, self._nodes = (
            region,
            target.memory,
            operator.read_nodes(region, inputs),
        )
        # Positions that every region has are read, searched and uploaded once.
        are_all = operator.position_regions(region) == [
            *map(whole, operator.layout.position_shapes)
        ]
        self._are_kept = are_all and region != whole(operator.shape)
        # Counting is also the cheapest way to find a position that a rule forbids.
        can_count = not inputs.context.is_resident
        self._counts = can_count and (bool(target.pieces) or operator.may_refuse)
        self.positions, self._on_device = self._once("positions", self._read_positions)

    def result(self, limit: float) -> Result:
        operator, shape = self._operator, self.out.shape
        members = shape[0] * math.prod(shape[1 + dim] for dim in operator.geometry.batch)
        most = limit / members / operator.dtype.itemsize
        passes = partial(operator.passes, self.positions, self._inputs, most)

        def only_window() -> Window | None:
            window, part = next(passes())
            return window if part is None else None

        # Every member of the batch has the same windows, unless it has positions of its own.
        is_shared = not any(map(operator.layout.varies_over_batch, range(len(operator.axes))))
        key = (operator, repr(operator.position_regions(self.region)), most)
        is_repeated = is_shared and members < shape[0] * operator.members
        if window := self._inputs.once(key, only_window) if is_repeated else only_window():
            self.out = self.run(window, self.region, self._on_device, self.out)
        else:
            for window, some in passes():
                operator.apply_pass(window, some, self)
        missing = self._count_missing()
        return Result(self.out, missing if self._target.pieces else [])

    def take(self, use: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        return self._inputs.context.values.take((self._operator.owner, use), shape, dtype)

    def run(self, window: Window, region: Region, positions: list[Any], out: Array) -> Array:
        """Interpolate the members of a region. The result is in the memory of `out`."""
        operator, context, lost = self._operator, self._inputs.context, None
        values, sources = self._read_values(region, window)
        out = laid_out_like(out, values, operator.stacked.geometry)
        if out.dtype != operator.dtype:
            lost = self.take("lost", (2,), operator.dtype)
            lost[...] = 0
        program = operator.stacked
        if not self._counts:  # so nothing would take the causes off the NaNs
            program = program._replace(fills=operator.program.fills)
        key = (operator, self._counts)
        kernel = self._inputs.once(key, partial(context.backend.compile, program))
        pairs = tuple(zip(sources, self._target.encodings, strict=True))
        context.run(kernel, Call(values, positions, out, self._nodes, window.origins, pairs, lost))
        is_lost, value = (False, 0) if lost is None else backend_of(lost).to_host(lost)
        if is_lost:
            if math.isnan(value):
                self._check_positions()
                raise OffGridError.with_no_marker(out.dtype)
            raise LostValueError.of(value, out.dtype)
        return out

    def _once(self, key: Any, make: Any) -> Any:
        return self._inputs.once((self._operator, key), make) if self._are_kept else make()

    def _read_positions(self) -> tuple[list[Array], list[Any]]:
        positions = self._operator.read_positions(self.region, self._inputs)
        if not self._are_kept:
            return positions, positions
        kept = [x.copy() for x in positions]
        return kept, [*map(self._inputs.context.backend.library.asarray, kept)]

    def _read_values(self, region: Region, window: Window) -> tuple[Array, list[Encoding]]:
        inputs, dtype, axes = self._inputs, self._operator.dtype, self._operator.geometry.axes
        batch, encodings, values = self._operator.input_region(region), inputs.encodings, None
        shape = (len(encodings), *window.array_shape(batch, axes))
        regions = [stored for stored, _ in window.regions(batch, axes)]
        if len(regions) == 1 and shape_of(regions[0]) == shape[1:]:
            values = inputs.view(regions[0])
        if values is None:
            values = self.take("values", shape, encodings[0].stored)
            window.fill(values, batch, axes, inputs.read)
        return for_kernels(values, inputs, dtype, partial(self.take, "decoded", shape, dtype))

    def _check_positions(self) -> None:
        if self._operator.may_refuse:
            *positions, nodes = (backend_of(x).to_host(x) for x in (*self.positions, self._nodes))
            self._operator.check(positions, nodes)

    def _count_missing(self) -> list[Missing]:
        """Also fails on a position that the rules or the output's type cannot allow."""
        operator, (_, encodings, pieces), out = self._operator, self._target, self.out
        if not self._counts:
            self._check_positions()
            return []
        local = [within(piece, self.region) for piece in pieces or [self.region]]
        if out.dtype == operator.dtype and out.dtype.kind in "fc":
            counts = [fills.count_causes(out[k, *at]) for k in range(len(out)) for at in local]
            if any(forbidden for _, forbidden in counts):
                operator.check(self.positions, self._nodes)
            return [missing for missing, _ in counts]
        # Other types carry no cause, so the positions are asked.
        totals = [
            fills.count_missing(out[k, *at], x) for k, x in enumerate(encodings) for at in local
        ]
        if not (operator.may_refuse or any(totals)):
            return [Missing()] * len(totals)
        probed = operator.check(self.positions, self._nodes)[0, ...]
        pairs = zip(
            totals, [fills.causes_in(probed, at[:-1]) for at in local] * len(out), strict=True
        )
        return [x._replace(missing_input=n - sum(x)) if n else Missing() for n, x in pairs]
