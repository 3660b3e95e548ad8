"""Says what an axis was taken for."""

from collections.abc import Iterator

import numpy as np

from gpubatch.cf import geography, times
from gpubatch.cf.axes import MOST_INSPECTED, ResolvedAxis
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.geography import LONGITUDE
from gpubatch.cf.nodes import Nodes
from gpubatch.cf.position_units import is_flipped


def conclusions_about(axis: ResolvedAxis, found: Nodes, has_cells: bool) -> Iterator[Conclusion]:
    dim, place, origin = axis.dim, axis.place, found.shared
    is_plain = place and origin is not None and geography.is_plainly_stated(origin)
    if place and place.kind == LONGITUDE and axis.rules.period == place.turn:
        text = f"is a longitude, with a period of {place.turn:g}"
        yield Conclusion(dim, "longitude", text, not is_plain and _may_wrap(axis, has_cells))
    if axis.pole:
        text = "is a latitude" + ", weighted by area" * has_cells
        yield Conclusion(dim, "latitude", text, has_cells and not is_plain)
    if axis.positions.conversion != (1, 0):
        given, wanted = (x.get("units") for x in (axis.labels.attrs, found.attrs))
        text = f"has positions in {given}, which are converted to {wanted}"
        if is_flipped(axis.labels, found):
            text = f"is positive {found.attrs['positive']}, so its positions change sign"
        yield Conclusion(dim, "converted", text)
    if not found.has_cf_formula:
        yield Conclusion(dim, "formula", "holds model levels, found from their terms")
    if axis.timeline and any(map(times.has_bare_hour, filter(None, (origin, axis.labels)))):
        yield Conclusion(dim, "epoch", "counts from the hour that its units name")


def _may_wrap(axis: ResolvedAxis, has_cells: bool) -> bool:
    """Whether a period could change a result: not well inside nodes that have no jump."""
    nodes, given = axis.nodes, axis.positions
    if nodes is None or has_cells or given.is_lazy or given.nbytes > MOST_INSPECTED:
        return True
    inner = np.sort(nodes)[1:-1]
    positions = given.read()
    return not (
        given.dtype == np.float64
        and inner.size
        and ((inner[0] <= positions) & (positions <= inner[-1])).all()
    )
