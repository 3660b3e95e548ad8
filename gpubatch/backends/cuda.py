"""NVIDIA GPUs, through CuPy's public interface."""

import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.gpu.c_source import CUDA, ENTRY, Source
from gpubatch.backends.gpu.gpu_backend import GpuBackend, Runner, Stream
from gpubatch.backends.gpu.launch import THREADS_PER_BLOCK
from gpubatch.backends.registry import open_backend
from gpubatch.errors import JobRefusedError

# Contraction would let two specialisations of one formula round differently.
OPTIONS = ("--std=c++17", "--fmad=false")
_NULL = np.uintp(0)
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


@cache
def _built(source: Source, _device: int) -> Runner:
    kernel = cupy.RawKernel(source.text, ENTRY, OPTIONS)
    kernel.compile()

    def run(threads: int, arguments: list[Any]) -> None:
        given = tuple(_NULL if x is None else x for x in arguments)
        kernel((-(-threads // THREADS_PER_BLOCK),), (THREADS_PER_BLOCK,), given)

    return run


class _CudaStream(Stream):
    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._stream:
            try:
                yield
            finally:
                self._stream.synchronize()

    def upload(self, source: Array, target: Any) -> None:
        target.set(source, stream=self._stream)

    def download(self, source: Any, target: Array) -> None:
        source.get(stream=self._stream, out=target, blocking=False)

    def mark(self) -> Any:
        (event := cupy.cuda.Event()).record(self._stream)
        return event

    def between(self, start: Any, end: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1000


class CudaBackend(GpuBackend):
    """The current GPU: the first visible one, which dask-cuda varies from worker to worker."""

    library, language = cupy, CUDA

    def __init__(self) -> None:
        self._thread = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return open_backend, ("cuda",)

    @property
    def description(self) -> str:
        number = cupy.cuda.get_device_id()
        name = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return f"cuda:{visible.split(',')[number] if visible else number} {name}"

    @property
    def current(self) -> Hashable:
        # CuPy reuses freed memory in the order of the stream on which it was allocated.
        return cupy.cuda.get_device_id(), cupy.cuda.get_current_stream().ptr

    def build(self, source: Source) -> Runner:
        return _built(source, cupy.cuda.get_device_id())

    def stream(self) -> Stream:
        streams: dict[int, Stream] = vars(self._thread).setdefault("streams", {})
        if (number := cupy.cuda.get_device_id()) not in streams:
            streams[number] = _CudaStream()
        return streams[number]

    def pinned(self, nbytes: int) -> Array:
        # Not from CuPy's pool, which rounds up to a power of two and keeps what is freed.
        try:
            memory = cupy.cuda.PinnedMemory(max(nbytes, 1))
        except cupy.cuda.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(str(error)) from error
        return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, nbytes)

    def select(self, number: int) -> None:
        cupy.cuda.Device(number).use()

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def to_host(self, array: Any) -> Any:
        return array.get()

    def holding(self, array: Any) -> Any:
        return array.device

    def check(self, array: Any, name: str) -> None:
        if array.device.id != (number := cupy.cuda.get_device_id()):
            raise JobRefusedError(
                f"{name} is on GPU {array.device.id}, but values is on GPU {number}"
            )
        word = array.dtype.alignment
        if array.data.ptr % word or any(step % word for step in array.strides):
            raise JobRefusedError(
                f"{name} is not aligned to {word} bytes, so a GPU cannot read it as {array.dtype}; "
                "copy the bytes before viewing them as that type"
            )

    def free_memory(self) -> int | None:
        return int(cupy.cuda.runtime.memGetInfo()[0])
