"""Counts a block's outputs that have no value, by cause."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import Region, shape_of
from gpubatch.cf.fields import Field
from gpubatch.errors import JobFailedError
from gpubatch.operators import missing as survey
from gpubatch.operators.missing import Missing

Array = NDArray[Any]


def count_missing(
    field: Field, positions: list[Array], nodes: Array | None, out: Array, pieces: Sequence[Region]
) -> list[Missing]:
    """For each piece of each variable, in that order.

    Also fails on a position that the rules or the output's type cannot allow.
    """
    work = field.interpolation
    places: list[Any] = [(*piece, ...) for piece in pieces]
    if work.dtype.kind in "fc":
        counts = [survey.tally(out[k, ...][at]) for k in range(len(out)) for at in places]
        if any(count.forbidden for count in counts):
            probe_allowed(field, positions, nodes)
        return counts

    probed = probe_allowed(field, positions, nodes)
    if not (markers := field.values.encoding.missing):
        return [Missing()] * len(out) * len(places)
    causes = [_causes_in(probed[0, ...], piece) for piece in pieces]
    return [
        x._replace(missing_input=int(np.isin(out[k, ...][at], markers).sum()) - sum(x))
        for k in range(len(out))
        for x, at in zip(causes, places, strict=True)
    ]


def _causes_in(probed: Array, piece: Region) -> Missing:
    """Those that the positions and nodes alone decide."""
    within: Any = (
        *(x if n > 1 else slice(1) for x, n in zip(piece, probed.shape, strict=True)),
        ...,
    )
    part = probed[within].copy()
    found, times = survey.tally(part), math.prod(shape_of(piece)) // part.size
    return Missing(off_grid=times * found.off_grid, bad_column=times * found.bad_column)


def probe_allowed(field: Field, positions: list[Array], nodes: Array | None) -> Array:
    """The positions' probe, unless the rules or the output's type cannot allow one of them."""
    work = field.interpolation
    probed = survey.probe(work, positions, nodes)
    if found := survey.first_forbidden(probed, field.interpolation.as_given(positions)):
        place = ", ".join(
            f"{x.dim} = {x.show(at)}" for x, at in zip(field.axes, found, strict=True)
        )
        raise JobFailedError(f"the position {place} is off the grid, and off_grid is 'error'")
    if not work.can_mark_missing and np.isnan(probed).any():
        raise JobFailedError(
            f"some positions of '{field.name}' are off the grid or NaN, and its type, "
            f"{work.dtype}, has no missing value. Set off_grid to a number or to clamp, or leave "
            "the variable out."
        )
    return probed
