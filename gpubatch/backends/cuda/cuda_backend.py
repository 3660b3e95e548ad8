"""Runs kernels on CuPy arrays. Each thread has its own stream and pinned buffers."""

import os
import threading
from collections.abc import Hashable
from functools import cache
from typing import Any

import cupy
import cupyx
import numpy as np

from gpubatch.backends.backend import Backend, Buffers, Kernel, ThreadContext
from gpubatch.backends.cuda.kernels import NAME, Variant, source_of
from gpubatch.backends.cuda.launch import THREADS_PER_BLOCK, Launch, launch_for
from gpubatch.backends.cuda.transpile import OPTIONS, table_argument
from gpubatch.backends.program import Call, Program
from gpubatch.formulas.dialect import MAX_AXES
from gpubatch.timing.stopwatch import StreamClock

_lock = threading.Lock()


@cache
def _compiled(variant: Variant, _device: int) -> Any:
    kernel = cupy.RawKernel(source_of(variant), NAME, OPTIONS)
    kernel.compile()
    return kernel


class CudaKernel(Kernel):
    """Bound to the device that is current when it is made."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._parameters = [cupy.asarray(x) for x in program.parameters]

    def _compile(self, call: Call) -> tuple[Any, Launch, Any]:
        operands, spec, constants = self.program.specialised(call)
        launch = launch_for(operands, spec)
        with _lock:
            compiled = _compiled(launch.variant, cupy.cuda.get_device_id())
        return compiled, launch, table_argument(constants, constants.dtype)

    def launch(self, call: Call, threads: int | None = None) -> None:
        (compiled, launch, constants), (geometry, spec, *_) = self.prepare(call), self.program
        lost = np.uintp(0) if call.lost is None else call.lost
        arguments = [constants, lost, call.out, call.values, *launch.arguments]
        if call.nodes is not None:
            arguments += [*call.positions, call.nodes, *self._parameters]
        # The kernel ignores spare axes.
        for k in [*range(len(spec.sizes)), 0, 0][: MAX_AXES * (call.nodes is None)]:
            room = call.values.shape[geometry.axes[k]] - spec.stencils[k].taps
            window = [spec.sizes[k], call.origins[k] if call.origins else 0, room]
            arguments += [call.positions[k], self._parameters[k]]
            arguments.append(table_argument(window, launch.variant.index_type))
        compiled(launch.grid, (THREADS_PER_BLOCK,), tuple(arguments))


class _CudaContext(ThreadContext):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, Buffers(cupyx.empty_pinned), Buffers(cupy.empty))
        self._stream, self._clock = cupy.cuda.Stream(non_blocking=True), StreamClock()

    def run(self, kernel: Kernel, call: Call) -> None:
        out, measure = call.out, self.watch.measure
        with self._stream:
            try:
                on_device = call._replace(
                    values=self._upload("values", call.values),
                    positions=[self._upload(axis, x) for axis, x in enumerate(call.positions)],
                    nodes=self._upload("nodes", call.nodes),
                    lost=self._upload("lost", call.lost),
                    out=self.device.take("out", out.shape, out.dtype),
                )
                parts = self._compiled_parts(kernel, on_device)
                with measure("kernel", call.values.nbytes + out.nbytes, self._clock):
                    for part in parts:
                        kernel.launch(part)
                with measure("device_to_host", out.nbytes, self._clock):
                    on_device.out.get(stream=self._stream, out=out, blocking=False)
                if call.lost is not None:
                    on_device.lost.get(stream=self._stream, out=call.lost, blocking=False)
            finally:
                # After a failure too: the next slab reuses buffers that may still be in flight.
                self._stream.synchronize()

    def _upload(self, use: Hashable, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        uploaded = self.device.take(use, array.shape, array.dtype)
        with self.watch.measure("host_to_device", array.nbytes, self._clock):
            uploaded.set(array, stream=self._stream)
        return uploaded


class CudaBackend(Backend):
    """The current GPU: the first visible one, which dask-cuda varies from worker to worker."""

    library = cupy

    @property
    def description(self) -> str:
        number = cupy.cuda.get_device_id()
        name = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return f"cuda:{visible.split(',')[number] if visible else number} {name}"

    def compile(self, program: Program) -> Kernel:
        return CudaKernel(program)

    def new_context(self) -> ThreadContext:
        return _CudaContext(self)

    def select(self, number: int) -> None:
        cupy.cuda.Device(number).use()

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def to_host(self, array: Any) -> Any:
        return array.get()

    def holding(self, array: Any) -> Any:
        return array.device

    def free_memory(self) -> int | None:
        return int(cupy.cuda.runtime.memGetInfo()[0])
