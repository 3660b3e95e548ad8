"""Runs an interpolation on NumPy arrays, without the GIL."""

import struct
import threading
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from gpubatch.backends.cpu.schedule import Schedule, schedule_for
from gpubatch.backends.cpu.threads import share_out
from gpubatch.formulas.dialect import MAX_AXES
from gpubatch.operators.along_axes import Call, Interpolation

_CACHE_LINE = 64
_MOST_SCHEDULES = 64


class _Scratch(threading.local):
    memory = memoryview(b"")
    address = 0

    def reserve(self, nbytes: int) -> None:
        if len(self.memory) < nbytes:
            memory: NDArray[np.uint8] = np.zeros(nbytes + _CACHE_LINE, np.uint8)
            memory = memory[-memory.ctypes.data % _CACHE_LINE :]
            self.memory, self.address = memory.data, memory.ctypes.data


_scratch = _Scratch()


class CpuKernel:
    def __init__(self, interpolation: Interpolation) -> None:
        self._interpolation = interpolation
        self._schedules: dict[Hashable, Schedule] = {}
        axes = len(interpolation.tables)
        # The fields of `memory.CALL`, with room left for the axes that there are not.
        each_axis = f"{axes}q{8 * (MAX_AXES - axes)}x"
        self._pack = struct.Struct("5q" + 4 * each_axis).pack_into
        self._fills, self._origins = interpolation.fills.ctypes.data, (0,) * axes
        parameters = [table.parameters.ctypes.data for table in interpolation.tables]
        self._rulers = (*parameters, *interpolation.recipe.sizes)

    def prepare(self, call: Call) -> Schedule:
        """Compile for these arrays' shapes and strides, unless that has been done."""
        arrays = (call.out, call.values, *call.positions, call.nodes)
        key = tuple([x is not None and (x.shape, x.strides, x.dtype) for x in arrays])
        if (schedule := self._schedules.get(key)) is None:
            schedule = schedule_for(self._interpolation.operands(call), self._interpolation.recipe)
            if len(self._schedules) >= _MOST_SCHEDULES:
                self._schedules.clear()
            self._schedules[key] = schedule
        return schedule

    def __call__(self, call: Call, threads: int = 1) -> None:
        if threads > 1:
            share_out(self._run, call, self._interpolation.geometry, threads)
        elif call.out.size:
            self._run(call)

    def _run(self, call: Call) -> None:
        schedule, scratch = self.prepare(call), _scratch
        scratch.reserve(schedule.scratch_bytes)
        self._pack(
            scratch.memory,
            0,
            schedule.address,
            call.out.ctypes.data,
            call.values.ctypes.data,
            self._fills,
            0 if call.nodes is None else call.nodes.ctypes.data,
            *[array.ctypes.data for array in call.positions],
            *self._rulers,
            *(call.origins or self._origins),
        )
        schedule.walk(scratch.address, 0, 0, 0, 0)
