"""`input.select`: a subset by label, read only when a block needs it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.errors import JobRefusedError
from gpubatch.job.fields import parse_number
from gpubatch.job.times import MICROSECONDS, moment_of, parse_time
from gpubatch.labels import times
from gpubatch.labels.arrays import Selected
from gpubatch.labels.axes import find_dim
from gpubatch.labels.conventions import is_longitude, with_coordinates
from gpubatch.labels.variable import Dataset, Variable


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


def _indices(coordinate: Variable, wanted: Any) -> NDArray[np.int64] | int:
    line = times.Timeline.of(coordinate) if times.is_time(coordinate) else None
    stored = coordinate.read()
    ticks = line.attach(coordinate).read() if line else stored

    def compared(label: Any, *, to_day_end: bool = False) -> tuple[NDArray[Any], Any]:
        """The coordinate and the label, in a form in which they compare."""
        if line and (text := parse_time(label)):
            microseconds = times.microseconds_at(text, line.calendar)
            is_day = to_day_end and not moment_of(text).has_clock
            nanoseconds = 1000 * (microseconds + MICROSECONDS["day"] * is_day) - is_day
            return ticks, (nanoseconds - line.origin) // line.tick
        if stored.dtype.kind not in "iuf":
            return np.array([x.decode() if isinstance(x, bytes) else str(x) for x in stored]), str(
                label
            )
        # NumPy rounds a Python number to the coordinate's type, so 0.1 finds a float32 0.1.
        return stored, parse_number(label)

    shown = [line.show(x) if line else str(x) for x in (ticks[[0, -1]] if len(ticks) else ())]
    extent = f"'{coordinate.name}' runs from {' to '.join(shown)}"
    if isinstance(wanted, Mapping):
        ends = [wanted.get("start"), wanted.get("stop")]
        if None not in ends and is_longitude(coordinate.attrs) and stored[-1] > stored[0]:
            # Eastwards from the start, round the circle if need be.
            start, stop = map(parse_number, ends)
            east, width = (
                (stored - start) % 360,
                stop - start if stop >= start else (stop - start) % 360,
            )
            if (
                found := np.flatnonzero(
                    east <= stored.dtype.type(width) if stored.dtype.kind == "f" else east <= width
                )
            ).size:
                return (
                    found if width >= 360 else found[np.unique(east[found], return_index=True)[1]]
                )
            raise ValueError(f"nothing lies east of {start} up to {stop}; {extent}")
        if None not in ends and compared(ends[0])[1] > compared(ends[1], to_day_end=True)[1]:
            ends.reverse()
        inside = np.ones(len(stored), np.bool_)
        if ends[0] is not None:
            inside &= np.greater_equal(*compared(ends[0]))
        if ends[1] is not None:
            inside &= np.less_equal(*compared(ends[1], to_day_end=True))
        if not inside.any():
            raise ValueError(f"nothing lies from {ends[0]} to {ends[1]}; {extent}")
        return np.flatnonzero(inside)

    indices: list[int] = []
    for label in wanted if isinstance(wanted, list) else [wanted]:
        # A date with no clock time stands for the whole day.
        lowest, highest = compared(label), compared(label, to_day_end=True)
        if not (
            matches := np.flatnonzero(np.greater_equal(*lowest) & np.less_equal(*highest))
        ).size:
            raise ValueError(f"there is no {label}; {extent}")
        indices += matches.tolist()
    if not indices:
        raise ValueError("the list is empty")
    return np.array(indices) if isinstance(wanted, list) or len(indices) > 1 else indices[0]
