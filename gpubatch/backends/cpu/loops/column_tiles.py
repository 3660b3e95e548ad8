"""Per-column nodes, a tile of neighbouring columns at a time, so that each step is a vector loop.

It gives the bits of `columns.py`, whose formulas it uses. Only the search for cells is its own.
Columns with too few nodes for the method, bad ones among them, are left to that module's loop.
"""

import numpy as np

from gpubatch.backends.cpu.loops import memory
from gpubatch.backends.cpu.loops.memory import CACHE_LINE, CALL, MAPPED, SCHEDULE, TILE
from gpubatch.backends.cpu.loops.pointers import call, prefetch, view
from gpubatch.formulas import slots
from gpubatch.formulas.columns import build_extent, build_header
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Pointer
from gpubatch.formulas.indexing import generate_loads, generate_stores
from gpubatch.formulas.locate import build_locate
from gpubatch.formulas.spec import StencilSpec, bytes_of

# Rows with an entry for each column. Integers: its first valid level, its count and its cell.
# Coordinates: its header, its position as given and times its sign, and the nodes round its cell.
_P = memory.ROW_PITCH
_START, _COUNT, _CELL = (_P * k for k in range(3))
_HEADER = slots.ROUNDING + 1  # entries; the rest are the same for all columns
_GIVEN, _SIGNED, _NEAR = (_P * (_HEADER + k) for k in range(3))
_INTEGERS, _ROWS = memory.TILES, memory.TILES + 8 * 3 * _P
_ENDS = _ROWS + 8 * _GIVEN  # four rows, until positions need them
_MOST_SELECTED = 8  # levels; beyond that, a load for each column beats a vector loop for each level


def tile_start(spec: StencilSpec) -> int:
    """Where in the scratch memory the tile lies, after those rows."""
    return _ROWS + 8 * (_NEAR + (2 + 2 * spec.margin) * _P)


def build_column_walker(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    load, search = _build_load(jit, spec, Index), _build_search(jit, spec, Index)
    fill, fetch_ahead = _build_fill(jit, spec, Index), jit(_fetch_ahead)
    position_bytes, node_bytes = bytes_of(spec.position), bytes_of(spec.column)
    tile_at = tile_start(spec)

    def walk(scratch: int) -> None:
        job, at = view(scratch, CALL), scratch + tile_at
        schedule, tile = view(job.schedule, SCHEDULE), view(at, TILE)
        mapped, steps = view(scratch + MAPPED, np.int64), view(schedule.column_table, np.int64)
        word, out_word, width = schedule.word_bytes, schedule.out_word_bytes, schedule.run_piece
        pieces = -(-schedule.run_size // width)
        levels, targets = steps[slots.LEVELS], steps[slots.TARGETS]
        for number in range(schedule.tiles):
            call(schedule.tile_mapper, (schedule.tile_table, number, scratch + MAPPED))
            points = min(width, schedule.run_size - mapped[memory.RUN])
            tile.points, tile.begin, tile.end = points, 0, points
            out, values = job.out + mapped[memory.OUT], job.values + mapped[memory.VALUES]
            positions = job.positions[0] + mapped[memory.POSITIONS]
            nodes = job.nodes + mapped[memory.POSITIONS + 1]
            usable, low = load(scratch, nodes, points, steps), 0
            for target in range(targets if usable else 0):
                part = (levels * target // targets, levels * (target + 1) // targets)
                across, down = schedule.position_bytes[1], steps[slots.LEVEL_NODE] * node_bytes
                fetch_ahead(nodes, across, width, down, part)
                across, down = schedule.run_value_words * word, steps[slots.LEVEL_VALUE] * word
                fetch_ahead(values, across, width, down, part)
                across, down = schedule.run_out_bytes, steps[slots.TARGET_OUT] * out_word
                fetch_ahead(out, across, width, down, (target, target + 1))
                given = positions + target * steps[slots.TARGET_POSITION] * position_bytes
                low = search(scratch, given, points, levels, usable, low)
                fill(scratch, points, levels)
                for member in range(steps[slots.MEMBERS]):
                    source = target * steps[slots.TARGET_VALUE] + member * steps[slots.MEMBER_VALUE]
                    to = target * steps[slots.TARGET_OUT] + member * steps[slots.MEMBER_OUT]
                    source, to = values + source * word, out + to * out_word
                    call(schedule.apply, (scratch, at, source, to, 0))
            first = number // pieces * schedule.run_size + mapped[memory.RUN]
            for column in range(points if usable < points else 0):
                if view(scratch + _INTEGERS, Index)[_START + column] < 0:
                    one = (scratch, schedule.column_table, first + column, first + column + 1)
                    call(schedule.column_stage, one)

    return walk


def _fetch_ahead(tile: int, across: int, width: int, down: int, rows: tuple[int, int]) -> None:
    """Some rows of the next tile: more streams than the processor follows by itself."""
    skipped = max(1, CACHE_LINE // max(1, abs(down)))
    for row in range(-(-rows[0] // skipped) * skipped, rows[1], skipped):
        for column in range(width, 2 * width, max(1, CACHE_LINE // max(1, abs(across)))):
            prefetch(tile + row * down + column * across)


def _build_load(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Copies a tile's nodes, made to rise from the first row, and counts the usable columns."""
    Coordinate, Node, fewest = spec.coordinate, spec.column, max(2, spec.taps)
    extent_of, header_of = build_extent(jit, spec, np.int64, in_full=False), build_header(jit, spec)
    rules_of, keep = jit(generate_loads(slots.NODES)), jit(generate_stores(_HEADER, _P))
    node_bytes, nan, infinity = bytes_of(Node), Node(np.nan), Node(np.inf)

    def load(scratch: int, address: int, points: int, steps: Pointer) -> int:
        job, levels = view(scratch, CALL), steps[slots.LEVELS]
        schedule = view(job.schedule, SCHEDULE)
        across, down = schedule.position_bytes[1] // node_bytes, steps[slots.LEVEL_NODE]
        rows, integers = view(scratch + _ROWS, Coordinate), view(scratch + _INTEGERS, Index)
        nodes, stored = view(scratch + schedule.rows, Node), view(address, Node)
        if across == 1:
            for level in range(levels):
                for column in range(points):
                    nodes[level * _P + column] = stored[level * down + column]
        else:
            for column in range(points):
                for level in range(levels):
                    nodes[level * _P + column] = stored[level * down + column * across]

        # A header needs two nodes at each end. In rows of their own, they are read as vectors.
        ends = view(scratch + _ENDS, Node)
        for column in range(points):
            start, count, sign, _state = extent_of(nodes, column, _P, levels)
            for level in range(levels if start else 0):
                below = level + start
                nodes[level * _P + column] = nodes[below * _P + column] if below < levels else nan
            for k, level in enumerate((0, 1, max(0, count - 2), count - 1)):
                ends[k * _P + column] = nodes[level * _P + column]
            integers[_START + column], integers[_COUNT + column] = start, count
            integers[_CELL + column] = 1  # for now, how many of its nodes are in order
            rows[slots.SIGN * _P + column] = sign
        rules = rules_of(view(job.parameters[0], Coordinate), 0)
        for column in range(points):
            header = header_of(ends, column, _P, 4, rows[slots.SIGN * _P + column], rules)
            keep(rows, column, header)

        for level in range(levels):
            for column in range(points):
                node = nodes[level * _P + column] * Node(rows[slots.SIGN * _P + column])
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
                rows[slots.SIGN * _P + column] = nan
        return usable

    return jit(load)


def _build_search(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Finds each column's cell by counting nodes, over the few levels where the columns differ.

    It takes and returns a level that is at or below every position, to start the next search from.
    """
    Position, Coordinate, Node = spec.position, spec.coordinate, spec.column

    def count_level(scratch: int, level: int, points: int) -> int:
        rows, integers = view(scratch + _ROWS, Coordinate), view(scratch + _INTEGERS, Index)
        nodes = view(scratch + view(view(scratch, CALL).schedule, SCHEDULE).rows, Node)
        total = np.int32(0)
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
            rows[_SIGNED + column] = rows[_GIVEN + column] * rows[slots.SIGN * _P + column]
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


def _build_fill(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """Fills the tile that `paths.build_points` applies."""
    Coordinate, Node, Weight, margin = spec.coordinate, spec.column, spec.weight, spec.margin
    locate, zero = build_locate(jit, spec._replace(found=True), Index), Coordinate(0)
    header_of, near_of = jit(generate_loads(_HEADER, _P)), jit(generate_loads(2 + 2 * margin, _P))
    keep, tile_at = jit(generate_stores(spec.weight_count, memory.PITCH)), tile_start(spec)

    def fill(scratch: int, points: int, levels: int) -> None:
        job, at = view(scratch, CALL), scratch + tile_at
        schedule, parameters = view(job.schedule, SCHEDULE), view(job.parameters[0], Coordinate)
        rows, integers = view(scratch + _ROWS, Coordinate), view(scratch + _INTEGERS, Index)
        nodes = view(scratch + schedule.rows, Node)
        lowest, highest = Index(levels), Index(0)
        for k in range(points):
            integers[_CELL + k] = cell = min(integers[_CELL + k], Index(integers[_COUNT + k] - 2))
            lowest, highest = min(lowest, cell), max(highest, cell)
        # There are spare rows of nodes at each end.
        if highest - lowest < _MOST_SELECTED:
            for level in range(lowest, highest + 1):
                for tap in range(2 + 2 * margin):
                    row, near = (level + tap - margin) * _P, _NEAR + tap * _P
                    for k in range(points):
                        node, held = Coordinate(nodes[row + k]), rows[near + k]
                        rows[near + k] = node if integers[_CELL + k] == Index(level) else held
        else:
            for k in range(points):
                for tap in range(2 + 2 * margin):
                    rows[_NEAR + tap * _P + k] = nodes[
                        (integers[_CELL + k] + tap - margin) * _P + k
                    ]

        corners, states = view(at + memory.CORNERS, Index), view(at + memory.STATES, Index)
        weights, worst = view(at + memory.TABLES + memory.COLUMN, Weight), Index(0)
        down, across = Index(schedule.axis_words[0]), Index(schedule.run_value_words)
        off_grid = parameters[slots.OFF_STATE]
        for k in range(points):
            own = (*header_of(rows, k), zero, off_grid, zero, zero)
            header = (*own, integers[_CELL + k], *near_of(rows, _NEAR + k))
            first, weight = locate(rows[_GIVEN + k], (header, parameters, integers[_COUNT + k]))
            level = Index(max(first, Index(0)) + max(integers[_START + k], Index(0)))
            corners[k], states[k] = Index(level * down) + Index(k * across), first
            worst = min(worst, first)
            keep(weights, k, weight)
        view(at, TILE).worst = worst

    return jit(fill)
