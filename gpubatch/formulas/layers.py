"""Methods between cells on per-column nodes, whose overlaps are found as each column is walked.

A `column` is a tuple: its `axis`, as `locate.py` has it, and how many levels are stored.
"""

from functools import partial

import numpy as np

from gpubatch.formulas import slots
from gpubatch.formulas.averages import (
    NOTHING,
    Sum,
    add_weighted,
    build_cell_sample,
    build_read,
    build_result,
)
from gpubatch.formulas.blend import build_store
from gpubatch.formulas.dialect import Cast, Compiler, Formula, Number, Numbers, Pointer
from gpubatch.formulas.intervals import build_midpoints, build_overlap, is_nearer_behind
from gpubatch.formulas.locate import build_node
from gpubatch.formulas.spec import Blend, StencilSpec


def build_layer_order(jit: Compiler, spec: StencilSpec, Index: Cast) -> Formula:
    """`in_order(column, start, stop)`: whether those layers' bounds are finite and never fall."""
    layer, largest = _build_layer(jit, spec, Index), np.finfo(Sum).max

    def in_order(column: Numbers, start: Number, stop: Number) -> Number:
        low, high = layer(column, start)
        sound = high - low <= largest
        for level in range(start + Index(1), stop):
            next_low, next_high = layer(column, level)
            sound = sound & (next_low >= low) & (next_high >= high)
            low = next_low
            high = next_high
        return sound & (high <= largest)

    return jit(in_order)


def build_layer_targets(
    jit: Compiler, blend: Blend, spec: StencilSpec, Index: Cast, *, in_full: bool
) -> Formula:
    """Takes a column's layers to each target cell, whose bounds follow the header."""
    layer, overlap = _build_layer(jit, spec, Index), build_overlap(jit)
    goes_back = jit(is_nearer_behind)
    weight_of = _build_weight(jit, blend, layer, overlap)
    sampler, folder = partial(_build_weighted, weight_of), partial(_build_fold, jit, weight_of)
    store = build_store(jit, blend, Index, build_cell_sample(jit, blend, sampler, folder))
    checks_order, zero, one = spec.bounded and in_full, Index(0), Index(1)
    is_in_order = build_layer_order(jit, spec, Index)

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
        if checks_order:
            is_sound = (state < 0) | is_in_order(column, zero, count)
            state = Index(state) if is_sound else Index(slots.BAD_COLUMN)
        uncovered = zero if parameters[slots.HIGHEST] > Sum(0) else Index(header[slots.OFF_STATE])
        level = Index(0)
        for target in range(steps[slots.TARGETS]):
            number = Index(positions[position_at + target * steps[slots.TARGET_POSITION]])
            a = parameters[slots.NODES + 2 * number] * sign
            b = parameters[slots.NODES + 2 * number + 1] * sign
            low = a if a < b else b
            high = b if a < b else a
            if not in_full:
                level = zero
                candidates = count
                while candidates > one:
                    half = candidates >> one
                    level = level + half if layer(column, level + half)[1] <= low else level
                    candidates = candidates - half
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


def _build_weight(jit: Compiler, blend: Blend, layer: Formula, overlap: Formula) -> Formula:
    """`weight_of(band, level)`. Where a band's layers cover nothing, there is just one."""
    adds = blend.adds

    def weight_of(band: Numbers, level: Number) -> Number:
        column, first, stop, cell, rounding, covered = band
        low, high = layer(column, level)
        _from, _to, length = overlap((low, high), cell, rounding)
        weight = Sum(1) if (stop - first == 1) | (covered == Sum(0)) else length
        if adds:
            weight = length / (high - low) if length > Sum(0) else Sum(0)
        return weight

    return jit(weight_of)


def _build_weighted(weight_of: Formula, jit: Compiler, blend: Blend, load: Formula) -> Formula:
    read, add = build_read(jit, blend, load), jit(add_weighted)
    result = build_result(jit, blend._replace(skips=True))  # these weights do not add up to 1

    def weighted(values: Numbers, at: Number, steps: Numbers, band: Numbers) -> Number:
        total = Sum(NOTHING)
        share = Sum(NOTHING)
        whole = Sum(0)
        for level in range(band[1], band[2]):
            weight = weight_of(band, level)
            value, valid = read(values, at + level * steps[0], steps, band)
            total = add(total, weight, value)
            share = add(share, weight, valid)
            whole = whole + weight
        return result((total, share), whole)

    return jit(weighted)


def _build_fold(jit: Compiler, weight_of: Formula, visit: Formula) -> Formula:
    def fold(values: Numbers, at: Number, steps: Numbers, band: Numbers, state: Numbers) -> Number:
        for level in range(band[1], band[2]):
            weight = weight_of(band, level)
            if weight > Sum(0):
                state = visit(values, at + level * steps[0], weight, state)
        return state

    return jit(fold)
