"""Kernels take strided arrays as they are, and stay inside them."""

import ctypes
import mmap
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import gpubatch
from gpubatch import reference
from gpubatch.backends.cpu import cpu_backend
from tests.helpers import assert_to_rounding

pytestmark = pytest.mark.slow


def fenced(array, side):
    """A copy that touches an unreadable page on one side, so that going past it crashes."""
    page = mmap.PAGESIZE
    inside = -(-max(array.nbytes, 1) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for start in (0, page + inside):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page if side == "start" else page + inside - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.fixture
def _fenced_scratch(monkeypatch):
    """The kernels' own memory ends at an unreadable page too, and starts out as rubbish."""

    def reserve(scratch, nbytes):
        memory = fenced(np.full(-(-nbytes // 64) * 64, 0x7B, np.uint8), "end")
        scratch.memory, scratch.address = memory.data, memory.ctypes.data

    monkeypatch.setattr(cpu_backend._Scratch, "reserve", reserve)


@st.composite
def calls(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rank = draw(st.integers(2, 4))
    axes = draw(st.permutations(range(rank)))[: draw(st.integers(1, 2))]
    shape = [
        draw(st.sampled_from([4, 5, 19] if dim in axes else [0, 1, 2, 9])) for dim in range(rank)
    ]
    full = [draw(st.sampled_from([1, 3, 17])) if dim in axes else shape[dim] for dim in range(rank)]

    def laid_out(array):
        order, steps = rng.permutation(rank), rng.choice([1, 1, -1, 2], rank)
        stored = array.transpose(order)
        for dim in np.flatnonzero(steps == 2):
            stored = stored.repeat(2, dim)
        stored = np.flip(stored, tuple(np.flatnonzero(steps == -1)))
        stored = fenced(stored, rng.choice(["start", "end"]))
        return stored[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))

    positions = []
    for axis in axes:
        own = [size if rng.random() < 0.6 else 1 for size in full]
        wild = rng.choice([np.nan, np.inf, -np.inf, 3e38, -3e38, 0, shape[axis] - 1], own)
        drawn = np.where(rng.random(own) < 0.3, wild, rng.uniform(-1, shape[axis], own))
        positions.append(laid_out(drawn.astype(np.float32)))
    return laid_out(rng.random(shape, np.float32)), positions, axes, laid_out


@pytest.mark.usefixtures("_fenced_scratch")
@settings(max_examples=300)
@given(calls(), st.sampled_from(["nearest", "linear", "cubic"]))
def test_any_layout_is_right_and_in_bounds(call, method):
    values, positions, axes, laid_out = call
    expected = reference.interpolate(values, positions, axes, None, method, 7)
    out = laid_out(np.zeros(expected.shape, np.float32))
    if len(axes) == 1:
        gpubatch.approx1(values, *positions, axis=axes[0], method=method, off_grid=7, out=out)
    else:
        gpubatch.approx2(values, *positions, axes=axes, method=method, off_grid=7, out=out)
    assert_to_rounding(out, expected)


WILD = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 2**63, 0, 1, 0.5])


@pytest.mark.usefixtures("_fenced_scratch")
@pytest.mark.parametrize("nodes", ["index", "shared", "periodic", "column"])
@pytest.mark.parametrize("off_grid", [7, "clamp"])
@pytest.mark.parametrize("length", [1, 2, 3, 40])
def test_wild_positions_on_short_read_only_overlapping_arrays(rng, nodes, off_grid, length):
    rising = np.cumsum(rng.uniform(0.5, 1, length + 19), dtype=np.float32) - 1
    rules = {"off_grid": off_grid, "period": 64 if nodes == "periodic" else None}
    positions = WILD if nodes != "periodic" else WILD[~(np.abs(WILD) > 2) | np.isinf(WILD)]
    for side in ("start", "end"):
        # Each row shares all but one of its elements with the next.
        values, columns = (
            sliding_window_view(fenced(x, side), length)
            for x in (rng.random(length + 19, np.float32), rising)
        )
        given = {"index": None, "column": columns}.get(nodes, rising[:length])
        for method in ("nearest", "cubic"):
            result = gpubatch.approx1(
                values, fenced(positions, side), nodes=given, method=method, **rules
            )
            expected = reference.interpolate(values, [positions], [1], [given], method, **rules)
            assert_to_rounding(result, expected)


def test_reversed_transposed_and_sparse_views(approx, rng):
    values, y, x = rng.random((8, 6, 9)), rng.uniform(0, 8, (10, 7)), rng.uniform(0, 3, (7, 5))

    def views(values, y, x):
        return values.transpose((1, 2, 0))[::-1, :, ::2], y[::-2].transpose((1, 0)), x[:, ::-1]

    result = approx(*views(*map(approx.put, (values, y, x))))
    values, *positions = views(values, y, x)
    assert_to_rounding(result, reference.interpolate(values, positions, (1, 2)))


def test_strided_and_broadcast_arrays_are_not_copied(rng):
    values = np.asfortranarray(rng.random((40, 200, 200)))[::-1, ::2]
    y = np.broadcast_to(np.linspace(0, 99, 150)[:, None], (40, 150, 150))
    x = np.linspace(0, 199, 150)
    out = gpubatch.approx2(values, y, x, threads=1)
    tracemalloc.start()
    gpubatch.approx2(values, y, x, out=out, threads=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.nbytes / 100


def test_a_wide_row_is_right_at_the_far_end(approx):
    values = np.arange(80000, dtype=np.float32).reshape(2, 40000)
    assert approx(values, np.float32([0.5]), np.float32([39998.5])) == [59998.5]


def test_more_than_2_to_the_31_elements(approx):
    size = 2**31 + 10
    if not hasattr(approx.library.ndarray, "_view"):
        values = approx.library.zeros(size, np.uint8)  # untouched pages cost nothing
    else:
        values = approx.library.ndarray(np.zeros(size, np.uint8))  # the stand-in's
    values[-2:] = approx.put(np.uint8([5, 6]))
    assert approx(values, [size - 2, size - 1.2, 0], method="nearest").tolist() == [5, 6, 0]


@pytest.mark.parametrize(("shape", "positions"), [((0, 5), (3,)), ((2, 5), (0,)), ((0, 5), (0, 3))])
def test_empty_batches_and_positions(approx, shape, positions):
    assert approx(np.zeros(shape), np.zeros(positions)).shape == (shape[0], positions[-1])
