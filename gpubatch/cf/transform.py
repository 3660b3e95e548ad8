"""Resolves a job's `transform` against its input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Shape
from gpubatch.arrays.views import Computed
from gpubatch.cf import conventions, units
from gpubatch.cf.alignment import check_same_labels
from gpubatch.cf.axes import ResolvedAxis, find_dim
from gpubatch.cf.fields import Field, Positions, Step
from gpubatch.cf.nodes import Opener, look_up
from gpubatch.cf.spacing import EVEN, even_step
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import MAX_GRID_POINTS
from gpubatch.config.shared_schema import Stored
from gpubatch.config.transform_schema import TransformSettings
from gpubatch.errors import refusal
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.operators import affine_map
from gpubatch.operators.affine import Affine, AffineMap
from gpubatch.operators.axis_table import Rules
from gpubatch.operators.kinds import computed_encoding
from gpubatch.operators.spline import SplineAffine
from gpubatch.reference.affine import positions_of

_ROW, _COLUMN, _COMPONENT = "matrix row", "matrix column", "displacement component"


@dataclass(frozen=True, eq=False)
class _Axis(ResolvedAxis):
    @property
    def needs(self) -> list[str]:
        return list(self.positions.dims)


@dataclass(frozen=True, eq=False)
class _Step(Step):
    @property
    def targets(self) -> list[Variable]:
        return [axis.positions for axis in self.axes]


class Transform:
    """Its dimensions keep their names and places. All is in the order of the values' dimensions.

    An axis's `positions` are the reference's, which only `verify` reads.
    """

    def __init__(
        self, settings: TransformSettings, off_grid: Any, source: Dataset, opener: Opener
    ) -> None:
        self._source, self._opener, self._uses = source, opener, set[Variable]()
        try:
            self._resolve(settings, off_grid)
        except (ValueError, TypeError) as error:
            raise refusal(error, "transform") from None

    def _resolve(self, settings: TransformSettings, off_grid: Any) -> None:
        named = [find_dim(x, self._source, "transform.axes") for x in settings.axes]
        if len(set(named)) < len(named):
            raise ValueError(f"two of {', '.join(settings.axes)} are the same dimension")
        holders = [x for x in self._source.variables.values() if set(named) <= set(x.dims)]
        if not holders:
            raise ValueError(f"no variable has all of {', '.join(named)}")
        widest = max(holders, key=lambda x: (x.name not in settings.names, len(x.dims)))
        self._batch = {dim: n for dim, n in widest.sizes.items() if dim not in named}
        self._dims = tuple(dim for dim in widest.dims if dim in named)
        self._order = order = [named.index(dim) for dim in self._dims]
        if 0 in (sizes := tuple(widest.sizes[dim] for dim in self._dims)):
            raise ValueError("an axis is empty, so there is nothing to interpolate from")

        given: Any = settings.matrix
        members = tuple[str, ...]()
        if isinstance(given, str | Stored):
            stored, members = self._look_up(given, "matrix", 2)
            given = stored.read()
        matrices = affine_map.as_matrices(given, len(named))[..., order, :][..., [*order, -1]]
        shape, moved = sizes, matrices
        if settings.shape == "fit":
            moved, shape = affine_map.fitted(matrices, sizes) if matrices.size else (moved, shape)
        elif settings.shape != "same":
            if len(settings.shape) != len(named):
                raise ValueError(f"shape has {len(settings.shape)} sizes for {len(named)} axes")
            shape = tuple(int(settings.shape[k]) for k in order)
        if math.prod(shape) > MAX_GRID_POINTS:
            raise ValueError(f"the output would have the shape {shape}; check the matrix")
        self._shape = dict(zip(self._dims, shape, strict=True))
        self._displacement = None
        if settings.displacement is not None:
            self._displacement = self._displacement_in(settings.displacement, named)
        elif not Rules(off_grid).edge:
            _check_meets(moved, shape, sizes)
        # A displacement is stretched over the output, so another shape changes every value.
        attrs = {"shape": shape} if self._displacement else {}
        self._matrices = Variable("matrix", (*members, _ROW, _COLUMN), moved, attrs)

        # Members that differ keep the frame that they are all brought into.
        frame = moved.copy()
        frame[..., -1] -= 0 if _is_shared(moved) else matrices[..., -1]
        self.coordinates, self.keeps_map = self._coordinates(frame)
        self.axes = [self._axis(k, size, off_grid) for k, size in enumerate(sizes)]

    def _look_up(
        self, given: str | Stored, name: str, own: int
    ) -> tuple[Variable, tuple[str, ...]]:
        """A variable, and the batch dimensions that come before its `own` last ones."""
        variable, dataset = look_up(given, key := f"transform.{name}", self._source, self._opener)
        self._uses.add(variable)
        shape = variable.shape[: max(0, len(variable.dims) - own)]
        members = (variable.dims if variable.named else tuple(self._batch))[: len(shape)]
        if tuple(map(self._batch.get, members)) != shape:
            raise ValueError(
                f"the {name} has the dimensions {variable.sizes}, of which all but the last {own} "
                f"must be among the input's batch dimensions, {self._batch}"
            )
        check_same_labels(members, self._source, dataset, key)
        return variable, members

    def _displacement_in(self, given: str | Stored, named: list[str]) -> Variable:
        count = len(named)
        found, members = self._look_up(given, "displacement", count + 1)
        if len(found.dims) <= count or found.shape[-1] != count or found.dtype.kind not in "iuf":
            raise ValueError(
                f"the displacement holds {found.dtype} of shape {found.shape}, but needs real "
                f"numbers, with a dimension for each axis and a last one of size {count}"
            )
        own = found.dims[-count - 1 : -1]
        own = own if found.named and set(own) == set(named) else tuple(named)
        found = replace(found, dims=(*members, *own, _COMPONENT))
        if any(not 0 < found.sizes[dim] <= size for dim, size in self._shape.items()):
            raise ValueError(
                f"the displacement, {found.sizes}, is empty or finer than the output, {self._shape}"
            )
        return found

    def _axis(self, number: int, size: int, off_grid: Any) -> ResolvedAxis:
        dim, moves = self._dims[number], self._displacement
        varying = {*self._matrices.dims, *(moves.dims if moves else ())}
        sizes = {x: n for x, n in self._batch.items() if x in varying} | self._shape
        matrices = self._matrices.lined_up(self._matrices.data, (*sizes, _ROW, _COLUMN))
        shape, stored = tuple(sizes.values()), None
        if moves:
            stored = Computed(
                tuple(moves.sizes.get(x, 1) for x in sizes),
                np.dtype(float),
                partial(_component, moves, tuple(sizes), self._order[number]),
            )
        read = partial(positions_of, matrices[..., number, :], stored, shape, size)
        positions = Variable(dim, tuple(sizes), Computed(shape, np.dtype(float), read))
        labels = self.coordinates[dim] if self.keeps_map and dim in self.coordinates else positions
        rules = Rules(off_grid, extent=(-affine_map.SLACK, size - 1 + affine_map.SLACK))
        old = self._source.coordinate(dim)
        uses = frozenset({*self._uses, *([old] if old else [])})
        return _Axis(
            dim, None, positions, labels, rules, None, uses, not moves,
            node_attrs=old.attrs if old else {},
        )  # fmt: skip

    def _coordinates(self, matrices: Array) -> tuple[dict[str, Variable], bool]:
        """Also says whether they are still places in the input's coordinate system.

        If not, they count distance along the new axes, where that is known.
        """
        if not matrices.size:
            return {}, False
        lines = [_even_line(self._source.coordinate(dim)) for dim in self._dims]
        first, found = matrices.reshape(-1, *matrices.shape[-2:])[0], {}
        linear, is_shared = first[:, :-1], _is_shared(matrices)
        keeps_map = is_shared and np.array_equal(linear, np.diag(np.diag(linear)))
        keeps_map &= self._source.image_path is None or (linear >= 0).all()  # scales are positive
        for k, (dim, size) in enumerate(self._shape.items()):
            if not all(mixed := [lines[n] for n in np.flatnonzero(linear[:, k])]):
                continue
            attrs = [conventions.lasting_attrs(x[0].attrs) for x in mixed if x]
            if keeps_map and (line := lines[k]):
                nodes = line[1] + line[2] * (linear[k, k] * np.arange(size) + first[k, -1])
                found[dim] = Variable(dim, (dim,), nodes, conventions.without_bounds(attrs[0]))
                continue
            # Members that are each turned a little still have pixels of one size.
            steps = np.linalg.norm(matrices[..., k] * [x[2] if x else 0 for x in lines], axis=-1)
            stated = {units.stated(x) for x in attrs}
            is_length = not any(
                units.angle_of(x) or " since " in str(x.get("units")) for x in attrs
            )
            if is_length and len(stated) == 1 and np.ptp(steps) <= EVEN * steps.mean():
                own = {"units": attrs[0]["units"]} if any(stated) else {}
                found[dim] = Variable(dim, (dim,), steps.mean() * np.arange(size), own)
        return found, bool(keeps_map)

    def field_of(self, values: Variable, method: Method, treatment: Treatment) -> Field:
        dims, moves = values.dims, self._displacement
        positions = [Positions((x,), dims) for x in (self._matrices, moves) if x]
        mapping = AffineMap(
            tuple(map(dims.index, self._dims)),
            tuple((values.sizes | self._shape).values()),
            self._matrices.lined_up(self._matrices.data, (*dims, _ROW, _COLUMN)),
            tuple(moves.sizes.get(dim, 1) for dim in dims) if moves else None,
            tuple(self._order),
        )
        try:
            if method.takes_cells:
                raise ValueError(f"{method} needs cells that line up, which a transform has not")
            if tuple(x for x in dims if x in self._dims) != self._dims:
                raise ValueError(f"it does not have the axes in the order {', '.join(self._dims)}")
            specs = [axis.spec(values, method) for axis in self.axes]
            encoding = computed_encoding(values.encoding, method)
            kind = SplineAffine if method.prefiltered else Affine
            operator = kind(mapping.layout, specs, method, encoding, treatment, mapping)
        except (ValueError, TypeError) as error:
            raise refusal(error, f"'{values.name}'") from None
        attrs = conventions.computed_attrs(values.attrs, encoding, blended=not method.copies_bits)
        parts = (values, tuple(positions), operator, dims, attrs, encoding)
        return Field(*parts, (_Step(*parts, axes=tuple(self.axes)),))


def _is_shared(matrices: Array) -> bool:
    first = matrices.reshape(-1, *matrices.shape[-2:])[:1]
    return np.allclose(matrices, first, rtol=0, atol=affine_map.SLACK)


def _check_meets(matrices: Array, shape: Shape, sizes: Shape) -> None:
    box, last = tuple(slice(0, n) for n in shape), np.array([sizes]) - 1
    if matrices.size and not affine_map.meets(matrices, box, 0 * last, last).any():
        low, high = (np.round(x, 2).tolist() for x in affine_map.bounds(matrices, box))
        raise ValueError(
            f"the output lies wholly off the grid: its positions run from {low} to {high}, and the "
            f"input has the shape {sizes}. The matrix takes an output index to an input index."
        )


def _component(moves: Variable, dims: Sequence[str], number: int, region: Any) -> Array:
    parts = dict(zip(dims, region, strict=True)) | {_COMPONENT: slice(number, number + 1)}
    read = moves.read(tuple(parts[dim] for dim in moves.dims))
    return moves.lined_up(read, (*dims, _COMPONENT))[..., 0].astype(float)


def _even_line(coordinate: Variable | None) -> tuple[Variable, float, float] | None:
    """A coordinate that is evenly spaced, with its start and its step."""
    if coordinate is None or coordinate.data.dtype.kind not in "iuf":
        return None
    step = even_step(nodes := coordinate.read().astype(float))
    return (coordinate, nodes[0], step) if step else None
