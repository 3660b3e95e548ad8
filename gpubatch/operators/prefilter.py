"""Turns values into the coefficients of a spline as they are read."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpubatch.arrays import Array, DType, Region
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.geometry import arrange
from gpubatch.arrays.regions import clipped, shape_of, within
from gpubatch.backends.program import Call, Program
from gpubatch.formulas.methods import PREFILTER
from gpubatch.formulas.spec import Treatment
from gpubatch.formulas.spline import RADIUS
from gpubatch.operators.along_axes import AlongAxes
from gpubatch.operators.axis_table import AxisSpec, AxisTable
from gpubatch.operators.contract import Inputs
from gpubatch.operators.evaluation import for_kernels
from gpubatch.operators.placement import Forwarded
from gpubatch.operators.stencil import LAST_EXACT_FLOAT32, StencilOperator
from gpubatch.operators.windows import Window, dense_window

_BUFFERS = 2  # that the passes along the axes take in turn


def radius_of(table: AxisTable) -> int:
    return RADIUS * table.stencil.method.prefiltered


class Coefficients(Forwarded):
    """An operator's inputs, filtered along its axes in at most `limit` bytes.

    Each is one sum of fixed weights, so it has the same bits in any region.
    """

    def __init__(self, operator: AlongAxes, inputs: Inputs, limit: float = math.inf) -> None:
        super().__init__(inputs)
        self._operator, self._axes, self._limit = operator, operator.geometry.axes, limit
        self.encodings = [operator.encoding] * len(inputs.encodings)
        # It may leave out the values that only unwanted coefficients are made of.
        self.read_values: Callable[[Region, Array], None] = inputs.read

    def sources(self, region: Region) -> Iterator[Region]:
        """The regions of the values that one is made of."""
        return (stored for stored, _ in self._padded(region).regions(region, self._axes))

    def read(self, region: Region, out: Array) -> None:
        window, sizes = self._padded(region), shape_of(region)
        shape = (len(out), *window.array_shape(region, self._axes))
        # A cut along an axis repeats the margins, so the batch is cut first.
        dim = max(range(len(sizes)), key=lambda k: (sizes[k] > 1 and k not in self._axes, sizes[k]))
        if _BUFFERS * math.prod(shape) * out.itemsize > self._limit and sizes[dim] > 1:
            start, stop = region[dim].start, region[dim].stop
            for ends in itertools.pairwise((start, (start + stop) // 2, stop)):
                self.read(half := clipped(region, dim, *ends), out[:, *within(half, region)])
            return

        take, owner = self.context.values.take, self._operator.owner
        names = itertools.cycle((owner, "prefilter", k) for k in range(_BUFFERS))
        values = take(next(names), shape, self.inputs.encodings[0].stored)
        window.fill(values, region, self._axes, self.read_values)
        values, encodings = for_kernels(
            values, self.inputs, out.dtype, lambda: take(next(names), shape, out.dtype)
        )
        dims = [k for k in range(out.ndim) if shape[k] > out.shape[k]]
        for dim in dims:
            shape = (*out.shape[: dim + 1], *shape[dim + 1 :])
            filtered = out if dim == dims[-1] else take(next(names), shape, out.dtype)
            self._filter(values, encodings, dim, filtered)
            values, encodings = filtered, self.encodings

    def _padded(self, region: Region) -> Window:
        """A region with the filter's margins, which go round a period or are mirrored."""
        starts, stops, tables = [], [], self._operator.tables
        for dim, table in zip(self._axes, tables, strict=True):
            first, radius = (region[dim].start - table.shift) % table.cycle, radius_of(table)
            starts.append(first - radius)
            stops.append(first + region[dim].stop - region[dim].start + radius)
        return dense_window(tables, starts, stops)

    def _filter(self, values: Array, encodings: list[Encoding], dim: int, out: Array) -> None:
        context = self.context
        if context.host is context.device and dim == out.ndim - 1:
            # With the taps on an axis of their own, the CPU takes whole lines in vectors.
            values = sliding_window_view(values, 2 * RADIUS + 1, dim)
            dim, out = dim + 1, out[..., None]
        program = _program(out.ndim, dim, values.shape[dim], out.dtype)
        key = (PREFILTER, program.geometry, program.spec)
        kernel = self.once(key, partial(context.backend.compile, program))
        firsts = np.arange(out.shape[dim], dtype=program.spec.stencils[0].position)
        firsts = firsts.reshape([-1 if k == dim else 1 for k in range(out.ndim)])
        pairs = tuple(zip(encodings, self.encodings, strict=True))
        context.run(kernel, Call(values, [firsts], out, encodings=pairs))


@lru_cache(maxsize=256)
def _program(rank: int, dim: int, size: int, dtype: DType) -> Program:
    positions = np.dtype("f4" if size <= LAST_EXACT_FLOAT32 else "f8")
    layout, axis = arrange((1,) * rank, ((1,),), (dim,)), AxisSpec("", size, None, positions)
    return StencilOperator(layout, [axis], PREFILTER, Encoding(dtype), Treatment()).program
