"""Looks at a field's positions before any work starts, one step at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.backends.registry import open_backend
from gpubatch.cf.contents import Contents
from gpubatch.cf.fields import Field, Step
from gpubatch.cf.times import NOT_A_TIME
from gpubatch.errors import JobRefusedError, OffGridError
from gpubatch.execution.plan import Plan, plan_in_chunks
from gpubatch.execution.reading import Reader
from gpubatch.operators.fills import count_causes, is_numeric
from gpubatch.planning.blocks import block_region, grid_of

_MOST_SAMPLED = 16  # slabs
_CORNER_SIDE = 16  # of what is looked at before any whole slab
_MOST_SCANNED_BYTES = 2**30


class _PositionSlabs:
    """Those of a step that differ in their positions or nodes."""

    def __init__(self, step: Step, plan: Plan | None) -> None:
        is_planned = plan is not None and step.operator is plan.field.operator
        self.step, self._slab = step, (plan if plan and is_planned else plan_in_chunks(step)).slab
        varying = {dim for x in (*step.variables[1:], *step.targets) for dim in x.dims}
        grid = zip(step.dims, grid_of(step.shape, self._slab), strict=True)
        self._grid = tuple(size if dim in varying else min(size, 1) for dim, size in grid)
        self.count = math.prod(self._grid)

    def read(self, *, sampled: bool) -> Iterator[tuple[list[Array], Array | None]]:
        """The positions and the nodes of each, or of some from the first to the last."""
        reader = _reader_of(self.step)
        sample = np.unique(
            np.linspace(0, self.count - 1, min(self.count, _MOST_SAMPLED)).astype(int)
        )
        for number in sample if sampled else range(self.count):
            index = tuple(map(int, np.unravel_index(number, self._grid)))
            region = block_region(self.step.shape, self._slab, index)
            yield _read(self.step, region, reader)


def _reader_of(step: Step) -> Reader:
    return Reader([step], open_backend("cpu").new_context(), {})


def _read(step: Step, region: Region, reader: Reader) -> tuple[list[Array], Array | None]:
    return step.operator.read_positions(region, reader), step.operator.read_nodes(region, reader)


def share_off_grid(plan: Plan) -> tuple[float, bool]:
    """The share of positions that are off the grid, and whether it comes from only a sample."""
    on_grid, is_sampled = 1.0, False
    for step in plan.field.steps:
        slabs, rules = _PositionSlabs(step, plan), [math.nan] * len(step.axes)
        counts = [_count_off_grid(step, *x, rules) for x in slabs.read(sampled=True)]
        on_grid *= 1 - sum(x for x, _ in counts) / max(1, sum(x for _, x in counts))
        is_sampled |= slabs.count > _MOST_SAMPLED
    if last := plan.field.regrid:
        from gpubatch.grids import coverage

        on_grid *= 1 - coverage.share_outside(last.located.grid, last.target)
        is_sampled |= last.target.size > coverage.MOST_SAMPLED
    return 1 - on_grid, is_sampled


def check_grids_meet(contents: Contents) -> None:
    """A target that misses its source is nearly always a mix-up of bounds, or of columns."""
    if not (horizontal := contents.horizontal) or horizontal.has_own_rule or horizontal.is_fitted:
        return
    from gpubatch.grids import coverage, extent

    grids = [x for located in horizontal.sources for x in located.grids]
    target = horizontal.regridding.target
    if not any(coverage.may_meet(x, target.grid, has_cells=target.has_cells) for x in grids):
        west, south, east, north = extent.extent_of(grids, horizontal.sources[0].lowest)
        raise JobRefusedError(
            f"grid.to lies wholly off the source, which has longitudes from {west:.4g} to "
            f"{east:.4g} and latitudes from {south:.4g} to {north:.4g}. "
            "Check the target, or set off_grid if this is meant."
        )


def leaves_gaps(field: Field) -> bool:
    """Whether positions or nodes leave some output missing. Of vast ones, only the rules tell."""
    if last := field.regrid:
        is_open = last.off_grid != last.off_grid and not last.located.grid.covers_globe
        if is_open or last.weights or (last.treatment.turn and last.method.takes_cells):
            return True
    for step in field.steps:
        rules = [x.rules.off_grid for x in step.axes]
        given = [*step.variables[1:], *step.targets]
        if step.operator.spec.blend.turn and step.operator.method.takes_cells:
            return True  # directions may cancel
        few = step.operator.outermost_positions()
        if not few and any(x.is_lazy or x.nbytes > _MOST_SCANNED_BYTES for x in given):
            if step.columns or any(x != x for x in rules):
                return True
            continue
        rules = [0 if is_numeric(x) or x == "error" else x for x in rules]
        slabs = [(few, None)] if few else _PositionSlabs(step, None).read(sampled=False)
        if any(np.isnan(step.operator.probe(*x, rules)).any() for x in slabs):
            return True
    return False


def check_fills(field: Field) -> None:
    """Refuses a number for `off_grid` that the output's type cannot store."""
    stored, fills = field.encoding, field.off_grids
    if stored == field.operator.encoding:
        return  # the operator has checked
    for fill in (x.real for x in fills if not isinstance(x, str) and is_numeric(x)):
        if stored.stored.kind in "iu":
            ends, packed = np.iinfo(stored.stored), np.rint((fill - stored.offset) / stored.scale)
            fits = ends.min <= packed <= ends.max
        else:
            fits = not float(np.finfo(stored.stored).max) < abs(fill) < math.inf
        if not fits:
            raise JobRefusedError(
                f"off_grid is {fill:g}, which '{field.name}' cannot hold as {stored.stored}. "
                "Choose another number, or a wider output.dtype."
            )


def check_allowed(plan: Plan) -> None:
    """Fails now, before an earlier output is replaced, where some sampled slab would fail."""
    for step in (x for x in plan.field.steps if x.operator.may_refuse):
        try:
            for positions, nodes in _PositionSlabs(step, plan).read(sampled=True):
                step.operator.check(positions, nodes)
        except OffGridError as error:
            raise OffGridError(f"'{step.name}': {error}") from None


def check_some_on_grid(field: Field, plan: Plan | None = None) -> None:
    """Every position off the grid is nearly always a mix-up of units or of axes.

    Lazy positions and nodes are not looked at.
    """
    for step in field.steps:
        is_lazy = any(x.is_lazy for x in step.variables[1:])
        if not (is_lazy or all(x.has_own_rule for x in step.axes) or _starts_on_grid(step)):
            _check_step(step, plan)


def _starts_on_grid(step: Step) -> bool:
    """Whether the first position is plainly between nodes, which spares most calls a probe."""
    for axis, positions in zip(step.axes, step.targets, strict=True):
        if axis.nodes is None or 0 in positions.shape:
            return False
        first = positions.read((slice(0, 1),) * len(positions.dims)).item()
        # With a period, two neighbours may stand on either side of a region's gap.
        ends = axis.nodes[[0, -1] if axis.rules.period is None else [0, 0]]
        if not ends.min() <= first <= ends.max():
            return False
    return True


def _check_step(step: Step, plan: Plan | None) -> None:
    rules = ["clamp" if axis.has_own_rule else math.nan for axis in step.axes]
    corner = tuple(slice(0, min(size, _CORNER_SIDE)) for size in step.shape)
    if all(step.shape):
        probed = step.operator.probe(*_read(step, corner, _reader_of(step)), rules)
        if not np.isnan(probed).all():
            return
    slabs = _PositionSlabs(step, plan)
    extremes: list[list[Any]] = [[] for _ in range(len(step.axes) + 1)]
    for positions, nodes in slabs.read(sampled=False):
        off_grid, total = _count_off_grid(step, positions, nodes, rules)
        if off_grid < total:
            return
        for seen, x in zip(extremes, (nodes, *step.operator.as_given(positions)), strict=True):
            valid = () if x is None else x[(x == x) & (x != NOT_A_TIME)]
            seen += [np.min(valid), np.max(valid)] if len(valid) else []
    if not slabs.count:
        return
    ranges = []
    for axis, seen in zip(step.axes, extremes[1:], strict=True):
        ends = extremes[0] if axis.columns else [0, step.values.sizes[axis.dim] - 1]
        known = axis.describe(np.array(ends) if axis.nodes is None else axis.nodes)
        given = axis.describe(np.array(seen))
        ranges.append(f"'{axis.dim}' has nodes from {known} and positions from {given}")
    raise JobRefusedError(
        f"every position is off the grid: {'; '.join(ranges)}. "
        "Check their units, or set off_grid if this is meant."
    )


def _count_off_grid(
    step: Step, positions: list[Array], nodes: Array | None, rules: list[Any]
) -> tuple[int, int]:
    """How many positions are off the grid, and of how many."""
    missing, _ = count_causes(probed := step.operator.probe(positions, nodes, rules))
    # Beside positions off the grid, those with no value for another reason prove nothing.
    unproven = missing.missing_input + missing.bad_column if missing.off_grid else 0
    return missing.off_grid, probed.size - unproven
