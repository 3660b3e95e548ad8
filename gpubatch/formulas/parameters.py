"""What the host and the formulas agree on: a ruler's layout, and the states of a position."""

from typing import NamedTuple

from gpubatch.formulas.dialect import MAX_AXES, Cast

# A ruler's marks are a header, then the nodes times SIGN, so that they always ascend. If
# DENSITY is not 0, a guide follows: how many cells to search, and the first for each even stretch.
# Positions from LOWEST to HIGHEST have a value. Those from a REACH to a SNAP are at an end node.
LOWEST, HIGHEST, LOW_REACH, LOW_SNAP, HIGH_SNAP, HIGH_REACH, FIRST, LAST = range(8)
SIGN, ROUNDING, DENSITY, OFF_STATE, BASE, PERIOD, NODES = range(8, 15)
# A column's header goes on to say where its nodes are.
COLUMN_AT, COLUMN_STEP = NODES, NODES + 1
# Or, once a position's cell has been found, to give that cell and the four nodes round it.
FOUND_CELL, FOUND_0, FOUND_1, FOUND_2, FOUND_3 = range(NODES, NODES + 5)

# Under `conservative`, marks open with a band for each target cell: its first source cell or its
# state, how many it overlaps, and where in the marks their weights start. With per-column nodes
# they are a header, then the two bounds of each target cell.
BAND_FIRST, BAND_COUNT, BAND_WEIGHTS, BAND_SIZE = range(4)

# A column has LEVELS nodes, and is taken to TARGETS positions in each of MEMBERS that share it.
LEVELS, LEVEL_VALUE, LEVEL_NODE, TARGETS, TARGET_OUT, TARGET_VALUE, TARGET_POSITION = range(7)
MEMBERS, MEMBER_OUT, MEMBER_VALUE, STEPS = range(7, 11)

# Each axis has its own state from OFF_GRID upwards, and each state its own fill.
STATES = 2 + MAX_AXES
BAD_COLUMN, MISSING, OFF_GRID = range(-STATES, 3 - STATES)

ROUNDING_ULPS = 2
ROUNDING_SHARE_OF_CELL = 0.01


class StencilSpec(NamedTuple):
    """All that a compiled `locate` is specialised by."""

    method: str
    taps: int
    position: Cast  # as the positions are stored
    coordinate: Cast  # as they are compared with nodes
    weight: Cast
    indexed: bool = False  # the nodes are 0..n-1, and are not stored
    column: Cast = None  # as the nodes are stored, if each column has its own
    periodic: bool = False
    log: bool = False
    extrapolates: bool = False
    bounded: bool = False  # each column's nodes are followed by their first and second bounds
    found: bool = False  # the header has the cell

    def on(self, size: int) -> "StencilSpec":
        """The same on an axis of `size` nodes, which may be too few for the method."""
        taps = min(self.taps, size)
        method = "linear" if size == 2 and self.taps > 2 else self.method
        return self._replace(
            method="only node" if size == 1 else method,
            taps=taps,
            extrapolates=self.extrapolates and taps > 1,
        )
