"""Stages that walk the output tile by tile, and fill each tile with stencils."""

from typing import Any

import numpy as np

from gpubatch.backends.cpu.loops.memory import (
    BAND,
    CALL,
    COLUMNS,
    MAPPED,
    MAX_RUN,
    OUT,
    PITCH,
    POSITIONS,
    RUN,
    SCHEDULE,
    SCRATCH_GATHERED,
    SCRATCH_STAGING,
    SCRATCH_TILES,
    TABLE_BYTES,
    TABLE_WEIGHTS,
    TILE,
    TILE_BYTES,
    TILE_CORNERS,
    TILE_STATES,
    TILE_TABLES,
    VALUES,
)
from gpubatch.backends.cpu.loops.pointers import call, prefetch, view
from gpubatch.formulas.dialect import Cast, Compiler, Formula
from gpubatch.formulas.indexing import generate_offset, generate_subscripts
from gpubatch.formulas.locate import (
    build_into_window,
    build_locate,
    build_place,
    build_search,
    read_header,
)
from gpubatch.formulas.parameters import NODES, StencilSpec

_PREFETCH_EVERY = 4
_CACHE_LINE = 64
# Searched cells, after four rows of the nodes round them, borrow the room of gathered taps.
_SEARCHED_AT_ONCE = 256
_ROW = _SEARCHED_AT_ONCE + 16
_CELLS = SCRATCH_GATHERED + 4 * 8 * _ROW


def build_mapper(jit: Compiler, rank: int) -> Formula:
    """Maps a linear index through a table: the shape, then the strides of each column."""
    subscripts = jit(generate_subscripts(rank, "C", np.int64))
    offset = jit(generate_offset(rank, np.int64))

    def mapper(table: int, linear: int, mapped: int) -> None:
        at = subscripts(linear, view(table, np.int64))
        for column in range(COLUMNS):
            strides = view(table + 8 * rank * (column + 1), np.int64)
            view(mapped, np.int64)[column] = offset(at, 0, strides)

    return mapper


def build_table_filler(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """Fills an axis's table with the stencils of a run of positions."""
    Position, Coordinate, Weight = locator.position, locator.coordinate, locator.weight
    position_bytes, taps = np.dtype(Position).itemsize, locator.taps
    # A search does not vectorise, so it has a loop of its own.
    searches = not locator.indexed and locator.method != "only node"
    locate, header_of = build_locate(jit, locator._replace(found=searches), Index), jit(read_header)
    place, search = build_place(jit, locator), build_search(jit, locator, Index)
    into_window = build_into_window(jit, Index)

    def fill_table(scratch: int, axis: int, start: int, count: int, table: int) -> None:
        job = view(scratch, CALL)
        schedule = view(job.schedule, SCHEDULE)
        stride = schedule.position_bytes[axis]
        if stride != position_bytes:
            # Side by side, so that one vectorised loop serves every stride.
            packed = view(scratch + SCRATCH_STAGING, Position)
            for point in range(count):
                packed[point] = view(start + point * stride, Position)[0]
            start = scratch + SCRATCH_STAGING
        else:
            for line in range(count * position_bytes, 2 * count * position_bytes, _CACHE_LINE):
                prefetch(start + line)  # most likely the next run's
        positions, parameters = view(start, Position), view(job.parameters[axis], Coordinate)
        firsts, weights = view(table, Index), view(table + TABLE_WEIGHTS, Weight)
        header, size = header_of(parameters), Index(job.sizes[axis])
        origin, room = Index(job.origins[axis]), Index(schedule.axis_room[axis])
        near, cells = view(scratch + SCRATCH_GATHERED, Coordinate), view(scratch + _CELLS, Index)
        batch = _SEARCHED_AT_ONCE if searches else MAX_RUN
        for done in range(0, count, batch):
            some = min(batch, count - done)
            for k in range(some if searches else 0):
                cells[k] = cell = search(
                    place(positions[done + k], header)[1], header, parameters, size
                )
                near[_ROW + k], near[2 * _ROW + k] = (
                    parameters[NODES + cell],
                    parameters[NODES + cell + 1],
                )
                if taps > 2:
                    near[k] = parameters[NODES + cell - 1]
                    near[3 * _ROW + k] = parameters[NODES + min(cell + 2, size - 1)]
            for k in range(some):
                # Loads that `locate` does not use are compiled away.
                found = (cells[k], near[k], near[_ROW + k], near[2 * _ROW + k], near[3 * _ROW + k])
                point = done + k
                first, weight = locate(positions[point], header + found, parameters, size)
                firsts[point] = into_window(first, origin, room)
                if taps > 1:
                    weights[point] = weight[0]
                if taps > 2:
                    weights[point + PITCH] = weight[1]
                    weights[point + 2 * PITCH] = weight[2]
                    weights[point + 3 * PITCH] = weight[3]

    return fill_table


def build_walker(jit: Compiler, Index: Cast) -> Formula:
    """The outermost loop: locates a few tiles, then applies them to every member."""
    largest = np.iinfo(Index).max

    def merge_axes(scratch: int, at: int) -> None:
        schedule, tile = view(view(scratch, CALL).schedule, SCHEDULE), view(at, TILE)
        corners, states = view(at + TILE_CORNERS, Index), view(at + TILE_STATES, Index)
        points, run_step = tile.points, Index(schedule.run_value_words)
        for point in range(points):
            corners[point] = Index(point) * run_step
            states[point] = 0
        worst = Index(0)
        for axis in range(schedule.band_axes, schedule.axes):
            firsts = view(at + TILE_TABLES + axis * TABLE_BYTES, Index)
            step = Index(schedule.axis_words[axis])
            for point in range(points):
                first = firsts[point]
                corners[point] += max(first, Index(0)) * step
                states[point] = min(states[point], first)
                worst = min(worst, first)
        tile.worst = worst
        if schedule.band_axes:
            firsts = view(at + TILE_TABLES + (schedule.axes - 1) * TABLE_BYTES, Index)
            low, high = Index(largest), Index(-1)
            for point in range(points):
                low = min(low, firsts[point] if firsts[point] >= 0 else Index(largest))
                high = max(high, firsts[point])
            tile.low, tile.high = low, high

    merge = jit(merge_axes)

    def locate_tile(scratch: int, number: int, at: int) -> None:
        job, tile = view(scratch, CALL), view(at, TILE)
        schedule, mapped = view(job.schedule, SCHEDULE), view(scratch + MAPPED, np.int64)
        call(schedule.tile_mapper, (schedule.tile_table, number, scratch + MAPPED))
        tile.out, tile.values = job.out + mapped[OUT], job.values + mapped[VALUES]
        tile.points = min(schedule.run_piece, schedule.run_size - mapped[RUN])
        tile.band_start = mapped[BAND]
        band = min(schedule.band_piece, schedule.band_size - mapped[BAND])
        for axis in range(schedule.axes):
            start = job.positions[axis] + mapped[POSITIONS + axis]
            count = band if axis < schedule.band_axes else tile.points
            table = at + TILE_TABLES + axis * TABLE_BYTES
            call(schedule.locate[axis], (scratch, axis, start, count, table))
        merge(scratch, at)

    locate = jit(locate_tile)

    def prefetch_tile(schedule: Any, at: int, slot: int, member_values: int) -> None:
        # A warp crosses rows in a way that the processor cannot foresee. Many points share each
        # cache line, so a staggered sample of them finds nearly all the lines.
        if schedule.prefetches:
            tile, word_bytes = view(at, TILE), schedule.word_bytes
            corners, values = view(at + TILE_CORNERS, Index), tile.values + member_values
            for sample in range(tile.points // _PREFETCH_EVERY):
                point = sample * _PREFETCH_EVERY + slot % _PREFETCH_EVERY
                prefetch(values + corners[point] * word_bytes)

    fetch_ahead = jit(prefetch_tile)

    def apply_tile(scratch: int, at: int, values: int, out: int, band_start: int) -> None:
        schedule, tile = view(view(scratch, CALL).schedule, SCHEDULE), view(at, TILE)
        band = min(schedule.band_piece, schedule.band_size - tile.band_start - band_start)
        call(schedule.apply, (scratch, at, tile.values + values, tile.out + out, band))

    apply = jit(apply_tile)

    def walk(scratch: int) -> None:
        schedule = view(view(scratch, CALL).schedule, SCHEDULE)
        mapped, tiles = view(scratch + MAPPED, np.int64), scratch + SCRATCH_TILES
        slots = schedule.tiles_at_once
        # Each pass applies the tiles in the slots, of which the first pass has none. It refills a
        # slot after its last member, so that the new tile's values arrive while others are applied.
        for start in range(-slots, schedule.tiles, slots):
            values, out, band_start = 0, 0, 0
            for member in range(1, schedule.members if start >= 0 else 0):
                call(schedule.member_mapper, (schedule.member_table, member, scratch + MAPPED))
                for slot in range(min(slots, schedule.tiles - start)):
                    fetch_ahead(schedule, tiles + slot * TILE_BYTES, slot, mapped[VALUES])
                    apply(scratch, tiles + slot * TILE_BYTES, values, out, band_start)
                values, out, band_start = mapped[VALUES], mapped[OUT], mapped[BAND]
            for slot in range(min(slots, schedule.tiles - start)):
                if start >= 0:
                    apply(scratch, tiles + slot * TILE_BYTES, values, out, band_start)
                if start + slots + slot < schedule.tiles:
                    locate(scratch, start + slots + slot, tiles + slot * TILE_BYTES)
                    fetch_ahead(schedule, tiles + slot * TILE_BYTES, slot, 0)

    return walk
