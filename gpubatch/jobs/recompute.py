"""Recomputes patches of an output with the reference. It uses no plan, window or kernel."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from gpubatch import reference
from gpubatch.arrays import Array, Shape
from gpubatch.arrays.regions import regular_edges
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.fields import Field, Step, outline_of
from gpubatch.cf.times import NOT_A_TIME
from gpubatch.cf.variable import Variable
from gpubatch.execution.reading import region_of
from gpubatch.operators.antialias import gives_cells

Patch = dict[str, slice]  # by the output's dimension; one member of the batch

_PATCH_POINTS = 256
_VALUES_AT_ONCE = 2**20
_RECOMPUTED_AT_ONCE = (
    64  # values of an earlier step, each of which may take a call of the reference
)
_CACHED_BYTES = 256 * 2**20
NO_DIRECTION = 1e5  # turns; see `reference.angles`
_ULPS = 256  # at the size of the values that an output is made of


def recompute_sample(
    field: Field, output: Variable, samples: int, rng: np.random.Generator
) -> tuple[int, list[str]]:
    """How many values were compared, and a line for each that differs."""
    compared, differences, chunks = 0, [], chunks_after(field, len(field.steps) - 1)
    # Beside an infinity, a method that is not a weighted sum has no definition.
    is_linear = not any(step.operator.method.blend for step in field.steps)
    for patch in _patches(field, samples, rng):
        actual = output.read(tuple(patch.values()))
        expected, size = _expected(field.steps[-1], patch, chunks)
        with np.errstate(invalid="ignore"):
            expected = expected.clip(*clip) if (clip := field.encoding.clip) else expected
            error = actual - expected
            if turn := max(step.operator.spec.blend.turn for step in field.steps):
                error = (error + turn / 2) % turn - turn / 2
                expected = np.where(error == error, actual - error, expected)
            is_close = abs(error) <= tolerance_of(field, output, size)
        is_close |= bool(turn) & (size > turn * NO_DIRECTION)
        is_same = is_close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        # There the order of the sums decides between an infinity and NaN.
        is_same |= np.isinf(size) & (~np.isfinite(actual) | (not is_linear))
        compared += actual.size
        for at in map(tuple, np.argwhere(~is_same)):
            where = [x.start + int(k) for x, k in zip(patch.values(), at, strict=True)]
            differences.append(f"{field.name}{where} is {actual[at]}, not {expected[at]}")
    return compared, differences


def chunks_after(field: Field, steps: int) -> "Chunks":
    """Its values as the first of its steps leave them."""
    chunks = Chunks(field.values)
    for step in field.steps[:steps]:
        chunks = Chunks(outline_of(step), step, chunks)
    return chunks


def _patch_shape(step: Step, most_read: int) -> Shape:
    """Each mean may be of a great many values, which the reference holds at once."""
    new_dims = max(1, len(step.dims) - len(step.batch_dims))
    reach = math.prod(max(1, table.reach) for table in step.operator.tables)
    side = max(
        1, min(round(_PATCH_POINTS ** (1 / new_dims)), int((most_read / reach) ** (1 / new_dims)))
    )
    return tuple(
        min(n, 1 if x in step.batch_dims else side)
        for x, n in zip(step.dims, step.shape, strict=True)
    )


def _patches(field: Field, count: int, rng: np.random.Generator) -> Iterator[Patch]:
    """The first and the last corner, and then anywhere."""
    sizes = _patch_shape(
        field.steps[-1], _RECOMPUTED_AT_ONCE if field.steps[1:] else _VALUES_AT_ONCE
    )
    room = (np.array(field.shape) - sizes).astype(int)
    corners = [0 * room, room, *(rng.integers(room + 1) for _ in range(count))][:count]
    for corner in sorted({tuple(x.tolist()) for x in corners}) if all(field.shape) else ():
        yield {dim: slice(at, at + n) for dim, at, n in zip(field.dims, corner, sizes, strict=True)}


def _expected(step: Step, patch: Patch, chunks: "Chunks") -> tuple[Array, Array]:
    """The reference's values, and the size of the terms that each is the sum of."""
    shape, method = tuple(x.stop - x.start for x in patch.values()), step.operator.method
    member = {dim: patch[dim] for dim in step.batch_dims}
    given = [_read_aligned(x, patch, step.dims) for x in step.targets]
    positions = [np.broadcast_to(x, shape).ravel() for x in given]
    nodes, blend = [axis.nodes for axis in step.axes], step.operator.spec.blend
    if not method.takes_cells:
        positions = list(map(_off_the_caps, positions, step.axes))
    rules: dict[str, Any] = {
        "method": method.name,
        "off_grid": [_as_computed(axis.rules.off_grid, step) for axis in step.axes],
        "period": [axis.rules.period for axis in step.axes],
        "scale": ["log" if axis.rules.log else "linear" for axis in step.axes],
        "missing": "skip" if blend.skips else "propagate",
        "min_valid": blend.min_valid,
    }

    bounds, grid = None, positions
    if method.takes_cells:
        given = given if gives_cells(method) else list(map(_off_the_caps, given, step.axes))
        bounds = [_bounds_of(step, axis, patch) for axis in range(len(nodes))]
        grid = list(np.ix_(*(x.ravel() for x in given)))

    def interpolate(values: Any) -> Array:
        if not step.columns:
            return reference.interpolate(
                values, grid, range(len(nodes)), nodes, bounds=bounds, **rules
            )
        levels, sides = _column_of(step, member)
        stated = bounds and [bounds[0]._replace(source=sides)]
        column = values[(np.arange(values.shape[0]),)][None]
        return reference.interpolate(column, [grid[0][None]], [1], [levels], bounds=stated, **rules)

    values = Member(chunks, member)
    with np.errstate(all="ignore"):
        if blend.turn:
            expected, spread = reference.angles(interpolate, values, blend.turn, method.takes_cells)
            return expected.reshape(shape), spread.reshape(shape)
        expected = interpolate(values).reshape(shape)
        # Weights that are large alternate in sign, so this sum does not cancel.
        amplified = abs(interpolate(Member(chunks, member, alternating=True)).reshape(shape))
    for x in positions:
        expected[(x == NOT_A_TIME).reshape(shape) & (x.dtype == np.int64)] = np.nan
    size = np.fmax(amplified, values.largest)
    size = np.fmax(size, abs(expected)) if method.adds else size
    return expected, np.where(values.has_infinity & ~np.isfinite(expected), np.inf, size)


def _off_the_caps(positions: Array, axis: ResolvedAxis) -> Array:
    """A position in a polar cap has the last row's values."""
    if axis.nodes is None or not (extent := axis.rules.extent):
        return positions
    is_within = (positions >= extent[0] - 1e-9) & (positions <= extent[1] + 1e-9)
    return np.where(is_within, positions.clip(axis.nodes.min(), axis.nodes.max()), positions)


def _as_computed(off_grid: Any, field: Field) -> Any:
    dtype = field.operator.dtype
    return (
        off_grid
        if isinstance(off_grid, str) or dtype.kind not in "fc"
        else dtype.type(off_grid).item()
    )


def _bounds_of(field: Step, axis: int, patch: Patch) -> reference.Bounds:
    spec = field.operator.axes[axis]
    assert spec.cells is not None
    centres, source, target, pole, instants = spec.cells
    target = reference.midpoints(centres, spec.rules.period) if target is None else target
    along = [patch[dim] for dim, size in field.targets[axis].sizes.items() if size > 1]
    return reference.Bounds(source, target[along[0]] if along else target, pole, instants)


def _column_of(field: Step, member: Patch) -> tuple[Array, Array | None]:
    """One column's nodes, and their bounds if it has any."""
    columns, dims = field.columns, field.values.dims
    assert columns is not None
    terms, bounds = (
        {name: _read_aligned(x, member, (*dims, *(set(x.dims) - set(dims)))) for name, x in part}
        for part in (columns.terms.items(), columns.bounds.items())
    )
    levels = columns.combine(terms).reshape(1, -1)
    if not bounds:
        return levels, None
    sides = columns.combine({name: x[..., None] for name, x in terms.items()} | bounds)
    return levels, sides.reshape(1, -1, 2)


def tolerance_of(field: Field, output: Variable, size: Array) -> Any:
    computed, stored = field.operator.dtype, output.data.dtype
    size = np.where(np.isfinite(size), size, 0)
    blending = [x.operator.dtype for x in field.steps if not x.operator.method.copies_bits]
    if field.regrid and (field.components or not field.regrid.method.copies_bits):
        blending.append(computed)
    tolerance = size * _ULPS * sum(np.finfo(dtype).eps for dtype in blending)
    if stored == computed:
        return tolerance
    if stored.kind in "fc":
        return tolerance + size * np.finfo(stored).eps + np.finfo(stored).smallest_subnormal
    scale, offset = abs(output.encoding.scale), abs(output.encoding.offset)
    return tolerance + scale / 2 + 4 * np.finfo(np.float32).eps * (size + offset)


def _read_aligned(variable: Variable, patch: Patch, dims: tuple[str, ...]) -> Array:
    """Its part in a patch, with `dims`, of size 1 where it has none."""
    return variable.lined_up(variable.read(region_of(variable, [*patch], (*patch.values(),))), dims)


class Chunks:
    """A variable's decoded chunks, and the sizes of their terms. The latest are kept.

    One that a `step` computes from `earlier` chunks is recomputed, a patch at a time.
    """

    def __init__(
        self, variable: Variable, step: Step | None = None, earlier: "Chunks | None" = None
    ) -> None:
        self.variable, self._step, self._earlier = variable, step, earlier
        patch = _patch_shape(step, _RECOMPUTED_AT_ONCE) if step else None
        self.edges = variable.edges if patch is None else regular_edges(variable.shape, patch)
        nbytes = 16 * _PATCH_POINTS if step else 2 * variable.chunk_bytes
        self.read = lru_cache(max(1, _CACHED_BYTES // nbytes))(self._read)

    def _read(self, index: Shape) -> tuple[Array, Array]:
        region = tuple(
            slice(int(x[k]), int(x[k + 1])) for x, k in zip(self.edges, index, strict=True)
        )
        if self._step and self._earlier:
            return _expected(
                self._step, dict(zip(self._step.dims, region, strict=True)), self._earlier
            )
        return (values := self.variable.read(region)), values


class Member:
    """One member of the batch, as the reference indexes it: by an array for each axis."""

    def __init__(self, chunks: Chunks, member: Patch, *, alternating: bool = False) -> None:
        self._chunks, self._member, self._alternating = chunks, member, alternating
        self.shape = tuple(n for dim, n in chunks.variable.sizes.items() if dim not in member)
        self.ndim, self.dtype = len(self.shape), np.result_type(chunks.variable.dtype, np.float64)
        self.largest, self.has_infinity = 0.0, False

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        variable, given = self._chunks.variable, iter(index)
        full = [self._member[x].start if x in self._member else next(given) for x in variable.dims]
        shape = np.broadcast_shapes(*map(np.shape, full))
        at = np.stack([np.broadcast_to(x, shape).ravel() for x in full])
        edges = self._chunks.edges
        indices = np.stack(
            [np.searchsorted(x, k, "right") - 1 for x, k in zip(edges, at, strict=True)]
        )
        found, sizes = np.empty((2, math.prod(shape)), self.dtype)
        for index in np.unique(indices, axis=1).T:
            there = (index == indices.T).all(1)
            local = tuple(k[there] - x[n] for k, x, n in zip(at, edges, index, strict=True))
            found[there], sizes[there] = (
                x[local] for x in self._chunks.read(tuple(index.tolist()))
            )
        self.largest = max(self.largest, abs(sizes[np.isfinite(sizes)]).max(initial=0))
        self.has_infinity |= bool(np.isinf(sizes).any())
        return np.reshape(abs(found) * (-1) ** at.sum(0) if self._alternating else found, shape)
