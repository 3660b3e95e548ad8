"""Per-column nodes, a tile of neighbouring columns at a time, so that each step is a vector loop.

It gives the bits of `columns.py`, whose formulas it uses. Only the search for cells is its own.
Columns with too few nodes for the method, bad ones among them, are left to that module's loop.
"""

import numpy as np

from gpubatch.backends.cpu.loops import memory
from gpubatch.backends.cpu.loops.memory import (
    CALL,
    LEVEL_PITCH,
    MAPPED,
    OUT,
    PITCH,
    POSITIONS,
    RUN,
    SCHEDULE,
    SCRATCH_LEVELS,
    SCRATCH_TILES,
    TABLE_WEIGHTS,
    TILE,
    TILE_CORNERS,
    TILE_STATES,
    TILE_TABLES,
    VALUES,
)
from gpubatch.backends.cpu.loops.pointers import call, prefetch, view
from gpubatch.formulas.columns import build_header, build_survey
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Pointer
from gpubatch.formulas.locate import build_locate
from gpubatch.formulas.parameters import (
    LEVEL_NODE,
    LEVEL_VALUE,
    LEVELS,
    MEMBER_OUT,
    MEMBER_VALUE,
    MEMBERS,
    OFF_STATE,
    ROUNDING,
    SIGN,
    TARGET_OUT,
    TARGET_POSITION,
    TARGET_VALUE,
    TARGETS,
    StencilSpec,
)

# Rows with an entry for each column. Coordinates: its header, its position as given and times
# its sign, and the four nodes round its cell. Integers: its first valid level, its count, its cell.
_P = LEVEL_PITCH
_HEADER = ROUNDING + 1  # entries; the rest are the same for all columns
_GIVEN, _SIGNED, _NEAR = (_P * (_HEADER + k) for k in range(3))
_START, _COUNT, _CELL = (_P * k for k in range(3))
_ROWS, _INTEGERS = memory.SCRATCH_ROW, memory.SCRATCH_ROW + 8 * (_NEAR + 4 * _P)
_NODES_COLUMN = POSITIONS + 1  # of the mapper
_CACHE_LINE = 64
_MOST_SWEPT = 8  # levels; beyond that, a load for each column beats a vector loop for each level


def build_level_walker(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    load, search = _build_load(jit, locator, Index), _build_search(jit, locator, Index)
    fill, fetch_ahead = _build_fill(jit, locator, Index), jit(_fetch_ahead)
    position_bytes, node_bytes = (np.dtype(x).itemsize for x in (locator.position, locator.column))

    def walk(scratch: int) -> None:
        job, at = view(scratch, CALL), scratch + SCRATCH_TILES
        schedule, tile = view(job.schedule, SCHEDULE), view(at, TILE)
        mapped, steps = view(scratch + MAPPED, np.int64), view(schedule.column_table, np.int64)
        word, width = schedule.word_bytes, schedule.run_piece
        pieces, targets = -(-schedule.run_size // width), steps[TARGETS]
        for number in range(schedule.tiles):
            call(schedule.tile_mapper, (schedule.tile_table, number, scratch + MAPPED))
            tile.points = points = min(width, schedule.run_size - mapped[RUN])
            out, values = job.out + mapped[OUT], job.values + mapped[VALUES]
            positions, nodes = (
                job.positions[0] + mapped[POSITIONS],
                job.nodes + mapped[_NODES_COLUMN],
            )
            usable, low = load(scratch, nodes, points, steps), 0
            for target in range(targets if usable else 0):
                part = (steps[LEVELS] * target // targets, steps[LEVELS] * (target + 1) // targets)
                across = (schedule.position_bytes[1], schedule.run_value_words * word)
                fetch_ahead(nodes, across[0], width, steps[LEVEL_NODE] * node_bytes, part)
                fetch_ahead(values, across[1], width, steps[LEVEL_VALUE] * word, part)
                fetch_ahead(
                    out,
                    schedule.run_out_bytes,
                    width,
                    steps[TARGET_OUT] * word,
                    (target, target + 1),
                )
                given = positions + target * steps[TARGET_POSITION] * position_bytes
                low = search(scratch, given, points, steps[LEVELS], usable, low)
                fill(scratch, points, steps[LEVELS])
                for member in range(steps[MEMBERS]):
                    source = target * steps[TARGET_VALUE] + member * steps[MEMBER_VALUE]
                    to = target * steps[TARGET_OUT] + member * steps[MEMBER_OUT]
                    call(schedule.apply, (scratch, at, values + source * word, out + to * word, 0))
            first = number // pieces * schedule.run_size + mapped[RUN]
            for column in range(points if usable < points else 0):
                if view(scratch + _INTEGERS, Index)[_START + column] < 0:
                    one = (scratch, schedule.column_table, first + column, first + column + 1)
                    call(schedule.column_stage, one)

    return walk


def _fetch_ahead(tile: int, across: int, width: int, down: int, rows: tuple[int, int]) -> None:
    """Some rows of the next tile: more streams than the processor follows by itself."""
    skipped = max(1, _CACHE_LINE // max(1, abs(down)))
    for row in range(-(-rows[0] // skipped) * skipped, rows[1], skipped):
        for column in range(width, 2 * width, max(1, _CACHE_LINE // max(1, abs(across)))):
            prefetch(tile + row * down + column * across)


def _build_load(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """Copies a tile's nodes, made to rise from the first row, and counts the usable columns."""
    Coordinate, Node, fewest = locator.coordinate, locator.column, max(2, locator.taps)
    survey, header_of = (
        build_survey(jit, locator, np.int64, thorough=False),
        build_header(jit, locator),
    )
    node_bytes, nan, infinity = np.dtype(Node).itemsize, Node(np.nan), Node(np.inf)

    def load(scratch: int, address: int, points: int, steps: Pointer) -> int:
        job, levels = view(scratch, CALL), steps[LEVELS]
        across = view(job.schedule, SCHEDULE).position_bytes[1] // node_bytes
        rows, integers = view(scratch + _ROWS, Coordinate), view(scratch + _INTEGERS, Index)
        nodes, stored, down = (
            view(scratch + SCRATCH_LEVELS, Node),
            view(address, Node),
            steps[LEVEL_NODE],
        )
        if across == 1:
            for level in range(levels):
                for column in range(points):
                    nodes[level * _P + column] = stored[level * down + column]
        else:
            for column in range(points):
                for level in range(levels):
                    nodes[level * _P + column] = stored[level * down + column * across]

        parameters = view(job.parameters[0], Coordinate)
        for column in range(points):
            start, count, sign, _state = survey(nodes, column, _P, levels)
            header = header_of(nodes, column + start * _P, _P, count, sign, parameters)[:_HEADER]
            for k in range(_HEADER):
                rows[k * _P + column] = header[k]
            for level in range(levels if start else 0):
                below = level + start
                nodes[level * _P + column] = nodes[below * _P + column] if below < levels else nan
            integers[_START + column], integers[_COUNT + column] = start, count
            integers[_CELL + column] = 1  # for now, how many of its nodes are in order

        for level in range(levels):
            for column in range(points):
                node = nodes[level * _P + column] * Node(rows[SIGN * _P + column])
                nodes[level * _P + column] = node if node == node else infinity
        for level in range(1, levels):
            for column in range(points):
                node = nodes[level * _P + column]
                rises = (node > nodes[(level - 1) * _P + column]) & (node < infinity)
                integers[_CELL + column] += Index(rises)
        usable = 0
        for column in range(points):
            count = integers[_COUNT + column]
            if count >= fewest and integers[_CELL + column] == count:
                usable += 1
            else:
                integers[_START + column], integers[_COUNT + column] = -1, fewest
                rows[SIGN * _P + column] = nan
        return usable

    return jit(load)


def _build_search(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """Finds each column's cell by counting nodes, over the few levels where the columns differ.

    It takes and returns a level that is at or below every position, to start the next search from.
    """
    Position, Coordinate, Node = locator.position, locator.coordinate, locator.column

    def count_level(scratch: int, level: int, points: int) -> int:
        rows, integers = view(scratch + _ROWS, Coordinate), view(scratch + _INTEGERS, Index)
        nodes, total = view(scratch + SCRATCH_LEVELS, Node), np.int32(0)
        for column in range(points):
            is_passed = Coordinate(nodes[level * _P + column]) <= rows[_SIGNED + column]
            integers[_CELL + column] += Index(is_passed)
            total = np.int32(total + np.int32(is_passed))
        return int(total)

    count = jit(count_level)

    def search(scratch: int, address: int, points: int, levels: int, usable: int, low: int) -> int:
        rows, integers = view(scratch + _ROWS, Coordinate), view(scratch + _INTEGERS, Index)
        across = view(view(scratch, CALL).schedule, SCHEDULE).position_bytes[0]
        if across:
            for column in range(points):
                rows[_GIVEN + column] = view(address + column * across, Position)[0]
        else:
            shared = view(address, Position)[0]
            for column in range(points):
                rows[_GIVEN + column] = shared
        for column in range(points):
            rows[_SIGNED + column] = rows[_GIVEN + column] * rows[SIGN * _P + column]
        while low > 0 and count(scratch, low, points) < usable:
            low -= 1
        for column in range(points):
            integers[_CELL + column] = low
        for level in range(low + 1, levels):
            passed = count(scratch, level, points)
            if passed == 0:
                break
            low = level if passed == usable else low
        return low

    return jit(search)


def _build_fill(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """Fills the tile that `paths.build_points` applies."""
    Coordinate, Node, Weight, taps = (
        locator.coordinate,
        locator.column,
        locator.weight,
        locator.taps,
    )
    locate, zero = build_locate(jit, locator._replace(found=True), Index), Coordinate(0)
    nearest = 0 if taps > 2 else 1  # of the four nodes, the first that the method needs

    def fill(scratch: int, points: int, levels: int) -> None:
        job, at = view(scratch, CALL), scratch + SCRATCH_TILES
        schedule, parameters = view(job.schedule, SCHEDULE), view(job.parameters[0], Coordinate)
        rows, integers = view(scratch + _ROWS, Coordinate), view(scratch + _INTEGERS, Index)
        nodes = view(scratch + SCRATCH_LEVELS, Node)
        lowest, highest = Index(levels), Index(0)
        for k in range(points):
            integers[_CELL + k] = cell = min(integers[_CELL + k], Index(integers[_COUNT + k] - 2))
            lowest, highest = min(lowest, cell), max(highest, cell)
        # There is a spare row of nodes at each end.
        if highest - lowest < _MOST_SWEPT:
            for level in range(lowest, highest + 1):
                for tap in range(nearest, 4 - nearest):
                    row, near = (level + tap - 1) * _P, _NEAR + tap * _P
                    for k in range(points):
                        node, held = Coordinate(nodes[row + k]), rows[near + k]
                        rows[near + k] = node if integers[_CELL + k] == Index(level) else held
        else:
            for k in range(points):
                for tap in range(nearest, 4 - nearest):
                    rows[_NEAR + tap * _P + k] = nodes[(integers[_CELL + k] + tap - 1) * _P + k]

        corners, states = view(at + TILE_CORNERS, Index), view(at + TILE_STATES, Index)
        weights, worst = view(at + TILE_TABLES + TABLE_WEIGHTS, Weight), Index(0)
        down, across = Index(schedule.axis_words[0]), Index(schedule.run_value_words)
        off_grid = parameters[OFF_STATE]
        for k in range(points):
            header = (
                rows[k], rows[_P + k], rows[2 * _P + k], rows[3 * _P + k], rows[4 * _P + k],
                rows[5 * _P + k], rows[6 * _P + k], rows[7 * _P + k], rows[8 * _P + k],
                rows[9 * _P + k], zero, off_grid, zero, zero, integers[_CELL + k],
                rows[_NEAR + k], rows[_NEAR + _P + k], rows[_NEAR + 2 * _P + k],
                rows[_NEAR + 3 * _P + k],
            )  # fmt: skip
            first, weight = locate(rows[_GIVEN + k], header, parameters, integers[_COUNT + k])
            level = Index(max(first, Index(0)) + max(integers[_START + k], Index(0)))
            corners[k], states[k] = level * down + Index(k) * across, first
            worst = min(worst, first)
            if taps > 1:
                weights[k] = weight[0]
            if taps > 2:
                weights[k + PITCH], weights[k + 2 * PITCH] = weight[1], weight[2]
                weights[k + 3 * PITCH] = weight[3]
        view(at, TILE).worst = worst

    return jit(fill)
