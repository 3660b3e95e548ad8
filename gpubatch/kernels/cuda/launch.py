"""Runs an interpolation on CuPy arrays, on the current stream, without waiting for it."""

import math
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpubatch.kernels.cuda.kernel import NAME, Variant, source_of
from gpubatch.kernels.cuda.transpile import OPTIONS, table_argument
from gpubatch.kernels.dialect import MAX_AXES
from gpubatch.kernels.interpolation import Interpolation
from gpubatch.kernels.layout import Loop, Operands, loops_of
from gpubatch.kernels.methods import Element
from gpubatch.kernels.ruler import Locator

THREADS_PER_BLOCK = 256
_MOST_MEMBERS_PER_THREAD = 16
_THREADS_TO_FILL_A_GPU = 2**20
_MOST_GRID_ROWS = 65535
_WARP = 32

_lock = threading.Lock()


class Launch(NamedTuple):
    variant: Variant
    grid: tuple[int, int]
    leading: tuple[Any, ...]  # the kernel's arguments before `fills`
    strides: tuple[Any, ...]  # of the output, the values and each axis's positions


class CudaKernel:
    """Bound to the device that is current when it is made; usable from any stream."""

    def __init__(self, interpolation: Interpolation) -> None:
        self._interpolation = interpolation
        word = interpolation.element.word
        self._fills = table_argument(interpolation.fills.view(word), word)
        self._marks = [cupy.asarray(ruler.marks) for ruler in interpolation.rulers]

    def prepare(self, values: Any, positions: Sequence[Any], out: Any) -> tuple[Any, Launch]:
        """Compile for these arrays' shapes and strides, unless that has been done."""
        work = self._interpolation
        launch = launch_for(work.operands(values, positions, out), work.element, work.locators)
        with _lock:
            return _compiled(launch.variant, cupy.cuda.get_device_id()), launch

    def __call__(self, values: Any, positions: Sequence[Any], out: Any) -> None:
        if out.size == 0:
            return
        kernel, launch = self.prepare(values, positions, out)
        out_strides, value_strides, *position_strides = launch.strides
        arguments = [*launch.leading, self._fills, out, out_strides, values, value_strides]
        for axis, strides in enumerate(position_strides):
            used = axis if axis < len(positions) else 0  # the kernel ignores the spare axes
            arguments += [positions[used], strides, self._marks[used]]
        kernel(launch.grid, (THREADS_PER_BLOCK,), tuple(arguments))


@cache
def _compiled(variant: Variant, _device: int) -> Any:
    kernel = cupy.RawKernel(source_of(variant), NAME, OPTIONS)
    kernel.compile()
    return kernel


@lru_cache(maxsize=256)
def launch_for(operands: Operands, element: Element, locators: tuple[Locator, ...]) -> Launch:
    """Spread the output over threads. Neighbouring threads write neighbouring memory."""
    loops, once = loops_of(operands), Loop.once(len(locators))
    outside_a_warp = [
        loop
        for depth, loop in enumerate(loops)
        if loop.shared and math.prod(inner.size for inner in loops[depth + 1 :]) >= _WARP
    ]
    batch = max(outside_a_warp, key=lambda loop: loop.size, default=once)
    loops = [loop for loop in loops if loop is not batch] or [once]
    points = math.prod(loop.size for loop in loops)
    per_thread = min(_MOST_MEMBERS_PER_THREAD, points * batch.size // _THREADS_TO_FILL_A_GPU)
    per_thread = max(per_thread, -(-batch.size // _MOST_GRID_ROWS))

    word = element.word_bytes
    units = [word, word, *(np.dtype(locator.position).itemsize for locator in locators)]
    arrays = (operands.out, operands.values, *operands.positions)
    reaches = [
        sum(size * abs(step) for size, step in zip(*array, strict=True) if size > 1) // unit
        for array, unit in zip(arrays, units, strict=True)
    ]
    largest = max(points, *reaches, *operands.values.shape)
    index = np.int32 if largest < 2**31 - THREADS_PER_BLOCK else np.int64

    spare = [0] * (MAX_AXES - len(locators))
    scalars = (points, batch.size, per_thread, batch.out // word, batch.values // word)
    tables = (
        [loop.size for loop in loops],
        [operands.values.shape[axis] for axis in operands.geometry.axes] + spare,
        [step // word for step in operands.axis_strides()] + spare,
    )
    strides = [[loop.strides[k] // unit for loop in loops] for k, unit in enumerate(units)]
    strides += [[0] * len(loops)] * len(spare)
    return Launch(
        Variant(element, locators, len(loops), index),
        (-(-points // THREADS_PER_BLOCK), -(-batch.size // per_thread)),
        (*map(index, scalars), *(table_argument(items, index) for items in tables)),
        tuple(table_argument(items, index) for items in strides),
    )
