"""Chooses the path and the order of the loops for a call's shapes and strides."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.backends.cpu.loops import column_tiles as levels
from gpubatch.backends.cpu.loops import memory, paths, tiles
from gpubatch.backends.cpu.loops import sums as bands
from gpubatch.backends.cpu.loops import untiled as stages
from gpubatch.backends.cpu.loops.compiler import compile_stage
from gpubatch.backends.operands import Loop, Operands, index_type, loops_of
from gpubatch.formulas.blend import Blend
from gpubatch.formulas.columns import column_loops
from gpubatch.formulas.dialect import Formula
from gpubatch.formulas.spec import KernelSpec

_SHORTEST_LINE = 8  # words; a shorter one fills no vector
_LINE_PIECE_BYTES = 16384  # neighbouring points then find their source lines in the cache
_SHORT_RUN = 16
_TINY_RUN = 4
_SHARED_RUN = 1024
_UNSHARED_RUN = 512  # short enough for the processor to have read the next positions ahead
_STREAMED_RUN = 256
_TILES_AT_ONCE = 16  # their stencils and their values stay in the second-level cache
_MOST_TILED_LEVELS = 256  # beyond that, counting nodes could lose to a binary search
_MOST_SKIPPED = 8  # a regrid blends whole rows, which is a waste if it keeps few of their values


class Schedule(NamedTuple):
    walk: Callable[..., None]
    address: int
    scratch_bytes: int
    owned: tuple[NDArray[Any], ...]  # the memory behind the addresses


class _Path(NamedTuple):
    build: Callable[..., Formula]
    run: Loop
    band: Loop
    others: list[Loop]


@lru_cache(maxsize=256)
def schedule_for(operands: Operands, recipe: KernelSpec) -> Schedule:
    """Compile what the call needs, and lay out its loops."""
    if operands.nodes:
        return _column_schedule(operands, recipe)
    if recipe.is_banded:
        return _band_schedule(operands, recipe.blend)
    (element, taps, *_), locators, axes = recipe.blend, recipe.locators, len(recipe.locators)
    sizes = [operands.values.shape[axis] for axis in operands.geometry.axes]
    strides = operands.axis_strides()
    build, run, band, others = _choose_path(loops_of(operands), recipe.blend, sizes, strides)
    regrid = build is paths.build_regrid

    members = [_row(loop) for loop in others if loop.shared]
    outer = [_row(loop) for loop in others if not loop.shared]
    # The processor foresees the reads along a signal, and one short tile stays in its first cache.
    streams = axes == 1 and not members and not run.values
    tiles_at_once = _TILES_AT_ONCE if build is paths.build_points and not streams else 1
    longest_run = _SHARED_RUN if members else _STREAMED_RUN if streams else _UNSHARED_RUN
    run_piece = _piece(run.size, memory.MAX_RUN if regrid else longest_run)
    band_piece = _piece(
        band.size, memory.MAX_RUN if regrid else _LINE_PIECE_BYTES // element.nbytes
    )
    (outer if regrid else members).append(_row(band, band_piece, memory.BAND))
    outer.append(_row(run, run_piece, memory.RUN))
    if run.values:  # it crosses columns, so finish with those before going on to others
        outer.sort(key=lambda row: not row[1 + memory.VALUES])
    tile_table, member_table = _table(outer), _table(members)
    member_count = math.prod(member_table[0].tolist())

    index = index_type(operands, recipe.units, recipe.sizes)
    row_taps = itertools.product(*map(range, () if regrid else taps[:-1]))

    fields = {
        "tiles": math.prod(tile_table[0].tolist()),
        "tile_mapper": compile_stage(tiles.build_mapper, tile_table.shape[1]).address,
        "tile_table": tile_table.ctypes.data,
        "tiles_at_once": tiles_at_once,
        "members": member_count,
        "member_mapper": compile_stage(tiles.build_mapper, member_table.shape[1]).address,
        "member_table": member_table.ctypes.data,
        "run_size": run.size,
        "run_piece": run_piece,
        "run_out_bytes": run.out,
        "run_value_words": run.values // element.word_bytes,
        "band_size": band.size,
        "band_piece": band_piece,
        "band_out_bytes": band.out,
        "apply": compile_stage(build, recipe.blend, index).address,
        "axes": axes,
        "word_bytes": element.word_bytes,
        "prefetches": int(tiles_at_once > 1),
        "band_axes": regrid * (axes - 1),
        "locate": [compile_stage(tiles.build_table_filler, x, index).address for x in locators],
        "axis_room": [size - count for size, count in zip(sizes, taps, strict=True)],
        "axis_words": [step // element.word_bytes for step in strides],
        "position_bytes": (*band.positions[:-1], run.positions[-1]) if regrid else run.positions,
        "stencil_row_bytes": [sum(map(int.__mul__, row, strides)) for row in row_taps],
    }
    record = _filled(memory.SCHEDULE, fields)

    scratch_bytes = memory.SCRATCH_TILES + tiles_at_once * memory.TILE_BYTES
    scratch_bytes += sizes[-1] * element.nbytes if regrid else 0
    walk = compile_stage(tiles.build_walker, index).ctypes
    return Schedule(walk, record.ctypes.data, scratch_bytes, (record, tile_table, member_table))


def _column_schedule(operands: Operands, recipe: KernelSpec) -> Schedule:
    (locator,), (shape, strides, steps) = recipe.locators, column_loops(operands, recipe)
    loops = [
        Loop(size, out, values, (positions, nodes))
        for size, out, values, positions, nodes in zip(shape, *strides, strict=True)
    ]
    loops.remove(run := _longest_inner(loops, 2))
    rows = zip(*((x.size, x.out, x.values, *x.positions) for x in (*loops, run)), strict=True)
    table = np.array([*steps, *itertools.chain(*rows)], np.int64)
    stage = compile_stage(stages.build_columns, recipe.blend, locator, len(shape))
    suits_tiles = run.size >= _SHORT_RUN and 2 <= recipe.sizes[0] <= _MOST_TILED_LEVELS
    if recipe.takes_numbers or not suits_tiles:
        address, count = table.ctypes.data, math.prod(shape)

        def walk(scratch: int, *_unused: int) -> None:
            stage.ctypes(scratch, address, 0, count, 0)

        return Schedule(walk, 0, memory.SCRATCH_STAGING, (table,))

    word, _, position, node = recipe.units
    *loops, run = (
        Loop(
            x.size,
            word * x.out,
            word * x.values,
            (position * x.positions[0], node * x.positions[1]),
        )
        for x in (*loops, run)
    )
    width = _piece(run.size, memory.LEVEL_WIDTH)
    index = index_type(operands, recipe.units, recipe.sizes)
    tile_table = _table([*map(_row, loops), _row(run, width, memory.RUN)])
    fields = {
        "tiles": math.prod(tile_table[0].tolist()),
        "tile_mapper": compile_stage(tiles.build_mapper, tile_table.shape[1]).address,
        "tile_table": tile_table.ctypes.data,
        "run_size": run.size,
        "run_piece": width,
        "run_out_bytes": run.out,
        "run_value_words": run.values // word,
        "apply": compile_stage(paths.build_points, recipe.blend, index).address,
        "axes": 1,
        "word_bytes": word,
        "axis_words": operands.axis_strides()[0] // word,
        "position_bytes": run.positions,
        "column_stage": stage.address,
        "column_table": table.ctypes.data,
    }
    record = _filled(memory.SCHEDULE, fields)
    nbytes = memory.SCRATCH_LEVELS + (recipe.sizes[0] + 1) * memory.LEVEL_PITCH * node
    walker = compile_stage(levels.build_level_walker, locator, index).ctypes
    return Schedule(walker, record.ctypes.data, nbytes, (record, table, tile_table))


def _band_schedule(operands: Operands, blend: Blend) -> Schedule:
    element, loops, strides = blend.element, loops_of(operands), operands.axis_strides()
    once, summed = Loop.once(len(strides)), len(strides)
    long = [x for x in loops if x.shared and x.size * element.parts >= _SHORTEST_LINE]
    line = min(long, key=lambda loop: abs(loop.values), default=once)
    if line is not once and (abs(line.values) < abs(strides[-1]) or not strides[-1]):
        build, step = bands.build_batch_lines, line.values
        length = _piece(line.size, _LINE_PIECE_BYTES // bands.SUM_BYTES // element.parts)
        pieces = [_row(line, length, memory.BAND)]
    else:
        build, step, pieces, summed = bands.build_axis_lines, strides[-1], [], summed - 1
        line = next((loop for loop in loops if loop.positions[-1]), once)
        length = operands.values.shape[operands.geometry.axes[-1]]
    table = _table([*(_row(loop) for loop in loops if loop is not line), *pieces])
    room = 8 * -(-length * element.parts // 8)  # whole cache lines
    fields = {
        "lines": math.prod(table[0].tolist()),
        "mapper": compile_stage(tiles.build_mapper, table.shape[1]).address,
        "table": table.ctypes.data,
        "room": room,
        "line_size": line.size,
        "line_piece": length,
        "line_words": step // element.word_bytes,
        "line_out_bytes": line.out,
        "axis_bytes": strides,
    }
    record = _filled(memory.BANDS, fields)
    nbytes = memory.SCRATCH_STAGING + summed * (1 + blend.skips) * room * bands.SUM_BYTES
    return Schedule(compile_stage(build, blend).ctypes, record.ctypes.data, nbytes, (record, table))


def _filled(kind: np.dtype[np.void], fields: dict[str, Any]) -> NDArray[Any]:
    record = np.zeros(1, kind)
    for name, value in fields.items():
        record[name].flat[: np.size(value)] = value
    return record


def _choose_path(loops: list[Loop], blend: Blend, sizes: list[int], strides: list[int]) -> _Path:
    element = blend.element
    build, band, loops = paths.build_points, Loop.once(len(sizes)), list(loops)
    inner = loops[-1] if loops else band
    contiguous = inner.out == inner.values == element.nbytes
    if inner.shared and contiguous and inner.size * element.parts >= _SHORTEST_LINE:
        build, band = paths.build_lines, loops.pop()

    run = _longest_inner([loop for loop in loops if not loop.shared], len(sizes))
    if run.size < _TINY_RUN and build is paths.build_points:
        run = _longest_inner(loops, len(sizes))
    if run in loops:
        loops.remove(run)

    whole_rows = strides[-1] == element.nbytes and sizes[-1] <= _MOST_SKIPPED * run.size
    separable, last = len(sizes) > 1 and not blend.skips, len(sizes) - 1
    if build is paths.build_points and separable and whole_rows and _moves_only(run, last):
        rows = [loop for loop in loops if _moves_only(loop, last - 1)]
        if rows:
            build, band = paths.build_regrid, rows[-1]
            loops.remove(band)
    return _Path(build, run, band, loops)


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


def _table(rows: list[list[int]]) -> NDArray[np.int64]:
    moving = [row for row in rows if row[0] > 1] or [_row(Loop.once(1))]
    return np.array(moving, np.int64).T.copy()
