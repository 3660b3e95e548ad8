"""Finds the formula of model levels, in each of the ways that files state one."""

import re

import numpy as np

from gpubatch.cf.conventions import CAM_TERMS, FORMULA_ATTRIBUTES, pairs_in, units_of
from gpubatch.cf.levels import Columns, columns_by
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.formulas.vertical import FORMULAS

_HYBRID = "atmosphere_hybrid_sigma_pressure_coordinate"
_CDO_HYBRID = "hybrid_sigma_pressure"
_BY_HAND = "Give the formula as `from: {formula: ..., terms: {...}}`"


def states_formula(variable: Variable, dataset: Dataset) -> bool:
    bounds = dataset.variables.get(str(variable.attrs.get("bounds")))
    is_on_bounds = bounds is not None and "formula_terms" in bounds.attrs
    return is_on_bounds or not variable.attrs.keys().isdisjoint(FORMULA_ATTRIBUTES)


def check_not_hybrid(levels: Variable) -> None:
    """Such a coordinate looks like pressure or height, but is neither over any real ground."""
    described = " ".join(str(levels.attrs.get(x)) for x in ("standard_name", "long_name", "units"))
    if "hybrid" in described.lower():
        needed = "a, b and orog" if "height" in described else "ap, b and ps, or a, b, ps and p0"
        raise ValueError(
            f"'{levels.name}' holds hybrid levels, but not their terms: {needed}. {_BY_HAND}."
        )


def formula_columns(levels: Variable, dataset: Dataset) -> Columns:
    stating = levels
    if levels.attrs.keys().isdisjoint(FORMULA_ATTRIBUTES):
        stating = dataset.variables[str(levels.attrs["bounds"])]
    names = [str(x.attrs.get("standard_name")) for x in (levels, stating)]
    formula = next((x for x in names if x in FORMULAS), names[0])
    if "formula_terms" not in stating.attrs or _CDO_HYBRID in names:
        formula = _HYBRID
    terms = terms_of(stating, dataset)
    if stating is not levels:
        terms = {term: _at_centres(x, levels, dataset) for term, x in terms.items()}
    if _CDO_HYBRID in names:
        terms |= {x: _by_level_number(terms[x], levels) for x in terms.keys() - {"ps"}}
    return columns_by(formula, terms, levels)


def terms_of(variable: Variable, dataset: Dataset) -> dict[str, Variable]:
    names = {term.lower(): x for term, x in pairs_in(variable.attrs, "formula_terms").items()}
    names = names or {
        x: str(variable.attrs[key]) for x, key in CAM_TERMS.items() if key in variable.attrs
    }
    if absent := [f"'{name}'" for name in names.values() if name not in dataset.variables]:
        raise ValueError(
            f"the formula of '{variable.name}' needs {', '.join(absent)}, which the input lacks. "
            f"{_BY_HAND}, where a term may be a number or {{path, variable}}."
        )
    return {term: dataset.variables[name] for term, name in names.items()}


def _at_centres(term: Variable, levels: Variable, dataset: Dataset) -> Variable:
    """The term that these are the bounds of, or else their middle."""
    if len(term.dims) != 2 or term.dims[:1] != levels.dims or term.shape[1] != 2:
        return term
    usual = re.sub(r"_b(ou)?nds$", "", term.name)
    for x in dataset.variables.values():
        if x.dims == levels.dims and (x.attrs.get("bounds") == term.name or x.name == usual):
            return x
    return Variable(term.name, levels.dims, term.read().mean(axis=1), units_of(term.attrs))


def _by_level_number(term: Variable, levels: Variable) -> Variable:
    """CDO keeps the terms of all the model's levels, which its coordinate counts from 1."""
    if len(term.dims) != 1 or term.dims == levels.dims:
        return term
    numbers = levels.read()
    if not np.isin(numbers, np.arange(term.shape[0]) + 1).all():
        raise ValueError(f"'{levels.name}' does not number the levels of '{term.name}'")
    return Variable(
        term.name, levels.dims, term.read()[numbers.astype(int) - 1], units_of(term.attrs)
    )
