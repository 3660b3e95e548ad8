"""Which variables are latitudes and longitudes."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array
from gpubatch.cf import units
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.operators.periods import unroll

LATITUDE, LONGITUDE = "latitude", "longitude"

_USUAL_NAME = re.compile(
    r"(?:nav_|grid_(?:center_)?|g\d+_|geo|[xctuvrs])?(?:(lat)(?:itude)?|lon(?:g(?:itude)?)?)s?"
    r"(?:_?(?:\d+|2d)|_(?:[tuvwmc]|rho|psi))?"
)
_LONG_NAME = re.compile(
    r"(?:(?!(?:of|and|co|cos|sin|cosine|sine|solar|magnetic) )[\w-]+ ){0,3}"
    r"(?:(lat)(?:itudes?)?|lon(?:gitudes?)?)(?: (?:of|at|in|coordinate|east|north)\b.*| ?[(,\[].*)?"
)
_TOWARDS = {"north": LATITUDE, "south": LATITUDE, "east": LONGITUDE, "west": LONGITUDE}
_SAME_NODE = 1e-3  # of the spacing


class Geographic(NamedTuple):
    kind: str
    turn: float  # a full circle, in its units
    is_rotated: bool = False


def geographic(variable: Variable | None) -> Geographic | None:
    """By the job's word, its units or its standard name, or else by its names and its values."""
    if variable is None or variable.data.dtype.kind not in "iuf":
        return None
    if not (variable.attrs or variable.role or _USUAL_NAME.fullmatch(variable.name.lower())):
        return None
    attrs, angle = variable.attrs, units.angle_of(variable.attrs)
    turn, standard = angle.turn if angle else 360, str(attrs.get("standard_name", "")).lower()
    if variable.role:
        return Geographic(variable.role, turn) if variable.role in (LATITUDE, LONGITUDE) else None
    if (kind := standard.removeprefix("grid_")) in (LATITUDE, LONGITUDE):
        return Geographic(kind, turn, kind != standard)
    if angle and angle.towards and "direction" not in standard:
        return Geographic(_TOWARDS[angle.towards], turn)
    if units.stated(attrs) and not angle:
        return None
    long_name = str(attrs.get("long_name", "")).strip().lower().replace("_", " ")
    if not (
        found := _USUAL_NAME.fullmatch(variable.name.lower()) or _LONG_NAME.fullmatch(long_name)
    ):
        return None
    kind = LATITUDE if found[1] else LONGITUDE
    return Geographic(kind, turn) if _is_in_range(variable, kind, turn) else None


def is_plainly_stated(variable: Variable) -> bool:
    """Whether it has CF's own units or standard name, as outputs before these rules relied on."""
    named = variable.attrs.get("standard_name") in (LATITUDE, LONGITUDE, "grid_latitude")
    spelt = re.fullmatch(r"degrees?(_east|_?E|_north|_?N)", str(variable.attrs.get("units")))
    return bool(named or spelt) and not variable.role


def kind_of(variable: Variable | None) -> str | None:
    return found.kind if (found := geographic(variable)) else None


def _is_in_range(variable: Variable, kind: str, turn: float) -> bool:
    """Of several dimensions, only a chunk is read, and of a lazy array nothing."""
    if variable.is_lazy or 0 in variable.shape:
        return True
    region = None if len(variable.dims) == 1 else tuple(slice(0, n) for n in variable.chunks)
    values = replace(variable, zero_is_ambiguous=False).read(region).astype(float) / turn
    if not (values := values[values == values]).size:
        return False
    if kind == LATITUDE:
        return bool(np.abs(values).max() <= 0.25 + 1e-7)
    room = 1 + 4 / max(values.size, 8) if len(variable.dims) == 1 else 1.1  # for a halo
    return bool(values.min() >= -1 and values.max() <= 2 and np.ptp(values) <= room)


def lines_of(source: Dataset, kind: str) -> list[Variable]:
    """The latitudes or longitudes that run along one dimension each."""
    return [x for x in source.variables.values() if len(x.dims) == 1 and kind_of(x) == kind]


def is_off_the_map(source: Dataset, dim: str) -> bool:
    """Whether other dimensions are the horizontal ones."""
    if dim.lower() in ("x", "y"):
        return False
    located = [
        x
        for x in source.variables.values()
        if x.dims
        and (x.attrs.get("axis") in ("X", "Y") or x.name.lower() in ("x", "y") or kind_of(x))
    ]
    return len(located) > 1 and not any(dim in x.dims for x in located)


def goes_round(longitudes: Variable) -> bool:
    found = geographic(longitudes)
    if not found or longitudes.is_lazy or longitudes.shape[0] < 3:
        return False
    nodes = longitudes.read()
    try:
        return unroll(nodes[without_halo(nodes, found.turn)], found.turn, 0, 1e-4).is_closed
    except ValueError:
        return False


def without_halo(nodes: Array, period: float) -> slice:
    """One turn of nodes whose ends repeat two or more of the others; or else all of them."""
    if len(nodes) < 5 or nodes.dtype.kind not in "iuf":
        return slice(0, len(nodes))
    given = nodes.astype(float)
    slack = _SAME_NODE * abs((given[2] - given[1] + period / 2) % period - period / 2)

    def same(ours: Array, theirs: Array) -> Array:
        return np.asarray(abs((ours - theirs + period / 2) % period - period / 2) <= slack)

    cycle = int(same(given[1:], given[0]).argmax()) + 1
    extra = len(nodes) - cycle
    if 2 <= extra < cycle and same(given[cycle:], given[:extra]).all():
        return slice(extra // 2, extra // 2 + cycle)
    return slice(0, len(nodes))


def polar_extent(nodes: Array, pole: float) -> tuple[float, float]:
    """The least and the greatest latitude, or the pole where that is within one spacing."""
    rising = np.sort(nodes.astype(float))
    low, high = rising[0], rising[-1]
    south, north = 1.001 * (rising[1] - low), 1.001 * (high - rising[-2])
    return (-pole if 0 < low + pole <= south else low), (pole if 0 < pole - high <= north else high)
