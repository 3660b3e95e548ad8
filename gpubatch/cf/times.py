"""Times in any unit and calendar, as integer ticks that compare exactly."""

import re
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import cftime
import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.regions import corner
from gpubatch.arrays.views import mapped
from gpubatch.cf.variable import Variable
from gpubatch.config.ranges import Range, Spacing
from gpubatch.config.time_text import MICROSECONDS, microseconds_of, moment_of
from gpubatch.operators.axis_table import Rules

NOT_A_TIME = np.iinfo(np.int64).min
EPOCH = "microseconds since 1970-01-01"
_FURTHEST = 2**62  # ticks; a position beyond is far off any grid
_FINER = {"ps": Fraction(1, 10**3), "fs": Fraction(1, 10**6), "as": Fraction(1, 10**9)}
_DURATION = "durations"
_WORDS = ("day", "hour", "minute", "second", "millisecond", "microsecond")
_BARE_HOUR = re.compile(r"( since +\d+-\d+-\d+)[ T]+(\d\d?)(?=$|\s|Z)")
_SAME_CALENDAR = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}


class Scale(NamedTuple):
    """A stored time is `zero + count * unit` nanoseconds after 1970."""

    unit: Any  # an integer, or a Fraction
    zero: int
    calendar: str


def is_time(variable: Variable) -> bool:
    kind = variable.data.dtype.kind
    if kind == "O":
        return bool(variable.nbytes) and isinstance(corner(variable.data), cftime.datetime)
    return kind in "Mm" or (kind in "iuf" and " since " in str(variable.attrs.get("units", "")))


def scale_of(variable: Variable) -> Scale:
    dtype = variable.data.dtype
    if dtype.kind in "Mm":
        name, count = np.datetime_data(_countable(dtype))
        unit = count * (
            _FINER.get(name) or np.array(1, f"m8[{name}]").astype("m8[ns]").view(int).item()
        )
        return Scale(unit, 0, "proleptic_gregorian" if dtype.kind == "M" else _DURATION)
    if dtype.kind == "O":
        return Scale(1000, 0, corner(variable.data).calendar)
    calendar = str(variable.attrs.get("calendar", "standard")).lower()
    word, _, since = _in_full(variable.attrs["units"]).partition(" since ")
    word = word.strip().lower()
    sizes = {name: 1000 * size for name, size in MICROSECONDS.items()} | {"ns": 1, "nanosecond": 1}
    sizes |= {"month": 30 * sizes["day"]} if calendar == "360_day" else {}
    if not (unit := sizes.get(word) or sizes.get(word.removesuffix("s"), 0)):
        raise ValueError(f"'{variable.name}' counts {word}, which have no fixed length")
    zero = cftime.date2num(cftime.num2date(0, f"seconds since {since}", calendar), EPOCH, calendar)
    return Scale(unit, 1000 * int(zero), calendar)


def has_bare_hour(variable: Variable) -> bool:
    return bool(_BARE_HOUR.search(str(variable.attrs.get("units"))))


def _in_full(units: Any) -> str:
    """cftime would take an epoch's hour that has no minutes for midnight."""
    return _BARE_HOUR.sub(r"\1 \2:00", str(units).strip())


def as_counts(variable: Variable) -> Variable:
    """NumPy's or cftime's times as numbers that can be blended. `from_counts` is the reverse."""
    dtype, (unit, _, calendar) = variable.data.dtype, scale_of(variable)
    word = next((x for x in _WORDS if 1000 * MICROSECONDS[x] == unit), "nanosecond")
    attrs = {"units": f"{word}s", "_FillValue": NOT_A_TIME}
    attrs |= (
        {} if dtype.kind == "m" else {"units": f"{word}s since 1970-01-01", "calendar": calendar}
    )
    data = mapped(variable.data, _counts, np.int64)
    return replace(variable, data=data, attrs={**variable.attrs, **attrs})


def from_counts(dtype: Any, calendar: str, counts: Array) -> Array:
    missing = (counts != counts) | (counts == NOT_A_TIME)
    whole = np.where(missing, 0, counts)
    if counts.dtype.kind == "f":
        # As floats, nanoseconds since 1970 are good only to a microsecond.
        step = 1000 if dtype == "M8[ns]" else 1
        floor = np.floor(whole).astype(np.int64)
        whole = (floor + (whole - floor >= 0.5) + step // 2) // step * step
    if dtype.kind == "O":
        return np.where(missing, np.nan, cftime.num2date(whole, EPOCH, calendar))
    return np.asarray(np.where(missing, NOT_A_TIME, whole).view(_countable(dtype)))


def _countable(dtype: Any) -> Any:
    return np.dtype("M8[D]") if dtype in ("M8[Y]", "M8[M]") else dtype


def _counts(stored: Array) -> Array:
    if stored.dtype.kind == "O":
        counts, is_time = np.full(stored.shape, NOT_A_TIME), stored == stored
        counts[is_time] = cftime.date2num(stored[is_time], EPOCH) if is_time.any() else 0
        return counts
    return (
        stored.astype(_countable(stored.dtype)).view(np.int64)
        if stored.dtype.kind in "Mm"
        else stored
    )


class Timeline(NamedTuple):
    """Tick `k` is `origin + k * tick` nanoseconds after 1970."""

    tick: Any
    origin: int
    calendar: str

    @classmethod
    def of(cls, nodes: Variable, *others: Variable) -> "Timeline":
        scales = [scale_of(variable) for variable in (nodes, *others)]
        calendars = {_SAME_CALENDAR.get(scale.calendar, scale.calendar) for scale in scales}
        if len(calendars) > 1:
            raise ValueError(
                f"the times have different calendars, {' and '.join(sorted(calendars))}"
            )
        counts = _counts(nodes.read()).ravel()
        if not counts.size or (counts != counts).any() or (counts == NOT_A_TIME).any():
            raise ValueError(f"some times in '{nodes.name}' are missing")
        unit, zero, calendar = scales[0]
        span = (int(counts.max()) - int(counts.min())) * unit
        finest = min(scale.unit for scale in scales)
        # Microseconds, unless some times are finer or the span is too long.
        tick = next((x for x in (min(finest, 1000), 1000) if span < x * _FURTHEST), finest)
        return cls(tick, zero + int(counts[0]) * unit, calendar)

    def attach(self, variable: Variable) -> Variable:
        """The variable, reading as ticks."""
        return replace(variable, to_ticks=partial(self.ticks, scale_of(variable)))

    def ticks(self, scale: Scale, stored: Array) -> Array:
        counts = _counts(stored)
        missing = (counts != counts) | (counts == NOT_A_TIME)
        counts = np.where(missing, 0, counts)
        at_origin, rest = divmod(self.origin - scale.zero, scale.unit)
        whole = (
            np.clip(np.floor(counts), -(2.0**62), 2.0**62) if counts.dtype.kind == "f" else counts
        )
        reach = min(_FURTHEST * self.tick // scale.unit, 2**63 - 1)
        low, high = max(at_origin - reach, 1 - 2**63), min(at_origin + reach, 2**63 - 1)
        near = np.clip(whole.astype(np.int64), low, high)
        if scale.unit < self.tick:
            ticks = near // (self.tick // scale.unit) - at_origin // (self.tick // scale.unit)
        else:
            ticks = (near - at_origin) * (scale.unit // self.tick) - rest // self.tick
        if counts.dtype.kind == "f":
            ticks = ticks + self._fraction(counts, scale.unit)
        return np.where(missing, NOT_A_TIME, ticks)

    def _fraction(self, counts: Array, unit: int) -> Array:
        """An hour is no exact float of days, so a whole second to rounding is taken as exact."""
        counts = np.where(np.isfinite(counts), counts, 0)
        nanoseconds = (counts - np.floor(counts)).astype(np.float64) * unit
        second = np.rint(nanoseconds / 1e9) * 1e9
        rounding = 2 * np.spacing(np.abs(counts)).astype(np.float64) * unit
        exact = np.where(np.abs(nanoseconds - second) <= rounding, second, nanoseconds)
        return np.asarray(np.rint(exact / self.tick), np.int64)

    def show(self, ticks: int) -> str:
        microseconds = (self.origin + int(ticks) * self.tick) // 1000
        if self.calendar == _DURATION:
            return f"{microseconds / 1e6:g} s"
        return str(cftime.num2date(microseconds, EPOCH, self.calendar))


def check_rules(rules: Rules) -> None:
    if rules.period is not None or rules.log:
        raise ValueError("an axis of times can have no period and no log scale")


def arrays_as_ticks(nodes: Any, positions: Any, rules: Rules) -> tuple[Any, Any]:
    """NumPy or Dask arrays of times. With per-column nodes both are floats, counted from nearby."""
    check_rules(rules)
    ends, dtype = [], np.dtype(np.int64 if nodes.ndim == 1 else float)
    if nodes.ndim > 1:
        counts = nodes.view(np.int64)
        latest = np.where(counts.max() == NOT_A_TIME, 0, counts.max())
        ends = [latest, np.where(counts == NOT_A_TIME, latest, counts).min()]
    shared, kinds = None if ends else np.asarray(nodes), (nodes.dtype, positions.dtype)

    def ticks(times: Array, *ends: Any) -> Array:
        own = np.array(ends).view(kinds[0]) if shared is None else shared
        line = Timeline.of(
            Variable("nodes", ("",), own), Variable("pos", ("",), np.empty(0, kinds[1]))
        )
        found = line.ticks(scale_of(Variable("", (), times)), times)
        return np.where(found == NOT_A_TIME, np.nan, found) if ends else found

    def convert(times: Any) -> Any:
        if not any(hasattr(x, "dask") for x in (times, *ends)):
            return ticks(times, *ends)
        import dask.array as da

        return da.map_blocks(
            ticks, da.asarray(times), *ends, meta=np.empty((0,) * times.ndim, dtype)
        )

    return convert(nodes if ends else shared), convert(positions)


def microseconds_at(text: str, calendar: str) -> int:
    """Since 1970."""
    date, microseconds, _ = moment_of(text)
    try:
        day = cftime.datetime(*date, calendar=calendar)
    except ValueError:
        raise ValueError(f"there is no {text} in the {calendar} calendar") from None
    return int(cftime.date2num(day, EPOCH, calendar)) + microseconds


def typed_times(
    name: str, given: Range | Spacing | list[str], like: Variable | None, count: int = 0
) -> Variable:
    """Times from a job, in the calendar of `like`. A spacing gives `count` of them."""
    model = like if like is not None and is_time(like) else None
    calendar = scale_of(model).calendar if model else "proleptic_gregorian"
    if calendar == _DURATION:
        raise ValueError("the nodes are durations, not dates")
    if isinstance(given, Range):
        start, stop = (microseconds_at(text, calendar) for text in (given.start, given.stop))
        spacing = {"num": given.num} if given.num else {"step": microseconds_of(given.step)}
        if "step" in spacing and (stop - start) * spacing["step"] < 0:
            raise ValueError(
                f"a step of {given.step} never gets from {given.start} to {given.stop}"
            )
        offsets = Range.model_validate({"start": 0, "stop": stop - start, **spacing}).positions()
        microseconds = start + (np.rint(offsets) if given.num else offsets).astype(np.int64)
    elif isinstance(given, Spacing):
        steps = microseconds_of(given.step) * np.arange(count)
        microseconds = microseconds_at(given.start, calendar) + steps
    else:
        microseconds = np.array([microseconds_at(text, calendar) for text in given])
    counts, units = count_times(microseconds, model)
    return Variable(name, (name,), counts, {"units": units, "calendar": calendar})


def count_times(microseconds: Array, like: Variable | None) -> tuple[Any, str]:
    """Whole counts and their units: those of `like` if they are fine enough."""
    if like is not None and like.is_numeric and (scale := scale_of(like)).unit >= 1000:
        counts, rest = np.divmod(microseconds - scale.zero // 1000, scale.unit // 1000)
        if not rest.any():
            return counts, _in_full(like.attrs["units"])
    word = next(word for word in _WORDS if not (microseconds % MICROSECONDS[word]).any())
    return microseconds // MICROSECONDS[word], f"{word}s since 1970-01-01"
