"""`conservative` on per-column nodes, whose overlaps are found as each column is walked."""

import numpy as np

from gpubatch.formulas.averages import NOTHING, Sum, add_weighted, build_read
from gpubatch.formulas.blend import Blend, build_store
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.locate import build_node
from gpubatch.formulas.parameters import (
    BAD_COLUMN,
    HIGHEST,
    LEVEL_VALUE,
    LEVELS,
    MEMBER_OUT,
    MEMBER_VALUE,
    MEMBERS,
    NODES,
    OFF_STATE,
    ROUNDING,
    ROUNDING_SHARE_OF_CELL,
    SIGN,
    TARGET_OUT,
    TARGET_POSITION,
    TARGETS,
    StencilSpec,
)


def build_layer_sweep(jit: Compiler, blend: Blend, locator: StencilSpec, Index: Cast) -> Formula:
    """Averages a column's layers over each target cell, whose bounds follow the marks' header."""
    layer = _build_layer(jit, locator, Index)
    seek, overlap = _build_seek(jit, layer, Index), _build_overlap(jit, layer)
    store = build_store(jit, blend, Index, _build_average(jit, blend, overlap))
    bounded, one, largest = locator.bounded, Index(1), np.finfo(Sum).max

    def in_order(column: Numbers) -> Number:
        low, high = layer(column, Index(0))
        sound = high - low <= largest
        for level in range(one, column[2]):
            next_low, next_high = layer(column, level)
            sound = sound & (next_low >= low) & (next_high >= high)
            low = next_low
            high = next_high
        return sound & (high <= largest)

    is_in_order = jit(in_order)

    def sweep(
        count: Number,
        state: Number,
        header: Numbers,
        starts: Numbers,
        steps: Pointer,
        fills: Pointer,
        parameters: Pointer,
        out: Pointer,
        values: Pointer,
        positions: Pointer,
        nodes: Pointer,
    ) -> None:
        members = (steps[MEMBERS], steps[MEMBER_OUT], steps[MEMBER_VALUE])
        along = (steps[LEVEL_VALUE], Index(0), Index(0))
        column = (header, nodes, Index(count), Index(steps[LEVELS]))
        if bounded:
            state = Index(state) if (state < 0) | is_in_order(column) else Index(BAD_COLUMN)
        uncovered = Index(0) if parameters[HIGHEST] > Sum(0) else Index(header[OFF_STATE])
        level = Index(0)
        for target in range(steps[TARGETS]):
            at = NODES + 2 * Index(positions[starts[2] + target * steps[TARGET_POSITION]])
            a = parameters[at] * header[SIGN]
            b = parameters[at + 1] * header[SIGN]
            cell = (a if a < b else b, b if a < b else a)
            level = seek(column, level, cell[0])
            stop = level
            covered = Sum(0)
            while (stop < count) & (layer(column, stop if stop < count else level)[0] < cell[1]):
                covered = covered + overlap(column, stop, cell)
                stop = stop + one
            first = level
            worst = Index(state)
            if covered == Sum(0):
                # For `clamp`: all of the nearest layer.
                middle = (a + b) / Sum(2)
                before = level - one if level > Index(0) else level
                back = middle - layer(column, before)[1]
                onward = layer(column, level)[0] - middle
                goes_back = (back < onward) | ((back == onward) & (header[SIGN] < Sum(0)))
                first = before if goes_back else level
                stop = first + one
                worst = worst if worst < uncovered else uncovered
            to = starts[0] + target * steps[TARGET_OUT]
            band = (column, first, stop, cell, covered)
            store(out, to, values, starts[1], members, along, band, fills, worst)

    return jit(sweep)


def _build_layer(jit: Compiler, locator: StencilSpec, Index: Cast) -> Formula:
    """`layer(column, level)`: its bounds, rising.

    A column is its header, the array of nodes, and how many levels are valid and are stored.
    """
    node, one, two = build_node(jit, locator), Index(1), Sum(2)

    def stated(column: Numbers, level: Number) -> Numbers:
        a = node(column[0], column[1], level + column[3])
        b = node(column[0], column[1], level + column[3] + column[3])
        return (a if a < b else b), (b if a < b else a)

    def midpoints(column: Numbers, level: Number) -> Numbers:
        is_first = level == Index(0)
        is_last = level + one == column[2]
        own = node(column[0], column[1], level)
        before = node(column[0], column[1], level - Index(not is_first))
        after = node(column[0], column[1], level + Index(not is_last))
        low = own - (after - own) / two if is_first else (before + own) / two
        return low, (own - (before - own) / two if is_last else (own + after) / two)

    return jit(stated if locator.bounded else midpoints)


def _build_seek(jit: Compiler, layer: Formula, Index: Cast) -> Formula:
    """`seek(column, level, x)` walks to the first layer that ends above `x`, or to the last."""
    zero, one = Index(0), Index(1)

    def seek(column: Numbers, level: Number, x: Number) -> Number:
        while (level > zero) & (layer(column, level)[1] > x):
            level = level - one
        while (level + one < column[2]) & (layer(column, level)[1] <= x):
            level = level + one
        return level

    return jit(seek)


def _build_overlap(jit: Compiler, layer: Formula) -> Formula:
    """What `overlaps.py` works out on the host for shared nodes, for one layer and one cell."""
    share = Sum(ROUNDING_SHARE_OF_CELL)

    def overlap(column: Numbers, level: Number, cell: Numbers) -> Number:
        low, high = layer(column, level)
        length = (high if high < cell[1] else cell[1]) - (low if low > cell[0] else cell[0])
        narrower = high - low if high - low < cell[1] - cell[0] else cell[1] - cell[0]
        counts = (length > column[0][ROUNDING]) | (length > share * narrower)
        return length if counts else Sum(0)

    return jit(overlap)


def _build_average(jit: Compiler, blend: Blend, overlap: Formula) -> Formula:
    """A `sample` over the layers of a band. Where they cover nothing, there is just one."""
    Word, read, add = blend.element.word, build_read(jit, blend), jit(add_weighted)

    def average(words: Pointer, at: Number, steps: Numbers, band: Numbers) -> Number:
        is_whole = (band[2] - band[1] == 1) | (band[4] == Sum(0))
        total = Sum(NOTHING)
        share = Sum(NOTHING)
        for level in range(band[1], band[2]):
            weight = Sum(1) if is_whole else overlap(band[0], level, band[3])
            value, valid = read(words, at + level * steps[0], steps, band)
            total = add(total, weight, value)
            share = add(share, weight, valid)
        return Word(total / share)

    return jit(average)
