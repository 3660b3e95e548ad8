"""The generator takes the formulas' subset of Python to C, and refuses the rest by its line."""

import inspect
import math

import numpy as np
import pytest

from gpubatch.backends.gpu.c_function import UnsupportedError
from gpubatch.backends.gpu.c_source import CUDA, OPENCL, Source, to_c
from gpubatch.backends.gpu.c_types import PointerTo, packed, type_of
from gpubatch.backends.registry import open_backend
from gpubatch.formulas.indexing import define

FLOATS = [PointerTo(np.dtype("f4"), writable=True), PointerTo(np.dtype("f4"))]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("out[0] = [given[0]]", "Python's List"),
        ("out[0] = math.sin(given[0])", "this call of math.sin"),
        ("out[0] = np.float32(0 < given[0] < 1)", "a chained comparison"),
        ("out[0] = (given[0], given[1])[thread]", "index that is not a constant"),
        ("out[0] = (given[0], given[1])[2]", "item 2"),
        ("out[0] = np.float64(given[0])", "a float64 where there was a float32"),
        ("out[0] = np.float32(thread // 2)", "FloorDiv on int64"),
        ("out[0] = np.float32(thread / 2)", "Div on int64"),
        ("out[0] = given[0] ** 2", "Pow on float32"),
        ("out[0] = given[0] or given[1]", "Or on float32"),
        ("out[0] = given[given[0]]", "a non-integer index"),
        ("out[0] = given[1:]", "Python's Slice"),
        ("out[0] = given.size", "the attribute 'size'"),
        ("out[0] = later; later = given[0]", "'later', which has no value here"),
        ("given[0] = out[0]", "read-only"),
        ("half = 0.5", "0.5 with no type"),
        ("a, b, c = given[0], given[1]", "3 names"),
        ("for k in range(0, thread, 2): out[k] = given[k]", "a loop over anything but range"),
        ("raise ValueError", "Python's Raise"),
    ],
)
def test_what_is_outside_the_subset_is_refused(line, named):
    kernel = define("kernel(thread, out, given)", ["out[1] = given[1]", line], np=np, math=math)
    with pytest.raises(UnsupportedError, match=named) as refusal:
        Source(CUDA, kernel, FLOATS)
    assert (refusal.value.lineno, refusal.value.text.strip()) == (3, line)


def test_a_refusal_points_into_the_formula_that_is_called():
    def inner(x):
        return abs(x)

    def kernel(thread, out, given):
        out[thread] = inner(given[thread])

    with pytest.raises(UnsupportedError) as refusal:
        Source(OPENCL, kernel, FLOATS)
    line = inspect.getsourcelines(inner)[1] + 1
    assert (refusal.value.filename, refusal.value.lineno) == (__file__, line)


def test_it_computes_what_python_does(gpu):
    where, floor, least = to_c.where, to_c.floor, np.iinfo(np.int64).min

    def kernel(thread, out, given):
        if thread > 0:
            return
        (small, (double, table)), float = given, np.float32(-np.inf)
        out[0] = np.uint8(small + small)
        out[1] = floor(double) + table[thread + 1]
        out[2] = where((small > 9) and not (double > 0) and double == double, float, -float)
        out[3] = np.float64(np.int64(least) + thread)
        out[4] = np.float32(0.1) * table[0]
        stop = thread + 9
        for k in range(2, stop):
            stop = k
            if k == 3:
                continue
            if k == 6:
                break
            out[5] += np.float64(k)

    given = (np.uint8(200), (np.float64(-2.5), np.float32([3, 7])))
    source = Source(
        (backend := open_backend(gpu)).language,
        kernel,
        [PointerTo(np.dtype("f8"), writable=True), type_of(given)],
    )
    out = backend.library.asarray(np.zeros(6))
    backend.build(source)(1, [out, packed(given)])
    assert backend.to_host(out).tolist() == [144, 4, -np.inf, least, np.float32(0.1) * 3, 11]
    assert source.has_float64
