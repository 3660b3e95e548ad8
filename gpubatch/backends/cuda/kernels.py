"""The GPU kernels. A thread takes one point of several members, or one column."""

from typing import Any, NamedTuple

from cupyx.jit import blockDim, blockIdx, threadIdx

from gpubatch.backends.cuda.transpile import (
    device_function,
    loose_pointer,
    pointer,
    scalar,
    table,
    transpile,
)
from gpubatch.formulas.averages import build_average, build_band
from gpubatch.formulas.blend import Blend, build_store
from gpubatch.formulas.columns import build_column
from gpubatch.formulas.dialect import MAX_AXES, Cast, Formula, Number, Numbers, Pointer
from gpubatch.formulas.indexing import generate_offset, generate_subscripts
from gpubatch.formulas.locate import build_into_window, build_locate, read_header
from gpubatch.formulas.methods import averages
from gpubatch.formulas.parameters import STATES, STEPS, StencilSpec

NAME = "interpolate"


class Variant(NamedTuple):
    """All that a compiled kernel is specialised by."""

    blend: Blend
    locators: tuple[StencilSpec, ...]
    rank: int  # of the loops that threads are spread over
    index_type: Cast


def source_of(variant: Variant) -> str:
    """The CUDA C++ of a variant."""
    return _columns_source(variant) if variant.locators[0].column else _points_source(variant)


def _points_source(variant: Variant) -> str:
    blend, locators, rank, Index = variant
    jit, (Word, parts) = device_function, blend.element
    subscripts = jit(generate_subscripts(rank, "C", Index))
    offset = jit(generate_offset(rank, Index))
    banded = averages(locators[0].method)
    store = build_store(jit, blend, Index, build_average(jit, blend) if banded else None)
    padded = [*locators, *[None] * (MAX_AXES - len(locators))]
    stencil0, stencil1, stencil2 = (_build_stencil(locator, offset, Index) for locator in padded)

    def interpolate(
        points: Number,
        members: Number,
        members_per_thread: Number,
        member_out_step: Number,
        member_value_step: Number,
        shape: Pointer,
        axis_steps: Pointer,
        fills: Pointer,
        out: Pointer,
        out_strides: Pointer,
        values: Pointer,
        value_strides: Pointer,
        positions0: Pointer,
        strides0: Pointer,
        marks0: Pointer,
        window0: Pointer,
        positions1: Pointer,
        strides1: Pointer,
        marks1: Pointer,
        window1: Pointer,
        positions2: Pointer,
        strides2: Pointer,
        marks2: Pointer,
        window2: Pointer,
    ) -> None:
        point = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x)
        if point >= points:
            return
        at = subscripts(point, shape)
        first0, weights0 = stencil0(at, positions0, strides0, marks0, window0)
        first1, weights1 = stencil1(at, positions1, strides1, marks1, window1)
        first2, weights2 = stencil2(at, positions2, strides2, marks2, window2)
        state = first0 if first0 < first1 else first1
        state = state if state < first2 else first2

        start = Index(blockIdx.y) * members_per_thread
        count = members - start if members - start < members_per_thread else members_per_thread
        mine = (count, member_out_step, member_value_step)
        steps = (axis_steps[0], axis_steps[1], axis_steps[2])
        target = offset(at, start * member_out_step, out_strides)
        corner = offset(at, start * member_value_step, value_strides)
        corner = corner + first0 * steps[0] + first1 * steps[1] + first2 * steps[2]
        store(
            out, target, values, corner, mine, steps, (weights0, weights1, weights2), fills, state
        )

    strides = table(Index, rank)
    parameters = [
        *[scalar(Index)] * 5,
        strides,
        table(Index, MAX_AXES),
        table(Word, STATES * parts),
    ]
    parameters += [pointer(Word, writable=True), strides, pointer(Word), strides]
    for locator in padded:
        axis = locator or locators[0]
        parameters = (loose_pointer if banded else pointer)(axis.coordinate)
        parameters += [pointer(axis.position), strides, parameters, table(Index, 3)]
    return transpile(interpolate, parameters)


def _columns_source(variant: Variant) -> str:
    blend, (locator,), rank, Index = variant
    Word, parts = blend.element
    column = build_column(device_function, blend, locator, rank, Index)

    def interpolate(
        columns: Number,
        shape: Pointer,
        steps: Pointer,
        fills: Pointer,
        parameters: Pointer,
        out: Pointer,
        out_strides: Pointer,
        values: Pointer,
        value_strides: Pointer,
        positions: Pointer,
        position_strides: Pointer,
        nodes: Pointer,
        node_strides: Pointer,
    ) -> None:
        number = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x)
        if number < columns:
            strides = (out_strides, value_strides, position_strides, node_strides)
            column(number, shape, strides, steps, fills, parameters, out, values, positions, nodes)

    strides = table(Index, rank)
    parameters = [scalar(Index), strides, table(Index, STEPS), table(Word, STATES * parts)]
    parameters += [pointer(locator.coordinate), pointer(Word, writable=True), strides]
    parameters += [pointer(Word), strides, pointer(locator.position), strides]
    parameters += [
        (loose_pointer if averages(locator.method) else pointer)(locator.column),
        strides,
    ]
    return transpile(interpolate, parameters)


def _build_stencil(locator: StencilSpec | None, offset: Formula, Index: Cast) -> Formula:
    """`window` holds the axis's size, the origin of the values at hand, and their room."""
    jit = device_function

    def unused(
        at: Numbers, positions: Pointer, strides: Pointer, parameters: Pointer, window: Pointer
    ) -> Numbers:
        return Index(0), Index(0)

    if locator is None:
        return jit(unused)
    band_of = build_band(jit, Index)

    def band(
        at: Numbers, positions: Pointer, strides: Pointer, parameters: Pointer, window: Pointer
    ) -> Any:
        return band_of(parameters, positions[offset(at, Index(0), strides)], window[1])

    if averages(locator.method):
        return jit(band)
    locate, header_of = build_locate(jit, locator, Index), jit(read_header)
    into_window = build_into_window(jit, Index)

    def stencil(
        at: Numbers, positions: Pointer, strides: Pointer, parameters: Pointer, window: Pointer
    ) -> Numbers:
        position = positions[offset(at, Index(0), strides)]
        first, weights = locate(position, header_of(parameters), parameters, window[0])
        return into_window(first, window[1], window[2]), weights

    return jit(stencil)
