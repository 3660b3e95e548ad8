"""Runs an interpolation on NumPy arrays, on the calling thread and without the GIL."""

import struct
import threading

import numpy as np
from numpy.typing import NDArray

from gpubatch.kernels.cpu.schedule import Schedule, schedule_for
from gpubatch.kernels.dialect import MAX_AXES
from gpubatch.kernels.interpolation import Call, Interpolation

_CACHE_LINE = 64
_CALL = struct.Struct(f"{5 + 4 * MAX_AXES}q")


class _Scratch(threading.local):
    memory: NDArray[np.uint8] = np.empty(0, np.uint8)
    address = 0

    def reserve(self, nbytes: int) -> None:
        if len(self.memory) < nbytes:
            memory = np.zeros(nbytes + _CACHE_LINE, np.uint8)
            self.memory = memory[-memory.ctypes.data % _CACHE_LINE :]
            self.address = self.memory.ctypes.data


_scratch = _Scratch()


class CpuKernel:
    def __init__(self, interpolation: Interpolation) -> None:
        self._interpolation = interpolation

    def prepare(self, call: Call) -> Schedule:
        """Compile for these arrays' shapes and strides, unless that has been done."""
        return schedule_for(self._interpolation.operands(call), self._interpolation.recipe)

    def __call__(self, call: Call) -> None:
        if call.out.size == 0:
            return
        work, schedule = self._interpolation, self.prepare(call)
        unused = [0] * (MAX_AXES - len(call.positions))
        _scratch.reserve(schedule.scratch_bytes)
        _CALL.pack_into(
            _scratch.memory.data,
            0,
            schedule.address,
            *[array.ctypes.data for array in (call.out, call.values, work.fills)],
            0 if call.nodes is None else call.nodes.ctypes.data,
            *[array.ctypes.data for array in call.positions],
            *unused,
            *[ruler.marks.ctypes.data for ruler in work.rulers],
            *unused,
            *work.recipe.sizes,
            *unused,
            *(*call.origins, 0, 0, 0)[:MAX_AXES],
        )
        schedule.walk(_scratch.address, 0, 0, 0, 0)
