"""CF's `cell_methods`: which axes a variable is a sum over, and what interpolation adds to them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpubatch.cf import units
from gpubatch.cf.axes import AxisKind
from gpubatch.cf.variable import Variable
from gpubatch.formulas.spec import Method

_VERTICAL_NAMES = re.compile(r"z|p?lev(el)?s?|layers?|depth\w?|height|alt(itude)?|pressure")


def is_temporal(axis: AxisKind) -> bool:
    attrs = axis.node_attrs
    is_named = "time" in (axis.dim.lower(), attrs.get("standard_name")) or attrs.get("axis") == "T"
    return bool(axis.timeline or is_named or " since " in str(attrs.get("units")))


def is_horizontal(axis: AxisKind) -> bool:
    """Whatever is neither in time nor vertical, unless other dimensions are."""
    attrs = axis.node_attrs
    is_vertical = axis.columns or "positive" in attrs or attrs.get("axis") == "Z"
    is_vertical = is_vertical or units.stated(attrs) in ("Pa", "hPa", "dbar")
    is_other = is_vertical or _VERTICAL_NAMES.fullmatch(axis.dim.lower()) or is_temporal(axis)
    return bool(axis.place or not (is_other or axis.is_off_the_map))


def is_summed(variable: Variable, axis: AxisKind) -> bool:
    """Whether the axis's last entry is `sum`."""
    if "sum" not in (text := str(variable.attrs.get("cell_methods", ""))).lower():
        return False
    names = {axis.dim, *axis.covers, axis.node_attrs.get("standard_name")}
    names |= {"time"} if is_temporal(axis) else {"area"} if is_horizontal(axis) else set()
    entries = re.findall(r"((?:\w+\s*:\s*)+)(\w+)", re.sub(r"\(.*?\)", "", text))
    methods = [x.lower() for over, x in entries if names & set(re.findall(r"\w+", over))]
    return methods[-1:] == ["sum"]


def extended(attrs: Mapping[str, Any], axes: Sequence[AxisKind], method: Method) -> dict[str, Any]:
    """With an entry for a method between cells, unless the last entry says the same."""
    word, names = "mean" if method.name == "conservative" else method.name, [x.dim for x in axes]
    if len(on_map := [x.dim for x in axes if x.place]) == 2:
        names = [*(x for x in names if x not in on_map), "area"]
    text = str(attrs.get("cell_methods", "")).strip()
    for entry in (f"{name}: {word}" for name in names):
        text = text if f" {text}".endswith(f" {entry}") else f"{text} {entry}".strip()
    return {**attrs, "cell_methods": text}
