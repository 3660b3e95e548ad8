"""Runs kernels on NumPy arrays, without the GIL."""

import struct
import threading
from collections.abc import Callable

import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.backend import Backend, Buffers, Kernel, ThreadContext
from gpubatch.backends.cpu.loops.memory import CACHE_LINE, MOST_TERMS
from gpubatch.backends.cpu.schedule import Schedule, schedule_for
from gpubatch.backends.cpu.threads import share_out, threads_for
from gpubatch.backends.program import Call, Program
from gpubatch.formulas.dialect import MAX_AXES


class _Scratch(threading.local):
    memory = memoryview(b"")
    address = 0

    def reserve(self, nbytes: int) -> None:
        if len(self.memory) < nbytes:
            memory: Array = np.zeros(nbytes + CACHE_LINE, np.uint8)
            memory = memory[-memory.ctypes.data % CACHE_LINE :]
            self.memory, self.address = memory.data, memory.ctypes.data


_scratch = _Scratch()


def _packer(arrays: int, axes: int) -> Callable[..., None]:
    """For the fields of `memory.CALL`, with room left for the axes that there are not."""
    fields = [(6, 6), (arrays, MOST_TERMS), *3 * [(axes, MAX_AXES)]]
    return struct.Struct("".join(f"{n}q{8 * (room - n)}x" for n, room in fields)).pack_into


class CpuKernel(Kernel):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        axes = len(program.parameters)
        self._packers = {arrays: _packer(arrays, axes) for arrays in (axes, 2 * axes)}
        self._tables = (*(x.ctypes.data for x in program.parameters), *program.spec.sizes)
        self._origins = (0,) * axes

    def _compile(self, call: Call) -> tuple[Schedule, int, Array]:
        operands, spec, constants = self.program.specialised(call)
        return schedule_for(operands, spec), constants.ctypes.data, constants

    def launch(self, call: Call, threads: int | None = None) -> None:
        if (threads := threads_for(call.out.size, threads)) > 1:
            share_out(
                self._run,
                call,
                self.program.geometry,
                threads,
                is_sparse=bool(self.program.spec.blend.sparse),
            )
        else:
            self._run(call)

    def _run(self, call: Call) -> None:
        (schedule, constants, _kept_alive), scratch = self.prepare(call), _scratch
        scratch.reserve(schedule.scratch_bytes)
        self._packers[len(call.positions)](
            scratch.memory,
            0,
            schedule.address,
            call.out.ctypes.data,
            call.values.ctypes.data,
            constants,
            0 if call.lost is None else call.lost.ctypes.data,
            0 if call.nodes is None else call.nodes.ctypes.data,
            *[array.ctypes.data for array in call.positions],
            *self._tables,
            *(call.origins or self._origins),
        )
        schedule.walk(scratch.address, 0, 0, 0, 0)


class _CpuContext(ThreadContext):
    def run(self, kernel: Kernel, call: Call) -> None:
        parts = self._compiled_parts(kernel, call)
        with self.watch.measure("kernel", call.values.nbytes + call.out.nbytes):
            for part in parts:
                kernel.launch(part, self.threads)


class CpuBackend(Backend):
    library = np
    description = "cpu"

    def compile(self, program: Program) -> Kernel:
        return CpuKernel(program)

    def new_context(self, *, is_brief: bool = False) -> ThreadContext:
        buffers = Buffers(np.empty)
        return _CpuContext(self, buffers, buffers)
