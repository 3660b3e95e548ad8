"""Device memory that the host cannot read, and that starts out poisoned."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.standin.streams import Device, get_current_stream, get_device_id

POISON = 0xA5


class PinnedMemory(bytearray):
    def __init__(self, size):
        super().__init__(bytes([POISON]) * size)


def is_pinned(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), PinnedMemory)


def _memory_of(operand):
    """As in CuPy, a NumPy array is no operand."""
    if isinstance(operand, list | tuple):
        return type(operand)(map(_memory_of, operand))
    if isinstance(operand, np.ndarray) and operand.ndim:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return operand.memory if isinstance(operand, DeviceArray) else operand


def on_device(function):
    """A function of NumPy or SciPy, in place of CuPy's of the same name."""

    def call(*arguments, **options):
        get_current_stream().synchronize()
        result = function(*_memory_of(arguments), **{k: _memory_of(x) for k, x in options.items()})
        is_array = isinstance(result, np.ndarray | np.generic)
        return DeviceArray(np.asarray(result)) if is_array else result

    return call


def _dispatched(function, arguments, options):
    import cupy

    assert function is not np.expand_dims or type(arguments[1]) is not list, "CuPy takes no list"
    is_there = hasattr(cupy, function.__name__)
    return on_device(function)(*arguments, **options) if is_there else NotImplemented


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, memory, device=None):
        self.memory, self.device = memory, device or Device(get_device_id())

    def __getattr__(self, name):
        if name in ("shape", "strides", "dtype", "size", "ndim", "nbytes", "itemsize"):
            return getattr(self.memory, name)
        if name in ("any", "clip", "sum", "take"):
            return partial(on_device(getattr(np, name)), self)
        raise AttributeError(name)

    def __len__(self):
        return len(self.memory)

    @property
    def flags(self):
        names = ("c_contiguous", "f_contiguous", "forc")
        return SimpleNamespace(**{name: getattr(self.memory.flags, name) for name in names})

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return _dispatched(ufunc, arguments, options) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, arguments, options):
        return _dispatched(function, arguments, options)

    def __reduce__(self):
        return asarray, (self.get(),)

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        if any(isinstance(x, DeviceArray | np.ndarray) for x in index):
            return on_device(np.ndarray.__getitem__)(self, index)
        return self._view(self.memory[index if ... in index else (*index, ...)])

    def __setitem__(self, index, source):
        index, source = _memory_of((index, source))
        get_current_stream().enqueue(lambda: self.memory.__setitem__(index, source))

    def view(self, dtype):
        return self._view(self.memory.view(dtype))

    def reshape(self, shape):
        return self._view(self.memory.reshape(shape))

    def transpose(self, axes):
        return self._view(self.memory.transpose(axes))

    def _view(self, memory):
        assert memory.size == 0 or np.may_share_memory(memory, self.memory)
        return DeviceArray(memory, self.device)

    def copy(self):
        return self.astype(self.dtype)

    def astype(self, dtype, copy=True):
        if not copy and self.dtype == dtype:
            return self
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


def asarray(a):
    if isinstance(a, DeviceArray):
        return a if a.device.id == get_device_id() else a.copy()
    host = np.asarray(a)
    host = host.astype(host.dtype.newbyteorder("="), copy=False)
    array = empty(host.shape, host.dtype, "F" if np.isfortran(host) else "C")
    array.set(host)
    return array


def may_share_memory(a, b):
    return np.may_share_memory(a.memory, b.memory)
