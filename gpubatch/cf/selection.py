"""Subsets of an input, such as `input.select`, read only when a block needs them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.views import Selected
from gpubatch.cf import times
from gpubatch.cf.axes import find_dim
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.conventions import with_coordinates
from gpubatch.cf.geography import LONGITUDE, geographic, without_halo
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import Axis
from gpubatch.config.time_text import MICROSECONDS, moment_of, parse_time
from gpubatch.config.values import parse_number
from gpubatch.errors import JobRefusedError


def select(source: Dataset, selection: Mapping[str, Any]) -> Dataset:
    """A single label drops its dimension; a list or `{start, stop}`, both included, keeps it."""
    choices: dict[str, Any] = {}
    variables = dict(source.variables)
    for name, wanted in selection.items():
        dim = find_dim(name, source, "input.select")
        size = max(v.sizes[dim] for v in source.variables.values() if dim in v.dims)
        coordinate = source.coordinate(dim) or Variable(dim, (dim,), np.arange(size), role="plain")
        variables.setdefault(dim, coordinate)  # so that indices keep their meaning
        try:
            choices[dim] = _indices(coordinate, wanted)
        except ValueError as error:
            raise JobRefusedError(f"input.select.{name}: {error}") from None

    def chosen(variable: Variable) -> Variable:
        if not choices.keys() & set(variable.dims):
            return variable
        dims = tuple(dim for dim in variable.dims if not isinstance(choices.get(dim), int))
        data = Selected(variable.data, [choices.get(dim) for dim in variable.dims])
        # A dropped dimension's label stays, as a coordinate of no dimensions.
        dropped = [x for x in variable.dims if x not in (*dims, variable.name)]
        attrs = with_coordinates(variable.attrs, set(variables), dropped)
        indices = choices[dims[0]] if variable.dims == dims and len(dims) == 1 else None
        steps = () if indices is None else np.diff(indices) % variable.shape[0]
        has_gaps = not set(steps) <= {1, variable.shape[0] - 1}
        before = (variable, indices) if has_gaps and indices is not None else None
        return replace(variable, dims=dims, data=data, attrs=attrs, selected_from=before)

    return replace(source, variables={name: chosen(v) for name, v in variables.items()})


def without_halos(source: Dataset, axes: Mapping[str, Axis]) -> tuple[Dataset, list[Conclusion]]:
    """Drops the columns that a periodic axis repeats at both ends."""
    kept, concluded = {}, []
    for key, axis in axes.items():
        nodes = (
            source.variables.get(axis.nodes or key) if isinstance(axis.nodes, str | None) else None
        )
        if not nodes or len(nodes.dims) != 1 or not nodes.is_numeric or nodes.is_lazy:
            continue
        place = geographic(nodes) if axis.period is None else None
        period = place.turn if place and place.kind == LONGITUDE else axis.period
        if isinstance(period, int | float) and period > 0:
            part = without_halo(nodes.read(), period)
            if repeats := nodes.shape[0] - part.stop + part.start:
                kept[nodes.dims[0]] = part
                concluded.append(
                    Conclusion(key, "halo", f"repeats {repeats} nodes, which are not read")
                )

    def trimmed(x: Variable) -> Variable:
        if not kept.keys() & set(x.dims):
            return x
        if hasattr(x.data, "ndim"):
            return replace(x, data=x.data[tuple(kept.get(dim, slice(None)) for dim in x.dims)])
        choices = [np.r_[kept[dim]] if dim in kept else None for dim in x.dims]
        return replace(x, data=Selected(x.data, choices))

    return source.mapped(trimmed) if kept else source, concluded


def _indices(coordinate: Variable, wanted: Any) -> Array | int:
    labels = _Labels(coordinate)
    if isinstance(wanted, Mapping):
        return labels.between(wanted.get("start"), wanted.get("stop"))
    if wanted == []:
        raise ValueError("the list is empty")
    each = wanted if isinstance(wanted, list) else [wanted]
    found = np.concatenate([labels.between(label, label) for label in each])
    return found if isinstance(wanted, list) or len(found) > 1 else int(found[0])


class _Labels:
    def __init__(self, coordinate: Variable) -> None:
        self._coordinate, self._stored = coordinate, coordinate.read()
        self._line = times.Timeline.of(coordinate) if times.is_time(coordinate) else None
        self._ticks = self._line.attach(coordinate).read() if self._line else self._stored

    def between(self, start: Any, stop: Any) -> Array:
        """Either end may be None. A date with no clock time stands for the whole day."""
        is_bounded = start is not None and stop is not None
        rises = len(self._stored) > 1 and self._stored[-1] > self._stored[0]
        place = geographic(self._coordinate) if is_bounded and rises else None
        if place and place.kind == LONGITUDE:
            found = self._eastwards(parse_number(start), parse_number(stop), place.turn)
        else:
            if is_bounded and self._compared(start)[1] > self._compared(stop, day_end=True)[1]:
                start, stop = stop, start
            inside = np.ones(len(self._stored), np.bool_)
            if start is not None:
                inside &= np.greater_equal(*self._compared(start))
            if stop is not None:
                inside &= np.less_equal(*self._compared(stop, day_end=True))
            found = np.flatnonzero(inside)
        if not found.size:
            ends = self._ticks[[0, -1]] if len(self._ticks) else ()
            extent = " to ".join(map(self._line.show if self._line else str, ends))
            problem = (
                f"there is no {start}" if start == stop else f"nothing lies from {start} to {stop}"
            )
            raise ValueError(f"{problem}; '{self._coordinate.name}' runs from {extent}")
        return found

    def _eastwards(self, start: float, stop: float, turn: float) -> Array:
        if stop - start >= turn:
            return np.arange(len(self._stored))
        # Both in the coordinate's own precision, so that an end on a node is included.
        end = np.asarray(stop, np.result_type(self._stored, stop))
        east, width = (self._stored - start) % turn, (end - start) % turn
        found = np.flatnonzero(east <= width)
        return found[np.unique(east[found], return_index=True)[1]]

    def _compared(self, label: Any, *, day_end: bool = False) -> tuple[Array, Any]:
        """The coordinate and the label, in a form in which they compare."""
        if self._line and (text := parse_time(label)):
            microseconds = times.microseconds_at(text, self._line.calendar)
            is_day = day_end and not moment_of(text).has_clock
            nanoseconds = 1000 * (microseconds + MICROSECONDS["day"] * is_day) - is_day
            return self._ticks, (nanoseconds - self._line.origin) // self._line.tick
        if self._stored.dtype.kind not in "iuf":
            texts = [x.decode() if isinstance(x, bytes) else str(x) for x in self._stored]
            return np.array(texts), str(label)
        # NumPy rounds a Python number to the coordinate's type, so 0.1 finds a float32 0.1.
        return self._stored, parse_number(label)
