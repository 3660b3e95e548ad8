"""The one GPU kernel: a thread locates one point, then applies it to several batch members."""

from typing import NamedTuple

from cupyx.jit import blockDim, blockIdx, threadIdx

from gpubatch.kernels.blend import build_sample
from gpubatch.kernels.cuda.transpile import device_function, pointer, scalar, table, transpile
from gpubatch.kernels.dialect import MAX_AXES, Cast, Formula, Number, Numbers, Pointer
from gpubatch.kernels.indexing import generate_offset, generate_subscripts
from gpubatch.kernels.locate import MISSING, build_locate, read_header
from gpubatch.kernels.methods import Element
from gpubatch.kernels.ruler import Locator

NAME = "interpolate"


class Variant(NamedTuple):
    """All that a compiled kernel is specialised by."""

    element: Element
    locators: tuple[Locator, ...]
    rank: int  # of the loops that threads are spread over
    index_type: Cast


def source_of(variant: Variant) -> str:
    """The CUDA C++ of a variant."""
    (Word, parts), locators, rank, Index = variant
    jit = device_function
    subscripts = jit(generate_subscripts(rank, "C", Index))
    offset = jit(generate_offset(rank, Index))
    sample = build_sample(jit, [locator.taps for locator in locators], Word)
    padded = [*locators, *[None] * (MAX_AXES - len(locators))]
    stencil0, stencil1, stencil2 = (_build_stencil(locator, offset, Index) for locator in padded)
    zero = Index(0)

    def interpolate(
        points: Number,
        members: Number,
        members_per_thread: Number,
        member_out_step: Number,
        member_value_step: Number,
        shape: Pointer,
        sizes: Pointer,
        axis_steps: Pointer,
        fills: Pointer,
        out: Pointer,
        out_strides: Pointer,
        values: Pointer,
        value_strides: Pointer,
        positions0: Pointer,
        strides0: Pointer,
        marks0: Pointer,
        positions1: Pointer,
        strides1: Pointer,
        marks1: Pointer,
        positions2: Pointer,
        strides2: Pointer,
        marks2: Pointer,
    ) -> None:
        point = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x)
        if point >= points:
            return
        at = subscripts(point, shape)
        first0, weights0 = stencil0(at, positions0, strides0, marks0, sizes[0])
        first1, weights1 = stencil1(at, positions1, strides1, marks1, sizes[1])
        first2, weights2 = stencil2(at, positions2, strides2, marks2, sizes[2])
        state = first0 if first0 < first1 else first1
        state = state if state < first2 else first2

        start = Index(blockIdx.y) * members_per_thread
        count = members - start if members - start < members_per_thread else members_per_thread
        target = offset(at, start * member_out_step, out_strides)
        if state < zero:
            for member in range(count):
                for part in range(parts):
                    fill = fills[part] if state == MISSING else fills[parts + part]
                    out[target + member * member_out_step + part] = fill
            return
        steps = (axis_steps[0], axis_steps[1], axis_steps[2])
        weights = (weights0, weights1, weights2)
        corner = offset(at, start * member_value_step, value_strides)
        corner = corner + first0 * steps[0] + first1 * steps[1] + first2 * steps[2]
        for member in range(count):
            for part in range(parts):
                blended = sample(values, corner + member * member_value_step + part, steps, weights)
                out[target + member * member_out_step + part] = blended

    strides, by_axis = table(Index, rank), table(Index, MAX_AXES)
    parameters = [*[scalar(Index)] * 5, strides, by_axis, by_axis, table(Word, 2 * parts)]
    parameters += [pointer(Word, writable=True), strides, pointer(Word), strides]
    for locator in padded:
        axis = locator or locators[0]
        parameters += [pointer(axis.position), strides, pointer(axis.coordinate)]
    return transpile(interpolate, parameters)


def _build_stencil(locator: Locator | None, offset: Formula, Index: Cast) -> Formula:
    def unused(
        at: Numbers, positions: Pointer, strides: Pointer, marks: Pointer, size: Number
    ) -> Numbers:
        return Index(0), Index(0)

    if locator is None:
        return device_function(unused)
    locate, header_of = build_locate(device_function, locator, Index), device_function(read_header)

    def stencil(
        at: Numbers, positions: Pointer, strides: Pointer, marks: Pointer, size: Number
    ) -> Number:
        return locate(positions[offset(at, Index(0), strides)], header_of(marks), marks, size)

    return device_function(stencil)
