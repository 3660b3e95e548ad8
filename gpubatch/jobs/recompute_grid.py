"""Compares cells of a regridded output with what the reference allows."""

from functools import partial
from typing import Any

import numpy as np

from gpubatch import reference
from gpubatch.arrays import Array
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.grids.geometry.vectors import east_and_north
from gpubatch.grids.grid import Grid
from gpubatch.jobs.grid_reference import allowed_at
from gpubatch.jobs.recompute import NO_DIRECTION, Chunks, Member, chunks_after, tolerance_of

_CELLS_FOR_A_PATCH = 2


def recompute_cells(
    field: Field, output: Variable, samples: int, rng: np.random.Generator
) -> tuple[int, list[str]]:
    """How many values were compared, and a line for each that differs."""
    parts = {x: chunks_after(x, len(x.steps)) for x in field.components or (field,)}
    count, rank = samples * _CELLS_FOR_A_PATCH * all(field.shape), len(field.shape)
    drawn = rng.integers(np.maximum(field.shape, 1), size=(count, rank))
    differences = []
    for index in (indices := sorted({tuple(map(int, x)) for x in drawn})):
        actual = output.read(tuple(slice(k, k + 1) for k in index)).item()
        with np.errstate(all="ignore"):
            ranges = [_range_of(field, x, chunks, index, actual) for x, chunks in parts.items()]
        low, high, size = (sum(x[k] for x in ranges) for k in range(3))
        if clip := field.encoding.clip:
            low, high = np.clip(low, *clip), np.clip(high, *clip)
        room = tolerance_of(field, output, np.array(size))
        fills = [x[4] for x in ranges if x[4] is not None]
        if any(abs(actual - x) <= tolerance_of(field, output, np.array(abs(x))) for x in fills):
            continue
        is_within = all(x(low) - room <= x(actual) <= x(high) + room for x in (np.real, np.imag))
        if not (any(x[3] for x in ranges) if np.isnan(actual) else is_within):
            wanted = low if np.isnan(low) else low + (high - low) / 2
            differences.append(f"{field.name}{list(index)} is {actual}, not {wanted}")
    return len(indices), differences


def _range_of(
    field: Field, part: Field, chunks: Chunks, index: tuple[int, ...], actual: Any
) -> tuple[Any, Any, float, bool, Any]:
    """The least and the most, the size of the terms, whether it may be missing, and any fill."""
    step = part.regrid
    assert step
    at, located = dict(zip(field.dims, index, strict=True)), step.located
    new = [k for k, kept in zip(index, step.operator.sources, strict=True) if kept is None]
    cell = int(np.ravel_multi_index(new, step.target.shape))
    source = located.grids[at[located.moves_along] if located.moves_along else 0]
    member = {
        dim: slice(at[dim], at[dim] + 1) for dim in step.values.dims if dim not in located.dims
    }
    stored = Member(chunks, member)
    values = _OnGrid(stored, [located.dims.index(x) for x in step.values.dims if x not in member])
    fill = None
    if field.components:
        which = [x.values for x in field.components].index(field.values)
        wanted = east_and_north(step.target.centres(np.array([cell])))[which][0]
        values.factor = partial(_projection, source, field.components.index(part), wanted)
        fill, step = (
            None if isinstance(step.off_grid, str) else step.off_grid,
            step._replace(off_grid=step.off_grid if isinstance(step.off_grid, str) else np.nan),
        )
    results, slack = allowed_at(step, source, cell)
    if turn := step.treatment.turn:
        found, spread = reference.angles(results, values, turn, step.method.takes_cells)
        found = np.where(
            np.isnan(actual), found, actual + (found - actual + turn / 2) % turn - turn / 2
        )
        if np.nanmax(spread, initial=0) > turn * NO_DIRECTION:
            return -np.inf, np.inf, 0, True, None
        room, size = slack * np.nanmax(spread, initial=0) / 10, turn
    else:
        found = results(values)
        size = stored.largest * (values.count if step.method.adds else 1)
        size = max(size, abs(step.off_grid)) if step.off_grid in found.tolist() else size
        room = (
            0
            if step.method.copies_bits
            else slack * (size if step.method.adds or step.weights else values.spread)
        )
    if stored.has_infinity:
        return -np.inf, np.inf, 0, True, None
    is_missing = np.isnan(found)
    if is_missing.all():
        return np.nan, np.nan, size, True, fill
    low, high = (
        complex(pick(found[~is_missing].real) + x * room, pick(found[~is_missing].imag) + x * room)
        for pick, x in ((np.min, -1), (np.max, 1))
    )
    ends = (low, high) if found.dtype.kind == "c" else (low.real, high.real)
    return ends[0], ends[1], size, bool(is_missing.any()), fill if is_missing.any() else None


class _OnGrid:
    """A member, indexed in the order of its grid's dimensions. It notes what it has given."""

    def __init__(self, values: Member, order: list[int]) -> None:
        self._values, self._order, self.dtype = values, order, values.dtype
        self.shape, self.ndim = (
            tuple(values.shape[order.index(k)] for k in range(len(order))),
            len(order),
        )
        self.factor: Any = None
        self.count, self._seen = 1, [np.zeros(0)]

    @property
    def spread(self) -> float:
        seen = np.concatenate(self._seen)
        seen = seen[np.isfinite(seen)]
        return float(2 * abs(seen - seen.mean()).max()) if len(seen) else 0

    def __getitem__(self, index: tuple[Array, ...]) -> Array:
        found = self._values[tuple(index[k] for k in self._order)]
        found = found * self.factor(index) if self.factor else found
        self.count = max(self.count, found.size)
        self._seen.append(found.ravel())
        return found


def _projection(grid: Grid, which: int, wanted: Array, index: tuple[Array, ...]) -> Array:
    """How much of a unit along an axis of the grid, at each of some cells, is in a direction."""
    j, i = np.broadcast_arrays(*index)
    along = np.array(
        [
            grid.x_directions((slice(a, a + 1), slice(b, b + 1)))[0, 0]
            for a, b in zip(j.flat, i.flat, strict=True)
        ]
    )
    along = np.cross(grid.centres((j * grid.shape[1] + i).ravel()), along) if which else along
    return np.asarray(along @ wanted).reshape(j.shape)
