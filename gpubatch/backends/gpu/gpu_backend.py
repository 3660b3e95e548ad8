"""What every GPU's backend does in the same way: buffers, copies, launches and their timing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.backend import Backend, Buffers, Kernel, ThreadContext
from gpubatch.backends.gpu.c_source import Language, Source
from gpubatch.backends.gpu.gpu_kernel import GpuKernel
from gpubatch.backends.program import Call, Program
from gpubatch.timing.stopwatch import Clock

# Takes a number of threads and the arguments: arrays on the device, None for a null pointer, and
# one-element NumPy arrays, which go by value.
type Runner = Callable[[int, list[Any]], None]


class Stream(Clock, ABC):
    """One thread's queue of work on a device. Its marks are events, so none is waited for."""

    @abstractmethod
    def in_use(self) -> AbstractContextManager[Any]:
        """Kernels are launched on it inside this, and all its work is finished at the end.

        That holds after a failure too, since the next slab reuses buffers that may be in flight.
        Running out of memory is a MemoryError.
        """

    @abstractmethod
    def upload(self, source: Array, target: Any) -> None:
        """Both are in C order."""

    @abstractmethod
    def download(self, source: Any, target: Array) -> None:
        """Both are in C order."""


class GpuBackend(Backend):
    language: Language

    @abstractmethod
    def build(self, source: Source) -> Runner:
        """Compile for the current device, unless that has been done."""

    @abstractmethod
    def stream(self) -> Stream:
        """This thread's own, on the current device."""

    @abstractmethod
    def pinned(self, nbytes: int) -> Array:
        """Just so many page-locked bytes, which the system gets back; or else a MemoryError."""

    def compile(self, program: Program) -> Kernel:
        return GpuKernel(program, self)

    def new_context(self, *, is_brief: bool = False) -> ThreadContext:
        host = Buffers(np.empty if is_brief else self._pinned_or_not)
        return _GpuContext(self, host, Buffers(self.library.empty))

    def _pinned_or_not(self, nbytes: int, dtype: Any) -> Array:
        try:
            return self.pinned(nbytes)
        except MemoryError:
            return np.empty(nbytes, dtype)  # which only makes its copies slower


class _GpuContext(ThreadContext):
    backend: GpuBackend

    def run(self, kernel: Kernel, call: Call) -> None:
        out, stream, measure = call.out, self.backend.stream(), self.watch.measure
        dense, order = _in_memory_order(out)
        landed = dense if dense.flags.c_contiguous else np.empty(dense.shape, dense.dtype)
        with stream.in_use():
            result = self.device.take("out", dense.shape, dense.dtype)
            on_device = call._replace(
                values=self._upload(stream, "values", call.values),
                positions=[self._upload(stream, k, x) for k, x in enumerate(call.positions)],
                nodes=self._upload(stream, "nodes", call.nodes),
                lost=self._upload(stream, "lost", call.lost),
                out=result.transpose(order),
            )
            parts = self._compiled_parts(kernel, on_device)
            with measure("kernel", call.values.nbytes + out.nbytes, stream):
                for part in parts:
                    kernel.launch(part)
            with measure("device_to_host", out.nbytes, stream):
                stream.download(result, landed)
            if call.lost is not None:
                stream.download(on_device.lost, call.lost)
        if landed is not dense:
            dense[...] = landed

    def _upload(self, stream: Stream, use: Hashable, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        dense, order = _in_memory_order(array)
        uploaded = self.device.take(use, dense.shape, dense.dtype)
        with self.watch.measure("host_to_device", array.nbytes, stream):
            stream.upload(np.asarray(dense, order="C"), uploaded)
        return uploaded.transpose(order)


def _in_memory_order(array: Array) -> tuple[Array, tuple[int, ...]]:
    """A view whose strides fall, and the transposition that undoes it."""
    order = list(range(array.ndim))
    if not array.flags.c_contiguous:
        order.sort(key=lambda dim: -abs(array.strides[dim]))
    return array.transpose(order), tuple(map(order.index, range(array.ndim)))
