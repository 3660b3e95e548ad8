"""One block, start to finish, on a worker: read, interpolate, write."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from distributed import Reschedule
from numpy.typing import NDArray

from gpubatch.errors import GpubatchError, JobFailedError
from gpubatch.execution.devices import Device, Lane
from gpubatch.execution.plan import FieldPlan, align, read_positions, region_of
from gpubatch.kernels.coverage import on_grid
from gpubatch.kernels.geometry import Shape
from gpubatch.labels.variable import Variable
from gpubatch.planning.blocks import Region
from gpubatch.storage.regions import read_into
from gpubatch.timing.stopwatch import Lap


class Assignment(NamedTuple):
    """All that a worker needs to know of a variable. It holds no array data but the nodes."""

    plan: FieldPlan
    target: Any  # the output's Zarr array


class _Prepared(NamedTuple):
    kernel: Any
    shared_on_host: dict[int, NDArray[Any]]  # positions, by axis
    shared_on_device: dict[int, Any]


class BlockProcessor:
    """A job on one worker. A block's `read` and `finish` must run in turn on one thread."""

    def __init__(self, assignments: Mapping[str, Assignment], device: Device) -> None:
        self.device = device
        self._assignments = assignments
        self._prepared: dict[str, _Prepared] = {}
        self._kept: dict[Any, tuple[NDArray[Any], Any]] = {}
        self._lock = threading.Lock()
        self._threads = threading.local()
        self._writes = threading.Condition()
        self._writers, self._stopped = 0, False

    def read(self, name: str, region: Region) -> NDArray[Any]:
        """A region of a variable's values, in this thread's buffer."""
        field = self._assignments[name].plan.field
        self._threads.lane = lane = getattr(self._threads, "lane", None) or self.device.new_lane()
        lane.watch.collect()  # left by a block that failed
        return _read(lane, "values", field.values, region, field.interpolation.dtype)

    def finish(self, name: str, index: Shape, values: NDArray[Any]) -> list[Lap]:
        """Interpolate the values that were just read, write the result, and give the timings."""
        (plan, target), lane = self._assignments[name], self._threads.lane
        field, region = plan.field, plan.region(index)
        with _naming_failures("interpolate", name, region):
            prepared = self._prepare(name, region)
            own = {
                axis: _read_own_positions(lane, plan, axis, region)
                for axis in range(len(field.positions))
                if axis not in prepared.shared_on_host
            }
            if not field.has_fill:
                _require_on_grid(plan, _by_axis(prepared.shared_on_host | own))
            out = lane.host.take("out", _shape_of(region), field.interpolation.dtype)
            lane.interpolate(
                prepared.kernel, values, _by_axis(prepared.shared_on_device | own), out
            )
        with (
            self._writing(),
            _naming_failures("write", name, region),
            lane.watch.lap("write", out.nbytes),
        ):
            target[region] = out
        laps: list[Lap] = lane.watch.collect()
        return laps

    def stop_writing(self) -> None:
        """Return once no write is in flight and none can start."""
        with self._writes:
            self._stopped = True
            self._writes.wait_for(lambda: not self._writers)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._writes:
            if self._stopped:
                raise Reschedule  # to a worker that is not closing, if the job goes on
            self._writers += 1
        try:
            yield
        finally:
            with self._writes:
                self._writers -= 1
                self._writes.notify_all()

    def _prepare(self, name: str, region: Region) -> _Prepared:
        field = self._assignments[name].plan.field
        with self._lock:
            if name not in self._prepared:
                prepared = _Prepared(self.device.kernel(field.interpolation), {}, {})
                for axis, variable in enumerate(field.positions):
                    if not field.is_shared(variable):
                        continue
                    # Variables of one layout share one copy.
                    key = (
                        id(variable.data),
                        field.dims,
                        field.interpolation.locators[axis].position,
                    )
                    if key not in self._kept:
                        positions = read_positions(field, axis, region)
                        self._kept[key] = positions, self.device.keep(positions)
                    prepared.shared_on_host[axis], prepared.shared_on_device[axis] = self._kept[key]
                self._prepared[name] = prepared
            return self._prepared[name]


def _shape_of(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def _by_axis(positions: dict[int, Any]) -> list[Any]:
    return [positions[axis] for axis in sorted(positions)]


def _read(lane: Lane, use: str, variable: Variable, region: Region, dtype: Any) -> NDArray[Any]:
    shape, encoding = _shape_of(region), variable.encoding
    stored = variable.data.dtype.newbyteorder("=")
    decoded: NDArray[Any] = lane.host.take(use, shape, dtype)
    raw = decoded if stored == dtype else lane.host.take("stored", shape, stored)
    nbytes = math.prod(shape) * stored.itemsize
    with _naming_failures("read", variable.name, region), lane.watch.lap("read", nbytes):
        read_into(variable.data, region, raw)
    if raw is not decoded or encoding.packed or encoding.missing:
        with lane.watch.lap("host_to_host", decoded.nbytes):
            encoding.decode(raw, decoded)
    return decoded


def _read_own_positions(lane: Lane, plan: FieldPlan, axis: int, region: Region) -> NDArray[Any]:
    field, variable = plan.field, plan.field.positions[axis]
    dtype = field.interpolation.locators[axis].position
    positions = _read(lane, f"axis {axis}", variable, region_of(variable, field, region), dtype)
    aligned = align(positions, variable, field)
    if aligned.flags.c_contiguous:
        return aligned
    ordered: NDArray[Any] = lane.host.take(f"axis {axis} in order", aligned.shape, dtype)
    with lane.watch.lap("host_to_host", ordered.nbytes):
        np.copyto(ordered, aligned)
    return ordered


def _require_on_grid(plan: FieldPlan, positions: list[NDArray[Any]]) -> None:
    field = plan.field
    if not on_grid(field.interpolation.rulers, positions).all():
        raise JobFailedError(
            f"some positions of '{field.name}' are off the grid or NaN, and its type, "
            f"{field.interpolation.dtype}, has no missing value. Set off_grid to a number, or "
            "input.missing_value to the number that marks one."
        )


@contextmanager
def _naming_failures(action: str, name: str, region: Region) -> Iterator[None]:
    try:
        yield
    except GpubatchError:
        raise
    except Exception as error:
        where = ", ".join(f"{part.start}:{part.stop}" for part in region)
        cause = f"{type(error).__name__}: {error}"
        raise JobFailedError(f"could not {action} {name}[{where}]: {cause}") from error
