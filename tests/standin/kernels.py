"""Compiles generated CUDA C++ for the host, and runs every thread of a launch in turn."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tests.standin.arrays import DeviceArray
from tests.standin.streams import get_current_stream, get_device_id

_BEFORE = """
#include <math.h>
#define __device__
#define __global__
static thread_local struct { unsigned x; } threadIdx, blockIdx, blockDim;
"""
_AFTER = """
template <class... A>
bool run(void (*kernel)(A...), const unsigned* launch, void** arguments, const long* sizes) {
  int i = 0;
  if (!((sizeof(A) == sizes[i++]) && ...) || sizes[i] != 0) return false;
  struct Call { Call(void (*kernel)(A...), A... values) { kernel(values...); } };
  blockDim.x = launch[1];
  for (blockIdx.x = 0; blockIdx.x < launch[0]; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < launch[1]; threadIdx.x++) {
      i = 0;
      Call{kernel, *static_cast<A*>(arguments[i++])...};
    }
  return true;
}
extern "C" bool launch(const unsigned* shape, void** arguments, const long* sizes) {
  return run(KERNEL, shape, arguments, sizes);
}
"""


@cache
def _build(code, name):
    """Builds are kept from run to run, as CuPy keeps its own."""
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", f"-DKERNEL={name}"]
    command, source = [os.environ.get("CXX", "c++"), *flags, "-xc++", "-"], _BEFORE + code + _AFTER
    digest = hashlib.sha256(repr((command, source)).encode()).hexdigest()
    if not (library := Path(__file__).with_name("__pycache__") / f"{digest}.so").exists():
        library.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            subprocess.run([*command, "-o", f"{folder}/new"], input=source, text=True, check=True)
            Path(folder, "new").replace(library)
    launch = ctypes.CDLL(str(library)).launch
    launch.restype = ctypes.c_bool
    return launch


def _by_value(argument):
    if isinstance(argument, DeviceArray):
        assert argument.device.id == get_device_id(), "this array is on another GPU"
        return np.array(argument.memory.ctypes.data, np.uintp)
    assert isinstance(argument, np.generic | np.ndarray), "CuPy would guess this argument's type"
    assert argument.size == 1, "CuPy passes only arrays of one element by value"
    return np.array(argument)


def _is_dead():
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = visible.split(",")[get_device_id()] if visible else str(get_device_id())
    return name in os.environ.get("STANDIN_DEAD", "").split(",")


class RawKernel:
    def __init__(self, code, name, options=()):
        self._code, self._name = code, name

    def compile(self):
        return _build(self._code, self._name)

    def __call__(self, grid, block, args):
        if _is_dead():
            raise RuntimeError("cudaErrorECCUncorrectable: uncorrectable ECC error encountered")
        assert 0 < grid[0] < 2**31
        assert 0 < block[0] <= 1024
        launch, values = self.compile(), [_by_value(argument) for argument in args]

        def run(_keep_alive=args):
            shape = (ctypes.c_uint * 2)(*grid, *block)
            addresses = (ctypes.c_void_p * len(values))(*(x.ctypes.data for x in values))
            sizes = (ctypes.c_long * (len(values) + 1))(*(x.nbytes for x in values))
            assert launch(shape, addresses, sizes), "the arguments do not fit the parameters"

        get_current_stream().enqueue(run)
