"""Computes one slab of a plan. It serves jobs and lazy arrays alike."""

import itertools
import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.geometry import laid_out_like
from gpubatch.arrays.regions import Region, shape_of, shifted
from gpubatch.backends.contract import Device, ThreadContext
from gpubatch.errors import JobFailedError
from gpubatch.execution.counting import count_missing
from gpubatch.execution.plan import Plan
from gpubatch.execution.reading import Reader, naming_failures
from gpubatch.operators.along_axes import Call
from gpubatch.operators.missing import Missing
from gpubatch.operators.windows import ReadPass, sweeps

Array = NDArray[Any]


class Computed(NamedTuple):
    outputs: Array  # one for each variable, in the lane's buffer
    missing: list[Missing]  # for each piece of each variable


class _Where(NamedTuple):
    """A block's positions, and its only sweep if it needs just one."""

    on_host: list[Array]
    on_device: list[Any]
    sweep: ReadPass | None


class BlockEvaluator:
    """One plan on one device, for any number of threads."""

    def __init__(self, plan: Plan, device: Device) -> None:
        self._plan, self._device, self._field = plan, device, plan.field
        self._kernel = device.kernel(plan.field.interpolation)
        field = plan.field
        cut = {
            dim
            for dim, size, step in zip(field.dims, field.shape, plan.slab, strict=True)
            if step < size
        }
        varying = {dim for x in field.positions for dim, size in x.sizes.items() if size > 1}
        self._same_for_all = not cut & varying
        self._most_nodes = plan.window / plan.work.members(plan.slab) / plan.work.itemsize
        self._kept: _Where | None = None
        self._lock = threading.Lock()

    def compute(
        self, region: Region, lane: ThreadContext, reader: Reader, pieces: Sequence[Region] = ()
    ) -> Computed:
        """Missing outputs are counted in each of the region's `pieces`, or else in all of it."""
        field, shape = self._field, shape_of(region)
        with naming_failures("interpolate", field.name, region):
            out = lane.host.take("out", (len(self._plan.fields), *shape), field.interpolation.dtype)
            try:
                where, nodes = self._where(region, reader), reader.nodes(field, region)
                out = self._fill(out, region, where, nodes, self._most_nodes, lane, reader)
                positions = where.on_host
            except MemoryError:
                positions = None  # not in here, where the traceback holds the device's arrays
            if positions is None:
                self._fill_by_halves(out, region, self._most_nodes, lane, reader)
                positions, nodes = self._positions(region, reader), reader.nodes(field, region)
            origin = [part.start for part in region]
            local = [shifted(piece, origin) for piece in pieces or [region]]
            return Computed(out, count_missing(field, positions, nodes, out, local))

    def _fill(
        self,
        out: Array,
        region: Region,
        where: _Where,
        nodes: Array | None,
        most_nodes: float,
        lane: ThreadContext,
        reader: Reader,
    ) -> Array:
        """The result is in the memory of `out`, but perhaps in another order."""
        if where.sweep:
            window = where.sweep.window
            values = reader.values(self._plan.fields, region, window)
            out = laid_out_like(out, values, self._field.interpolation.geometry)
            lane.interpolate(
                self._kernel, Call(values, where.on_device, out, nodes, window.origins)
            )
            return out
        for sweep in sweeps(self._field, [x[0] for x in where.on_host], most_nodes):
            compute = self._compute_box if sweep.box else self._compute_points
            compute(sweep, region, where.on_host, out, lane, reader)
        return out

    def _fill_by_halves(
        self, out: Array, region: Region, most_nodes: float, lane: ThreadContext, reader: Reader
    ) -> None:
        """After the device has run out of memory. The batch is halved first, then the window."""
        field, shape = self._field, shape_of(region)
        divisible = [k for k, size in enumerate(shape) if size > 1]
        if not divisible:
            raise JobFailedError(
                f"{self._device.description} is out of memory even for one output of "
                f"'{field.name}'. Free it of other work, or lower cluster.threads."
            )
        dim = max(divisible, key=lambda k: (field.dims[k] in field.batch_dims, shape[k]))
        if field.dims[dim] not in field.batch_dims:
            least = math.prod(table.reach for table in field.interpolation.tables)
            most_nodes = max(
                least, min(most_nodes, math.prod(field.interpolation.recipe.sizes)) / 2
            )
        lane.device.clear()
        for start, stop in itertools.pairwise((0, shape[dim] // 2, shape[dim])):
            at, target = region[dim].start, out[(slice(None),) * (1 + dim) + (slice(start, stop),)]
            half = (*region[:dim], slice(at + start, at + stop), *region[dim + 1 :])
            with suppress(MemoryError):
                result = lane.host.take("half of out", target.shape, out.dtype)
                where, nodes = self._find(half, most_nodes, reader), reader.nodes(field, half)
                target[...] = self._fill(result, half, where, nodes, most_nodes, lane, reader)
                continue
            self._fill_by_halves(target, half, most_nodes, lane, reader)

    def _positions(self, region: Region, reader: Reader) -> list[Array]:
        return [reader.positions(self._field, k, region) for k in range(len(self._field.axes))]

    def _find(self, region: Region, most_nodes: float, reader: Reader) -> _Where:
        positions = self._positions(region, reader)
        sweep = next(sweeps(self._field, [x[0] for x in positions], most_nodes))
        return _Where(positions, positions, sweep if sweep.serves_all else None)

    def _where(self, region: Region, reader: Reader) -> _Where:
        if not self._same_for_all:
            return self._find(region, self._most_nodes, reader)
        with self._lock:
            if self._kept is None:
                found = self._find(region, self._most_nodes, reader)
                on_host = [positions.copy() for positions in found.on_host]
                self._kept = _Where(on_host, list(map(self._device.keep, on_host)), found.sweep)
            return self._kept

    def _compute_box(
        self,
        sweep: ReadPass,
        region: Region,
        positions: list[Array],
        out: Array,
        lane: ThreadContext,
        reader: Reader,
    ) -> None:
        assert sweep.box is not None
        place, chosen = [slice(None)] * out.ndim, []
        for axis, (given, part) in enumerate(zip(positions, sweep.box, strict=True)):
            index = tuple(part if size > 1 else slice(None) for size in given.shape)
            place = [part if size > 1 else x for size, x in zip(given.shape, place, strict=True)]
            chosen.append(lane.host.take(f"some of axis {axis}", given[index].shape, given.dtype))
            chosen[-1][...] = given[index]
        values, target = reader.values(self._plan.fields, region, sweep.window), out[*place]
        result = lane.host.take("some of out", target.shape, out.dtype)
        lane.interpolate(self._kernel, Call(values, chosen, result, None, sweep.window.origins))
        target[...] = result

    def _compute_points(
        self,
        sweep: ReadPass,
        region: Region,
        positions: list[Array],
        out: Array,
        lane: ThreadContext,
        reader: Reader,
    ) -> None:
        """Line some points up along one dimension, interpolate them, and put them back."""
        field, (window, points, _) = self._field, sweep
        assert points is not None
        extent = np.broadcast_shapes(*(x.shape for x in positions))[1:]
        is_new = [dim not in field.batch_dims for dim in field.dims]
        picked = [k for k, size in enumerate(extent) if size > 1 or is_new[k]]
        part = list(region)
        for k in picked:
            part[k] = slice(at := region[k].start + int(points[k][0]), at + 1)
        along, line = list(shape_of(tuple(part))), [1] * len(extent)
        for k in itertools.islice((k for k in picked if is_new[k]), 1):
            along[k] = line[k] = len(points[k])

        chosen = []
        for axis, given in enumerate(positions):
            chosen.append(lane.host.take(f"some of axis {axis}", (1, *line), given.dtype))
            chosen[-1].flat = np.broadcast_to(given[0], extent)[points]
        values = reader.values(self._plan.fields, tuple(part), window)
        result = lane.host.take("some of out", (len(out), *along), out.dtype)
        lane.interpolate(self._kernel, Call(values, chosen, result, None, window.origins))

        order = [
            0,
            *(1 + k for k in range(len(extent)) if k not in picked),
            *(1 + k for k in picked),
        ]
        others = [result.shape[k] for k in order[: len(order) - len(picked)]]
        places: Any = (..., *(points[k] for k in picked))
        lined_up = result.transpose(order).reshape((*others, -1) if picked else others)
        out.transpose(order)[places] = lined_up
