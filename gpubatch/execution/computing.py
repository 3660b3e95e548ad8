"""Computes one block of a plan. It serves jobs and lazy arrays alike."""

import itertools
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.errors import JobFailedError
from gpubatch.execution.devices import Device, Lane
from gpubatch.execution.plan import Plan
from gpubatch.execution.reading import Reader, naming_failures
from gpubatch.execution.windows import Sweep, sweeps
from gpubatch.kernels import survey
from gpubatch.kernels.interpolation import Call
from gpubatch.kernels.survey import Missing
from gpubatch.labels.fields import Field
from gpubatch.planning.blocks import Region, shape_of

Array = NDArray[Any]


class Computed(NamedTuple):
    outputs: Array  # one for each variable, in the lane's buffer
    missing: list[Missing]


class _Where(NamedTuple):
    """A block's positions, and its only sweep if it needs just one."""

    on_host: list[Array]
    on_device: list[Any]
    sweep: Sweep | None


class Computer:
    """One plan on one device, for any number of threads."""

    def __init__(self, plan: Plan, device: Device) -> None:
        self._plan, self._device, self._field = plan, device, plan.field
        self._kernel = device.kernel(plan.field.interpolation)
        field = plan.field
        cut = {
            dim
            for dim, size, step in zip(field.dims, field.shape, plan.block, strict=True)
            if step < size
        }
        varying = {dim for x in field.positions for dim, size in x.sizes.items() if size > 1}
        self._same_for_all = not cut & varying
        self._kept: _Where | None = None
        self._lock = threading.Lock()

    def compute(self, region: Region, lane: Lane, reader: Reader) -> Computed:
        field, fields = self._field, self._plan.fields
        with naming_failures("interpolate", field.name, region):
            where, nodes = self._where(region, reader), reader.nodes(field, region)
            out = lane.host.take("out", (len(fields), *shape_of(region)), field.interpolation.dtype)
            if where.sweep:
                window = where.sweep.window
                values = reader.values(fields, region, window)
                lane.interpolate(
                    self._kernel, Call(values, where.on_device, out, nodes, window.origins)
                )
            else:
                for sweep in self._sweeps(where.on_host):
                    compute = self._compute_box if sweep.box else self._compute_points
                    compute(sweep, region, where.on_host, out, lane, reader)
            return Computed(out, _count_missing(field, where.on_host, nodes, out))

    def _sweeps(self, positions: list[Array]) -> Any:
        plan = self._plan
        most_nodes = plan.window / plan.work.members(plan.block) / plan.work.itemsize
        return sweeps(self._field, [x[0] for x in positions], most_nodes)

    def _where(self, region: Region, reader: Reader) -> _Where:
        def find() -> _Where:
            positions = [
                reader.positions(self._field, k, region) for k in range(len(self._field.axes))
            ]
            sweep = next(self._sweeps(positions))
            return _Where(positions, positions, sweep if sweep.serves_all else None)

        if not self._same_for_all:
            return find()
        with self._lock:
            if self._kept is None:
                found = find()
                on_host = [positions.copy() for positions in found.on_host]
                self._kept = _Where(on_host, list(map(self._device.keep, on_host)), found.sweep)
            return self._kept

    def _compute_box(
        self,
        sweep: Sweep,
        region: Region,
        positions: list[Array],
        out: Array,
        lane: Lane,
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
        sweep: Sweep,
        region: Region,
        positions: list[Array],
        out: Array,
        lane: Lane,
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


def _count_missing(
    field: Field, positions: list[Array], nodes: Array | None, out: Array
) -> list[Missing]:
    """Also fails on a position that the rules or the output's type cannot allow."""
    work = field.interpolation
    if work.dtype.kind in "fc":
        counts = [survey.tally(out[k, ...]) for k in range(len(out))]
        if any(count.forbidden for count in counts):
            _refuse_forbidden(field, survey.probe(work, positions, nodes), positions)
        return counts

    probed = survey.probe(work, positions, nodes)
    _refuse_forbidden(field, probed, positions)
    causes = Missing().plus(survey.tally(probed), out[0].size // probed.size)
    if any(causes) and not work.can_mark_missing:
        raise JobFailedError(
            f"some positions of '{field.name}' are off the grid or NaN, and its type, "
            f"{work.dtype}, has no missing value. Set off_grid to a number or to clamp, or leave "
            "the variable out."
        )
    if not (markers := field.values.encoding.missing):
        return [Missing()] * len(out)
    marked = [int(np.isin(each, markers).sum()) for each in out]
    return [causes._replace(missing_input=n - causes.off_grid - causes.bad_column) for n in marked]


def _refuse_forbidden(field: Field, probed: Array, positions: list[Array]) -> None:
    if found := survey.first_forbidden(probed, field.interpolation.as_given(positions)):
        place = ", ".join(
            f"{x.dim} = {x.show(at)}" for x, at in zip(field.axes, found, strict=True)
        )
        raise JobFailedError(f"the position {place} is off the grid, and off_grid is 'error'")
