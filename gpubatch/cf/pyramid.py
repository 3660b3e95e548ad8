"""Coarser levels of an output, each pixel of which stands for a block of the finest level's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.fields import Field, outline_of, resolve_field
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import Operation
from gpubatch.formulas.methods import METHODS
from gpubatch.formulas.spec import Treatment
from gpubatch.operators.axis_table import Rules
from gpubatch.operators.chain import Chain


def halvings(field: Field, dims: Sequence[str], level: int) -> dict[str, int]:
    """The side of a block along each of `dims`. An axis stops at one pixel."""
    sizes = dict(zip(field.dims, field.shape, strict=True))
    return {dim: 2 ** min(level, sizes[dim].bit_length() - 1) for dim in dims}


def coarser(field: Field, factors: Mapping[str, int], level: int, job: Operation) -> Field:
    """It is computed from the input, so that no level waits for another, and stored as `field`."""
    fine = replace(outline_of(field), attrs={"missing_value": field.operator.encoding.missing})
    is_label = field.values.role == "label" or field.operator.dtype.kind == "b"
    method = METHODS["mode" if is_label else "conservative"]
    axes = {_blocks(dim, fine.sizes[dim], x): method for dim, x in factors.items() if x > 1}
    last = resolve_field(fine, axes, Dataset({}), Treatment(job.missing == "skip"), {})
    return replace(
        field,
        values=replace(field.values, name=f"{field.name}_{level}"),
        positions=field.positions + last.positions,
        operator=Chain(field.operator, last.operator),
        steps=field.steps + last.steps,
    )


def _blocks(dim: str, size: int, factor: int) -> ResolvedAxis:
    """Pixels that fill no whole block are left out, so that the scale is exact."""
    nodes, starts = np.arange(float(size)), factor * np.arange(float(size // factor))
    centres = Variable(dim, (dim,), starts + (factor - 1) / 2)
    return ResolvedAxis(
        dim,
        nodes,
        centres,
        centres,
        Rules("clamp"),
        has_own_rule=True,
        node_bounds=np.c_[nodes, nodes + 1] - 0.5,
        position_bounds=np.c_[starts, starts + factor] - 0.5,
    )
