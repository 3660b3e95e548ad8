"""How work is shared among a GPU's threads: at full size by geometry, and small by running."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import gpubatch
from gpubatch.api import eager
from gpubatch.api.request import Request, operator_of
from gpubatch.backends.gpu import gpu_kernel, launch
from gpubatch.backends.gpu.c_source import CUDA
from gpubatch.backends.program import Call
from gpubatch.formulas.methods import METHODS
from gpubatch.operators.axis_table import Rules
from tests.kernels import gpu_cases

FULL = launch.THREADS_TO_FILL_A_GPU


def unread(*shape):
    """With the strides of C order, and no memory."""
    strides = [4 * int(np.prod(shape[k + 1 :])) for k in range(len(shape))]
    return as_strided(np.empty(1, np.float32), shape, strides)


def launches(values, positions, axes, nodes=None):
    count = len(axes)
    request = Request(values, positions, axes, (), (Rules(),) * count, METHODS["linear"], False)
    operator, _ = operator_of(request, values, positions, [nodes] * count, nodes)
    given = [unread(*shape) for shape in operator.layout.position_shapes]
    call = Call(values, given, unread(*operator.shape), nodes)
    return [x.launch for x in gpu_kernel.translate(CUDA, operator.program, call)[0]]


def sectors(shape, strides):
    """How many 32-byte sectors of floats the first warp touches at once. The least is 4."""
    return len(set(np.dot(strides, np.unravel_index(np.arange(launch.WARP), shape)) // 8))


@pytest.mark.parametrize(("shape", "axis"), [((721, 1440, 137), 2), ((137, 721, 1440), 0)])
def test_columns_coalesce_whichever_way_their_levels_lie(shape, axis):
    _, order, targets = launches(unread(*shape), [unread(37)], (axis,), unread(*shape))
    (_, grid, node_strides, _, _, down), (_, (along, *_)) = order.layout
    assert sectors(grid, np.add(node_strides, np.multiply(along, down))) <= 6
    (_, grid, *_), (out_strides, *_), *_ = targets.layout
    assert sectors(grid, out_strides) <= 6
    assert min(order.threads, targets.threads) > FULL / 2


def test_one_column_fills_the_gpu():
    column = unread(1, 5_000_000)
    ends, order, targets = launches(column, [unread(10_000_000)], (1,), column)
    assert ends.threads == 1
    assert FULL <= order.threads < 2 * FULL
    assert FULL <= targets.threads < 2 * FULL


def test_many_members_of_a_few_columns_fill_the_gpu():
    *_, targets = launches(unread(10**6, 2, 9), [unread(4)], (2,), unread(1, 2, 9))
    assert targets.threads >= FULL


def test_a_thread_takes_several_of_its_own_positions():
    stack = unread(32, 1024, 1024)
    (only,) = launches(stack, [stack, stack], (1, 2))
    (threads, grid, out_strides, _), *_ = only.layout
    assert threads == stack.size // 8
    assert sectors(grid, out_strides) == 4


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_thread_serves_several_members_with_one_stencil(batch_first):
    values, axes = (
        (unread(128, 721, 1440), (1, 2)) if batch_first else (unread(721, 1440, 128), (0, 1))
    )
    (only,) = launches(values, [unread(500, 1), unread(1, 1000)], axes)
    (_, grid, out_strides, _), ((_, members, _), *_), *_ = only.layout
    assert members == (16 if batch_first else 4)
    assert sectors(grid, out_strides) == 4


def test_a_small_call_has_a_thread_for_each_output():
    (only,) = launches(unread(8, 100), [unread(8, 300)], (1,))
    assert only.threads == 2400


@pytest.fixture
def _small_gpu(monkeypatch):
    """One that a few threads fill, so that each of them takes several steps."""
    monkeypatch.setattr(launch, "THREADS_TO_FILL_A_GPU", gpu_cases.THREADS_TO_FILL)
    monkeypatch.setattr(eager, "_remembered", {})
    gpu_kernel.launches_for.cache_clear()
    yield
    gpu_kernel.launches_for.cache_clear()


@pytest.mark.slow
@pytest.mark.usefixtures("_small_gpu")
@pytest.mark.parametrize("name", gpu_cases.CASES)
def test_threads_that_take_several_steps_give_the_cpus_bits(gpu, name):
    gpu_cases.check(name, gpu)


@pytest.mark.slow
def test_indices_of_64_bits(gpu, monkeypatch):
    monkeypatch.setattr(gpu_kernel, "index_type", lambda *_: np.int64)
    monkeypatch.setattr(eager, "_remembered", {})
    for name in ("own warp", "levels last"):
        gpu_cases.check(name, gpu)


def test_a_repeated_call_sets_nothing_up_and_uploads_nothing(standin_cupy, monkeypatch):
    values, at = standin_cupy.asarray(np.ones((2, 5), "f4")), standin_cupy.asarray(np.ones(3, "f4"))
    nodes, centres = np.arange(5, dtype="f4"), np.float32([1, 3])

    def calls():
        yield gpubatch.approx1(values, at, nodes=nodes)
        yield gpubatch.approx1(values, centres, method="conservative")

    list(calls())
    for owner, name in ((eager, "operator_of"), (gpu_kernel, "translate"), (type(at), "set")):
        monkeypatch.delattr(owner, name)
    waits = standin_cupy.cuda.get_current_stream().waits
    results = list(calls())
    assert standin_cupy.cuda.get_current_stream().waits == waits
    assert [x.get().tolist() for x in results] == [[[1] * 3] * 2, [[1] * 2] * 2]
