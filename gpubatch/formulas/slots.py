"""Where each number lies in the tables that the host fills and the formulas read."""

from gpubatch.formulas.dialect import MAX_AXES

# An axis's parameters are a header, then the nodes times SIGN, so that they always ascend. If
# DENSITY is not 0, a search index follows: how many cells to search, and the first of them for
# each of some even buckets. Positions from LOWEST to HIGHEST have a value. Those from a REACH to
# a SNAP are at an end node.
LOWEST, HIGHEST, LOW_REACH, LOW_SNAP, HIGH_SNAP, HIGH_REACH, FIRST, LAST = range(8)
SIGN, ROUNDING, DENSITY, OFF_STATE, BASE, PERIOD, NODES = range(8, 15)
# A column's header goes on to say where its nodes are.
COLUMN_AT, COLUMN_STEP = NODES, NODES + 1
# Or, once a position's cell has been found, to give that cell and the nodes round it.
FOUND_CELL, FOUND_NODES = NODES, NODES + 1

# Between cells, the parameters open with a band of the weight matrix for each target cell: its
# first source cell or its state, how many it overlaps, and where its weights start. In a sparse
# matrix that cell is 0, and a cell follows each weight. With
# per-column nodes they are a header, then the two bounds of each target cell.
BAND_FIRST, BAND_COUNT, BAND_WEIGHTS, BAND_SIZE = range(4)

# A column has LEVELS nodes, and is taken to TARGETS positions in each of MEMBERS that share it.
LEVELS, LEVEL_VALUE, LEVEL_NODE, TARGETS, TARGET_OUT, TARGET_VALUE, TARGET_POSITION = range(7)
MEMBERS, MEMBER_OUT, MEMBER_VALUE, STEPS = range(7, 11)

# A position with no stencil has a negative state. Each axis has its own from OFF_GRID upwards.
STATES = 2 + MAX_AXES
BAD_COLUMN, MISSING, OFF_GRID = range(-STATES, 3 - STATES)

# A kernel's constants: those that decode its values and encode its output, then each state's fill.
SCALE, OFFSET, NAN, MARKER, OTHER_MARKER, OUT_SCALE, OUT_OFFSET, FILLS = range(8)
