"""Looks at a job's positions before any work starts."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import Shape
from gpubatch.backends.contract import CpuDevice
from gpubatch.cf.fields import Field
from gpubatch.cf.times import NOT_A_TIME
from gpubatch.errors import JobRefusedError
from gpubatch.execution.counting import probe_allowed
from gpubatch.execution.plan import Plan
from gpubatch.execution.reading import Reader
from gpubatch.operators import missing as survey
from gpubatch.planning.blocks import block_region, grid_of

_MOST_SAMPLED = 16  # slabs


class _Look(NamedTuple):
    positions: list[NDArray[Any]]
    nodes: NDArray[Any] | None
    off_grid: int
    total: int


def share_off_grid(plan: Plan) -> tuple[float, bool]:
    """The share of positions that are off the grid, and whether it comes from only a sample."""
    indices, is_sampled = _sample_of_slabs(plan)
    rules = [math.nan] * len(plan.field.axes)
    counts = [(look.off_grid, look.total) for look in _looks(plan, iter(indices), rules)]
    return sum(x for x, _ in counts) / max(1, sum(x for _, x in counts)), is_sampled


def check_allowed(plan: Plan) -> None:
    """Fails now, before an earlier output is replaced, where some sampled slab would fail."""
    field, reader = plan.field, Reader(CpuDevice().new_lane())
    if field.interpolation.forbids or not field.interpolation.can_mark_missing:
        for index in _sample_of_slabs(plan)[0]:
            region = block_region(field.shape, plan.slab, index)
            positions = [reader.positions(field, axis, region) for axis in range(len(field.axes))]
            probe_allowed(field, positions, reader.nodes(field, region))


def _sample_of_slabs(plan: Plan) -> tuple[list[Shape], bool]:
    """Some with distinct positions, from the first to the last; and whether there are more."""
    count = math.prod(grid := _distinct_slabs(plan))
    numbers = np.unique(np.linspace(0, count - 1, min(count, _MOST_SAMPLED)).astype(int))
    return [tuple(map(int, np.unravel_index(x, grid))) for x in numbers], count > _MOST_SAMPLED


def starts_on_grid(field: Field) -> bool:
    """Whether the first position is plainly between nodes, which spares most calls a probe."""
    for axis, positions in zip(field.axes, field.positions, strict=True):
        if axis.nodes is None or 0 in positions.shape:
            return False
        first = positions.read((slice(0, 1),) * len(positions.dims)).item()
        # With a period, two neighbours may stand on either side of a region's gap.
        ends = axis.nodes[[0, -1] if axis.rules.period is None else [0, 0]]
        if not ends.min() <= first <= ends.max():
            return False
    return True


def check_some_on_grid(plan: Plan) -> None:
    """Every position off the grid is nearly always a mix-up of units or of axes."""
    field = plan.field
    if all(axis.has_own_rule for axis in field.axes):
        return
    rules = ["clamp" if axis.has_own_rule else math.nan for axis in field.axes]
    extremes: list[list[Any]] = [[] for _ in range(len(field.axes) + 1)]
    for look in _looks(plan, itertools.product(*map(range, _distinct_slabs(plan))), rules):
        if look.off_grid < look.total:
            return
        for seen, numbers in zip(extremes, (look.nodes, *look.positions), strict=True):
            valid = (
                () if numbers is None else numbers[(numbers == numbers) & (numbers != NOT_A_TIME)]
            )
            seen += [np.min(valid), np.max(valid)] if len(valid) else []
    if not plan.block_count:
        return
    ranges = []
    for axis, seen in zip(field.axes, extremes[1:], strict=True):
        ends = extremes[0] if axis.columns else [0, field.values.sizes[axis.dim] - 1]
        nodes = axis.describe(np.array(ends) if axis.nodes is None else axis.nodes)
        ranges.append(
            f"'{axis.dim}' has nodes from {nodes} "
            f"and positions from {axis.describe(np.array(seen))}"
        )
    raise JobRefusedError(
        f"every position is off the grid: {'; '.join(ranges)}. "
        "Check their units, or set off_grid if this is meant."
    )


def _distinct_slabs(plan: Plan) -> Shape:
    """The grid of slabs, with just one along dimensions where only values vary."""
    field = plan.field
    varying = {dim for x in field.positions for dim in x.dims}
    varying |= {dim for axis in field.axes for dim in axis.needs if dim in field.batch_dims}
    grid = grid_of(field.shape, plan.slab)
    return tuple(
        size if dim in varying else min(size, 1) for dim, size in zip(field.dims, grid, strict=True)
    )


def _looks(plan: Plan, indices: Iterator[Shape], rules: list[Any]) -> Iterator[_Look]:
    field, reader = plan.field, Reader(CpuDevice().new_lane())
    for index in indices:
        region = block_region(field.shape, plan.slab, index)
        positions = [reader.positions(field, axis, region) for axis in range(len(field.axes))]
        nodes = reader.nodes(field, region)
        probed = survey.probe(field.interpolation, positions, nodes, rules)
        missing = survey.tally(probed)
        off_grid = missing.off_grid
        # Beside positions off the grid, those with no value for another reason prove nothing.
        unproven = missing.missing_input + missing.bad_column if off_grid else 0
        yield _Look(
            field.interpolation.as_given(positions), nodes, off_grid, probed.size - unproven
        )
