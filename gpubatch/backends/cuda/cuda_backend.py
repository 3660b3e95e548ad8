"""Blocks on a GPU. Each thread has its own stream and pinned buffers, so their stages overlap."""

import os
from collections.abc import Hashable
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from gpubatch.backends.contract import Buffers, Compilations, ThreadContext
from gpubatch.backends.cuda.launch import CudaKernel
from gpubatch.operators.along_axes import Call, Interpolation
from gpubatch.timing.stopwatch import Stopwatch, StreamClock


class CudaDevice:
    """The current GPU: the first visible one, which dask-cuda varies from worker to worker."""

    def __init__(self) -> None:
        number = cupy.cuda.get_device_id()
        name = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self.description = f"cuda:{visible.split(',')[number] if visible else number} {name}"

    def kernel(self, interpolation: Interpolation) -> Any:
        return _when_uploaded(CudaKernel(interpolation))

    def keep(self, array: NDArray[Any]) -> Any:
        return _when_uploaded(cupy.asarray(array))

    def new_lane(self) -> ThreadContext:
        return _CudaLane()


def _when_uploaded(holder: Any) -> Any:
    # The lanes' streams do not wait for the one that these uploads were queued on.
    cupy.cuda.get_current_stream().synchronize()
    return holder


class _CudaLane:
    def __init__(self) -> None:
        self.host = Buffers(cupyx.empty_pinned)
        self.watch = Stopwatch()
        self.device = Buffers(cupy.empty)
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._clock = StreamClock()
        self._compilations = Compilations(self.watch)

    def interpolate(self, kernel: Any, call: Call) -> None:
        out = call.out
        with self._stream:
            try:
                on_device = call._replace(
                    values=self._upload("values", call.values),
                    positions=[self._upload(axis, x) for axis, x in enumerate(call.positions)],
                    nodes=self._upload("nodes", call.nodes),
                    out=self.device.take("out", out.shape, out.dtype),
                )
                self._compilations.ensure(kernel, on_device)
                with self.watch.measure("kernel", call.values.nbytes + out.nbytes, self._clock):
                    kernel(on_device)
                with self.watch.measure("device_to_host", out.nbytes, self._clock):
                    on_device.out.get(stream=self._stream, out=out, blocking=False)
            finally:
                # After a failure too: the next block reuses buffers that may still be in flight.
                self._stream.synchronize()

    def _upload(self, use: Hashable, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        uploaded = self.device.take(use, array.shape, array.dtype)
        with self.watch.measure("host_to_device", array.nbytes, self._clock):
            uploaded.set(array, stream=self._stream)
        return uploaded
