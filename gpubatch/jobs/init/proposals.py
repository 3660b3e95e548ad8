"""What a data set is likely to be interpolated along or onto, the likeliest first."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpubatch.cf import conventions, geography, roles, times, units
from gpubatch.cf.contents import resolve_contents
from gpubatch.cf.formula_terms import formula_columns, states_formula
from gpubatch.cf.horizontal.finding import HOW_TO_GIVE, LOOKED_FOR, Finder
from gpubatch.cf.horizontal.located import Located
from gpubatch.cf.nodes import Opener
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.loading import validate
from gpubatch.config.schema import Operation
from gpubatch.errors import JobRefusedError
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.search import is_graticule
from gpubatch.jobs.init.positions import even_grid, fixed_levels
from gpubatch.jobs.init.text import flow, plain

_COARSEST = 5  # degrees
_MOST_CHANNELS = 4  # a dimension this short is more often colours or components than a grid
_CELLS = re.compile(
    r"n?_?(cell|col|pix|node|face|edge|station|site|point|tile)(s|el|_?ids?)?|rgrid|values|nf"
)
_MEMBERS = re.compile(r"(ens(emble)?_?)?(members?|number|realization)(_id)?|ens(emble)?")
type _Idea = tuple[str, dict[str, Any]]  # a purpose, and a job's `axes` or `grid`


class Proposal(NamedTuple):
    purpose: str
    keys: dict[str, Any]
    variables: list[str] | None  # unless the default will do
    labels: list[str]  # that take `nearest`


def data_variables(source: Dataset) -> list[Variable]:
    """The variables that hold data rather than describe it, the largest first."""
    describing = conventions.describing_variables(source) | _lower_levels(source)
    describing |= Finder(source).describing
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


def propose(
    source: Dataset, target: dict[str, Any] | None, opener: Opener
) -> tuple[list[Proposal], list[str]]:
    """At least one proposal, and why there are no others. The first is for any `target` grid."""
    if not (data := data_variables(source)):
        groups = f"; name one of its groups with --group: {flow(list(source.groups))}" * bool(
            source.groups
        )
        raise JobRefusedError(f"the input has no numeric variable to interpolate{groups}")
    main, proposals, problems = data[0], [], []
    scattered, located = [dim for dim in main.dims if _is_scattered(source, main, dim)], None
    try:
        located = Finder(source).grid_of(main)
    except ValueError as error:
        problems.append(f"a grid, since {error}")
    if target or (located and (scattered or not is_graticule(located.grid))):
        try:
            proposals.append(_checked(*_onto_grid(located, target), source, opener))
        except ValueError as error:
            if target:
                raise
            problems.append(f"a grid, since {error}")
    elif scattered and not located:
        problems.append(f"found no grid along {', '.join(scattered)}. {LOOKED_FOR} {HOW_TO_GIVE}")
    if located and proposals:
        # Beside a grid, only levels that have a meaning are worth offering.
        scattered += located.dims if target or not isinstance(located.grid, Rectilinear) else ()
        counted = {x for x in main.dims if not (y := source.coordinate(x)) or _counts(y)}
        scattered += counted - {x.dims[0] for x in _formulas(source)}
    dims = [dim for dim, size in main.sizes.items() if size > 1 and dim not in scattered]
    dims = [dim for dim in dims if not _is_members(source, dim)]
    for idea in _ideas(source, main, dims):
        try:
            proposals.append(_checked(*idea(), source, opener))
        except ValueError as error:
            problems.append(str(error))
    if not proposals:
        reason = "; ".join(problems) or "no dimension has two values"
        raise JobRefusedError(f"found no axis to interpolate {main.name!r} along: {reason}")
    return proposals, problems


def _ideas(source: Dataset, main: Variable, dims: list[str]) -> list[Callable[[], _Idea]]:
    dims = sorted(dims, key=lambda dim: main.sizes[dim] > _MOST_CHANNELS and dim != "band")
    nodes = {dim: _nodes(source, dim) for dim in dims}
    on_map = [dim for dim, x in nodes.items() if x and _direction(x)]
    in_space = [dim for dim, x in nodes.items() if not x or (x.is_numeric and not times.is_time(x))]
    plane = on_map if len(on_map) == 2 else in_space[-2:]
    levels = [partial(_levels, source, x) for x in _formulas(source) if x.dims[0] in dims]
    lines = {dim: partial(_regrid, main, {dim: nodes[dim]}) for dim in reversed(dims)}
    if len(plane) < 2:
        return [*levels, *lines.values()]
    regrid = partial(_regrid, main, {dim: nodes[dim] for dim in plane})
    if plane is not on_map:
        return [*levels, regrid, *lines.values()]
    return [regrid, *levels, *(x for dim, x in lines.items() if dim not in plane)]


def _onto_grid(located: Located | None, target: dict[str, Any] | None) -> _Idea:
    """By default, a round resolution near the source's own."""
    if not target:
        assert located
        side = min(math.degrees(math.sqrt(located.grid.typical_area())), _COARSEST)
        power = Decimal(10) ** math.floor(math.log10(side))
        steps = (power * Decimal(x) for x in ("1", "2", "2.5", "5", "10"))
        target = {"resolution": min(steps, key=lambda x: abs(math.log(float(x) / side)))}
    elif re.fullmatch(r"\d*\.?\d+", str(target.get("resolution"))):
        target = {**target, "resolution": Decimal(target["resolution"])}  # so it needs no quotes
    origin = f"From {located.description} to" if located else "To"
    return f"{origin} another grid.", {"grid": {"to": target}}


def _regrid(main: Variable, nodes: dict[str, Variable | None]) -> _Idea:
    axes = {}
    for dim, x in nodes.items():
        origin = {"from": x.name} if x and x.name != dim else {}
        key = dim if main.named else str(main.dims.index(dim))
        axes[key] = origin | even_grid(x, main.sizes[dim])
    return f"An even grid along {' and '.join(map(flow, nodes))}.", {"axes": axes}


def _formulas(source: Dataset) -> list[Variable]:
    return [x for x in source.variables.values() if states_formula(x, source) and len(x.dims) == 1]


def _levels(source: Dataset, formula: Variable) -> _Idea:
    columns, (dim,) = formula_columns(formula, source), formula.dims
    unit = f", in {flow(str(columns.attrs['units']))}" if "units" in columns.attrs else ""
    purpose = f"From model levels to fixed levels of {columns.attrs['standard_name']}{unit}."
    return purpose, {"axes": {dim: {"from": formula.name} | fixed_levels(columns, dim)}}


def _direction(variable: Variable) -> str | None:
    """Whether it is a latitude or a longitude of the Earth."""
    place = geography.geographic(variable)
    return place.kind if place and not place.is_rotated else None


def _on_map(source: Dataset, dim: str) -> list[Variable]:
    return [x for x in source.variables.values() if dim in x.dims and _direction(x)]


def _is_scattered(source: Dataset, main: Variable, dim: str) -> bool:
    """Whether a dimension numbers cells, and does not measure a distance."""
    coordinate, located = source.coordinate(dim), _on_map(source, dim)
    # A cubed sphere's faces may have coordinates that only pretend to be on the map.
    on_faces = any(_CELLS.fullmatch(x.lower()) for each in located for x in each.dims)
    if coordinate is not None and not (_counts(coordinate) or (on_faces and len(located) > 2)):
        return False
    mapping = source.variables.get(str(main.attrs.get("grid_mapping")))
    is_healpix = mapping is not None and "healpix" in str(mapping.attrs).lower()
    is_healpix |= "cell:" in str(main.attrs.get("cell_methods"))
    if _CELLS.fullmatch(dim.lower()) or (is_healpix and dim == main.dims[-1]):
        return True
    return len({_direction(x) for x in located if x is not coordinate}) == 2


def _counts(coordinate: Variable) -> bool:
    """Whether it is whole numbers with no units, or else 1, 2, 3 whatever it claims to be."""
    if coordinate.data.dtype.kind not in "iuf" or times.is_time(coordinate):
        return False
    labels = coordinate.read()
    is_whole = not units.stated(coordinate.attrs) and coordinate.data.dtype.kind != "f"
    return is_whole or (labels[0] in (0, 1) and bool((np.diff(labels) == 1).all()))


def _is_members(source: Dataset, dim: str) -> bool:
    attrs = coordinate.attrs if (coordinate := source.coordinate(dim)) else {}
    described = f"{attrs.get('standard_name')} {attrs.get('long_name')}".lower()
    is_described = re.search(r"realization|ensemble|\bmember", described)
    return bool(_MEMBERS.fullmatch(dim.lower()) or is_described or attrs.get("axis") in ("e", "E"))


def _lower_levels(source: Dataset) -> set[str]:
    """The coarser copies in an image pyramid."""
    ome = source.attrs.get("ome")
    scales = (ome if isinstance(ome, dict) else source.attrs).get("multiscales")
    pyramids = (
        [x.get("datasets", ()) for x in scales if isinstance(x, dict)]
        if isinstance(scales, list)
        else []
    )
    return {str(x.get("path")) for levels in pyramids for x in levels[1:] if isinstance(x, dict)}


def _nodes(source: Dataset, dim: str) -> Variable | None:
    auxiliary = (x for x in _on_map(source, dim) if x.dims == (dim,))
    return source.coordinate(dim) or next(auxiliary, None)


def _checked(purpose: str, keys: dict[str, Any], source: Dataset, opener: Opener) -> Proposal:
    operation = validate(Operation, plain(keys), "the job", Path.cwd())
    contents = resolve_contents(operation, source, opener)
    fields, lower = contents.fields, _lower_levels(source)
    fit = [x for x in fields if x.name not in lower]
    if any(axis.columns for axis in contents.axes):
        fit = [x for x in fit if x.operator.dtype.kind in "fc" or "_FillValue" in x.attrs]
        if not fit:
            raise ValueError("its variables have no missing value for levels that a column lacks")
    labels = [
        x.name
        for x in fit
        if roles.is_map_of_classes(source.variables[x.name], source, bool(x.regrid))
    ]
    return Proposal(
        purpose, keys, [x.name for x in fit] if len(fit) < len(fields) else None, labels
    )
