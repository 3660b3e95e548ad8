"""The axes that a data set is likely to be interpolated along, the likeliest first."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gpubatch.cf import conventions, times
from gpubatch.cf.contents import Contents, resolve_contents
from gpubatch.cf.levels import columns_of
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.loading import validate
from gpubatch.config.schema import Operation
from gpubatch.errors import JobRefusedError
from gpubatch.jobs.init.positions import even_grid, fixed_levels
from gpubatch.jobs.init.text import flow, plain

_MOST_CHANNELS = 4  # a dimension this short is more often colours or components than a grid
_Idea: TypeAlias = tuple[str, dict[str, Any]]  # a purpose and its axes


class Proposal(NamedTuple):
    purpose: str
    axes: dict[str, Any]
    variables: list[str] | None  # unless the default will do


def data_variables(source: Dataset) -> list[Variable]:
    """The variables that hold data rather than describe it, the largest first."""
    describing = conventions.describing_variables(source)
    found = [
        x
        for name, x in source.variables.items()
        if x.is_numeric
        and x.dims
        and name not in describing
        and "cf_role" not in x.attrs
        and not _direction(x)
    ]
    return sorted(found, key=lambda x: -math.prod(x.shape))


def propose(source: Dataset) -> tuple[list[Proposal], list[str]]:
    """At least one proposal, and why there are no others."""
    if not (data := data_variables(source)):
        groups = f"; name one of its subgroups, {flow(list(source.groups))}" * bool(source.groups)
        raise JobRefusedError(f"the input has no numeric variable to interpolate{groups}")
    main, proposals, problems = data[0], [], []
    if scattered := [dim for dim in main.dims if _is_scattered(source, dim)]:
        problems.append(
            f"a curvilinear or scattered grid ({', '.join(scattered)}) is not supported"
        )
    dims = [dim for dim, size in main.sizes.items() if size > 1 and dim not in scattered]
    for idea in _ideas(source, main, dims):
        try:
            proposals.append(_checked(*idea(), source))
        except ValueError as error:
            problems.append(str(error))
    if not proposals:
        reason = "; ".join(problems) or "no dimension has two values"
        raise JobRefusedError(f"found no axis to interpolate {main.name!r} along: {reason}")
    return proposals, problems


def _ideas(source: Dataset, main: Variable, dims: list[str]) -> list[Callable[[], _Idea]]:
    dims = sorted(dims, key=lambda dim: main.sizes[dim] > _MOST_CHANNELS)
    nodes = {dim: _nodes(source, dim) for dim in dims}
    on_map = [dim for dim, x in nodes.items() if x and _direction(x)]
    in_space = [dim for dim, x in nodes.items() if not x or (x.is_numeric and not times.is_time(x))]
    plane = on_map if len(on_map) == 2 else in_space[-2:]
    levels = [
        partial(_levels, source, x)
        for x in source.variables.values()
        if "formula_terms" in x.attrs and len(x.dims) == 1 and x.dims[0] in dims
    ]
    lines = {dim: partial(_regrid, main, {dim: nodes[dim]}) for dim in reversed(dims)}
    if len(plane) < 2:
        return [*levels, *lines.values()]
    regrid = partial(_regrid, main, {dim: nodes[dim] for dim in plane})
    if plane is not on_map:
        return [*levels, regrid, *lines.values()]
    return [regrid, *levels, *(x for dim, x in lines.items() if dim not in plane)]


def _regrid(main: Variable, nodes: dict[str, Variable | None]) -> _Idea:
    axes = {}
    for dim, x in nodes.items():
        origin = {"from": x.name} if x and x.name != dim else {}
        key = dim if main.named else str(main.dims.index(dim))
        axes[key] = origin | even_grid(x, main.sizes[dim])
    return f"An even grid along {' and '.join(map(flow, nodes))}.", axes


def _levels(source: Dataset, formula: Variable) -> _Idea:
    columns, (dim,) = columns_of(formula, source), formula.dims
    units = f", in {flow(str(columns.attrs['units']))}" if "units" in columns.attrs else ""
    purpose = f"From model levels to fixed levels of {columns.attrs['standard_name']}{units}."
    return purpose, {dim: {"from": formula.name} | fixed_levels(columns, dim)}


def _direction(variable: Variable) -> str | None:
    """`east` for a longitude and `north` for a latitude, by its attributes or its name."""
    name = str(variable.attrs.get("standard_name", variable.name)).lower()
    if conventions.is_longitude(variable.attrs) or name in ("lon", "longitude"):
        return "east"
    is_north = conventions.is_latitude(variable.attrs) and name != "grid_latitude"
    return "north" if is_north or name in ("lat", "latitude") else None


def _on_map(source: Dataset, dim: str) -> list[Variable]:
    return [x for x in source.variables.values() if dim in x.dims and _direction(x)]


def _is_scattered(source: Dataset, dim: str) -> bool:
    """Whether a dimension has no coordinate, and both latitude and longitude vary along it."""
    return not source.coordinate(dim) and len({_direction(x) for x in _on_map(source, dim)}) == 2


def _nodes(source: Dataset, dim: str) -> Variable | None:
    auxiliary = (x for x in _on_map(source, dim) if x.dims == (dim,))
    return source.coordinate(dim) or next(auxiliary, None)


def _checked(purpose: str, axes: dict[str, Any], source: Dataset) -> Proposal:
    operation = validate(Operation, {"axes": plain(axes)}, "the axes", Path.cwd())
    contents = resolve_contents(operation, source, lambda _stored, _key: source)
    return Proposal(purpose, axes, _able_to_be_missing(contents))


def _able_to_be_missing(contents: Contents) -> list[str] | None:
    """The variables that can mark a level that a column lacks, or None if the default will do."""
    if not contents.axes[0].columns:
        return None
    fields = contents.fields
    able = [x.name for x in fields if x.operator.dtype.kind in "fc" or "_FillValue" in x.attrs]
    if not able:
        raise ValueError("its variables have no missing value for levels that a column lacks")
    return able if len(able) < len(fields) else None
