"""What a picture's axis measures, and which cell lies at each of its pixels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.views import Computed
from gpubatch.cf import geography, times, units
from gpubatch.cf.axes import ResolvedAxis
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.jobs.report.slices import gather, spread
from gpubatch.operators.cells import bounds_of

type Span = tuple[float, float]

PIXELS = 560  # along a side
_SHORT = {"degrees_north": "°N", "degrees_east": "°E"}
_MOST_CELLS = 2**20  # of a ruler; far more than a picture can show


class Scale(NamedTuple):
    """Places on it are floats: ticks of its timeline, logarithms, or else the coordinate."""

    name: str
    units: str = ""
    timeline: times.Timeline | None = None
    is_log: bool = False
    period: float | None = None
    pole: float = 0
    lies: int = 0  # across the page if it is negative, and up it if it is positive
    runs_down: bool = False

    @property
    def label(self) -> str:
        return labelled(self.name, self.units)

    def placed(self, values: Array) -> Array:
        found = np.where(values == times.NOT_A_TIME, np.nan, values.astype(float))
        return np.log10(found) if self.is_log else found

    def text(self, place: float) -> str:
        if self.timeline and np.isfinite(place):
            return self.timeline.show(round(place)).removesuffix(" 00:00:00")
        return f"{10**place if self.is_log else place:.6g}"


def labelled(name: str, stated: str | None) -> str:
    return f"{name} ({stated})" if stated else name


def numbered(dim: str, size: int) -> Variable:
    """0 to n - 1, in no memory."""
    data = Computed((size,), np.dtype(float), lambda x: np.arange(x[0].start, x[0].stop, 1.0))
    return Variable(dim, (dim,), data)


def _scale(name: str, attrs: Mapping[str, Any], line: times.Timeline | None, kind: Any) -> Scale:
    letter, stated = str(attrs.get("axis", name)).lower(), units.stated(attrs) or ""
    sinks = str(attrs.get("positive")).lower() == "down" or stated in ("Pa", "hPa")
    stated = _SHORT.get(stated, stated)
    is_vertical = sinks or "positive" in attrs or letter == "z"
    is_across = line or kind == geography.LONGITUDE or letter == "x"
    is_up = kind == geography.LATITUDE or letter == "y"
    lies = 2 if is_vertical else -1 if is_across else int(is_up)
    # An image's rows count from the top. A map's coordinates say what they are.
    is_row = not (kind or line or attrs.keys() & {"axis", "standard_name", "positive"})
    return Scale(name, "" if line else stated, line, lies=lies, runs_down=sinks or is_row)


def axis_scale(axis: ResolvedAxis) -> Scale:
    name = str(axis.node_attrs.get("standard_name", axis.dim)) if axis.columns else axis.dim
    found = _scale(name, axis.node_attrs, axis.timeline, axis.place and axis.place.kind)
    if axis.nodes is None and not axis.columns:
        found = found._replace(units="index")
    return found._replace(is_log=axis.rules.log, period=axis.rules.period, pole=axis.pole)


def nodes_of(axis: ResolvedAxis, size: int) -> Variable:
    shared = axis.nodes
    return numbered(axis.dim, size) if shared is None else Variable(axis.dim, (axis.dim,), shared)


def coordinate_of(dim: str, size: int, dataset: Dataset) -> tuple[Scale, Variable]:
    """A dimension's own coordinate, or else its indices."""
    given = dataset.coordinate(dim)
    if given and given.shape == (size,):
        if times.is_time(given):
            try:
                line = times.Timeline.of(given)
                return _scale(dim, given.attrs, line, None), line.attach(given)
            except ValueError:
                pass  # such as months, which are still numbers
        if given.data.dtype.kind in "iuf" and not given.zero_is_ambiguous:
            return _scale(dim, given.attrs, None, geography.kind_of(given)), given
    return _scale(dim, {}, None, None)._replace(units="index"), numbered(dim, size)


class Ruler:
    """The cells along one dimension. Of a very long one, it knows an even sample."""

    def __init__(self, scale: Scale, coordinate: Variable, bounds: Array | None = None) -> None:
        (self.dim,), (size,) = coordinate.dims, coordinate.shape
        self.scale, cells = scale, spread(size, _MOST_CELLS)
        centres = scale.placed(gather(coordinate, {self.dim: cells}))
        cells, centres = cells[is_real := np.isfinite(centres)], centres[is_real]
        turns = np.unwrap(centres, period=scale.period) - centres if scale.period else 0 * centres
        order = (centres + turns).argsort(kind="stable")
        self._cells, self._centres = cells[order], (centres + turns)[order]
        if bounds is not None and len(cells) == size:
            stated = bounds_of(centres, scale.placed(bounds), scale.period, scale.pole, 0)
            self._bounds = (stated + turns[:, None])[order]
        elif len(cells) > 1:
            self._bounds = bounds_of(self._centres, None, None, scale.pole, 0)
        else:
            self._bounds = self._centres[:, None] + [-0.5, 0.5]

    @property
    def span(self) -> Span:
        return (self._bounds.min(), self._bounds.max()) if self._bounds.size else (0, 1)

    def cells_at(self, places: Array) -> Array:
        """-1 where there is none."""
        if not self._bounds.size:
            return np.full(places.shape, -1)
        if period := self.scale.period:
            places = (places - self.span[0]) % period + self.span[0]
        found = np.searchsorted(self._bounds[:, 0], places, "right") - 1
        is_held = (found >= 0) & (places <= self._bounds[found, 1])
        return np.where(is_held, self._cells[found], -1)

    def place_of(self, indices: Array) -> Array:
        """Of fractional indices. Beyond its ends, the spacing is the mean one."""
        order = self._cells.argsort()
        cells, centres = self._cells[order], self._centres[order]
        step = (centres[-1] - centres[0]) / (cells[-1] - cells[0]) if len(cells) > 1 else 1
        beyond = indices - indices.clip(cells[0], cells[-1])
        return np.asarray(np.interp(indices, cells, centres) + step * beyond)


def pixels_along(span: Span, count: int = PIXELS) -> Array:
    return np.asarray(span[0] + (span[1] - span[0]) * (np.arange(count) + 0.5) / count)


def span_of(places: Array, margin: float = 0) -> Span:
    """With a share of its length added at each end. A single place is given some."""
    places = places[np.isfinite(places)]
    low, high = (float(places.min()), float(places.max())) if places.size else (0, 1)
    room = margin * (high - low) if high > low else 1
    return low - room, high + room


def near(places: Array, middle: float, period: float | None) -> Array:
    """In the turn that is centred on `middle`."""
    return (places - middle + period / 2) % period + middle - period / 2 if period else places
