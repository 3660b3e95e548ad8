"""Times and steps as people type them. They stay text until a calendar is known."""

import datetime
import re
from fractions import Fraction
from typing import NamedTuple

import numpy as np

_TIME = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)"
    r"(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d{1,6})?))?)? ?(?:Z|UTC|([+-])(\d\d):?(\d\d))?)?",
    re.IGNORECASE,
)
_STEP = re.compile(r"(-?\d+(?:\.\d+)?) ?([a-z]+)", re.IGNORECASE)
MICROSECONDS = {
    **dict.fromkeys(("us", "microsecond"), 1),
    **dict.fromkeys(("ms", "millisecond"), 10**3),
    **dict.fromkeys(("s", "sec", "second"), 10**6),
    **dict.fromkeys(("min", "minute"), 60 * 10**6),
    **dict.fromkeys(("h", "hr", "hour"), 3600 * 10**6),
    **dict.fromkeys(("d", "day"), 86400 * 10**6),
    **dict.fromkeys(("w", "week"), 7 * 86400 * 10**6),
}


class Moment(NamedTuple):
    date: tuple[int, int, int]
    microseconds: int  # from that date's midnight in UTC
    has_clock: bool


def parse_time(value: object) -> str | None:
    """The text of a time, or None if the value is not one."""
    value = value.astype("M8[us]").item() if isinstance(value, np.datetime64) else value
    text = value.isoformat() if isinstance(value, datetime.date) else value
    if isinstance(text, str) and re.match(r"\s*\d+[-/.]\d+[-/.]\d|\s*\d{4}-\d\d?\s*$", text):
        moment_of(text.strip())
        return text.strip()
    return None


def moment_of(text: str) -> Moment:
    found = _TIME.fullmatch(text)
    if not found or int(found[4] or 0) > 24 or max(int(found[5] or 0), float(found[6] or 0)) >= 60:
        raise ValueError(f"'{text}' is not a time; write YYYY-MM-DD or YYYY-MM-DD HH:MM")
    year, month, day, hour, minute, second, sign, zone_hours, zone_minutes = found.groups("0")
    zone = (60 * int(zone_hours) + int(zone_minutes)) * (-1 if sign == "-" else 1)
    seconds = 3600 * int(hour) + 60 * (int(minute) - zone) + Fraction(second)
    return Moment((int(year), int(month), int(day)), int(seconds * 10**6), found[4] is not None)


def parse_duration(value: object) -> str | None:
    """The text of a step in time, or None if the value is not one."""
    value = value.astype("m8[us]").item() if isinstance(value, np.timedelta64) else value
    if isinstance(value, datetime.timedelta):
        return f"{value // datetime.timedelta(microseconds=1)}us"
    if isinstance(value, str) and _STEP.fullmatch(value.strip()):
        microseconds_of(value.strip())
        return value.strip()
    return None


def microseconds_of(step: str) -> int:
    found = _STEP.fullmatch(step)
    unit = found[2].lower() if found and found[2] != "MS" else ""  # pandas's start of the month
    size = MICROSECONDS.get(unit) or MICROSECONDS.get(unit.removesuffix("s"))
    if not found or not size:
        raise ValueError(
            f"'{step}' is not a step of fixed length; use ms, s, min, h, d or w, or list the times"
        )
    return round(Fraction(found[1]) * size)
