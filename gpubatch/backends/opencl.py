"""OpenCL devices, through PyOpenCL."""

import math
import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from gpubatch.arrays import Array
from gpubatch.backends.gpu.c_source import ENTRY, OPENCL, Source
from gpubatch.backends.gpu.gpu_backend import GpuBackend, Runner, Stream
from gpubatch.backends.gpu.launch import THREADS_PER_BLOCK
from gpubatch.errors import JobRefusedError, WrongTypeError

_NOT_FOUND = (cl.status_code.PLATFORM_NOT_FOUND_KHR, cl.status_code.DEVICE_NOT_FOUND)


@cache
def visible_devices() -> list[Any]:
    """Those that PYOPENCL_CTX names; or else every GPU; or else whatever there is."""
    try:
        if choice := os.environ.get("PYOPENCL_CTX"):
            return list(cl.choose_devices(interactive=False))
        devices = [x for platform in cl.get_platforms() for x in platform.get_devices()]
    except cl.Error as error:
        if choice:
            raise JobRefusedError(f"PYOPENCL_CTX is '{choice}', which names no device") from None
        if error.code not in _NOT_FOUND:
            raise
        return []
    return [x for x in devices if x.type & cl.device_type.GPU] or devices


class _OpenClStream(Stream):
    """A mark is the list that collects the events of the commands after it."""

    def __init__(self, context: Any) -> None:
        profiled = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(context, properties=profiled)
        self.events: list[Any] = []
        self.kernels: dict[Any, Any] = {}  # each holds its arguments, so threads cannot share it

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with _as_memory_error():
            try:
                yield
            finally:
                self.finish()

    def finish(self) -> None:
        self.queue.finish()
        self.events = []

    def upload(self, source: Array, target: Any) -> None:
        self._copy(target.base_data, source, dst_offset=target.offset)

    def download(self, source: Any, target: Array) -> None:
        self._copy(target, source.base_data, src_offset=source.offset)

    def _copy(self, target: Any, source: Any, **offset: int) -> None:
        self.events.append(cl.enqueue_copy(self.queue, target, source, is_blocking=False, **offset))

    def mark(self) -> Any:
        self.events = []
        return self.events

    def between(self, start: Any, end: Any) -> float:
        return float(sum(x.profile.end - x.profile.start for x in start)) / 1e9


@contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        if error.what.is_out_of_memory() or error.code == cl.status_code.INVALID_BUFFER_SIZE:
            raise MemoryError(str(error)) from None
        raise


@cache
def _context_of(device: Any) -> Any:
    return cl.Context([device])


@cache
def _built(source: Source, device: Any) -> Any:
    is_exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(is_exact)]
    return cl.Program(_context_of(device), source.text).build(options)


class OpenClBackend(GpuBackend):
    """One of the visible devices, for all threads: the first, until another is selected."""

    language = OPENCL

    def __init__(self) -> None:
        if not visible_devices():
            raise JobRefusedError(
                "there is no OpenCL device; install the OpenCL driver of the GPU's maker, or PoCL "
                "(pocl-opencl-icd on Debian) to use the CPU"
            )
        self._thread = threading.local()
        self.library = SimpleNamespace(
            __name__="pyopencl",
            ndarray=pyopencl.array.Array,
            empty=self._empty,
            asarray=self._asarray,
            may_share_memory=lambda a, b: a.base_data == b.base_data,
        )
        self.select(0)

    @property
    def description(self) -> str:
        return f"opencl:{self._number} {self._device.name.strip()}"

    @property
    def current(self) -> Hashable:
        return self._number

    @property
    def has_float64(self) -> bool:
        return "cl_khr_fp64" in self._device.extensions.split()

    def select(self, number: int) -> None:
        self._number = number % len(visible_devices())
        self._device = visible_devices()[self._number]

    def build(self, source: Source) -> Runner:
        if source.has_float64 and not self.has_float64:
            raise JobRefusedError(self.lack_of_float64)
        program, device = _built(source, self._device), self._device
        most = cl.Kernel(program, ENTRY).get_work_group_info(
            cl.kernel_work_group_info.WORK_GROUP_SIZE, device
        )
        group = min(THREADS_PER_BLOCK, most)

        def run(threads: int, arguments: list[Any]) -> None:
            stream, given = self.stream(), list[Any]()
            if program not in stream.kernels:
                stream.kernels[program] = cl.Kernel(program, ENTRY)
            for x in arguments:
                if isinstance(x, np.ndarray):
                    given.append(x.tobytes())
                else:
                    given += (None, np.int64(0)) if x is None else (x.base_data, np.int64(x.offset))
            (kernel := stream.kernels[program]).set_args(*given)
            size = (group * math.ceil(threads / group),)
            stream.events.append(cl.enqueue_nd_range_kernel(stream.queue, kernel, size, (group,)))

        return run

    def stream(self) -> _OpenClStream:
        streams: dict[int, _OpenClStream] = vars(self._thread).setdefault("streams", {})
        if self._number not in streams:
            streams[self._number] = _OpenClStream(_context_of(self._device))
        return streams[self._number]

    def pinned(self, nbytes: int) -> Array:
        queue, access = self.stream().queue, cl.map_flags.READ | cl.map_flags.WRITE
        with _as_memory_error():
            buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, max(nbytes, 1))
            mapped: Array = cl.enqueue_map_buffer(queue, buffer, access, 0, buffer.size, np.uint8)[
                0
            ]
        return mapped[:nbytes]

    def wait(self) -> None:
        self.stream().finish()

    def copy(self, source: Any, target: Any) -> None:
        cl.enqueue_copy(self.stream().queue, target.data, source.data)

    def to_host(self, array: Any) -> Any:
        return array.get(self.stream().queue)

    def check(self, array: Any, name: str) -> None:
        if array.context != _context_of(self._device):
            raise WrongTypeError(f"{name} is a PyOpenCL array; pass NumPy's, with device='opencl'")

    def free_memory(self) -> int | None:
        """OpenCL tells only how much there is in all."""
        return int(self._device.global_mem_size)

    def _empty(self, shape: Any, dtype: Any, order: Any = "C") -> Any:
        with _as_memory_error():
            return pyopencl.array.empty(self.stream().queue, shape, dtype, order)

    def _asarray(self, data: Any) -> Any:
        if isinstance(data, pyopencl.array.Array):
            return data
        with _as_memory_error():
            return pyopencl.array.to_device(self.stream().queue, np.asarray(data, order="C"))
