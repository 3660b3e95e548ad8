"""Chooses the view that suits each variable, and draws it."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpubatch.arrays.views import Computed
from gpubatch.cf.contents import Contents
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.jobs.report.drawing import Pictures, draw
from gpubatch.jobs.report.figures import View
from gpubatch.jobs.report.on_axes import curve_view, image_view
from gpubatch.jobs.report.on_grids import Maps
from gpubatch.jobs.report.pair import Pair, pair_of
from gpubatch.jobs.report.scales import labelled, nodes_of
from gpubatch.jobs.report.scattered import scattered_view
from gpubatch.jobs.report.sections import section_view
from gpubatch.jobs.report.slices import sliced
from gpubatch.jobs.report.totals import cells_along
from gpubatch.operators.affine import Affine

logger = logging.getLogger(__name__)


class Comparison(NamedTuple):
    name: str
    view: View | None = None
    pictures: Pictures | None = None
    is_complex: bool = False
    problem: str = ""  # why there is no view


def compare(fields: list[Field], contents: Contents, result: Dataset) -> Iterator[Comparison]:
    # The stored coordinates, since some that a job computes are costly.
    labels = Dataset({x.name: _stored(x, result) for x in contents.copied})
    maps = Maps(contents.horizontal.regridding.target) if contents.horizontal else None
    for field in fields:
        try:
            with np.errstate(all="ignore"):
                after = replace(result.variables[field.name], zero_is_ambiguous=False)
                pair = pair_of(field, replace(after, dims=field.dims), contents.source, labels)
                view = _explained(pair, maps.view(pair) if maps and field.regrid else _view(pair))
                units = " per ".join([pair.units, view.per]).strip() if view.per else pair.units
                pictures = draw(view, labelled(field.name, units), pair.turn)
        except Exception as error:  # the output is whole, and the rest of the page is still of use
            logger.warning("The report has no picture of %r: %s", field.name, error)
            yield Comparison(field.name, problem=f"{type(error).__name__}: {error}")
        else:
            yield Comparison(field.name, view, pictures, after.dtype.kind == "c")


def _stored(variable: Variable, result: Dataset) -> Variable:
    found = result.variables.get(variable.name)
    is_there = found and found.is_numeric and not variable.is_in_memory
    return replace(found, zero_is_ambiguous=False) if found and is_there else variable


def _view(pair: Pair) -> View:
    is_transform = isinstance(pair.field.steps[0].operator, Affine)
    sizes, positions = pair.after.sizes, []
    for given in pair.axes.values():
        repeated = {dim: 0 for dim, size in given.sizes.items() if size < sizes[dim]}
        positions.append(sliced(given, pair.at | repeated))
    dims = [x.dims for x in positions]
    if len(dims) == 1 and len(dims[0]) != 1:
        (axis,), lone = pair.axes, positions[0]
        if not lone.dims:  # one position, which leaves no dimension
            return _view(_with_dimension(pair))
        if axis.columns:
            middle = {dim: sizes[dim] // 2 for dim in lone.dims[:-1]}
            after, given = (sliced(x, middle) for x in (pair.after, pair.axes[axis]))
            return _view(replace(pair, after=after, axes={axis: given}))
    if any(len(x) != 1 for x in dims) or len(set(dims)) < len(dims) or len(dims) > 2:
        return scattered_view(pair, is_transform)
    if len(dims) == 2:
        return image_view(pair, positions)
    (axis,) = pair.axes
    if axis.columns:
        return section_view(pair, positions[0])
    nodes = nodes_of(axis, pair.before.sizes[axis.dim])
    return curve_view(pair, nodes, positions[0], cells_along(pair, positions))


def _with_dimension(pair: Pair) -> Pair:
    def widened(x: Variable) -> Variable:
        data = Computed((1, *x.shape), x.data.dtype, lambda at: np.asarray(x.data[at[1:]])[None])
        data.edges = (data.edges[0], *x.edges)
        return replace(x, dims=("position", *x.dims), data=data)

    return replace(
        pair, after=widened(pair.after), axes={k: widened(x) for k, x in pair.axes.items()}
    )


def _explained(pair: Pair, view: View) -> View:
    notes = list(view.notes)
    if pair.applied:
        notes.append(
            f"So that both show one slice, the input is first interpolated along "
            f"{' and '.join(pair.applied)}, as the job does."
        )
    if view.per:
        notes.append("Sums are drawn divided by the size of their cells.")
    return view._replace(notes=notes)
