"""Turns Python formulas into CUDA C++ with CuPy's transpiler.

All use of CuPy's internals is here. Its public launcher takes no compiler options and no raw
pointers, which the kernels need for repeatable bits and for negative strides.
"""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types, _interface

from gpubatch.formulas.dialect import Cast, Formula, Number

# Contraction would let two specialisations of one formula round differently.
OPTIONS = ("--std=c++17", "--fmad=false")

# What the generated code takes from CuPy's headers. With this in their place a kernel compiles
# several times faster, and needs no CUDA headers on the worker.
_PRELUDE = """\
namespace STD {
template <class... T> struct tuple {};
template <class H, class... T> struct tuple<H, T...> { H head; tuple<T...> tail; };
template <class A, class B> using pair = tuple<A, B>;
__device__ inline tuple<> make_tuple() { return {}; }
template <class H, class... T> __device__ tuple<H, T...> make_tuple(H head, T... tail) {
  return {head, STD::make_tuple(tail...)};
}
template <class A, class B> __device__ pair<A, B> make_pair(A a, B b) {
  return STD::make_tuple(a, b);
}
template <int I, class T> __device__ auto get(const T& items) {
  if constexpr (I == 0) return items.head; else return STD::get<I - 1>(items.tail);
}
}
template <class T, int N> struct Table {
  T items[N];
  __device__ T operator[](int i) const { return items[i]; }
};
template <class Unsigned> __device__ Unsigned _floor_divide(Unsigned a, Unsigned b) {
  return a / b;
}
"""

# Being unhashable is all that keeps CuPy from passing a tuple to a device function.
_cuda_types.Tuple.__hash__ = lambda self: hash(str(self))
# Its guard against endless recursion counts functions, and a wide stencil has over 100.
jit._n_functions_upperlimit = 10_000


class _Indexable(_cuda_types.ArrayBase):  # type: ignore[misc]
    def __init__(self, item: Cast, spelling: str) -> None:
        super().__init__(_cuda_types.Scalar(item), 1)
        self._spelling = spelling.format(self.child_type)

    def __str__(self) -> str:
        return self._spelling

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


def scalar(item: Cast) -> Any:
    return _cuda_types.Scalar(item)


def pointer(item: Cast, *, writable: bool = False) -> Any:
    return _Indexable(item, "{}*" if writable else "const {}*")


def table(item: Cast, length: int) -> Any:
    """A short array passed by value, so that it sits in constant memory and needs no upload."""
    return _Indexable(item, f"Table<{{}}, {length}>")


def table_argument(items: Any, item: Cast) -> Any:
    """The argument for a `table`: CuPy passes a one-element structured array by value."""
    array = np.ascontiguousarray(items, item)
    return array.view([("items", item, array.shape)])


def _where(condition: Number, chosen: Number, other: Number) -> Number:
    return chosen if condition else other


class _DeviceFunctions:
    floor, rint = cupy.floor, cupy.rint

    def __init__(self) -> None:
        self.where = self(_where)

    def __call__(self, function: Formula) -> Formula:
        compiled: Formula = _interface._JitRawKernel(function, "cuda", True)
        return compiled


device_function = _DeviceFunctions()


def transpile(kernel: Formula, parameters: Sequence[Any]) -> str:
    attributes = ['extern "C"', "__global__"]
    code = _compile.transpile(kernel, attributes, "cuda", parameters, _cuda_types.void).code
    lines = [line for line in code.splitlines() if not line.startswith("#include")]
    # Only in the kernel's own parameters: a tuple of pointers would differ in type by it.
    lines = [x.replace("* ", "* __restrict__ ") if "__global__" in x else x for x in lines]
    return _PRELUDE + "\n".join(lines) + "\n"
