"""What the stages pass each other: the schedule, and the layout of a thread's scratch memory.

A *run* is a row of points along one loop. A *tile* holds the stencils of a run, and is applied to
every *member* of the batch that shares them. Some paths do a second loop, the *strip*, in a tile.
"""

import numpy as np

from gpubatch.formulas.dialect import MAX_AXES

CACHE_LINE = 64
MAX_RUN = 2048
PITCH = MAX_RUN + 80  # between a table's columns; not a power of two, or they share cache sets


def _record(*names: str, **arrays: int) -> np.dtype[np.void]:
    fields = [(name, np.int64, (length,)) for name, length in arrays.items()]
    return np.dtype([*((name, np.int64) for name in names), *fields], align=True)


# The index mapping's columns. RUN and STRIP count points; the others count bytes.
OUT, VALUES, RUN, STRIP, POSITIONS = range(5)
MOST_TERMS = 2 * MAX_AXES  # arrays of positions
COLUMNS = POSITIONS + MOST_TERMS

# Fixed for all calls with the same shapes, strides and types.
SCHEDULE = _record(
    *("tiles", "tile_mapper", "tile_table", "tiles_at_once"),
    *("members", "member_mapper", "member_table"),
    *("run_size", "run_piece", "run_out_bytes", "run_value_words"),
    *("strip_size", "strip_piece", "strip_out_bytes"),
    *("apply", "axes", "strip_axes", "word_bytes", "out_word_bytes", "prefetches", "terms"),
    *("column_stage", "column_table", "stencil_rows", "far_corner", "straight"),
    *("table_bytes", "tile_bytes", "gathered", "rows"),  # the last two: where in the scratch memory
    locate=MAX_AXES,
    axis_room=MAX_AXES,
    axis_words=MAX_AXES,
    position_bytes=MAX_AXES,
    term_bytes=MOST_TERMS,
)

# The schedule of sums over bands. Each axis's sums for a line have `room` in the scratch memory.
SUMS = _record(
    *("lines", "mapper", "table", "room"),
    *("line_size", "line_piece", "line_words", "line_out_bytes"),
    *("line_rows", "members", "member_piece", "member_out_bytes"),  # of a sparse matrix
    axis_bytes=MAX_AXES,
)

# Opens the scratch memory. All but `mapped` is packed anew for each call.
CALL = _record(
    *("schedule", "out", "values", "constants", "lost", "nodes"),
    positions=MOST_TERMS,
    parameters=MAX_AXES,
    sizes=MAX_AXES,
    origins=MAX_AXES,
    mapped=COLUMNS,
)
MAPPED = CALL.fields["mapped"][1]  # type: ignore[index]

# Opens each tile. No point before `begin` or from `end` on has a stencil. `low` and `high` bound
# the first nodes of the last axis.
TILE = _record("out", "values", "points", "begin", "end", "strip_start", "worst", "low", "high")

_HEADER = 256
COLUMN = 8 * PITCH

# Within a tile: each point's corner and state over all the axes, then a table for each axis.
CORNERS = _HEADER
STATES = CORNERS + COLUMN
TABLES = STATES + COLUMN

# Within the scratch memory. Gathered taps follow the tiles, and then rows of values or of nodes.
STAGING = _HEADER
TILES = STAGING + 2 * COLUMN

# Cells are searched for this many points at a time, in rows that borrow the room of gathered taps.
SEARCHED = 256
ROW_PITCH = SEARCHED + 16


def table_bytes(weight_count: int) -> int:
    """An axis's table is a column of first nodes, and one for each weight."""
    return (1 + weight_count) * COLUMN
