"""Nodes that differ from column to column: stored, or given by CF `formula_terms`."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType
from gpubatch.cf.conventions import disagreement
from gpubatch.cf.variable import Dataset, Variable

_PRESSURE = {"standard_name": "air_pressure", "positive": "down"}
_HEIGHT = {"standard_name": "altitude", "positive": "up"}

# By standard name, from CF's appendix D. Each form is known by the terms that it takes.
_FORMULAS: dict[str, list[Callable[..., Any]]] = {
    "atmosphere_hybrid_sigma_pressure_coordinate": [
        lambda ap, b, ps: ap + b * ps,
        lambda a, b, ps, p0: a * p0 + b * ps,
    ],
    "atmosphere_sigma_coordinate": [
        lambda sigma, ps, ptop: ptop + sigma * (ps - ptop),
        lambda sigma, ps: sigma * ps,
    ],
    "atmosphere_ln_pressure_coordinate": [lambda p0, lev: p0 * np.exp(-lev)],
    "atmosphere_hybrid_height_coordinate": [lambda a, b, orog: a + b * orog],
    "ocean_sigma_coordinate": [lambda sigma, eta, depth: eta + sigma * (depth + eta)],
    "ocean_s_coordinate_g1": [
        lambda s, c, eta, depth, depth_c: (
            (still := depth_c * s + (depth - depth_c) * c) + eta * (1 + still / depth)
        )
    ],
    "ocean_s_coordinate_g2": [
        lambda s, c, eta, depth, depth_c: (
            eta + (eta + depth) * (depth_c * s + depth * c) / (depth_c + depth)
        )
    ],
}
_TERMS_WITH_UNITS = ("ps", "ap", "p0", "ptop", "orog", "eta", "depth", "depth_c")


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


def _combine(formula: str | None, dtype: DType, arrays: dict[str, Array]) -> Array:
    arrays = {name: array.astype(dtype, copy=False) for name, array in arrays.items()}
    if formula is None:
        return arrays["nodes"]
    with np.errstate(all="ignore"):
        return np.asarray(_form(formula, set(arrays))(**arrays))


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


def columns_of(variable: Variable, dataset: Dataset) -> Columns:
    if "formula_terms" not in variable.attrs:
        if variable.data.dtype.kind not in "iuf":
            raise ValueError(f"per-column nodes must be real numbers, not {variable.data.dtype}")
        return Columns({"nodes": variable}, None, variable.attrs, (variable,))
    name = str(variable.attrs.get("standard_name"))
    terms = terms_of(variable, dataset)
    used = inspect.signature(_form(name, set(terms))).parameters
    terms = {term: terms[term] for term in used}

    measured = [terms[term] for term in _TERMS_WITH_UNITS if term in terms]
    measured += [terms["a"]] if "orog" in terms else []
    for other in measured:
        if clash := disagreement(measured[0].attrs, other.attrs):
            raise ValueError(
                f"the terms '{measured[0].name}' and '{other.name}' state different {clash}"
            )
    units = [{"units": term.attrs["units"]} for term in measured if "units" in term.attrs]
    kind = _PRESSURE if "ps" in terms or "p0" in terms else _HEIGHT
    return Columns(terms, name, kind | (units[0] if units else {}), (variable, *terms.values()))


def terms_of(variable: Variable, dataset: Dataset) -> dict[str, Variable]:
    pairs = re.findall(r"(\w+)\s*:\s*(\S+)", str(variable.attrs["formula_terms"]))
    return {
        term.lower(): dataset.require(x, f"the formula_terms of '{variable.name}'")
        for term, x in pairs
    }


def _form(name: str, terms: set[str]) -> Callable[..., Any]:
    if name not in _FORMULAS:
        raise ValueError(
            f"'{name}' is not a known formula for levels; known: {', '.join(_FORMULAS)}"
        )
    forms = {form: set(inspect.signature(form).parameters) for form in _FORMULAS[name]}
    for form, needed in forms.items():
        if needed <= terms:
            return form
    wanted = " or ".join(str(sorted(needed)) for needed in forms.values())
    raise ValueError(f"{name} needs the terms {wanted}, but has {sorted(terms)}")
