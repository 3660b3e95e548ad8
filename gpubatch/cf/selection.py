"""`input.select`: a subset by label, read only when a block needs it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.views import Selected
from gpubatch.cf import times
from gpubatch.cf.axes import find_dim
from gpubatch.cf.conventions import is_longitude, with_coordinates
from gpubatch.cf.variable import Dataset, Variable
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
        coordinate = source.coordinate(dim) or Variable(dim, (dim,), np.arange(size))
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
        return replace(variable, dims=dims, data=data, attrs=attrs)

    return replace(source, variables={name: chosen(v) for name, v in variables.items()})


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
        if is_bounded and rises and is_longitude(self._coordinate.attrs):
            found = self._eastwards(parse_number(start), parse_number(stop))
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

    def _eastwards(self, start: float, stop: float) -> Array:
        if stop - start >= 360:
            return np.arange(len(self._stored))
        # Both in the coordinate's own precision, so that an end on a node is included.
        end = np.asarray(stop, np.result_type(self._stored, stop))
        east, width = (self._stored - start) % 360, (end - start) % 360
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
