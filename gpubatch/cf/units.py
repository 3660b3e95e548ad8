"""Whether two spellings are one unit, and how to convert between those that are not."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

# Spellings in lower case that pint would not know, or would take for another unit.
_SPELLINGS = {
    **dict.fromkeys(("hpa", "mb", "mbar", "millibar", "millibars"), "hPa"),
    **dict.fromkeys(("pa", "pascal", "pascals"), "Pa"),
    **dict.fromkeys(("n m-2", "n.m-2", "n m**-2", "n m^-2", "n/m2", "n/m^2", "n/m**2"), "Pa"),
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), "m"),
    **dict.fromkeys(("db", "dbar", "decibar", "decibars"), "dbar"),
    **{x.lower(): x for x in ("kPa", "km", "cm", "K")},
}
_NO_UNITS = ("", "1", "-", "none", "unitless", "dimensionless", "unknown", "n/a")
_ANGLE = re.compile(
    r"(?:(?:decimal|arc|angular) ?)?(?:(?P<degrees>deg(?:ree)?s?|°)|rad(?:ian)?s?) ?"
    r"(?:(?P<east>e|east(?:ward)?|lon(?:g(?:itude)?)?)|(?P<west>w|west)"
    r"|(?P<north>n|north(?:ward)?|lat(?:itude)?)|(?P<south>s|south)|t|true"
    r"|(?:clockwise |cw )?from (?:true |magnetic )?north)?"
)
_SAME_CALENDAR = dict.fromkeys(("gregorian", "proleptic_gregorian"), "standard")


class Angle(NamedTuple):
    turn: float  # a full circle
    towards: str | None  # east, west, north or south, if the units say


class Conversion(NamedTuple):
    factor: float = 1
    shift: float = 0


def stated(attrs: Mapping[str, Any]) -> str | None:
    """The units in one spelling, or None if there are none."""
    if "units" not in attrs:
        return None
    units = str(attrs["units"]).strip()
    return None if units.lower() in _NO_UNITS else _SPELLINGS.get(units.lower(), units)


def angle_of(attrs: Mapping[str, Any]) -> Angle | None:
    return _angle_named(str(attrs.get("units", "")))


@cache
def _angle_named(units: str) -> Angle | None:
    if not (found := _ANGLE.fullmatch(re.sub(r"[\s_-]+", " ", units.lower()).strip())):
        return None
    towards = next((x for x in ("east", "west", "north", "south") if found[x]), None)
    return Angle(360 if found["degrees"] else math.tau, towards)


def conversion(given: Mapping[str, Any], wanted: Mapping[str, Any]) -> Conversion | None:
    """None if they are not of one kind. Where either states no units, nothing is converted."""
    ours, theirs = stated(given), stated(wanted)
    if ours is None or theirs is None or ours == theirs:
        return Conversion()
    one, other = angle_of(given), angle_of(wanted)
    if one and other and len({one.towards, other.towards} - {None}) < 2:
        return Conversion(other.turn / one.turn)
    return None if one or other else _by_pint(ours, theirs)


def is_of_kind(attrs: Mapping[str, Any], unit: str) -> bool:
    return bool(stated(attrs) and conversion(attrs, {"units": unit}))


def disagreement(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """How two variables' stated units or calendars differ, if they do."""
    if conversion(first, second) != Conversion():
        return f"units '{first['units']}' and '{second['units']}'"
    given = [str(x["calendar"]).strip() for x in (first, second) if x.get("calendar")]
    if len({_SAME_CALENDAR.get(x, x) for x in given}) > 1:
        return f"calendar '{given[0]}' and '{given[1]}'"
    return None


@cache
def _by_pint(given: str, wanted: str) -> Conversion | None:
    # pint would evaluate any arithmetic in a file's text.
    if not all(re.fullmatch(r"[^\W\d]+([ /][^\W\d]+)?", x) for x in (given, wanted)):
        return None
    import pint

    names = [x.lower() if len(x) > 4 else x for x in (given, wanted)]
    for ours, theirs in ((given, wanted), names):
        try:
            zero, far = (pint.Quantity(x, ours).to(theirs).magnitude for x in (0.0, 1e6))
        except pint.PintError:
            continue
        return Conversion(*(float(f"{x:.14g}") for x in ((far - zero) / 1e6, zero)))
    return None
