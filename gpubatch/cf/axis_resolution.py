"""Resolves a job's `axes` against its input."""

from dataclasses import replace

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf import geography, times, units
from gpubatch.cf.axes import CURVILINEAR, MOST_INSPECTED, ResolvedAxis, described, find_dim
from gpubatch.cf.axis_cells import with_cells, with_polar_caps
from gpubatch.cf.axis_conclusions import conclusions_about
from gpubatch.cf.geography import LATITUDE, LONGITUDE, Geographic
from gpubatch.cf.nodes import Nodes, Opener, find_nodes, find_positions
from gpubatch.cf.position_units import converted
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.ranges import Spacing
from gpubatch.config.schema import Axis, Every, Factor, Operation
from gpubatch.errors import JobRefusedError, refusal
from gpubatch.formulas.methods import METHODS
from gpubatch.operators.antialias import ANTIALIASED
from gpubatch.operators.axis_table import Rules, check_nodes


def resolve_axes(operation: Operation, source: Dataset, opener: Opener) -> list[ResolvedAxis]:
    dims = [find_dim(key, source, "axes") for key in operation.axes]
    if len(set(dims)) < len(dims):
        raise JobRefusedError(f"axes: two of {', '.join(operation.axes)} are the same dimension")
    resolved = []
    for dim, (key, axis) in zip(dims, operation.axes.items(), strict=True):
        said = axis.off_grid is not None or "off_grid" in operation.model_fields_set
        if isinstance(axis.to, Factor):  # the outer half of an end pixel has that pixel's value
            axis, said = axis.model_copy(update={"off_grid": "clamp"}), True
        elif axis.off_grid is None:
            axis = axis.model_copy(update={"off_grid": operation.off_grid})
        has_cells = any(METHODS[name].takes_cells for name in operation.methods_along(axis))
        try:
            _check_antialias(axis, operation)
            resolved.append(_resolve(f"axes.{key}", dim, axis, source, opener, has_cells, said))
        except (ValueError, TypeError) as error:
            raise refusal(error, f"axes.{key}") from None
    if len(varying := [axis.dim for axis in resolved if axis.columns]) > 1:
        raise JobRefusedError(f"axes: the nodes of {varying} vary over each other; {CURVILINEAR}")
    return resolved


def _check_antialias(axis: Axis, operation: Operation) -> None:
    if axis.antialias and ANTIALIASED.keys().isdisjoint(names := operation.methods_along(axis)):
        raise ValueError(f"antialias widens {', '.join(ANTIALIASED)}, and not {names[0]}")


def _resolve(
    key: str, dim: str, axis: Axis, source: Dataset, opener: Opener, has_cells: bool, said: bool
) -> ResolvedAxis:
    """`said` is whether the job set `off_grid`."""
    size = max(v.sizes[dim] for v in source.variables.values() if dim in v.dims)
    if size == 0:
        raise ValueError("the dimension is empty")
    are_periods = isinstance(axis.to, Every)
    found = find_nodes(key, dim, size, axis, source, opener, has_cells or are_periods)
    labels, dataset = find_positions(key, dim, size, axis, found, source, opener)
    origin, columns = found.shared, found.columns
    uses = {origin, labels, source.coordinate(dim), *(columns.uses if columns else ())}
    uses |= {source.variables[axis.to]} if isinstance(axis.to, str) else set()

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
    nodes = None if origin is None else origin.read()
    if not timeline:
        positions = _in_units_of(found, labels, nodes)
        if nodes is not None and positions is not labels and nodes.dtype.kind != "f":
            nodes = nodes.astype(np.float64)  # so that rounding is allowed for at every node

    place = None if timeline else _place_of(dim, axis, found, labels, source)
    period = None if isinstance(axis.period, str) else axis.period
    if axis.period is None and place and place.kind == LONGITUDE and not columns:
        period = place.turn
    assert axis.off_grid is not None
    rules = Rules(axis.off_grid, period, axis.scale == "log")
    if timeline:
        times.check_rules(rules)
    if nodes is not None:
        check_nodes(nodes, size, rules, show=timeline.show if timeline else str)
    resolved = ResolvedAxis(
        dim, nodes, positions, labels, rules, dataset,
        frozenset(x for x in uses if x is not None), said,
        node_attrs=found.attrs, columns=columns, timeline=timeline, method=axis.own_method,
        place=place, are_periods=are_periods,
        is_off_the_map=not (place or timeline) and geography.is_off_the_map(source, dim),
    )  # fmt: skip
    if has_cells or are_periods:
        resolved = with_cells(resolved, found)
    if axis.antialias and columns:
        raise ValueError("antialias needs nodes that all columns share")
    shrinks = isinstance(axis.to, Factor) and axis.to.factor < 1
    if shrinks if axis.antialias is None else axis.antialias:
        resolved = replace(resolved, antialias=True)
        if isinstance(axis.to, Factor) and dataset and not has_cells:
            # Midpoints would give a lone pixel no width.
            edges = dataset.variables[labels.attrs["bounds"]].data
            resolved = replace(resolved, position_bounds=np.sort(edges))
    if resolved.pole and nodes is not None and size > 1 and not (said or rules.log):
        resolved = with_polar_caps(resolved, source, has_cells)
    concluded = (*conclusions_about(resolved, found, has_cells), *resolved.conclusions)
    return replace(resolved, conclusions=concluded) if concluded else resolved


def _in_units_of(found: Nodes, labels: Variable, nodes: Array | None) -> Variable:
    if (positions := converted(labels, found)) is not None:
        return positions
    shown = [nodes, labels.read() if labels.nbytes < MOST_INSPECTED else None]
    ours, theirs = ("" if x is None else f" ({described(x)})" for x in shown)
    clash = units.disagreement(found.attrs, labels.attrs)
    raise ValueError(f"the nodes{ours} and the positions{theirs} state different {clash}")


def _place_of(
    dim: str, axis: Axis, found: Nodes, labels: Variable, source: Dataset
) -> Geographic | None:
    own = found.columns.terms.get("nodes") if found.columns else found.shared
    if place := geography.geographic(own):
        return place
    # Nodes that say nothing of themselves are latitudes if what they stand beside is.
    is_typed = isinstance(axis.nodes, Spacing | list)
    if own is None or (own.role and not is_typed) or units.stated(own.attrs):
        return None
    beside = [source.coordinate(dim) if is_typed else None]
    beside += [replace(labels, name="")] if labels.attrs else []
    return next((x for x in map(geography.geographic, beside) if x and x.kind == LATITUDE), None)
