"""The GPU kernels. A thread takes one point of several members, or one column."""

from typing import NamedTuple

from cupyx.jit import blockDim, blockIdx, threadIdx

from gpubatch.backends.cuda.transpile import device_function as jit
from gpubatch.backends.cuda.transpile import pointer, scalar, table, transpile
from gpubatch.formulas import slots
from gpubatch.formulas.averages import build_band, build_band_sample
from gpubatch.formulas.blend import build_store
from gpubatch.formulas.columns import build_column
from gpubatch.formulas.dialect import MAX_AXES, Cast, Formula, Number, Numbers, Pointer
from gpubatch.formulas.indexing import generate_loads, generate_offset, generate_subscripts
from gpubatch.formulas.locate import build_into_window, build_locate
from gpubatch.formulas.spec import Blend, StencilSpec

NAME = "interpolate"


class Variant(NamedTuple):
    """All that a compiled kernel is specialised by."""

    blend: Blend
    stencils: tuple[StencilSpec, ...]
    rank: int  # of the loops that threads are spread over
    index_type: Cast


def source_of(variant: Variant) -> str:
    """The CUDA C++ of a variant. Every kernel's parameters open in the same way."""
    blend, stencils, rank, Index = variant
    strides = table(Index, rank)
    parameters = [table(blend.word, slots.FILLS + slots.STATES * blend.parts)]
    parameters += [pointer(blend.word, writable=True), pointer(blend.target_word, writable=True)]
    parameters += [pointer(blend.source_word), scalar(Index), strides, strides, strides]
    if (spec := stencils[0]).column:
        parameters += [table(Index, slots.STEPS), strides, strides, pointer(spec.position)]
        parameters += [pointer(spec.column), pointer(spec.coordinate)]
        return transpile(_build_columns(variant), parameters)
    parameters += [table(Index, 4), table(Index, MAX_AXES), strides, strides, strides]
    for axis in (*stencils, spec, spec)[:MAX_AXES]:
        parameters += [pointer(axis.position), pointer(axis.coordinate), table(Index, 3)]
    return transpile(_build_points(variant), parameters)


def _build_points(variant: Variant) -> Formula:
    blend, stencils, rank, Index = variant
    subscripts = jit(generate_subscripts(rank, "C", Index))
    offset = jit(generate_offset(rank, Index))
    own = build_band_sample(jit, blend) if stencils[0].method.takes_cells else None
    store, padded = build_store(jit, blend, Index, own), (*stencils, None, None)[:MAX_AXES]
    stencil0, stencil1, stencil2 = (_build_stencil(spec, Index) for spec in padded)
    four = jit(generate_loads(4))

    def interpolate(
        constants: Pointer, lost: Pointer, out: Pointer, values: Pointer,
        points: Number, shape: Pointer, out_strides: Pointer, value_strides: Pointer,
        batch: Pointer, axis_steps: Pointer,
        strides0: Pointer, strides1: Pointer, strides2: Pointer,
        positions0: Pointer, parameters0: Pointer, window0: Pointer,
        positions1: Pointer, parameters1: Pointer, window1: Pointer,
        positions2: Pointer, parameters2: Pointer, window2: Pointer,
    ) -> None:  # fmt: skip
        point = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x)
        if point >= points:
            return
        at = subscripts(point, shape)
        first0, weights0 = stencil0(
            positions0, offset(at, Index(0), strides0), parameters0, window0
        )
        first1, weights1 = stencil1(
            positions1, offset(at, Index(0), strides1), parameters1, window1
        )
        first2, weights2 = stencil2(
            positions2, offset(at, Index(0), strides2), parameters2, window2
        )
        state = first0 if first0 < first1 else first1
        state = state if state < first2 else first2

        members, per_thread, out_step, value_step = four(batch, 0)
        start = Index(blockIdx.y) * per_thread
        count = members - start if members - start < per_thread else per_thread
        steps = (axis_steps[0], axis_steps[1], axis_steps[2])
        target = offset(at, start * out_step, out_strides)
        corner = offset(at, start * value_step, value_strides)
        corner = corner + first0 * steps[0] + first1 * steps[1] + first2 * steps[2]
        stencil = (state, corner, steps, (weights0, weights1, weights2))
        store((out, constants, lost), target, values, (count, out_step, value_step), stencil)

    return interpolate


def _build_columns(variant: Variant) -> Formula:
    blend, (spec,), rank, Index = variant
    column = build_column(jit, blend, spec, rank, Index)

    def interpolate(
        constants: Pointer, lost: Pointer, out: Pointer, values: Pointer,
        columns: Number, shape: Pointer, out_strides: Pointer, value_strides: Pointer,
        steps: Pointer, position_strides: Pointer, node_strides: Pointer,
        positions: Pointer, nodes: Pointer, parameters: Pointer,
    ) -> None:  # fmt: skip
        number = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x)
        if number < columns:
            strides = (out_strides, value_strides, position_strides, node_strides)
            arrays = ((out, constants, lost), values, positions, nodes, parameters)
            column(number, shape, strides, steps, arrays)

    return interpolate


def _build_stencil(spec: StencilSpec | None, Index: Cast) -> Formula:
    """`window` holds the axis's size, the origin of the values at hand, and their room."""

    def unused(positions: Pointer, at: Number, parameters: Pointer, window: Pointer) -> Numbers:
        return Index(0), Index(0)

    if spec is None:
        return jit(unused)
    band_of, three = build_band(jit, Index), jit(generate_loads(3))

    def band(positions: Pointer, at: Number, parameters: Pointer, window: Pointer) -> Number:
        _size, origin, _room = three(window, 0)
        return band_of(parameters, positions[at], origin)

    if spec.method.takes_cells:
        return jit(band)
    locate, header_of = build_locate(jit, spec, Index), jit(generate_loads(slots.NODES))
    into_window = build_into_window(jit, Index)

    def stencil(positions: Pointer, at: Number, parameters: Pointer, window: Pointer) -> Numbers:
        size, origin, room = three(window, 0)
        first, weights = locate(positions[at], (header_of(parameters, 0), parameters, size))
        return into_window(first, origin, room), weights

    return jit(stencil)
