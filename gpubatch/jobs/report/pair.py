"""Chooses one slice of a variable, and gives it as it is before and after."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import regular_edges
from gpubatch.arrays.views import Computed
from gpubatch.backends.registry import open_backend
from gpubatch.cf import units
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.fields import Field, Step, outline_of, resolve_field
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.execution.plan import plan_in_chunks
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.jobs.report.scales import coordinate_of
from gpubatch.jobs.report.slices import gather, sliced

_WINDOW_BYTES = 32 * 2**20
_TRIES, _PROBES, _ENOUGH = 6, 64, 0.25  # in the search for a slice that has values


@dataclass(frozen=True)
class Pair:
    """The two differ only in the dimensions of `axes`, or if there are none, in their grids."""

    field: Field
    axes: dict[ResolvedAxis, Variable]  # with each one's positions
    method: Method
    before: Variable
    after: Variable
    source: Dataset
    labels: Dataset  # the output's coordinates
    applied: list[str]  # the job's other axes, along which `before` is already interpolated
    at: dict[str, int]  # the member, in each dimension that they share

    @property
    def old(self) -> list[str]:
        return [x for x in self.before.dims if x not in self.at]

    @property
    def new(self) -> list[str]:
        return [x for x in self.after.dims if x not in self.at]

    @property
    def units(self) -> str:
        return units.stated(self.field.attrs) or ""

    @property
    def turn(self) -> float:
        """A full circle, if the values are angles."""
        grid = self.field.regrid
        return grid.treatment.turn if grid else _treatment_of(self.field.steps).turn

    def members(self, *free: str) -> tuple[Variable, Variable]:
        """Before and after, with all of the `free` dimensions."""
        at = self.without(*free)
        return sliced(self.before, at), sliced(self.after, at)

    def without(self, *free: str) -> dict[str, int]:
        return {dim: k for dim, k in self.at.items() if dim not in free}

    def longest_shared(self) -> str | None:
        """Time, if there are several."""
        sizes = {dim: self.after.sizes[dim] for dim in self.at if self.after.sizes[dim] > 1}
        scales = {dim: coordinate_of(dim, n, self.labels)[0] for dim, n in sizes.items()}
        return max(sizes, key=lambda x: (bool(scales[x].timeline), sizes[x]), default=None)

    def where(self, at: dict[str, int] | None = None) -> str:
        parts = []
        for dim, k in (self.at if at is None else at).items():
            scale, coordinate = coordinate_of(dim, self.after.sizes[dim], self.labels)
            value = scale.text(scale.placed(coordinate.read((slice(k, k + 1),)))[0])
            is_index = scale.units == "index"
            parts.append(f"{dim}[{k}]" if is_index else f"{dim} {value} {scale.units}".rstrip())
        return ", ".join(parts)


def pair_of(field: Field, after: Variable, source: Dataset, labels: Dataset) -> Pair:
    if field.regrid:
        axes, method = {}, field.regrid.method
        moved = set(field.regrid.located.dims)
    else:
        step = max(field.steps[::-1], key=lambda x: (not x.columns, x.operator.method.takes_cells))
        axes, method = _shown_axes(step), step.operator.method
        moved = {x.dim for x in axes}
    others = {x: y.operator.method for y in field.steps for x in y.axes if x not in axes}
    before = with_applied(field, others, source)
    at = _member_with_values(after, [x for x in before.dims if x not in moved])
    return Pair(field, axes, method, before, after, source, labels, [x.dim for x in others], at)


def _shown_axes(step: Step) -> dict[ResolvedAxis, Variable]:
    """Those whose positions are paired, or else the two that have most to show."""
    positions, batch = dict(zip(step.axes, step.targets, strict=True)), step.batch_dims
    dims = {  # positions that have no names broadcast along their dimensions of size 1
        axis: {dim for dim, n in x.sizes.items() if n > 1 or axis.positions.named} - set(batch)
        for axis, x in positions.items()
    }
    paired = [x for x in dims if any(dims[x] & dims[y] for y in dims if y is not x)]
    if paired or not all(x.positions.named for x in dims if len(x.positions.dims) > 1):
        is_apart = all(
            x.positions.named and len(x.positions.dims) <= 1 for x in dims.keys() - paired
        )
        return {x: positions[x] for x in paired} if is_apart else positions
    long = [x for x in dims if any(positions[x].sizes[dim] > 1 for dim in dims[x])] or [
        step.axes[-1]
    ]
    long.sort(key=lambda x: (bool(x.place), math.prod(positions[x].shape)))
    return {x: positions[x] for x in step.axes if x in long[-2:]}


def _treatment_of(steps: Sequence[Step]) -> Treatment:
    blends = [x.operator.spec.blend for x in steps]
    return Treatment(*map(max, zip(*((x.skips, x.min_valid, x.turn) for x in blends), strict=True)))


def with_applied(field: Field, methods: dict[ResolvedAxis, Method], source: Dataset) -> Variable:
    """Its input, lazily interpolated along some axes, so that it has the output's own slices."""
    if not methods:
        return field.values
    part = resolve_field(field.values, methods, source, _treatment_of(field.steps), {})
    plan, context = plan_in_chunks(part, _WINDOW_BYTES), open_backend("cpu").new_context()
    evaluator = SlabEvaluator.of(plan)

    def compute(region: Region) -> Array:
        return np.array(evaluator.evaluate(region, context).values[0])

    data = Computed(part.shape, part.encoding.stored, compute)
    data.edges = regular_edges(part.shape, plan.chunks)
    return replace(outline_of(part), data=data)


def _member_with_values(after: Variable, dims: list[str]) -> dict[str, int]:
    """The middle one, unless it is mostly missing and another is less so."""
    rng, sizes, tried = np.random.default_rng(0), after.sizes, []
    probes = {dim: rng.integers(size, size=_PROBES) for dim, size in sizes.items()}
    at = {dim: sizes[dim] // 2 for dim in dims}
    for _ in range(_TRIES if math.prod(sizes[x] for x in dims) > 1 else 0):
        if (share := np.isfinite(gather(sliced(after, at), probes)).mean()) >= _ENOUGH:
            return at
        tried.append((share, at))
        at = {dim: int(rng.integers(sizes[dim])) for dim in dims}
    return max(tried, key=lambda x: x[0])[1] if tried else at
