"""Resolves a job's `axes` to nodes and positions."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf import conventions, times
from gpubatch.cf.alignment import check_same_labels
from gpubatch.cf.bounds import bounds_variable, read_bounds, shared_level_bounds, with_bounds
from gpubatch.cf.levels import Columns, columns_of
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable, numbered_dims
from gpubatch.config.ranges import Range, Spacing
from gpubatch.config.schema import Axis, Operation, Stored
from gpubatch.config.time_text import parse_time
from gpubatch.errors import JobRefusedError, refusal, suggest
from gpubatch.formulas.methods import METHODS
from gpubatch.formulas.spec import Method
from gpubatch.operators.axis_table import AxisSpec, ColumnNodes, Rules, check_nodes
from gpubatch.operators.cells import Cells

logger = logging.getLogger(__name__)

Opener: TypeAlias = Callable[[Stored, str], Dataset]  # also takes the job's key, for messages

_CURVILINEAR = "curvilinear and scattered source grids are not supported"
_FULL_CIRCLE = 360
_MOST_DESCRIBED = 10**6  # positions that are read only to word a message


@dataclass(frozen=True, eq=False)
class ResolvedAxis:
    dim: str
    nodes: Array | None  # None for 0..n-1, and where there are columns
    columns: Columns | None
    node_attrs: Mapping[str, Any]
    positions: Variable
    labels: Variable  # the positions as the output records them
    rules: Rules
    timeline: times.Timeline | None = None  # of nodes and positions that are ticks
    source_dataset: Dataset | None = None  # of the positions, unless the job lists them
    uses: frozenset[Variable] = frozenset()
    has_own_rule: bool = False  # whether the job said what happens off this axis's grid
    method: str | None = None  # its own
    # Looked for only if the job has a method between cells.
    node_bounds: Array | None = None
    position_bounds: Array | None = None
    label_bounds: Variable | None = None
    is_latitude: bool = False

    @property
    def needs(self) -> list[str]:
        """The dimensions that a variable must have to be interpolated along this axis."""
        terms = self.columns.terms.values() if self.columns else ()
        return [self.dim, *(dim for term in terms for dim in term.dims)]

    def spec(self, values: Variable, method: Method) -> AxisSpec:
        nodes: Array | ColumnNodes | None = self.nodes
        cells = None
        if method.takes_cells:
            if self.is_latitude and str(self.node_attrs.get("units")).startswith("rad"):
                raise ValueError(f"{method} needs latitudes in degrees; linear takes any unit")
            centres = self.positions.read().ravel()
            cells = Cells(centres, self.node_bounds, self.position_bounds, self.is_latitude)
        if columns := self.columns:
            shape = tuple(size if dim in self.needs else 1 for dim, size in values.sizes.items())
            nodes = ColumnNodes(shape, columns.dtype, method.takes_cells and bool(columns.bounds))
        size, dtype = values.sizes[self.dim], self.positions.dtype
        return AxisSpec(self.dim, size, nodes, dtype, self.rules, cells, self.show)

    @property
    def show(self) -> Callable[[Any], str]:
        return self.timeline.show if self.timeline else "{:g}".format

    def describe(self, numbers: Array) -> str:
        valid = numbers[(numbers == numbers) & (numbers != times.NOT_A_TIME)]
        return (
            f"{self.show(valid.min())} to {self.show(valid.max())}" if valid.size else "all missing"
        )


class _Nodes(NamedTuple):
    """Shared nodes, or those of each column; neither means 0..n-1."""

    shared: Variable | None
    columns: Columns | None = None
    bounds: Variable | None = None  # of shared nodes


def resolve_axes(operation: Operation, source: Dataset, opener: Opener) -> list[ResolvedAxis]:
    dims = [find_dim(key, source, "axes") for key in operation.axes]
    if len(set(dims)) < len(dims):
        raise JobRefusedError(f"axes: two of {', '.join(operation.axes)} are the same dimension")
    resolved = []
    for dim, (key, axis) in zip(dims, operation.axes.items(), strict=True):
        said = axis.off_grid is not None or "off_grid" in operation.model_fields_set
        if axis.off_grid is None:
            axis = axis.model_copy(update={"off_grid": operation.off_grid})
        has_cells = any(METHODS[name].takes_cells for name in operation.methods_along(axis))
        try:
            found = _resolve(f"axes.{key}", dim, axis, source, opener, has_cells)
            resolved.append(replace(found, has_own_rule=said, method=axis.method))
        except (ValueError, TypeError) as error:
            raise refusal(error, f"axes.{key}") from None
    if len(varying := [axis.dim for axis in resolved if axis.columns]) > 1:
        raise JobRefusedError(f"axes: the nodes of {varying} vary over each other; {_CURVILINEAR}")
    return resolved


def find_dim(name: str, source: Dataset, key: str) -> str:
    """The dimension that a job calls by name, or by number where dimensions have no names."""
    if name in source.dims:
        return name
    unnamed = numbered_dims(source.numbered_rank)
    numbers = {
        str(k): unnamed[k] for k in range(-len(unnamed), len(unnamed)) if unnamed[k] in source.dims
    }
    if name in numbers:
        return numbers[name]
    if name in source.variables:
        dims = source.variables[name].dims
        remedy = _CURVILINEAR if len(dims) > 1 else f"name its dimension, and set `from: {name}`"
        raise JobRefusedError(
            f"{key}: '{name}' is a variable over {dims}, not a dimension; {remedy}"
        )
    choices = [dim for dim in source.dims if dim not in unnamed] + [
        x for x in numbers if x.isdecimal()
    ]
    raise JobRefusedError(f"{key}: there is no dimension '{name}'. {suggest(name, choices)}")


def _resolve(
    key: str, dim: str, axis: Axis, source: Dataset, opener: Opener, has_cells: bool
) -> ResolvedAxis:
    size = max(v.sizes[dim] for v in source.variables.values() if dim in v.dims)
    if size == 0:
        raise ValueError("the dimension is empty")
    origin, columns, bounds = _find_nodes(key, dim, size, axis, source, opener, has_cells)
    node_attrs = columns.attrs if columns else origin.attrs if origin else {}
    dataset = None
    if isinstance(axis.to, Range | list):
        labels = _listed(dim, axis.to, origin)
    else:
        labels, dataset = _look_up(axis.to, f"{key}.to", source, opener)
    uses = {origin, labels, source.coordinate(dim), *(columns.uses if columns else ())}

    positions, timeline = labels, None
    if times.is_time(labels) and not (columns and labels.is_numeric):
        if origin is None or not times.is_time(origin):
            raise ValueError("the positions are times, but the nodes are not")
        timeline = times.Timeline.of(origin, labels)
        origin, positions = timeline.attach(origin), timeline.attach(labels)
    for variable in (origin, positions):
        if variable is not None and variable.dtype.kind not in "iuf":
            remedy = "; give the positions as times too" if times.is_time(variable) else ""
            raise TypeError(f"'{variable.name}' holds {variable.dtype}, not real numbers{remedy}")

    period = None if isinstance(axis.period, str) else axis.period
    if axis.period is None and conventions.is_longitude(node_attrs) and not columns:
        period = _FULL_CIRCLE
    assert axis.off_grid is not None
    rules = Rules(axis.off_grid, period, axis.scale == "log")
    if timeline:
        times.check_rules(rules)
    nodes = None if origin is None else origin.read()
    if nodes is not None:
        check_nodes(nodes, size, rules)
    resolved = ResolvedAxis(
        dim, nodes, columns, node_attrs, positions, labels, rules, timeline, dataset,
        frozenset(x for x in uses if x is not None),
    )  # fmt: skip
    if not timeline and (clash := conventions.disagreement(node_attrs, labels.attrs)):
        ours = "" if nodes is None else f" ({resolved.describe(nodes)})"
        theirs = f" ({resolved.describe(labels.read())})" if labels.nbytes < _MOST_DESCRIBED else ""
        raise ValueError(f"the nodes{ours} and the positions{theirs} state different {clash}")
    label_bounds = bounds_variable(labels, dataset) if has_cells else None
    # Nodes that the job spells out say nothing of themselves.
    typed = source.coordinate(dim) if isinstance(axis.nodes, Spacing | list) else None
    described = (node_attrs, labels.attrs, typed.attrs if typed else {})
    is_latitude = any(map(conventions.is_latitude, described))
    if has_cells and not is_latitude and dim.lower() in ("lat", "latitude"):
        logger.warning(
            "'%s' has neither the units degrees_north nor the standard_name latitude, so "
            "conservative weights it by length, not by area.",
            dim,
        )
    return replace(
        resolved,
        is_latitude=is_latitude,
        node_bounds=read_bounds(bounds, origin, timeline) if bounds and origin else None,
        position_bounds=read_bounds(label_bounds, labels, timeline) if label_bounds else None,
        label_bounds=label_bounds,
    )


def _find_nodes(
    key: str, dim: str, size: int, axis: Axis, source: Dataset, opener: Opener, has_cells: bool
) -> _Nodes:
    def stored(variable: Variable | None, dataset: Dataset) -> _Nodes:
        bounds = bounds_variable(variable, dataset) if variable and has_cells else None
        return _Nodes(variable, None, bounds)

    if axis.nodes is None:
        return stored(source.coordinate(dim), source)
    # The coordinate's units say nothing about nodes that the job gives.
    if isinstance(axis.nodes, Spacing):
        if isinstance(axis.nodes.start, str):
            return _Nodes(times.typed_times(dim, axis.nodes, None, size))
        return _Nodes(Variable(dim, (dim,), axis.nodes.take(size)))
    if isinstance(axis.nodes, list):
        return _Nodes(_listed(dim, axis.nodes, None))

    origin, dataset = _look_up(axis.nodes, f"{key}.from", source, opener)
    if dataset.coordinate(dim) is not origin:
        check_same_labels(origin.dims, source, dataset, f"{key}.from")
    if len(origin.dims) == 1 and "formula_terms" not in origin.attrs:
        if dataset is source and origin.named and origin.dims != (dim,):
            raise ValueError(f"'{origin.name}' runs along {origin.dims}, not '{dim}'")
        return stored(origin, dataset)
    columns = columns_of(origin, dataset)
    spanned = {name for term in columns.terms.values() for name in term.dims}
    check_same_labels(spanned - set(origin.dims), source, dataset, f"{key}.from")
    if dim not in spanned:
        raise ValueError(f"'{origin.name}' runs along {sorted(spanned)}, not '{dim}'")
    columns = with_bounds(columns, origin, dim, dataset) if has_cells else columns
    if spanned == {dim}:
        levels = columns.combine({name: term.read() for name, term in columns.terms.items()})
        shared = replace(origin, data=levels, attrs=columns.attrs)
        return _Nodes(shared, None, shared_level_bounds(columns))
    return _Nodes(None, columns)


def _listed(dim: str, given: Range | list[Any], nodes: Variable | None) -> Variable:
    """What the job spells out, in the nodes' calendar, and floating if they are."""
    are_times = (
        {given.is_of_times} if isinstance(given, Range) else {isinstance(x, str) for x in given}
    )
    if len(are_times) > 1:
        raise ValueError("a list must hold only numbers or only times")
    if are_times.pop():
        return times.typed_times(dim, given, nodes)
    numbers = given.positions() if isinstance(given, Range) else np.array(given)
    floating = nodes is not None and nodes.dtype.kind == "f"
    return Variable(dim, (dim,), numbers.astype(np.float64) if floating else numbers)


def _look_up(
    reference: str | Stored, key: str, source: Dataset, opener: Opener
) -> tuple[Variable, Dataset]:
    if isinstance(reference, Stored):
        dataset = opener(reference, f"{key}.path")
        return dataset.require(reference.variable or LONE_ARRAY, f"{key}.variable"), dataset
    is_number = reference.lstrip("-").replace(".", "", 1).isdecimal()
    if reference not in source.variables and (is_number or parse_time(reference)):
        raise JobRefusedError(f"{key}: write a single value as a list, [{reference}]")
    return source.require(reference, key), source
