"""A job's `grid`, as the last step of each variable that is on one."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpubatch.arrays.encoding import floating_type
from gpubatch.arrays.views import Outline
from gpubatch.cf import cell_methods, conventions
from gpubatch.cf.axes import AxisKind
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.fields import Field, GridStep, Positions, outline_of
from gpubatch.cf.geography import LATITUDE, Geographic
from gpubatch.cf.horizontal import vectors, weights_files
from gpubatch.cf.horizontal.finding import HOW_TO_GIVE, LOOKED_FOR, Finder, FinderInAnother
from gpubatch.cf.horizontal.located import Located
from gpubatch.cf.horizontal.regridding import Regridding
from gpubatch.cf.horizontal.targets import resolve_target
from gpubatch.cf.nodes import Opener
from gpubatch.cf.roles import Handling
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import Operation
from gpubatch.errors import JobRefusedError, refusal
from gpubatch.formulas.methods import METHODS
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.grids.search import is_graticule
from gpubatch.grids.unstructured import Unstructured
from gpubatch.operators.chain import Chain
from gpubatch.operators.components import OFF_GRID_MARK, Component, Term
from gpubatch.operators.fills import is_numeric

AREA = "cell_area"
# What the axes make of a variable, or None if it has none of them.
AlongAxes = Callable[[Variable], Field | None]


class Horizontal:
    """Once it is told which variables are `chosen`, it knows the target."""

    regridding: Regridding

    def __init__(self, operation: Operation, source: Dataset, opener: Opener) -> None:
        assert operation.grid
        self._settings, self._source, self._opener = (given := operation.grid), source, opener
        self.off_grid = operation.off_grid if given.off_grid is None else given.off_grid
        self.has_own_rule = given.off_grid is not None or "off_grid" in operation.model_fields_set
        self.is_fitted = given.to.resolution is not None and not given.to.bounds  # to the source
        self._finder: Finder | FinderInAnother = Finder(source, given.source)
        self._weights = opener(given.weights, "grid.weights") if given.weights else None
        self._located: dict[str, Located | None] = {}
        self._kinds: dict[Located, AxisKind] = {}
        self._areas: dict[Located, Variable] = {}
        self.sources: list[Located] = []
        if store := given.source.store:
            try:
                other = opener(store, "grid.from.path")
                self._finder = FinderInAnother(source, other, given.source)
            except ValueError as error:
                raise refusal(error, "grid.from") from None

    def survey(self, variables: Sequence[Variable], axes: Sequence[AxisKind]) -> set[str]:
        """Finds their grids, and names the variables that describe those, or any other."""
        found = [x for x in map(self.grid_of, variables) if x]
        if shared := [axis.dim for axis in axes if axis.dim in self.dims]:
            raise JobRefusedError(f"axes.{shared[0]}: that is a dimension of the grid")
        own = {x.name for located in found for x in located.uses if not self._settings.source.path}
        own |= self.dims & self._source.variables.keys()
        areas = (x for x in variables if x.name == AREA and self.grid_of(x))
        bounds = (
            self._source.variables.get(name) for name in conventions.bounds_variables(self._source)
        )
        own |= {x.name for x in (*areas, *bounds) if x and self.dims & set(x.dims)}
        return own | self._finder.describing - conventions.bounds_variables(self._source)

    @property
    def dims(self) -> set[str]:
        """Of the grids found so far."""
        return {dim for x in self._located.values() if x for dim in x.dims}

    def grid_of(self, variable: Variable) -> Located | None:
        if variable.name not in self._located:
            is_data = variable.is_numeric and variable.name not in self._finder.describing
            try:
                found = self._finder.grid_of(variable) if is_data else None
            except (ValueError, TypeError) as error:
                raise refusal(error, f"grid: cannot find where '{variable.name}' is") from None
            if found and (found.moves_along or variable.dims[0]) not in variable.dims:
                found = None
            self._located[variable.name] = found
        return self._located[variable.name]

    def kind_of(self, located: Located) -> AxisKind:
        """What rules about methods take the grid for. CF calls its dimensions `area`."""
        method = self._settings.method
        kind = AxisKind("area", method=method, place=Geographic(LATITUDE, 360), covers=located.dims)
        return self._kinds.setdefault(located, kind)

    def why_none(self) -> str:
        data = [x for x in self._source.variables.values() if x.is_numeric and x.dims]
        main = max(data, key=lambda x: math.prod(x.shape), default=None)
        about = f"'{main.name}', {main.sizes}" if main else "any variable"
        if self._settings.source.path:
            held = " or ".join(x.description for x in self._finder.grids())
            return f"grid.from: that file holds {held}, which does not fit {about}"
        return f"grid: found no grid for {about}. {LOOKED_FOR} {HOW_TO_GIVE}"

    def aim(self, chosen: Sequence[Variable]) -> None:
        found = (self.grid_of(x) for x in sorted(chosen, key=lambda x: -x.nbytes))
        self.sources = [x for x in dict.fromkeys(found) if x]
        if not self.sources:
            raise JobRefusedError(self.why_none())
        if self._weights and (len(self.sources) > 1 or self.sources[0].moves_along):
            raise JobRefusedError("grid.weights are for one grid; choose its input.variables")
        try:
            target = resolve_target(self._settings.to, self.sources, self._opener)
        except ValueError as error:
            raise refusal(error, "grid.to") from None
        self.regridding = Regridding(target, self._weights)

    @cached_property
    def _pairs(self) -> dict[str, tuple[int, tuple[Variable, Variable]]]:
        pairs = vectors.pairs_in(self._source, self._settings.vectors)
        return {x.name: (k, pair) for pair in pairs for k, x in enumerate(pair)}

    def field_of(self, values: Variable, handling: Handling, along: AlongAxes) -> Field:
        located, (which, pair) = self.grid_of(values), self._pairs.get(values.name, (0, None))
        assert located
        method = handling.methods[self.kind_of(located)]
        is_listed = any(values.name in x for x in self._settings.vectors)
        try:
            if pair and self._follow_axes(pair, is_listed):
                field = self._component(values, pair, which, method, handling.treatment, along)
            else:
                field = self._scalar(
                    values, along(values), method, handling.treatment, self.off_grid
                )
        except (ValueError, TypeError) as error:
            raise refusal(error, f"grid: '{values.name}'") from None
        target, attrs = self.regridding.target, dict(field.attrs)
        if pair and (field.components or is_graticule(located.grid)):
            attrs = vectors.turned_attrs(attrs, which, pair)
        for key in ("grid_mapping", "cell_measures"):
            attrs.pop(key, None)
        attrs |= {"grid_mapping": target.mapping} if target.mapping else {}
        if method.takes_cells and not self._weights:
            attrs = cell_methods.extended(attrs, [self.kind_of(located)], method)
            attrs["cell_measures"] = f"area: {self._area_of(located).name}"
        return replace(field, attrs=attrs)

    @property
    def variables(self) -> list[Variable]:
        """What describes the target in the output."""
        return [*self.regridding.target.variables, *self._areas.values()]

    @property
    def uses(self) -> list[Variable]:
        """What the grids are read from."""
        like = self.regridding.target.variables if self._settings.to.like else []
        return [*(x for located in self.sources for x in located.uses), *like]

    @property
    def areas(self) -> list[Variable]:
        return [*self._areas.values()]

    def conclusions(self, fields: Sequence[Field]) -> list[Conclusion]:
        found = [
            Conclusion(
                " and ".join(x.dims),
                x.grid.description,
                f"{'are' if x.dims[1:] else 'is'} {x.description}",
            )
            for x in self.sources
        ]
        for field in fields:
            if field.components:
                which, pair = self._pairs[field.name]
                text = f"comes out {vectors.WORDS[which]}, turned with {pair[1 - which].name}"
                found.append(Conclusion(field.name, "vector", text))
            elif field.regrid and vectors.follows_grid(replace(field.values, attrs=field.attrs)):
                text = "follows the old grid, and is not turned; list it in grid.vectors"
                found.append(Conclusion(field.name, "component", text))
        return found

    def _area_of(self, located: Located) -> Variable:
        if located not in self._areas:
            name = AREA if located is self.sources[0] else f"{AREA}_{located.name}"
            self._areas[located] = self.regridding.cell_area(name, located)
        return self._areas[located]

    def _follow_axes(self, pair: Sequence[Variable], is_listed: bool) -> bool:
        """Whether a pair needs turning."""
        grids = [x.grid for x in map(self.grid_of, pair) if x]
        if len(grids) == 2 and not any(isinstance(x, Unstructured) for x in grids):
            return not all(map(is_graticule, grids))
        if is_listed:
            raise ValueError("grid.vectors must both be on a grid that has rows and columns")
        return False

    def _scalar(
        self,
        values: Variable,
        before: Field | None,
        method: Method,
        treatment: Treatment,
        off_grid: Any,
    ) -> Field:
        located, target, given = self.grid_of(values), self.regridding.target, values
        assert located
        if before:
            given = outline_of(before)
            if (
                any(is_numeric(x) for x in before.off_grids)
                and before.steps[0].columns
                and not method.copies_bits
            ):
                raise ValueError(
                    "a number for a per-column axis's off_grid would be blended into neighbouring "
                    "columns. Set that axis's off_grid to nan, clamp or extrapolate."
                )
        if self._weights:
            is_picked = method.copies_bits or weights_files.picks_largest(self._weights)
            method = METHODS["mode" if is_picked else "conservative"]
        operator = self.regridding.operator(given, located, method, treatment, off_grid)
        new = iter(target.dims)
        dims = tuple(next(new) if k is None else given.dims[k] for k in operator.sources)
        if clash := [
            dim for dim, count in zip(dims, map(dims.count, dims), strict=True) if count > 1
        ]:
            raise ValueError(
                f"it has a dimension '{clash[0]}' besides its grid, and so has the target"
            )
        attrs = conventions.computed_attrs(
            given.attrs, operator.encoding, blended=not method.copies_bits
        )
        step = GridStep(
            given,
            operator,
            located,
            target.grid,
            method,
            treatment,
            off_grid,
            self.regridding.tables[0] if self._weights else None,
        )
        if not before:
            return Field(values, (), operator, dims, attrs, operator.encoding, regrid=step)
        whole = Chain(before.operator, operator)
        return replace(
            before, operator=whole, dims=dims, attrs=attrs, encoding=operator.encoding, regrid=step
        )

    def _component(
        self,
        values: Variable,
        pair: Sequence[Variable],
        which: int,
        method: Method,
        treatment: Treatment,
        along: AlongAxes,
    ) -> Field:
        dtype = np.result_type(*(floating_type(x.dtype) for x in pair))
        mark = self.off_grid if isinstance(self.off_grid, str) else OFF_GRID_MARK
        terms, positions, parts = [], list[Positions](), list[Field]()
        for k, x in enumerate(pair):
            attrs = conventions.lasting_attrs(x.attrs, blended=True)
            decoded = Variable(x.name, x.dims, Outline(x.shape, dtype), attrs)
            before = along(decoded)
            part = self._scalar(decoded, before, method, treatment._replace(turn=0), mark)
            step = part.regrid
            assert step
            located, dims = step.located, step.values.dims
            moves = dims.index(located.moves_along) if located.moves_along else None
            own = [*map(dims.index, located.dims)]
            directions = vectors.directions(
                located.grids, own, moves, k, dtype, self.regridding.cache, own=True
            )
            terms.append(
                Term(
                    len(positions),
                    x.edges,
                    before.operator if before else None,
                    directions,
                    step.operator,
                )
            )
            positions += [Positions((x,), x.dims), *part.positions]
            parts.append(replace(part, values=x, regrid=step._replace(off_grid=self.off_grid)))
        for first, second in itertools.pairwise(parts):
            if (first.dims, first.shape) != (second.dims, second.shape):
                raise ValueError(
                    f"'{first.name}' and '{second.name}' differ in more than their grids"
                )
        target, field = self.regridding.target, parts[which]
        new = [*map(field.dims.index, target.dims)]
        wanted = vectors.directions(
            [target.grid], new, None, which, dtype, self.regridding.cache, own=False
        )
        operator = Component(terms, wanted, self.off_grid)
        return replace(
            field,
            values=values,
            positions=tuple(positions),
            operator=operator,
            components=tuple(parts),
        )
