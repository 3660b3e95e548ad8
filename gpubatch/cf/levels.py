"""Nodes that differ from column to column: stored, or given by one of CF's formulas."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType
from gpubatch.backends.cpu.levels import fill_nodes
from gpubatch.cf import units
from gpubatch.cf.variable import Variable
from gpubatch.errors import suggest
from gpubatch.formulas.vertical import FORMULAS

_PRESSURE = {"standard_name": "air_pressure", "positive": "down"}
_HEIGHT = {"standard_name": "altitude", "positive": "up"}
_TERMS_WITH_UNITS = ("ps", "ap", "p0", "ptop", "orog", "eta", "depth", "depth_c")
_NEVER_ZERO = {"ps", "p0"}


@dataclass(frozen=True, eq=False)
class Columns:
    terms: dict[str, Variable]
    formula: str | None  # its standard name; with none, the one term is the nodes
    attrs: Mapping[str, Any]
    uses: tuple[Variable, ...] = ()
    # In place of the terms that vary by level, these give the layers' bounds.
    bounds: dict[str, Variable] = field(default_factory=dict)

    @property
    def variables(self) -> list[Variable]:
        return [*self.terms.values(), *self.bounds.values()]

    @property
    def dtype(self) -> DType:
        dtype = np.result_type(*(term.dtype for term in self.terms.values()))
        return dtype if dtype.kind == "f" else np.dtype(np.float64)

    def combine(self, arrays: dict[str, Array]) -> Array:
        """The nodes, from pieces of the terms that broadcast against each other."""
        return _combine(self.formula, self.dtype, arrays)

    def combiner(self, axis: int) -> Callable[[list[Array]], Array] | None:
        """What makes a kernel's nodes of pieces of `variables`. It holds none of them."""
        if self.formula is None and not self.bounds:
            return None
        return partial(_with_bounds, self.formula, self.dtype, [*self.terms], [*self.bounds], axis)

    def filler(self) -> Callable[[list[Array], Array], None] | None:
        """What does the same on the host with no temporary arrays, where it can be compiled."""
        if self.formula is None or self.bounds or self.dtype.char not in "fd":
            return None
        form = FORMULAS[self.formula].index(_form(self.formula, frozenset(self.terms)))
        return partial(fill_nodes, self.formula, form)


def _combine(formula: str | None, dtype: DType, arrays: dict[str, Array]) -> Array:
    arrays = {name: array.astype(dtype, copy=False) for name, array in arrays.items()}
    if formula is None:
        return arrays["nodes"]
    with np.errstate(all="ignore"):
        nodes: Array = _form(formula, frozenset(arrays))(**arrays)
    return nodes


def _with_bounds(
    formula: str | None,
    dtype: DType,
    terms: list[str],
    bounds: list[str],
    axis: int,
    arrays: list[Array],
) -> Array:
    """Along `axis`, the nodes and then any first and second bounds."""
    centres = dict(zip(terms, arrays, strict=False))
    sides = dict(zip(bounds, arrays[len(terms) :], strict=True))
    ends = [centres | {name: x[..., k] for name, x in sides.items()} for k in (0, 1) if sides]
    nodes = [_combine(formula, dtype, part) for part in (centres, *ends)]
    return np.concatenate(nodes, axis) if sides else nodes[0]


def stored_columns(variable: Variable) -> Columns:
    if variable.data.dtype.kind not in "iuf":
        raise ValueError(f"per-column nodes must be real numbers, not {variable.data.dtype}")
    return Columns({"nodes": variable}, None, variable.attrs, (variable,))


def columns_by(formula: str, given: Mapping[str, Variable], *others: Variable) -> Columns:
    """As CF says, an omitted term is zero. `others` are read to find the terms."""
    names = list(inspect.signature(_form(formula, frozenset(given))).parameters)
    terms = {x: given.get(x) or constant(x, 0) for x in names}
    measured = [x for x in (*_TERMS_WITH_UNITS, *["a"] * ("orog" in terms)) if x in terms]
    measured = [x for x in measured if units.stated(terms[x].attrs)]
    for name in measured[1:]:
        first, term = terms[measured[0]], terms[name]
        if not (change := units.conversion(term.attrs, first.attrs)):
            clash = units.disagreement(first.attrs, term.attrs)
            raise ValueError(f"the terms '{first.name}' and '{term.name}' state different {clash}")
        terms[name] = term if change == units.Conversion() else replace(term, conversion=change)
    attrs = dict(_PRESSURE if "ps" in terms or "p0" in terms else _HEIGHT)
    attrs |= {"units": terms[measured[0]].attrs["units"]} if measured else {}
    return Columns(terms, formula, attrs, (*others, *given.values()))


def constant(name: str, number: float) -> Variable:
    """In float32 if that is exact, so that it does not widen the other terms."""
    with np.errstate(over="ignore"):
        return Variable(
            name, (), np.array(number, "f4" if float(np.float32(number)) == number else "f8")
        )


@cache
def _form(name: str, terms: frozenset[str]) -> Callable[..., Any]:
    if name not in FORMULAS:
        raise ValueError(f"'{name}' is not a known formula for levels. {suggest(name, FORMULAS)}")
    forms = {form: set(inspect.signature(form).parameters) for form in FORMULAS[name]}
    complete = [form for form, needed in forms.items() if needed <= terms]
    # Beside a term that is not known, one that is absent is more likely mistyped than zero.
    lacking = [form for form, x in forms.items() if terms <= x and not (x - terms) & _NEVER_ZERO]
    if found := complete or lacking:
        return found[0]
    wanted = " or ".join(str(sorted(needed)) for needed in forms.values())
    raise ValueError(f"{name} needs the terms {wanted}, but has {sorted(terms)}")
