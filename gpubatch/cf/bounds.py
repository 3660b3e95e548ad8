"""The CF bounds of nodes and positions, which methods between cells take as those cells."""

from dataclasses import replace

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf.conventions import units_of
from gpubatch.cf.formula_terms import terms_of
from gpubatch.cf.levels import Columns
from gpubatch.cf.times import Timeline
from gpubatch.cf.units import disagreement
from gpubatch.cf.variable import Dataset, Variable


def bounds_variable(variable: Variable, dataset: Dataset | None) -> Variable | None:
    """In the variable's own units. A subset often keeps the attribute and loses the bounds."""
    bounds = dataset.variables.get(str(variable.attrs.get("bounds"))) if dataset else None
    if bounds is None:
        return None
    _check_fits(bounds, variable)
    inherited = units_of(variable.attrs)
    return replace(bounds, attrs={**inherited, **bounds.attrs}) if bounds.is_numeric else bounds


def read_bounds(bounds: Variable, variable: Variable, line: Timeline | None = None) -> Array:
    """A row of two for each of the variable's elements; with a timeline, in its ticks."""
    if not line:
        _check_units(bounds, variable)
    numbers = (
        line.attach(bounds) if line else replace(bounds, conversion=variable.conversion)
    ).read()
    if numbers.dtype.kind not in "iuf":
        raise ValueError(f"the bounds '{bounds.name}' hold {numbers.dtype}, not real numbers")
    vertex = next(k for k, dim in enumerate(bounds.dims) if dim not in variable.dims)
    return np.moveaxis(numbers, vertex, -1).reshape(-1, 2)


def with_bounds(columns: Columns, origin: Variable | None, dim: str, dataset: Dataset) -> Columns:
    """The columns with the bounds of each term that varies by level, if all of those have any."""
    varying = {name: term for name, term in columns.terms.items() if dim in term.dims}
    stated = origin and bounds_variable(origin, dataset)
    # CF gives the bounds `formula_terms` of their own; older files give each term `bounds`.
    listed = terms_of(stated, dataset) if stated and "formula_terms" in stated.attrs else {}
    found = {}
    for name, term in varying.items():
        if (bounds := listed.get(name) or bounds_variable(term, dataset)) is None:
            return columns
        _check_fits(bounds, term)
        _check_units(bounds, term)
        found[name] = replace(bounds, conversion=term.conversion)
    return replace(columns, bounds=found)


def shared_level_bounds(columns: Columns) -> Variable | None:
    """Of a formula whose levels are the same everywhere."""
    if not columns.bounds:
        return None
    terms = {
        name: read_bounds(columns.bounds[name], term) if name in columns.bounds else term.read()
        for name, term in columns.terms.items()
    }
    level = columns.terms[next(iter(columns.bounds))]
    return Variable("bounds", (*level.dims, ""), columns.combine(terms))


def _check_units(bounds: Variable, variable: Variable) -> None:
    if clash := disagreement(variable.attrs, bounds.attrs):
        raise ValueError(
            f"'{variable.name}' and its bounds '{bounds.name}' state different {clash}"
        )


def _check_fits(bounds: Variable, variable: Variable) -> None:
    others = {dim: size for dim, size in bounds.sizes.items() if dim not in variable.dims}
    if list(others.values()) != [2] or bounds.sizes != variable.sizes | others:
        raise ValueError(
            f"the bounds '{bounds.name}', {bounds.sizes}, must have the dimensions of "
            f"'{variable.name}', {variable.sizes}, and one more of size 2"
        )
