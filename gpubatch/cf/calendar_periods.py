"""`to: {every: month}`: the calendar periods that an input overlaps."""

from typing import Any

import cftime
import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf import times
from gpubatch.cf.bounds import read_bounds
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.ranges import MAX_POSITIONS
from gpubatch.config.time_text import MICROSECONDS
from gpubatch.operators.cells import bounds_of

_SHORTEST_DAYS = {"hour": 1 / 24, "day": 1, "month": 28, "year": 360}
_UNEVEN_MONTHS = 0.9  # February is this much of the longest


def are_instants(nodes: Array, widths: Any) -> bool:
    """Times with no bounds count whole in a cell, unless some cell is shorter than their step."""
    steps = np.abs(np.diff(nodes.astype(float)))
    return not steps.size or bool(np.all(widths >= _UNEVEN_MONTHS * np.median(steps)))


def onto_bounds(ticks: Array, bounds: Array, stored: Variable, line: times.Timeline) -> Array:
    """A time that is stored as a float may miss a cell's start by rounding."""
    if stored.data.dtype.kind != "f" or not bounds.size:
        return ticks
    slack = float(np.spacing(np.abs(stored.read()).max())) * times.scale_of(stored).unit / line.tick
    slack = min(slack, np.abs(np.diff(ticks)).min(initial=2**62) / 4)
    starts = np.unique(bounds)
    ahead = starts[np.minimum(np.searchsorted(starts, ticks), len(starts) - 1)]
    return np.where(abs(ahead - ticks) <= slack, ahead, ticks)


def periods_of(every: str, dim: str, nodes: Variable | None, bounds: Variable | None) -> Dataset:
    """A coordinate of the periods' starts, with bounds."""
    if nodes is None or not times.is_time(nodes) or nodes.data.dtype.kind == "m":
        raise ValueError(f"`every: {every}` needs nodes that are dates")
    line = times.Timeline.of(nodes)
    ticks = line.attach(nodes).read()
    cells = read_bounds(bounds, nodes, line) if bounds else None
    shortest = _SHORTEST_DAYS[every] * MICROSECONDS["day"] * 1000 / line.tick
    if cells is None and not are_instants(ticks, shortest):
        cells = bounds_of(ticks, None, None, 0, 0)
    # A cell that ends where a period starts does not overlap it.
    ends = (ticks.min(), ticks.max()) if cells is None else (cells.min(), cells.max() - 1)
    first, last = ((line.origin + int(x) * line.tick) // 1000 for x in ends)
    edges = _edges(every, first, last, line.calendar)
    if cells is None:
        own = np.array([(1000 * x - line.origin) // line.tick for x in edges.tolist()])
        held = np.searchsorted(own, onto_bounds(ticks, own, nodes, line), "right")
        edges = _edges(every, edges[held.min() - 1], edges[held.max() - 1], line.calendar)
    counts, units = times.count_times(edges, nodes)
    name, vertex = (bounds.name, bounds.dims[-1]) if bounds else (f"{dim}_bnds", "bnds")
    attrs = {"units": units, "calendar": line.calendar}
    sides = np.stack([counts[:-1], counts[1:]], 1)
    return Dataset(
        {
            dim: Variable(dim, (dim,), counts[:-1], {**attrs, "bounds": name}),
            name: Variable(name, (dim, "bnds" if vertex == dim else vertex), sides, attrs),
        }
    )


def _edges(every: str, first: int, last: int, calendar: str) -> Array:
    """Of the periods that hold two times and all between, in microseconds since 1970."""
    if step := MICROSECONDS.get(every):
        if (last - first) // step > MAX_POSITIONS:
            raise ValueError(f"the input spans more than {MAX_POSITIONS:,} {every}s")
        return step * np.arange(first // step, last // step + 2)
    start, stop = (cftime.num2date(x, times.EPOCH, calendar) for x in (first, last))
    months = 12 if every == "year" else 1
    low, high = ((12 * x.year + x.month - 1) // months for x in (start, stop))
    dates = (divmod(k * months, 12) for k in range(low, high + 2))
    edges = [
        start.replace(year=y, month=m + 1, day=1, hour=0, minute=0, second=0, microsecond=0)
        for y, m in dates
    ]
    return np.asarray(cftime.date2num(edges, times.EPOCH, calendar), np.int64)
