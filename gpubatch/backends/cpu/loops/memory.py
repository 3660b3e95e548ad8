"""What the stages pass each other: the schedule, and the layout of a thread's scratch memory.

A *run* is a stretch of points along one loop. A *tile* holds the stencils of a run, and is
applied to every *member* of the batch that shares them. Some paths sweep a second loop, the
*band*, inside a tile.
"""

import numpy as np

from gpubatch.formulas.dialect import MAX_AXES

MAX_RUN = 2048
PITCH = MAX_RUN + 80  # between a table's columns; not a power of two, or they share cache sets
GATHER_BYTES = 16384  # stays in the first-level cache
MAX_STENCIL_ROWS = 4 ** (MAX_AXES - 1)


def _record(*names: str, **arrays: int) -> np.dtype[np.void]:
    fields = [(name, np.int64, (length,)) for name, length in arrays.items()]
    return np.dtype([*((name, np.int64) for name in names), *fields], align=True)


# The index mapping's columns. RUN and BAND count points; the others count bytes.
OUT, VALUES, RUN, BAND, POSITIONS = range(5)
COLUMNS = POSITIONS + MAX_AXES

# Fixed for all calls with the same shapes, strides and types.
SCHEDULE = _record(
    *("tiles", "tile_mapper", "tile_table", "tiles_at_once"),
    *("members", "member_mapper", "member_table"),
    *("run_size", "run_piece", "run_out_bytes", "run_value_words"),
    *("band_size", "band_piece", "band_out_bytes"),
    *("apply", "axes", "band_axes", "word_bytes", "prefetches"),
    *("column_stage", "column_table"),
    locate=MAX_AXES,
    axis_room=MAX_AXES,
    axis_words=MAX_AXES,
    position_bytes=MAX_AXES,
    stencil_row_bytes=MAX_STENCIL_ROWS,
)

# The schedule of `conservative`. Each axis's sums for a line have `room` in the scratch memory.
BANDS = _record(
    *("lines", "mapper", "table", "room"),
    *("line_size", "line_piece", "line_words", "line_out_bytes"),
    axis_bytes=MAX_AXES,
)

# Opens the scratch memory. All but `mapped` is packed anew for each call.
CALL = _record(
    *("schedule", "out", "values", "fills", "nodes"),
    positions=MAX_AXES,
    parameters=MAX_AXES,
    sizes=MAX_AXES,
    origins=MAX_AXES,
    mapped=COLUMNS,
)
MAPPED = CALL.fields["mapped"][1]  # type: ignore[index]

# Opens each tile. `low` and `high` bound the first nodes of the last axis.
TILE = _record("out", "values", "points", "band_start", "worst", "low", "high")

_HEADER = 256
_COLUMN = 8 * PITCH

# Within an axis's table: first nodes, then four columns of weights.
TABLE_WEIGHTS = _COLUMN
TABLE_BYTES = 5 * _COLUMN

# Within a tile: each point's corner and state over all the axes, then a table for each axis.
TILE_CORNERS = _HEADER
TILE_STATES = TILE_CORNERS + _COLUMN
TILE_TABLES = TILE_STATES + _COLUMN
TILE_BYTES = TILE_TABLES + MAX_AXES * TABLE_BYTES

# Within the scratch memory. A regrid's blended row follows its only tile.
SCRATCH_STAGING = _HEADER
SCRATCH_GATHERED = SCRATCH_STAGING + 2 * _COLUMN
SCRATCH_TILES = SCRATCH_GATHERED + 2 * GATHER_BYTES
SCRATCH_ROW = SCRATCH_TILES + TILE_BYTES

# Per-column nodes have there rows with an entry for each column of the tile: 16 of coordinates,
# 3 of integers, a spare one, then one for each level and another spare.
LEVEL_WIDTH = 256
LEVEL_PITCH = LEVEL_WIDTH + 16
SCRATCH_LEVELS = SCRATCH_ROW + 20 * 8 * LEVEL_PITCH
