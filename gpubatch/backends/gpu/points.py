"""The kernel for shared nodes. A thread locates a few points, each for a few members."""

from gpubatch.backends.gpu.launch import Grid, Launch, build_step_count, depth_of
from gpubatch.backends.operands import Loop, Operands, loops_of, word_strides
from gpubatch.formulas.averages import build_band
from gpubatch.formulas.blend import build_store
from gpubatch.formulas.dialect import MAX_AXES, Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.indexing import generate_offset, generate_subscripts
from gpubatch.formulas.locate import build_into_window, build_locate
from gpubatch.formulas.sparse import build_any_band_sample
from gpubatch.formulas.spec import KernelSpec

_MOST_OUTPUTS_PER_THREAD = 16
_MOST_POINTS_PER_THREAD = 8
_SHORTEST_RUN = 64  # that two warps can share


def point_launches(operands: Operands, spec: KernelSpec, Index: Cast) -> list[Launch]:
    once = Loop.once(len(operands.positions))
    loops = loops_of(operands) or [Loop.once(len(operands.positions))]
    batch = max((x for x in loops if x.shared), key=lambda x: x.size, default=once)
    own = [x for x in reversed(loops) if not x.shared]
    run = max(own, key=lambda x: min(x.size, _SHORTEST_RUN), default=once)

    grid = Grid([x.size for x in loops])
    member_lanes, members = grid.share(depth_of(batch, loops), _MOST_OUTPUTS_PER_THREAD)
    most = min(_MOST_POINTS_PER_THREAD, _MOST_OUTPUTS_PER_THREAD // members[1])
    point_lanes, points = grid.share(depth_of(run, loops), most)

    out, values, *positions = map(tuple, word_strides(loops, spec))
    member_out, member_value, *_ = (x for (x,) in word_strides([batch.every(member_lanes)], spec))
    point_out, point_value, *moves = (x for (x,) in word_strides([run.every(point_lanes)], spec))
    held = [operands.values.shape[axis] for axis in operands.geometry.axes]
    terms, count = tuple(zip(positions, moves, strict=True)), len(held)
    axes = tuple(
        (terms[k::count], spec.sizes[k], held[k] - spec.stencils[k].taps) for k in range(count)
    )
    steps = (*(x // spec.units[1] for x in operands.axis_strides()), 0, 0)[:MAX_AXES]
    layout = (
        (grid.threads, tuple(grid.shape), out, values),
        (members, member_out, member_value),
        (points, point_out, point_value),
        axes,
        steps,
    )
    specialisation = (spec._replace(sizes=()), len(loops), Index)
    return [Launch(_build_points, specialisation, grid.threads, layout)]


def _build_points(jit: Compiler, spec: KernelSpec, rank: int, Index: Cast) -> Formula:
    blend, stencils = spec.blend, spec.stencils
    subscripts = jit(generate_subscripts(rank, "C", Index))
    offset, step_count = jit(generate_offset(rank, Index)), build_step_count(jit, rank, Index)
    own = build_any_band_sample(jit, blend, Index) if stencils[0].method.takes_cells else None
    store = build_store(jit, blend, Index, own)
    stencil0, stencil1, stencil2 = (
        _build_stencil(jit, spec, axis, offset, Index) for axis in range(MAX_AXES)
    )

    def points(
        thread: Number, out: Pointer, lost: Pointer, constants: Pointer, values: Pointer,
        positions: Numbers, parameters: Numbers, headers: Numbers, origins: Pointer,
        layout: Numbers,
    ) -> None:  # fmt: skip
        (threads, shape, out_strides, value_strides), batch, run, axes, steps = layout
        if Index(thread) >= threads:
            return
        at = subscripts(Index(thread), shape)
        members = (step_count(at, batch[0]), batch[1], batch[2])
        share, out_step, value_step = run
        out_at = offset(at, Index(0), out_strides)
        value_at = offset(at, Index(0), value_strides)
        tables = (positions, parameters, headers, origins, axes)
        for point in range(step_count(at, share)):
            first0, weights0 = stencil0(at, point, tables)
            first1, weights1 = stencil1(at, point, tables)
            first2, weights2 = stencil2(at, point, tables)
            state = first0 if first0 < first1 else first1
            state = state if state < first2 else first2
            corner = value_at + point * value_step
            corner = corner + first0 * steps[0] + first1 * steps[1] + first2 * steps[2]
            stencil = (state, corner, steps, (weights0, weights1, weights2))
            store((out, constants, lost), out_at + point * out_step, values, members, stencil)

    return points


def _build_stencil(
    jit: Compiler, spec: KernelSpec, axis: int, offset: Formula, Index: Cast
) -> Formula:
    """`stencil(at, point, tables)`: the first node and the weights along one axis."""

    def unused(at: Numbers, point: Number, tables: Numbers) -> Numbers:
        return Index(0), Index(0)

    stencils, has_second = spec.stencils, spec.terms > 1
    if axis >= len(stencils):
        return jit(unused)
    takes_cells = stencils[axis].method.takes_cells
    locate = build_band(jit, Index) if takes_cells else build_locate(jit, stencils[axis], Index)
    into_window, second = build_into_window(jit, Index), len(stencils) + axis

    def stencil(at: Numbers, point: Number, tables: Numbers) -> Number:
        positions, parameters, headers, origins, axes = tables
        terms, size, room = axes[axis]
        position = positions[axis][offset(at, point * terms[0][1], terms[0][0])]
        if has_second:
            position = position + positions[second][offset(at, point * terms[1][1], terms[1][0])]
        if takes_cells:
            return locate(parameters[axis], position, origins[axis])
        else:
            first, weights = locate(position, (headers[axis], parameters[axis], size))
            return into_window(first, origins[axis], room), weights

    return jit(stencil)
