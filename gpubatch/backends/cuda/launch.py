"""Runs an interpolation on CuPy arrays, on the current stream, without waiting for it."""

import itertools
import math
import threading
from functools import cache, lru_cache
from typing import Any, NamedTuple

import cupy

from gpubatch.backends.cuda.kernels import NAME, Variant, source_of
from gpubatch.backends.cuda.transpile import OPTIONS, table_argument
from gpubatch.backends.operands import Loop, Operands, index_type, loops_of
from gpubatch.formulas.columns import column_loops
from gpubatch.formulas.dialect import MAX_AXES, Cast
from gpubatch.formulas.spec import KernelSpec
from gpubatch.operators.along_axes import Call, Interpolation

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
        word = interpolation.recipe.blend.element.word
        self._fills = table_argument(interpolation.fills.view(word), word)
        self._marks = [cupy.asarray(table.parameters) for table in interpolation.tables]

    def prepare(self, call: Call) -> tuple[Any, Launch]:
        """Compile for these arrays' shapes and strides, unless that has been done."""
        launch = launch_for(self._interpolation.operands(call), self._interpolation.recipe)
        with _lock:
            return _compiled(launch.variant, cupy.cuda.get_device_id()), launch

    def __call__(self, call: Call) -> None:
        if call.out.size == 0:
            return
        kernel, launch = self.prepare(call)
        arguments = [*launch.leading, self._fills]
        if call.nodes is None:
            arguments += self._point_arguments(call, launch)
        else:
            arrays = (call.out, call.values, *call.positions, call.nodes)
            arguments += [*self._marks, *itertools.chain(*zip(arrays, launch.strides, strict=True))]
        kernel(launch.grid, (THREADS_PER_BLOCK,), tuple(arguments))

    def _point_arguments(self, call: Call, launch: Launch) -> list[Any]:
        work, (out_strides, value_strides, *position_strides) = self._interpolation, launch.strides
        arguments = [call.out, out_strides, call.values, value_strides]
        for number, strides in enumerate(position_strides):
            axis = number if number < len(call.positions) else 0  # the kernel ignores spare axes
            table, origin = work.tables[axis], call.origins[axis] if call.origins else 0
            room = call.values.shape[work.geometry.axes[axis]] - table.locator.taps
            window = table_argument([table.size, origin, room], launch.variant.index_type)
            arguments += [call.positions[axis], strides, self._marks[axis], window]
        return arguments


@cache
def _compiled(variant: Variant, _device: int) -> Any:
    kernel = cupy.RawKernel(source_of(variant), NAME, OPTIONS)
    kernel.compile()
    return kernel


@lru_cache(maxsize=256)
def launch_for(operands: Operands, recipe: KernelSpec) -> Launch:
    index = index_type(operands, recipe.units, recipe.sizes)
    return (_column_launch if operands.nodes else _point_launch)(operands, recipe, index)


def _column_launch(operands: Operands, recipe: KernelSpec, index: Cast) -> Launch:
    loops = column_loops(operands, recipe)
    columns = math.prod(loops.shape)
    return Launch(
        Variant(recipe.blend, recipe.locators, len(loops.shape), index),
        (-(-columns // THREADS_PER_BLOCK), 1),
        (index(columns), table_argument(loops.shape, index), table_argument(loops.steps, index)),
        tuple(table_argument(items, index) for items in loops.strides),
    )


def _point_launch(operands: Operands, recipe: KernelSpec, index: Cast) -> Launch:
    """Neighbouring threads write neighbouring memory."""
    locators, units = recipe.locators, recipe.units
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

    word, spare = units[0], [0] * (MAX_AXES - len(locators))
    scalars = (points, batch.size, per_thread, batch.out // word, batch.values // word)
    tables = (
        [loop.size for loop in loops],
        [step // word for step in operands.axis_strides()] + spare,
    )
    strides = [[loop.strides[k] // unit for loop in loops] for k, unit in enumerate(units)]
    strides += [[0] * len(loops)] * len(spare)
    return Launch(
        Variant(recipe.blend, locators, len(loops), index),
        (-(-points // THREADS_PER_BLOCK), -(-batch.size // per_thread)),
        (*map(index, scalars), *(table_argument(items, index) for items in tables)),
        tuple(table_argument(items, index) for items in strides),
    )
