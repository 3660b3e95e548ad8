"""Time the generated index mapping beside a loop over dimensions, both compiled by Numba."""

import numba
import numpy as np
from numpy.typing import NDArray

import gpubatch
from gpubatch.formulas.indexing import generate_offset, generate_subscripts

Integers = NDArray[np.int64]
SHAPES = [(10**6,), (1000, 1000), (100, 100, 100), (10, 100, 10, 100), (10, 10, 10, 10, 100)]


@numba.njit(error_model="numpy")
def looped(shape: Integers, strides: Integers, offsets: Integers) -> None:
    for linear in range(len(offsets)):
        rest, offset = np.uint64(linear), 0
        for dim in range(len(shape) - 1, -1, -1):
            offset += np.int64(rest % np.uint64(shape[dim])) * strides[dim]
            rest //= np.uint64(shape[dim])
        offsets[linear] = offset


def compare(sizes: tuple[int, ...]) -> str:
    subscripts = numba.njit(generate_subscripts(len(sizes), "C", np.int64), error_model="numpy")
    offset = numba.njit(generate_offset(len(sizes), np.int64))

    @numba.njit
    def generated(shape: Integers, strides: Integers, offsets: Integers) -> None:
        for linear in range(len(offsets)):
            offsets[linear] = offset(subscripts(linear, shape), 0, strides)

    shape, strides = np.array(sizes), np.array(np.empty(sizes, "u1", "F").strides)
    ours, theirs = np.zeros((2, shape.prod()), np.int64)
    fast = gpubatch.timeit(generated, shape, strides, ours, min_time=0.3).min / len(ours)
    slow = gpubatch.timeit(looped, shape, strides, theirs, min_time=0.3).min / len(ours)
    np.testing.assert_array_equal(ours, theirs)
    return f"{len(sizes):4} {1e9 * fast:9.2f} ns {1e9 * slow:6.2f} ns {slow / fast:6.1f}x"


if __name__ == "__main__":
    print("rank    generated      loop   ratio")
    for sizes in SHAPES:
        print(compare(sizes))
