"""Means between cells on per-column nodes, whose overlaps are found as each column is walked.

A `column` is a tuple: its `axis`, as `locate.py` has it, and how many levels are stored.
"""

import numpy as np

from gpubatch.formulas import slots
from gpubatch.formulas.averages import NOTHING, Sum, add_weighted, build_read
from gpubatch.formulas.blend import build_store
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.intervals import build_midpoints, build_overlap, is_nearer_behind
from gpubatch.formulas.locate import build_node
from gpubatch.formulas.spec import Blend, StencilSpec


def build_layer_targets(jit: Compiler, blend: Blend, spec: StencilSpec, Index: Cast) -> Formula:
    """Averages a column's layers over each target cell, whose bounds follow the header."""
    layer, overlap = _build_layer(jit, spec, Index), build_overlap(jit)
    goes_back = jit(is_nearer_behind)
    store = build_store(jit, blend, Index, _build_average(jit, blend, layer, overlap))
    bounded, zero, one, largest = spec.bounded, Index(0), Index(1), np.finfo(Sum).max

    def in_order(column: Numbers, count: Number) -> Number:
        low, high = layer(column, zero)
        sound = high - low <= largest
        for level in range(one, count):
            next_low, next_high = layer(column, level)
            sound = sound & (next_low >= low) & (next_high >= high)
            low = next_low
            high = next_high
        return sound & (high <= largest)

    is_in_order = jit(in_order)

    def targets(
        axis: Numbers, state: Number, starts: Numbers, steps: Pointer, arrays: Numbers
    ) -> None:
        out, values, positions, _nodes, parameters = arrays
        out_at, value_at, position_at = starts
        header, _columns, count = axis
        members = (steps[slots.MEMBERS], steps[slots.MEMBER_OUT], steps[slots.MEMBER_VALUE])
        along = (steps[slots.LEVEL_VALUE], zero, zero)
        column = (axis, Index(steps[slots.LEVELS]))
        sign = header[slots.SIGN]
        rounding = header[slots.ROUNDING]
        if bounded:
            is_sound = (state < 0) | is_in_order(column, count)
            state = Index(state) if is_sound else Index(slots.BAD_COLUMN)
        uncovered = zero if parameters[slots.HIGHEST] > Sum(0) else Index(header[slots.OFF_STATE])
        level = Index(0)
        for target in range(steps[slots.TARGETS]):
            number = Index(positions[position_at + target * steps[slots.TARGET_POSITION]])
            a = parameters[slots.NODES + 2 * number] * sign
            b = parameters[slots.NODES + 2 * number + 1] * sign
            low = a if a < b else b
            high = b if a < b else a
            # To the first layer that ends inside the cell or beyond it, or to the last.
            while (level > zero) & (layer(column, level)[1] > low):
                level = level - one
            while (level + one < count) & (layer(column, level)[1] <= low):
                level = level + one
            stop = level
            covered = Sum(0)
            while (stop < count) & (layer(column, stop if stop < count else level)[0] < high):
                _from, _to, length = overlap(layer(column, stop), (low, high), rounding)
                covered = covered + length
                stop = stop + one
            first = level
            worst = Index(state)
            if covered == Sum(0):
                # For `clamp`: all of the nearest layer.
                middle = (a + b) / Sum(2)
                before = level - one if level > zero else level
                behind = middle - layer(column, before)[1]
                first = (
                    before if goes_back(behind, layer(column, level)[0] - middle, sign) else level
                )
                stop = first + one
                worst = worst if worst < uncovered else uncovered
            band = (column, first, stop, (low, high), rounding, covered)
            to = out_at + target * steps[slots.TARGET_OUT]
            store(out, to, values, members, (worst, value_at, along, band))

    return jit(targets)


def _build_layer(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """`layer(column, level)`: its bounds, rising."""
    node, midpoints = build_node(jit, spec), build_midpoints(jit)

    def stated(column: Numbers, level: Number) -> Numbers:
        axis, levels = column
        a = node(axis, level + levels)
        b = node(axis, level + levels + levels)
        return (a if a < b else b), (b if a < b else a)

    def derived(column: Numbers, level: Number) -> Number:
        axis, _levels = column
        _header, _nodes, count = axis
        is_first = level == Index(0)
        is_last = level + Index(1) == count
        before = node(axis, level - Index(not is_first))
        after = node(axis, level + Index(not is_last))
        return midpoints(before, node(axis, level), after, (is_first, is_last))

    return jit(stated if spec.bounded else derived)


def _build_average(jit: Compiler, blend: Blend, layer: Formula, overlap: Formula) -> Formula:
    """A `sample` over the layers of a band. Where they cover nothing, there is just one."""
    Word, read, add = blend.word, build_read(jit, blend), jit(add_weighted)

    def average(values: Numbers, at: Number, steps: Numbers, band: Numbers) -> Number:
        column, first, stop, cell, rounding, covered = band
        is_whole = (stop - first == 1) | (covered == Sum(0))
        total = Sum(NOTHING)
        share = Sum(NOTHING)
        for level in range(first, stop):
            _from, _to, length = overlap(layer(column, level), cell, rounding)
            weight = Sum(1) if is_whole else length
            value, valid = read(values, at + level * steps[0], steps, band)
            total = add(total, weight, value)
            share = add(share, weight, valid)
        return Word(total / share)

    return jit(average)
