"""Round positions that lie on an axis's grid, as the keys of a job's axis."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
import xarray as xr

from gpubatch.cf import geography, times, units
from gpubatch.cf.levels import Columns
from gpubatch.cf.variable import Variable
from gpubatch.config.ranges import MAX_POSITIONS
from gpubatch.config.time_text import microseconds_of
from gpubatch.operators.periods import unroll

_MOST_CELLS = MAX_POSITIONS // 10  # leaves room for a finer step
_TIME_STEPS = ("1us", "1ms", "100ms", "1s", "30s", "5min", "30min", "1h", "3h", "12h", "1d", "10d")
_STANDARD_HPA = (1000, 925, 850, 700, 500, 300, 250, 200, 100, 50, 10)
_PER_HPA = {"Pa": 100, "hPa": 1}
_SAMPLED_COLUMNS = 32  # along each dimension
_LEVELS = 8


def even_grid(nodes: Variable | None, size: int) -> dict[str, Any]:
    """An even grid a little finer than the nodes. Unusable nodes raise ValueError."""
    if nodes is None:
        return {"to": _round_range(0, size - 1, size)}
    if times.is_time(nodes):
        try:
            return {"to": _time_range(nodes)}
        except ValueError:
            pass  # such as months, which can still be counted
    if nodes.dtype.kind not in "iuf":
        raise ValueError(f"'{nodes.name}' holds {nodes.dtype}, not real numbers")
    labels = nodes.read()
    place = geography.geographic(nodes)
    if not place or place.kind != geography.LONGITUDE:
        return {"to": _round_range(labels[0], labels[-1], size)}
    labels = labels[geography.without_halo(labels, place.turn)]
    try:
        line = unroll(labels, place.turn, 0, rounding=1e-4)
    except ValueError:  # it overlaps itself
        return {"to": _round_range(labels[0], labels[-1], size), "period": "none"}
    first, last = (line.sign * line.rising[[0, -1]]).astype(labels.dtype)
    positions = _round_range(first, last, len(line.rising))
    if abs(positions["stop"] - positions["start"]) == 360:
        positions["stop"] -= positions["step"]
    return {"to": positions}


def _round_range(first: Any, last: Any, count: int) -> dict[str, Decimal]:
    # By way of text, so that the float32 0.1 is 0.1.
    start, stop = Decimal(str(first)), Decimal(str(last))
    if not (start.is_finite() and stop.is_finite()) or start == stop:
        raise ValueError(f"its nodes run from {first} to {last}")
    # The margin keeps a spacing that is round but for rounding from being chosen again.
    limit = abs(stop - start) / min(count - 1, _MOST_CELLS) * Decimal("0.99")
    steps = [Decimal(x).scaleb(limit.adjusted()) for x in ("1", "2", "2.5", "5")]
    step = max(x for x in steps if x <= limit).copy_sign(stop - start)
    start, stop = math.ceil(start / step) * step, math.floor(stop / step) * step
    return {"start": start, "stop": stop, "step": step}


def _time_range(nodes: Variable) -> dict[str, str]:
    timeline = times.Timeline.of(nodes)
    ticks = timeline.attach(nodes).read()
    first, last = int(ticks.min()), int(ticks.max())
    spacing = (last - first) * timeline.tick / 1000 / (len(ticks) - 1)
    finer = [step for step in _TIME_STEPS if microseconds_of(step) < spacing]
    if not finer or nodes.dtype.kind == "m":
        raise ValueError("no typed time suits it")
    return {"start": timeline.show(first), "stop": timeline.show(last), "step": finer[-1]}


def fixed_levels(columns: Columns, dim: str) -> dict[str, Any]:
    """Levels that a typical column spans."""
    terms = xr.broadcast(*(_sample(term, dim) for term in columns.terms.values()))
    nodes = columns.combine(dict(zip(columns.terms, (x.values for x in terms), strict=True)))
    levels = np.moveaxis(nodes, terms[0].dims.index(dim), 0)
    typical = np.array([np.median(x[x == x]) for x in levels if (x == x).any()])
    if not typical.size:
        raise ValueError("its levels are all missing")
    spread = np.quantile(typical, np.linspace(0, 1, _LEVELS + 2)[1:-1])
    chosen = list(dict.fromkeys(Decimal(f"{level:.2g}") for level in spread))
    if columns.attrs["standard_name"] != "air_pressure" or typical.min() <= 0:
        return {"to": chosen}
    unit = _PER_HPA.get(units.stated(columns.attrs) or "", 0)
    standard = [x * unit for x in _STANDARD_HPA if typical.min() <= x * unit <= typical.max()]
    stated = {"units": columns.attrs["units"]} if unit else {}
    return {"to": standard or chosen, **stated, "scale": "log"}


def _sample(term: Variable, dim: str) -> xr.DataArray:
    """All the levels of a formula's term, at some points of its first map."""
    read = [dim, *term.dims[-2:]]
    region = tuple(slice(0, size if x in read else 1) for x, size in term.sizes.items())
    array = xr.DataArray(term.read(region), dims=term.dims)
    return array.thin({x: 1 + n // _SAMPLED_COLUMNS for x, n in term.sizes.items() if x != dim})
