"""Stages that walk the output tile by tile, and fill each tile with stencils."""

from typing import Any

import numpy as np

from gpubatch.backends.cpu.loops import memory
from gpubatch.backends.cpu.loops.memory import CACHE_LINE, CALL, MAPPED, SCHEDULE, TILE
from gpubatch.backends.cpu.loops.pointers import call, prefetch, view
from gpubatch.formulas import indexing, slots
from gpubatch.formulas.dialect import Cast, Compiler, Formula
from gpubatch.formulas.locate import build_clamp, build_into_window, build_locate, build_search
from gpubatch.formulas.spec import StencilSpec, bytes_of

_PREFETCH_EVERY = 4


def build_mapper(jit: Compiler, rank: int) -> Formula:
    """Maps a linear index through a table: the shape, then the strides of each column."""
    subscripts = jit(indexing.generate_subscripts(rank, "C", np.int64))
    offset = jit(indexing.generate_offset(rank, np.int64))

    def mapper(table: int, linear: int, mapped: int) -> None:
        at = subscripts(linear, view(table, np.int64))
        for column in range(memory.COLUMNS):
            strides = view(table + 8 * rank * (column + 1), np.int64)
            view(mapped, np.int64)[column] = offset(at, 0, strides)

    return mapper


def build_table_filler(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Fills an axis's table with the stencils of a run of positions."""
    Position, Coordinate, Weight = spec.position, spec.coordinate, spec.weight
    position_bytes, margin, pitch = bytes_of(Position), spec.margin, memory.ROW_PITCH
    # A search does not vectorise, so it has a loop of its own.
    searches = not spec.indexed and spec.method.min_nodes > 1
    locate = build_locate(jit, spec._replace(found=searches), Index)
    clamp, search = build_clamp(jit, spec), build_search(jit, spec, Index)
    header_of = jit(indexing.generate_loads(slots.NODES))
    near_of = jit(indexing.generate_loads(2 + 2 * margin, pitch))
    keep = jit(indexing.generate_stores(spec.weight_count, memory.PITCH))
    into_window = build_into_window(jit, Index)

    def fill_table(scratch: int, axis: int, start: int, count: int, table: int) -> None:
        job = view(scratch, CALL)
        schedule = view(job.schedule, SCHEDULE)
        stride = schedule.position_bytes[axis]
        if stride != position_bytes:
            # Side by side, so that one vectorised loop serves every stride.
            packed = view(scratch + memory.STAGING, Position)
            for point in range(count):
                packed[point] = view(start + point * stride, Position)[0]
            start = scratch + memory.STAGING
        else:
            for line in range(count * position_bytes, 2 * count * position_bytes, CACHE_LINE):
                prefetch(start + line)  # most likely the next run's
        positions, parameters = view(start, Position), view(job.parameters[axis], Coordinate)
        firsts, weights = view(table, Index), view(table + memory.COLUMN, Weight)
        header, size = header_of(parameters, 0), Index(job.sizes[axis])
        origin, room = Index(job.origins[axis]), Index(schedule.axis_room[axis])
        cells = view(scratch + schedule.gathered, Index)
        near = view(scratch + schedule.gathered + 8 * pitch, Coordinate)
        batch = memory.SEARCHED if searches else memory.MAX_RUN
        for done in range(0, count, batch):
            some = min(batch, count - done)
            for k in range(some if searches else 0):
                x = clamp(positions[done + k], header)[1]
                cells[k] = cell = search(x, (header, parameters, size))
                for tap in range(-margin, margin + 2):
                    node = min(max(cell + tap, 0), size - 1) if margin else cell + tap
                    near[(margin + tap) * pitch + k] = parameters[slots.NODES + node]
            for k in range(some):
                found = (*header, cells[k], *near_of(near, k))
                first, weight = locate(positions[done + k], (found, parameters, size))
                firsts[done + k] = into_window(first, origin, room)
                keep(weights, done + k, weight)

    return fill_table


def build_walker(jit: Compiler, Index: Cast) -> Formula:
    """The outermost loop: locates a few tiles, then applies them to every member."""
    largest = np.iinfo(Index).max

    def merge_axes(scratch: int, at: int) -> None:
        schedule, tile = view(view(scratch, CALL).schedule, SCHEDULE), view(at, TILE)
        corners, states = view(at + memory.CORNERS, Index), view(at + memory.STATES, Index)
        points, run_step = tile.points, Index(schedule.run_value_words)
        for point in range(points):
            corners[point] = Index(point) * run_step
            states[point] = 0
        worst = Index(0)
        for axis in range(schedule.strip_axes, schedule.axes):
            firsts = view(at + memory.TABLES + axis * schedule.table_bytes, Index)
            step = Index(schedule.axis_words[axis])
            for point in range(points):
                first = firsts[point]
                corners[point] += max(first, Index(0)) * step
                states[point] = min(states[point], first)
                worst = min(worst, first)
        tile.worst = worst
        if schedule.strip_axes:
            firsts = view(at + memory.TABLES + (schedule.axes - 1) * schedule.table_bytes, Index)
            low, high = Index(largest), Index(-1)
            for point in range(points):
                low = min(low, firsts[point] if firsts[point] >= 0 else Index(largest))
                high = max(high, firsts[point])
            tile.low, tile.high = low, high

    merge = jit(merge_axes)

    def add_terms(scratch: int, axis: int, start: int, count: int) -> int:
        """Where a run's positions are, once both of their terms have been added up."""
        job, total = view(scratch, CALL), view(scratch + memory.STAGING, np.float64)
        schedule = view(job.schedule, SCHEDULE)
        second, first_step = schedule.axes + axis, schedule.term_bytes[axis] // 8
        moved = view(scratch + MAPPED, np.int64)[memory.POSITIONS + second]
        firsts, seconds = view(start, np.float64), view(job.positions[second] + moved, np.float64)
        second_step, first = schedule.term_bytes[second] // 8, firsts[0]
        if first_step == 0 and second_step == 1:  # the usual case, which vectorises
            for point in range(count):
                total[point] = first + seconds[point]
        else:
            for point in range(count):
                total[point] = firsts[point * first_step] + seconds[point * second_step]
        return scratch + memory.STAGING

    add = jit(add_terms)

    def locate_tile(scratch: int, number: int, at: int) -> None:
        job, tile = view(scratch, CALL), view(at, TILE)
        schedule, mapped = view(job.schedule, SCHEDULE), view(scratch + MAPPED, np.int64)
        call(schedule.tile_mapper, (schedule.tile_table, number, scratch + MAPPED))
        tile.out, tile.values = job.out + mapped[memory.OUT], job.values + mapped[memory.VALUES]
        tile.points = min(schedule.run_piece, schedule.run_size - mapped[memory.RUN])
        tile.strip_start = mapped[memory.STRIP]
        if schedule.straight:
            call(schedule.straight, (scratch, at))
            return
        tile.begin, tile.end = 0, tile.points
        strip = min(schedule.strip_piece, schedule.strip_size - mapped[memory.STRIP])
        for axis in range(schedule.axes):
            start = job.positions[axis] + mapped[memory.POSITIONS + axis]
            count = strip if axis < schedule.strip_axes else tile.points
            if schedule.terms > 1:
                start = add(scratch, axis, start, count)
            table = at + memory.TABLES + axis * schedule.table_bytes
            call(schedule.locate[axis], (scratch, axis, start, count, table))
        merge(scratch, at)

    locate = jit(locate_tile)

    def prefetch_tile(schedule: Any, at: int, slot: int, member_values: int) -> None:
        # A warp crosses rows in a way that the processor cannot foresee. Many points share each
        # cache line, so a staggered sample of them finds nearly all the lines.
        if schedule.prefetches:
            tile, word_bytes = view(at, TILE), schedule.word_bytes
            corners, values = view(at + memory.CORNERS, Index), tile.values + member_values
            for sample in range(tile.begin // _PREFETCH_EVERY, tile.end // _PREFETCH_EVERY):
                point = sample * _PREFETCH_EVERY + slot % _PREFETCH_EVERY
                prefetch(values + corners[point] * word_bytes)
                if schedule.far_corner:
                    prefetch(values + corners[point] * word_bytes + schedule.far_corner)

    fetch_ahead = jit(prefetch_tile)

    def apply_tile(scratch: int, at: int, values: int, out: int, strip_start: int) -> None:
        schedule, tile = view(view(scratch, CALL).schedule, SCHEDULE), view(at, TILE)
        strip = min(schedule.strip_piece, schedule.strip_size - tile.strip_start - strip_start)
        call(schedule.apply, (scratch, at, tile.values + values, tile.out + out, strip))

    apply = jit(apply_tile)

    def walk(scratch: int) -> None:
        schedule = view(view(scratch, CALL).schedule, SCHEDULE)
        mapped, tiles = view(scratch + MAPPED, np.int64), scratch + memory.TILES
        held, tile_bytes = schedule.tiles_at_once, schedule.tile_bytes
        # Each pass applies the tiles in the slots, of which the first pass has none. It refills a
        # slot after its last member, so that the new tile's values arrive while others are applied.
        for start in range(-held, schedule.tiles, held):
            values, out, strip_start = 0, 0, 0
            for member in range(1, schedule.members if start >= 0 else 0):
                call(schedule.member_mapper, (schedule.member_table, member, scratch + MAPPED))
                for slot in range(min(held, schedule.tiles - start)):
                    fetch_ahead(schedule, tiles + slot * tile_bytes, slot, mapped[memory.VALUES])
                    apply(scratch, tiles + slot * tile_bytes, values, out, strip_start)
                values, out = mapped[memory.VALUES], mapped[memory.OUT]
                strip_start = mapped[memory.STRIP]
            for slot in range(min(held, schedule.tiles - start)):
                if start >= 0:
                    apply(scratch, tiles + slot * tile_bytes, values, out, strip_start)
                if start + held + slot < schedule.tiles:
                    locate(scratch, start + held + slot, tiles + slot * tile_bytes)
                    fetch_ahead(schedule, tiles + slot * tile_bytes, slot, 0)

    return walk
