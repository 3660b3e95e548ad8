"""Finds an axis's nodes and its positions, wherever the job says that they are."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpubatch.cf import times, units
from gpubatch.cf.alignment import check_same_labels
from gpubatch.cf.bounds import bounds_variable, shared_level_bounds, with_bounds
from gpubatch.cf.calendar_periods import periods_of
from gpubatch.cf.formula_terms import check_not_hybrid, formula_columns, states_formula
from gpubatch.cf.levels import Columns, columns_by, constant, stored_columns
from gpubatch.cf.resizing import resized
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable
from gpubatch.config.ranges import Range, Spacing
from gpubatch.config.schema import Axis, Every, Factor, Formula
from gpubatch.config.shared_schema import Stored
from gpubatch.config.time_text import parse_time
from gpubatch.errors import JobRefusedError

type Opener = Callable[[Stored, str], Dataset]  # also takes the job's key, for messages


class Nodes(NamedTuple):
    """Shared nodes, or those of each column; neither means 0..n-1."""

    shared: Variable | None
    columns: Columns | None = None
    bounds: Variable | None = None  # of shared nodes
    has_cf_formula: bool = True  # unless a formula was stated in another way

    @property
    def attrs(self) -> Mapping[str, Any]:
        return found.attrs if (found := self.columns or self.shared) else {}


def find_nodes(
    key: str, dim: str, size: int, axis: Axis, source: Dataset, opener: Opener, has_cells: bool
) -> Nodes:
    def stored(variable: Variable | None, dataset: Dataset) -> Nodes:
        bounds = bounds_variable(variable, dataset) if variable and has_cells else None
        return Nodes(variable, None, bounds)

    if axis.nodes is None:
        return stored(source.coordinate(dim), source)
    # The coordinate's units say nothing about nodes that the job gives.
    if isinstance(axis.nodes, Spacing):
        if isinstance(axis.nodes.start, str):
            return Nodes(times.typed_times(dim, axis.nodes, None, size))
        return Nodes(Variable(dim, (dim,), axis.nodes.take(size), role="plain"))
    if isinstance(axis.nodes, list):
        return Nodes(_listed(dim, axis.nodes, None))

    key, origin = f"{key}.from", None
    if isinstance(axis.nodes, Formula):
        columns, dataset = _by_hand(axis.nodes, key, source, opener), source
    else:
        origin, dataset = look_up(axis.nodes, key, source, opener)
        if dataset.coordinate(dim) is not origin:
            check_same_labels(origin.dims, source, dataset, key)
        if states_formula(origin, dataset):
            columns = formula_columns(origin, dataset)
        elif len(origin.dims) != 1:
            columns = stored_columns(origin)
        else:
            if dataset is source and origin.named and origin.dims != (dim,):
                raise ValueError(f"'{origin.name}' runs along {origin.dims}, not '{dim}'")
            check_not_hybrid(origin)
            return stored(origin, dataset)
    spanned = {name for term in columns.terms.values() for name in term.dims}
    check_same_labels(spanned - set(origin.dims if origin else ()), source, dataset, key)
    if dim not in spanned:
        name = f"'{origin.name}'" if origin else "the formula"
        raise ValueError(f"{name} runs along {sorted(spanned)}, not '{dim}'")
    columns = with_bounds(columns, origin, dim, dataset) if has_cells else columns
    is_cf = not (origin and columns.formula) or "formula_terms" in origin.attrs
    if spanned == {dim}:
        levels = columns.combine({name: term.read() for name, term in columns.terms.items()})
        shared = Variable(origin.name if origin else dim, (dim,), levels, columns.attrs)
        return Nodes(shared, None, shared_level_bounds(columns), is_cf)
    return Nodes(None, columns, None, is_cf)


def find_positions(
    key: str, dim: str, size: int, axis: Axis, nodes: Nodes, source: Dataset, opener: Opener
) -> tuple[Variable, Dataset | None]:
    """As the output will record them, and the data set that holds them, if any does."""
    if isinstance(axis.to, Every):
        periods = periods_of(axis.to.every, dim, nodes.shared, nodes.bounds)
        return periods.variables[dim], periods
    if isinstance(axis.to, Factor):
        if nodes.columns:
            raise ValueError("a factor needs nodes that all columns share")
        pixels = resized(dim, size, axis.to.factor, nodes.shared)
        return pixels.variables[dim], pixels
    if isinstance(axis.to, Range | list):
        labels, dataset = _listed(dim, axis.to, nodes.shared), None
    else:
        labels, dataset = look_up(axis.to, f"{key}.to", source, opener)
    if axis.units is None:
        return labels, dataset
    if not (units.stated(nodes.attrs) or isinstance(axis.nodes, Spacing | list)):
        raise ValueError(
            f"the nodes state no units, so {axis.units} cannot be converted to them. "
            "Give the positions as the nodes are, with no `units`."
        )
    calendar = {x: nodes.attrs[x] for x in ("calendar",) if x in nodes.attrs}
    return replace(labels, attrs={**calendar, **labels.attrs, "units": axis.units}), dataset


def _by_hand(given: Formula, key: str, source: Dataset, opener: Opener) -> Columns:
    terms = {}
    for name, term in given.terms.items():
        if isinstance(term, str | Stored):
            terms[name.lower()], dataset = look_up(term, f"{key}.terms.{name}", source, opener)
            check_same_labels(terms[name.lower()].dims, source, dataset, f"{key}.terms.{name}")
        else:
            terms[name.lower()] = constant(name, term)
    return columns_by(given.formula, terms)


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
    return Variable(dim, (dim,), numbers.astype(np.float64) if floating else numbers, role="plain")


def look_up(
    reference: str | Stored, key: str, source: Dataset, opener: Opener
) -> tuple[Variable, Dataset]:
    if isinstance(reference, Stored):
        dataset = opener(reference, f"{key}.path")
        return dataset.require(reference.variable or LONE_ARRAY, f"{key}.variable"), dataset
    is_number = reference.lstrip("-").replace(".", "", 1).isdecimal()
    if reference not in source.variables and (is_number or parse_time(reference)):
        raise JobRefusedError(f"{key}: write a single value as a list, [{reference}]")
    return source.require(reference, key), source
