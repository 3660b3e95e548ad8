"""A thread's buffers, and how it gets a kernel run on them."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpubatch.kernels.geometry import Shape
from gpubatch.kernels.interpolation import Interpolation
from gpubatch.timing.stopwatch import COMPILE, Stopwatch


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


class Lane(Protocol):
    """One thread's way onto a device."""

    host: Buffers
    watch: Stopwatch

    def interpolate(
        self, kernel: Any, values: NDArray[Any], positions: Sequence[Any], out: NDArray[Any]
    ) -> None:
        """`out` is complete on return. Positions are in `host`, or come from `Device.keep`."""


class Device(Protocol):
    description: str

    def kernel(self, interpolation: Interpolation) -> Any: ...

    def keep(self, array: NDArray[Any]) -> Any:
        """The array, where every lane can use it for the rest of the job."""

    def new_lane(self) -> Lane: ...


class Compilations:
    """Times the first preparation of each shape, so that compiling never counts as kernel time."""

    def __init__(self, watch: Stopwatch) -> None:
        self._watch = watch
        self._seen: set[Hashable] = set()

    def ensure(self, kernel: Any, values: Any, positions: Sequence[Any], out: Any) -> None:
        if (kernel, out.shape) not in self._seen:
            with self._watch.lap(COMPILE):
                kernel.prepare(values, positions, out)
            self._seen.add((kernel, out.shape))


class CpuDevice:
    description = "cpu"

    def kernel(self, interpolation: Interpolation) -> Any:
        from gpubatch.kernels.cpu.launch import CpuKernel

        return CpuKernel(interpolation)

    def keep(self, array: NDArray[Any]) -> Any:
        return array

    def new_lane(self) -> Lane:
        return _CpuLane()


class _CpuLane:
    def __init__(self) -> None:
        self.host = Buffers(np.empty)
        self.watch = Stopwatch()
        self._compilations = Compilations(self.watch)

    def interpolate(
        self, kernel: Any, values: NDArray[Any], positions: Sequence[Any], out: NDArray[Any]
    ) -> None:
        self._compilations.ensure(kernel, values, positions, out)
        with self.watch.lap("kernel", values.nbytes + out.nbytes):
            kernel(values, positions, out)
