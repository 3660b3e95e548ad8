"""A thread's buffers, and how it gets a kernel run on them."""

import math
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import Shape
from gpubatch.backends.cpu.threads import threads_for
from gpubatch.operators.along_axes import Call, Interpolation
from gpubatch.timing.stopwatch import COMPILE, Stopwatch

_MOST_REMEMBERED = 256


class Buffers:
    """Memory that is kept from block to block, under a name for each use."""

    def __init__(self, allocate: Callable[[int, Any], Any]) -> None:
        self._allocate = allocate
        self._held: dict[Hashable, Any] = {}

    def take(self, use: Hashable, shape: Shape, dtype: Any) -> Any:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if use not in self._held or self._held[use].size < nbytes:
            self._held.pop(use, None)  # before the larger one is made
            self._held[use] = self._allocate(nbytes, np.uint8)
        return self._held[use][:nbytes].view(dtype).reshape(shape)

    def clear(self) -> None:
        self._held.clear()


class ThreadContext(Protocol):
    """One thread's way onto a device."""

    host: Buffers
    device: Buffers
    watch: Stopwatch

    def interpolate(self, kernel: Any, call: Call) -> None:
        """The output is complete on return. Arrays are in `host`, or come from `Device.keep`."""


class Device(Protocol):
    description: str

    def kernel(self, interpolation: Interpolation) -> Any: ...

    def keep(self, array: NDArray[Any]) -> Any:
        """The array, where every lane can use it for the rest of the job."""

    def new_lane(self) -> ThreadContext: ...


class Compilations:
    """Times the first preparation of each shape, so that compiling never counts as kernel time."""

    def __init__(self, watch: Stopwatch) -> None:
        self._watch = watch
        self._seen: set[Hashable] = set()

    def ensure(self, kernel: Any, call: Call) -> None:
        if (key := (kernel, call.out.shape, call.values.shape)) not in self._seen:
            with self._watch.measure(COMPILE):
                kernel.prepare(call)
            if len(self._seen) > _MOST_REMEMBERED:
                self._seen.clear()
            self._seen.add(key)


class CpuDevice:
    description = "cpu"

    def kernel(self, interpolation: Interpolation) -> Any:
        from gpubatch.backends.cpu.cpu_backend import CpuKernel

        return CpuKernel(interpolation)

    def keep(self, array: NDArray[Any]) -> Any:
        return array

    def new_lane(self) -> ThreadContext:
        return _CpuLane()


class _CpuLane:
    def __init__(self) -> None:
        self.host = self.device = Buffers(np.empty)
        self.watch = Stopwatch()
        self._compilations = Compilations(self.watch)

    def interpolate(self, kernel: Any, call: Call) -> None:
        self._compilations.ensure(kernel, call)
        with self.watch.measure("kernel", call.values.nbytes + call.out.nbytes):
            kernel(call, threads_for(call.out.size))
