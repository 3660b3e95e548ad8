"""Chooses the path and the order of the loops for a call's shapes and strides."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.backends.cpu.loops import (
    column_tiles,
    lanes,
    memory,
    paths,
    sparse_rows,
    straight_runs,
    sums,
    tiles,
    untiled,
)
from gpubatch.backends.cpu.loops.compiler import compile_stage
from gpubatch.backends.operands import (
    Loop,
    Operands,
    column_roles,
    column_steps,
    index_type,
    loops_of,
    word_strides,
)
from gpubatch.formulas.dialect import MAX_AXES, Formula
from gpubatch.formulas.spec import Blend, KernelSpec, bytes_of

_SHORTEST_LINE = 8  # words; a shorter one fills no vector
_LINE_PIECE_BYTES = 16384  # neighbouring points then find their source lines in the cache
_SHORT_RUN = 16
_TINY_RUN = 4
_SHARED_RUN = 512
_UNSHARED_RUN = 512  # short enough for the processor to have read the next positions ahead
_STREAMED_RUN = 256
_TILES_AT_ONCE = 16  # their stencils and their values stay in the second-level cache
_MOST_TILED_LEVELS = 256  # beyond that, counting nodes could lose to a binary search
_LEAST_GATHERED = 32768  # bytes; a regrid gathers from its blended row too
_FEWEST_IN_LANES = 3  # members
MOST_LANE_BYTES = 2**27  # of scratch memory, which a thread keeps
_MOST_SKIPPED = 8  # a regrid blends whole rows, which is a waste if it keeps few of their values


class Schedule(NamedTuple):
    walk: Callable[..., None]
    address: int
    scratch_bytes: int
    owned: list[Array]  # the memory behind the addresses


class _Path(NamedTuple):
    build: Callable[..., Formula]
    run: Loop
    strip: Loop
    others: list[Loop]


@lru_cache(maxsize=256)
def schedule_for(operands: Operands, spec: KernelSpec) -> Schedule:
    """Compile what the call needs, and lay out its loops."""
    if operands.nodes:
        return _column_schedule(operands, spec)
    if spec.blend.sparse:
        return _sparse_schedule(operands, spec.blend)
    if spec.stencils[0].method.takes_cells:
        return _sum_schedule(operands, spec.blend)
    blend, taps, axes = spec.blend, spec.blend.taps, len(spec.stencils)
    sizes = [operands.values.shape[axis] for axis in operands.geometry.axes]
    strides, index = operands.axis_strides(), index_type(operands, spec)
    build, run, strip, others = _choose_path(loops_of(operands), spec, sizes, strides)
    regrid, nbytes = build is paths.build_regrid, blend.parts * bytes_of(blend.word)

    members = [_row(loop) for loop in others if loop.shared]
    outer = [_row(loop) for loop in others if not loop.shared]
    # The processor foresees the reads along a signal, and one short tile stays in its first cache.
    streams = axes == 1 and not members and not run.values
    tiles_at_once = _TILES_AT_ONCE if build is paths.build_points and not streams else 1
    longest_run = _SHARED_RUN if members else _STREAMED_RUN if streams else _UNSHARED_RUN
    run_piece = _piece(run.size, memory.MAX_RUN if regrid else longest_run)
    strip_piece = _piece(strip.size, memory.MAX_RUN if regrid else _LINE_PIECE_BYTES // nbytes)
    (outer if regrid else members).append(_row(strip, strip_piece, memory.STRIP))
    outer.append(_row(run, run_piece, memory.RUN))
    if run.values:  # it crosses columns, so finish with those before going on to others
        outer.sort(key=lambda row: not row[1 + memory.VALUES])
    member_table = _table(members)

    dense = [k for k, step in enumerate(strides) if step == blend.parts * spec.units[1]]
    inner = max(dense, default=axes - 1)
    row_taps = itertools.product(
        *(range(1 if regrid or k == inner else n) for k, n in enumerate(taps))
    )
    stencil_rows = np.array([sum(map(int.__mul__, row, strides)) for row in row_taps], np.int64)
    position_bytes = (*strip.positions[:-1], run.positions[-1]) if regrid else run.positions
    options = (inner,) if build is paths.build_points else ()
    fields = {
        **_tiling(operands, spec, _table(outer), run, run_piece, memory.TILES, tiles_at_once),
        "members": math.prod(member_table[0].tolist()),
        "member_mapper": compile_stage(tiles.build_mapper, member_table.shape[1]).address,
        "member_table": member_table,
        "strip_size": strip.size,
        "strip_piece": strip_piece,
        "strip_out_bytes": strip.out,
        "strip_axes": regrid * (axes - 1),
        "apply": compile_stage(build, blend, index, *options).address,
        "prefetches": int(tiles_at_once > 1),
        "locate": [
            compile_stage(tiles.build_table_filler, x, index).address for x in spec.stencils
        ],
        "axis_room": [size - count for size, count in zip(sizes, taps, strict=True)],
        "position_bytes": spec.units[2 : 2 + axes] if spec.terms > 1 else position_bytes,
        "terms": spec.terms,
        "term_bytes": run.positions,
        "stencil_rows": stencil_rows,
        # A later tile covers a stencil's next row, but not its next plane.
        "far_corner": int(stencil_rows[-1]) * (axes == MAX_AXES),
    }
    if _is_straight(run, spec):
        filler = compile_stage(straight_runs.build_straight_filler, spec.stencils, index)
        fields["straight"] = filler.address
    walk = compile_stage(tiles.build_walker, index).ctypes
    return _schedule(walk, memory.SCHEDULE, fields, fields["rows"] + regrid * sizes[-1] * nbytes)


def _is_straight(run: Loop, spec: KernelSpec) -> bool:
    """Whether each axis's positions along it are one start plus steps, among indices."""
    steps = (0,) * len(spec.stencils) + (spec.units[2],) * len(spec.stencils)
    are_plain = all(x.indexed and not x.extrapolates for x in spec.stencils)
    return run.positions == steps and not run.values and are_plain


def _tiling(
    operands: Operands, spec: KernelSpec, table: Array, run: Loop, piece: int, at: int, held: int
) -> dict[str, Any]:
    """The fields of a walk over tiles, of which `held` lie from `at` in the scratch memory."""
    blend, (out_word, word, *_) = spec.blend, spec.units
    tile_bytes = memory.TABLES + MAX_AXES * memory.table_bytes(blend.weight_count)
    taps = paths.gathered_points(blend) * math.prod(blend.taps) * blend.parts * word
    searched = 8 * memory.ROW_PITCH * (3 + 2 * max(x.margin for x in spec.stencils))
    return {
        "tiles": math.prod(table[0].tolist()),
        "tile_mapper": compile_stage(tiles.build_mapper, table.shape[1]).address,
        "tile_table": table,
        "tiles_at_once": held,
        "table_bytes": memory.table_bytes(blend.weight_count),
        "tile_bytes": tile_bytes,
        "gathered": at + held * tile_bytes,
        "rows": at + held * tile_bytes + max(_LEAST_GATHERED, -(-taps // 64) * 64, searched),
        "run_size": run.size,
        "run_piece": piece,
        "run_out_bytes": run.out,
        "run_value_words": run.values // word,
        "axes": len(spec.stencils),
        "axis_words": [step // word for step in operands.axis_strides()],
        "word_bytes": word,
        "out_word_bytes": out_word,
    }


def _column_schedule(operands: Operands, spec: KernelSpec) -> Schedule:
    (stencil,), (loops, *own), (levels,) = spec.stencils, column_roles(operands), spec.sizes
    steps = column_steps(operands, spec, *own)
    loops.remove(run := _longest_inner(loops, 1))
    shape, strides = [x.size for x in (*loops, run)], word_strides([*loops, run], spec)
    table = np.array([*steps, *shape, *itertools.chain(*strides)], np.int64)
    stage = compile_stage(untiled.build_columns, spec.blend, stencil, len(shape))
    if stencil.method.takes_cells or run.size < _SHORT_RUN or not 2 <= levels <= _MOST_TILED_LEVELS:
        address, count = table.ctypes.data, math.prod(shape)

        def walk(scratch: int, *_unused: int) -> None:
            stage.ctypes(scratch, address, 0, count, 0)

        return Schedule(walk, 0, memory.STAGING, [table])

    # The nodes take the mapper's column of a second axis.
    *loops, run = (x._replace(positions=(*x.positions, x.nodes)) for x in (*loops, run))
    width, index = _piece(run.size, memory.SEARCHED), index_type(operands, spec)
    tile_table = _table([*map(_row, loops), _row(run, width, memory.RUN)])
    fields = {
        **_tiling(operands, spec, tile_table, run, width, column_tiles.tile_start(stencil), 1),
        "apply": compile_stage(paths.build_points, spec.blend, index, 0).address,
        "position_bytes": run.positions,
        "stencil_rows": np.zeros(1, np.int64),
        "column_stage": stage.address,
        "column_table": table,
    }
    row_bytes = memory.ROW_PITCH * bytes_of(stencil.column)
    fields["rows"] += stencil.margin * row_bytes
    nbytes = fields["rows"] + (max(levels, stencil.taps) + stencil.margin) * row_bytes
    walker = compile_stage(column_tiles.build_column_walker, stencil, index).ctypes
    return _schedule(walker, memory.SCHEDULE, fields, nbytes)


def _sum_schedule(operands: Operands, blend: Blend) -> Schedule:
    parts, loops, strides = blend.parts, loops_of(operands), operands.axis_strides()
    once, summed = Loop.once(len(strides)), len(strides)
    long = [
        x for x in loops if x.shared and x.size * parts >= _SHORTEST_LINE and blend.is_separable
    ]
    line = min(long, key=lambda loop: abs(loop.values), default=once)
    if line is not once and (abs(line.values) < abs(strides[-1]) or not strides[-1]):
        build, step = sums.build_batch_lines, line.values
        length = _piece(line.size, _LINE_PIECE_BYTES // sums.SUM_BYTES // parts)
        pieces = [_row(line, length, memory.STRIP)]
    else:
        build = sums.build_axis_lines if blend.is_separable else sums.build_cell_lines
        step, pieces, summed = strides[-1], [], summed - 1
        line = next((loop for loop in loops if loop.positions[-1]), once)
        length = operands.values.shape[operands.geometry.axes[-1]]
    table = _table([*(_row(loop) for loop in loops if loop is not line), *pieces])
    room = 8 * -(-length * parts // 8)  # whole cache lines
    fields = {
        "lines": math.prod(table[0].tolist()),
        "mapper": compile_stage(tiles.build_mapper, table.shape[1]).address,
        "table": table,
        "room": room,
        "line_size": line.size,
        "line_piece": length,
        "line_words": step // bytes_of(blend.source_word),
        "line_out_bytes": line.out,
        "axis_bytes": strides,
    }
    nbytes = memory.STAGING + summed * (1 + blend.skips) * room * sums.SUM_BYTES
    return _schedule(compile_stage(build, blend).ctypes, memory.SUMS, fields, nbytes)


def _sparse_schedule(operands: Operands, blend: Blend) -> Schedule:
    loops = loops_of(operands)
    line, batch = (_longest_inner([x for x in loops if x.shared == y], 1) for y in (False, True))
    cells, length = operands.values.shape[operands.geometry.axes[0]], min(line.size, _SHARED_RUN)
    assert blend.sparse
    is_sum = not (blend.turn or blend.sparse.copies_bits or blend.parts > 1)
    nbytes = cells * sparse_rows.lane_bytes(blend)
    in_lanes = is_sum and batch.size >= _FEWEST_IN_LANES and nbytes <= MOST_LANE_BYTES
    members = lanes.LANES if in_lanes else batch.size
    others = sorted(
        (x for x in loops if x is not line and x is not batch), key=lambda x: not x.shared
    )
    rows = [*map(_row, others), _row(line, length, memory.RUN)]
    rows.insert(sum(x.shared for x in others), _row(batch, members, memory.STRIP))
    table = _table(rows)
    fields = {
        "lines": math.prod(table[0].tolist()),
        "mapper": compile_stage(tiles.build_mapper, table.shape[1]).address,
        "table": table,
        "line_size": line.size,
        "line_piece": length,
        "line_rows": line.positions[0] // np.dtype(np.int64).itemsize,
        "line_out_bytes": line.out,
        "room": cells,
        "members": batch.size,
        "member_piece": members,
        "member_out_bytes": batch.out,
        "line_words": batch.values // bytes_of(blend.source_word),
        "axis_bytes": operands.axis_strides(),
    }
    build = sparse_rows.build_lane_lines if in_lanes else sparse_rows.build_sparse_lines
    nbytes = memory.STAGING + nbytes * in_lanes
    return _schedule(compile_stage(build, blend).ctypes, memory.SUMS, fields, nbytes)


def _schedule(walk: Any, kind: np.dtype[np.void], fields: dict[str, Any], nbytes: int) -> Schedule:
    """An array among the fields stands for its address."""
    record, owned = np.zeros(1, kind), [x for x in fields.values() if isinstance(x, np.ndarray)]
    for name, value in fields.items():
        value = value.ctypes.data if isinstance(value, np.ndarray) else value
        record[name].flat[: np.size(value)] = value
    return Schedule(walk, record.ctypes.data, nbytes, [record, *owned])


def _choose_path(
    loops: list[Loop], spec: KernelSpec, sizes: list[int], strides: list[int]
) -> _Path:
    blend, arrays = spec.blend, spec.terms * len(sizes)
    out_bytes, nbytes = (blend.parts * bytes_of(x) for x in (blend.target_word, blend.source_word))
    build: Callable[..., Formula] = paths.build_points
    strip, loops = Loop.once(arrays), list(loops)
    inner = loops[-1] if loops else strip
    contiguous = (inner.out, inner.values) == (out_bytes, nbytes)
    if inner.shared and contiguous and inner.size * blend.parts >= _SHORTEST_LINE:
        build, strip = paths.build_lines, loops.pop()

    run = _longest_inner([loop for loop in loops if not loop.shared], arrays)
    if run.size < _TINY_RUN and build is paths.build_points:
        run = _longest_inner(loops, arrays)
    if run in loops:
        loops.remove(run)

    whole_rows = strides[-1] == nbytes and sizes[-1] <= _MOST_SKIPPED * run.size
    separable, last = (
        arrays == len(sizes) > 1 and blend.is_separable and not blend.skips,
        len(sizes) - 1,
    )
    if build is paths.build_points and separable and whole_rows and _moves_only(run, last):
        rows = [loop for loop in loops if _moves_only(loop, last - 1)]
        if rows:
            build, strip = paths.build_regrid, rows[-1]
            loops.remove(strip)
    return _Path(build, run, strip, loops)


def _longest_inner(loops: list[Loop], axes: int) -> Loop:
    """The innermost loop that is long enough to vectorise, or else the longest."""
    return max(reversed(loops), key=lambda x: min(x.size, _SHORT_RUN), default=Loop.once(axes))


def _moves_only(loop: Loop, axis: int) -> bool:
    return loop.values == 0 and [k for k, step in enumerate(loop.positions) if step] == [axis]


def _piece(size: int, most: int) -> int:
    """A length that cuts `size` into nearly equal pieces of whole vectors."""
    pieces = math.ceil(size / most)
    return min(size, 64 * math.ceil(size / pieces / 64))


def _row(loop: Loop, piece: int = 1, counted_in: int | None = None) -> list[int]:
    """A loop over pieces, as the mapper reads it: its size, then a stride for each column."""
    strides = [0] * memory.COLUMNS
    strides[memory.OUT], strides[memory.VALUES] = loop.out, loop.values
    strides[memory.POSITIONS : memory.POSITIONS + len(loop.positions)] = loop.positions
    if counted_in is not None:
        strides[counted_in] = 1
    return [-(-loop.size // piece), *(piece * stride for stride in strides)]


def _table(rows: list[list[int]]) -> Array:
    moving = [row for row in rows if row[0] > 1] or [_row(Loop.once(1))]
    return np.array(moving, np.int64).T.copy()
