"""Refuses, before any work starts, jobs whose positions cannot be what was meant."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.errors import JobRefusedError
from gpubatch.execution.plan import FieldPlan, read_positions
from gpubatch.kernels.coverage import on_grid
from gpubatch.labels.axes import ResolvedAxis, describe_range

_FULL_CIRCLE = 360
_REGIONAL_GAP = 1.5


def check_some_on_grid(plan: FieldPlan, axes: list[ResolvedAxis]) -> None:
    """Every position off the grid is nearly always a mix-up of units or of axes."""
    if plan.block_count == 0:
        return
    rulers = plan.field.interpolation.rulers
    extremes: list[list[Any]] = [[] for _ in rulers]
    for positions in _positions_by_block(plan):
        if on_grid(rulers, positions).any():
            return
        for seen, block in zip(extremes, positions, strict=True):
            seen += [np.fmin.reduce(block, axis=None), np.fmax.reduce(block, axis=None)]
    ranges = [
        f"'{axis.dim}' has nodes from {describe_range(axis.nodes, ruler.size)} "
        f"and positions from {describe_range(np.array(seen), 0)}"
        for axis, ruler, seen in zip(_in_order(axes, plan), rulers, extremes, strict=True)
    ]
    raise JobRefusedError(
        f"every position is off the grid: {'; '.join(ranges)}. "
        "Check their units, or set off_grid if this is meant."
    )


def check_no_wrapping(plan: FieldPlan, axes: list[ResolvedAxis]) -> None:
    """A longitude that going round the circle would put on the grid must not come out missing."""
    for number, axis in enumerate(_in_order(axes, plan)):
        if not axis.is_circular or axis.nodes is None or len(axis.nodes) < 2:
            continue
        west, span = float(axis.nodes.min()), float(np.ptp(axis.nodes))
        is_global = _FULL_CIRCLE - span <= _REGIONAL_GAP * np.abs(np.diff(axis.nodes)).max()
        ruler = plan.field.interpolation.rulers[number]
        for positions in _positions_by_block(plan):
            own = positions[number]
            outside = own[~on_grid([ruler], [own]) & np.isfinite(own)]
            wrapping = outside[(outside - west) % _FULL_CIRCLE <= (math.inf if is_global else span)]
            if wrapping.size:
                raise JobRefusedError(
                    f"axes.{axis.dim}: the longitude {wrapping[0]:g} is on the grid "
                    f"({describe_range(axis.nodes, 0)}) only by going round the circle, which is "
                    "not supported yet. Keep positions within the nodes' range, or set "
                    "`period: none` to leave them off the grid."
                )


def _in_order(axes: list[ResolvedAxis], plan: FieldPlan) -> list[ResolvedAxis]:
    return sorted(axes, key=lambda axis: plan.field.values.dims.index(axis.dim))


def _positions_by_block(plan: FieldPlan) -> Iterator[list[NDArray[Any]]]:
    field = plan.field
    for index in plan.indices():
        region = plan.region(index)
        yield [read_positions(field, axis, region) for axis in range(len(field.positions))]
        if all(map(field.is_shared, field.positions)):
            return
