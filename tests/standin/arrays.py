"""Device memory that the host cannot read, and that starts out poisoned."""

import contextlib

import numpy as np

from tests.standin.streams import get_current_stream

POISON = 0xA5


class _Pinned(bytearray):
    pass


def is_pinned(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), _Pinned)


class DeviceArray:
    device = contextlib.nullcontext()

    def __init__(self, memory):
        self.memory = memory

    def __getattr__(self, name):
        if name in ("shape", "strides", "dtype", "size", "ndim", "nbytes", "flags"):
            return getattr(self.memory, name)
        raise AttributeError(name)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getitem__(self, index):
        return self._view(self.memory[index])

    def __setitem__(self, index, source):
        get_current_stream().enqueue(lambda: self.memory.__setitem__(index, source.memory))

    def view(self, dtype):
        return self._view(self.memory.view(dtype))

    def reshape(self, shape):
        return self._view(self.memory.reshape(shape))

    def transpose(self, axes):
        return self._view(self.memory.transpose(axes))

    def _view(self, memory):
        assert memory.size == 0 or np.may_share_memory(memory, self.memory)
        return DeviceArray(memory)

    def astype(self, dtype):
        converted = empty(self.shape, dtype)
        converted[...] = self
        return converted

    def set(self, arr, stream=None):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        assert self.flags.forc
        # CUDA stages pageable memory before it returns, but reads pinned memory later.
        source = arr if is_pinned(arr) else arr.copy()
        (stream or get_current_stream()).enqueue(lambda: np.copyto(self.memory, source))

    def get(self, stream=None, order="C", out=None, blocking=True):
        stream = stream or get_current_stream()
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        assert out.flags.forc
        stream.enqueue(lambda: np.copyto(out, self.memory))
        if blocking or not is_pinned(out):
            stream.synchronize()
        return out


def empty(shape, dtype=float, order="C"):
    memory = np.empty(shape, dtype, order)
    memory.reshape(-1, order="A").view(np.uint8)[:] = POISON
    return DeviceArray(memory)


def empty_pinned(shape, dtype=float):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, _Pinned(bytes([POISON]) * nbytes))


def asarray(a):
    if isinstance(a, DeviceArray):
        return a
    host = np.asarray(a)
    host = host.astype(host.dtype.newbyteorder("="), copy=False)
    array = empty(host.shape, host.dtype, "F" if np.isfortran(host) else "C")
    array.set(host)
    return array


def may_share_memory(a, b):
    return np.may_share_memory(a.memory, b.memory)
