import inspect

import numba
import numpy as np
import pytest

from gpubatch.formulas.indexing import broadcast_strides, generate_offset, generate_subscripts

SHAPES = [(5,), (2, 2), (3, 1, 4), (2, 3, 1, 2), (2, 1, 3, 2, 2), (2, 2, 1, 2, 3, 2)]


def test_index_one_of_a_square():
    assert generate_subscripts(2, "C", np.int64)(1, (2, 2)) == (0, 1)
    assert generate_subscripts(2, "F", np.int64)(1, (2, 2)) == (1, 0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SHAPES)
def test_subscripts_match_numpy(shape, order):
    subscripts = numba.njit(generate_subscripts(len(shape), order, np.int32))
    for linear in range(np.prod(shape)):
        assert subscripts(linear, shape) == np.unravel_index(linear, shape, order)


def test_subscripts_beyond_32_bits():
    shape, linear = (2**20, 3, 2**21), 2**42 + 12345
    assert generate_subscripts(3, "C", np.int64)(linear, shape) == np.unravel_index(linear, shape)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SHAPES)
def test_offsets_find_a_reversed_strided_view_broadcast(shape, order):
    larger = [2 * size for size in shape]
    view = np.arange(np.prod(larger)).reshape(larger, order=order)
    view = view[(slice(None, None, -2),) * len(shape)]
    stretched = np.broadcast_to(view, [3 if size == 1 else size for size in shape])
    strides = broadcast_strides(shape, [stride // view.itemsize for stride in view.strides])
    offset = generate_offset(len(shape), np.int64)
    # Each element holds its own offset.
    for at in np.ndindex(stretched.shape):
        assert offset(at, view.flat[0], strides) == stretched[at]


def test_generated_code_has_no_loop():
    for function in (generate_subscripts(4, "C", np.int32), generate_offset(4, np.int32)):
        assert not {"for", "while"} & set(inspect.getsource(function).split())
