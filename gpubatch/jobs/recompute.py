"""Recomputes patches of an output with the reference. It uses no plan, window or kernel."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch import reference
from gpubatch.arrays.regions import Shape
from gpubatch.cf.fields import Field
from gpubatch.cf.times import NOT_A_TIME
from gpubatch.cf.variable import Variable
from gpubatch.formulas.methods import averages, copies_bits

Array = NDArray[Any]
Patch = dict[str, slice]  # by the output's dimension; one member of the batch

_PATCH_POINTS = 256
_VALUES_AT_ONCE = 2**20
_CACHED_BYTES = 256 * 2**20
_ULPS = 256  # at the size of the values that an output is made of


def recompute_sample(
    field: Field, output: Variable, samples: int, rng: np.random.Generator
) -> tuple[int, list[str]]:
    """How many values were compared, and a line for each that differs."""
    compared, differences, chunks = 0, [], _Chunks(field.values)
    for patch in _patches(field, samples, rng):
        actual = output.read(tuple(patch.values()))
        expected, size = _expected(field, patch, chunks)
        with np.errstate(invalid="ignore"):
            is_close = abs(actual - expected) <= _tolerance(field, output, size)
        is_same = is_close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        # Beside an infinity, the order of the sums decides between that and NaN, and pchip's
        # slopes have no definition.
        is_same |= np.isinf(size) & (~np.isfinite(actual) | (field.method == "pchip"))
        compared += actual.size
        for at in map(tuple, np.argwhere(~is_same)):
            where = [x.start + int(k) for x, k in zip(patch.values(), at, strict=True)]
            differences.append(f"{field.name}{where} is {actual[at]}, not {expected[at]}")
    return compared, differences


def _patches(field: Field, count: int, rng: np.random.Generator) -> Iterator[Patch]:
    """The first and the last corner, and then anywhere."""
    new_dims = len(field.dims) - len(field.batch_dims)
    side = round(_PATCH_POINTS ** (1 / max(1, new_dims)))
    # Each mean may be of a great many values, which the reference holds at once.
    reach = math.prod(max(1, table.reach) for table in field.interpolation.tables)
    side = max(1, min(side, int((_VALUES_AT_ONCE / reach) ** (1 / max(1, new_dims)))))
    sizes = np.minimum([1 if dim in field.batch_dims else side for dim in field.dims], field.shape)
    room = (np.array(field.shape) - sizes).astype(int)
    corners = [0 * room, room, *(rng.integers(room + 1) for _ in range(count))][:count]
    for corner in sorted({tuple(x.tolist()) for x in corners}) if all(field.shape) else ():
        yield {
            dim: slice(at, at + int(size))
            for dim, at, size in zip(field.dims, corner, sizes, strict=True)
        }


def _expected(field: Field, patch: Patch, chunks: "_Chunks") -> tuple[Array, Array]:
    """The reference's values, and the size of the terms that each is the sum of."""
    shape = tuple(x.stop - x.start for x in patch.values())
    member = {dim: patch[dim] for dim in field.batch_dims}
    given = [_read_aligned(x, patch, field.dims) for x in field.positions]
    positions = [np.broadcast_to(x, shape).ravel() for x in given]
    nodes = [axis.nodes for axis in field.axes]
    rules: dict[str, Any] = {
        "method": field.method,
        "off_grid": [_as_computed(axis.rules.off_grid, field) for axis in field.axes],
        "period": [axis.rules.period for axis in field.axes],
        "scale": ["log" if axis.rules.log else "linear" for axis in field.axes],
        "missing": "skip" if field.interpolation.recipe.blend.skips else "propagate",
    }

    bounds, grid = None, positions
    if averages(field.method):
        bounds = [_bounds_of(field, axis, patch) for axis in range(len(nodes))]
        grid = list(np.ix_(*(x.ravel() for x in given)))

    def interpolate(values: Any) -> Array:
        if not field.columns:
            return reference.interpolate(
                values, grid, range(len(nodes)), nodes, bounds=bounds, **rules
            )
        levels, sides = _column_of(field, member)
        stated = bounds and [bounds[0]._replace(source=sides)]
        column = values[(np.arange(values.shape[0]),)][None]
        return reference.interpolate(column, [grid[0][None]], [1], [levels], bounds=stated, **rules)

    values = _Member(chunks, member)
    with np.errstate(all="ignore"):
        expected = interpolate(values).reshape(shape)
        # Weights that are large alternate in sign, so this sum does not cancel.
        amplified = abs(interpolate(_Member(chunks, member, alternating=True)).reshape(shape))
    for x in positions:
        expected[(x == NOT_A_TIME).reshape(shape) & (x.dtype == np.int64)] = np.nan
    size = np.fmax(amplified, values.largest)
    return expected, np.where(values.has_infinity & ~np.isfinite(expected), np.inf, size)


def _as_computed(off_grid: Any, field: Field) -> Any:
    dtype = field.interpolation.dtype
    return (
        off_grid
        if isinstance(off_grid, str) or dtype.kind not in "fc"
        else dtype.type(off_grid).item()
    )


def _bounds_of(field: Field, axis: int, patch: Patch) -> reference.Bounds:
    spec = field.interpolation.axes[axis]
    assert spec.cells is not None
    centres, source, target, latitude, _ = spec.cells
    target = reference.midpoints(centres, spec.rules.period) if target is None else target
    along = [patch[dim] for dim, size in field.positions[axis].sizes.items() if size > 1]
    return reference.Bounds(source, target[along[0]] if along else target, latitude)


def _column_of(field: Field, member: Patch) -> tuple[Array, Array | None]:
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


def _tolerance(field: Field, output: Variable, size: Array) -> Any:
    computed, stored = field.interpolation.dtype, output.data.dtype
    size = np.where(np.isfinite(size), size, 0)
    tolerance = size * (0 if copies_bits(field.method) else _ULPS * np.finfo(computed).eps)
    if stored == computed:
        return tolerance
    if stored.kind in "fc":
        return tolerance + size * np.finfo(stored).eps + np.finfo(stored).smallest_subnormal
    scale, offset = abs(output.encoding.scale), abs(output.encoding.offset)
    return tolerance + scale / 2 + 4 * np.finfo(np.float32).eps * (size + offset)


def _read_aligned(variable: Variable, patch: Patch, dims: tuple[str, ...]) -> Array:
    """Its part in a patch, with `dims`, of size 1 where it has none."""
    sizes = variable.sizes.items()
    part = variable.read(tuple(patch[x] if x in patch and n > 1 else slice(0, n) for x, n in sizes))
    part = part.transpose([variable.dims.index(dim) for dim in dims if dim in variable.dims])
    return np.expand_dims(part, [k for k, dim in enumerate(dims) if dim not in variable.dims])


class _Chunks:
    """A variable's decoded chunks, of which the latest are kept."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self.read = lru_cache(max(1, _CACHED_BYTES // (2 * variable.chunk_bytes)))(self._read)

    def _read(self, index: Shape) -> Array:
        edges = zip(self.variable.edges, index, strict=True)
        return self.variable.read(tuple(slice(int(x[k]), int(x[k + 1])) for x, k in edges))


class _Member:
    """One member of the batch, as the reference indexes it: by an array for each axis."""

    def __init__(self, chunks: _Chunks, member: Patch, *, alternating: bool = False) -> None:
        self._chunks, self._member, self._alternating = chunks, member, alternating
        self.shape = tuple(n for dim, n in chunks.variable.sizes.items() if dim not in member)
        self.ndim, self.dtype = len(self.shape), np.result_type(chunks.variable.dtype, np.float64)
        self.largest, self.has_infinity = 0.0, False

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        variable, given = self._chunks.variable, iter(index)
        full = [self._member[x].start if x in self._member else next(given) for x in variable.dims]
        shape = np.broadcast_shapes(*map(np.shape, full))
        at = np.stack([np.broadcast_to(x, shape).ravel() for x in full])
        homes = np.stack(
            [np.searchsorted(x, k, "right") - 1 for x, k in zip(variable.edges, at, strict=True)]
        )
        found = np.empty(math.prod(shape), self.dtype)
        for home in np.unique(homes, axis=1).T:
            there = (home == homes.T).all(1)
            local = (k[there] - x[n] for k, x, n in zip(at, variable.edges, home, strict=True))
            found[there] = self._chunks.read(tuple(home.tolist()))[tuple(local)]
        self.largest = max(self.largest, abs(found[np.isfinite(found)]).max(initial=0))
        self.has_infinity |= bool(np.isinf(found).any())
        return (abs(found) * (-1) ** at.sum(0) if self._alternating else found).reshape(shape)
