"""The CF attributes that say how a variable is packed, and what marks a missing value."""

import math
import numbers
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gpubatch.arrays import DType
from gpubatch.arrays.encoding import Encoding
from gpubatch.config.values import parse_number

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_Unsigned")
MISSING_ATTRIBUTES = ("_FillValue", "missing_value")
LIMIT_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
_SINGLE_ROUNDING = 2**-22


def encoding_of(
    dtype: DType, attrs: Mapping[str, Any], default_fill: Any = None, has_limits: bool = False
) -> Encoding:
    if dtype.kind not in "biufc":
        return Encoding(dtype)
    stored = dtype = dtype.newbyteorder("=")
    if not attrs and default_fill is None:
        return Encoding(stored)
    if dtype.kind in "iu" and "_Unsigned" in attrs:
        kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
        stored = np.dtype(f"{kind}{dtype.itemsize}")
    given = [x for key in MISSING_ATTRIBUTES for x in numbers_in(attrs, key)]
    given += [] if default_fill is None else [default_fill]
    missing = dict.fromkeys(_as_stored(number, dtype, stored) for number in given)
    scale = float(np.ravel(attrs["scale_factor"])[0]) if "scale_factor" in attrs else 1
    offset = float(np.ravel(attrs["add_offset"])[0]) if "add_offset" in attrs else 0
    encoding = Encoding(stored, tuple(x for x in missing if x is not None), scale, offset)
    if not (has_limits and stored.kind in "iuf" and (limits := limits_of(encoding, dtype, attrs))):
        return encoding
    if stored.kind != "f" and not encoding.missing:
        ends = np.iinfo(stored)
        marker = ends.min if limits[0] > ends.min else ends.max
        encoding = encoding._replace(missing=(stored.type(marker),))
    return encoding._replace(limits=limits)


def numbers_in(attrs: Mapping[str, Any], key: str) -> list[Any]:
    """Text that is no number, such as `N/A`, can equal no value."""
    found = []
    for item in np.ravel(attrs[key]).tolist() if key in attrs else ():
        for part in re.split(r"[\s,]+", item.strip()) if isinstance(item, str) else [item]:
            with suppress(ValueError):
                found += [parse_number(part) if isinstance(part, str) else part]
    return [x for x in found if isinstance(x, numbers.Number)]


def limits_of(encoding: Encoding, dtype: DType, attrs: Mapping[str, Any]) -> tuple[Any, Any] | None:
    """The least and the greatest valid stored value, unless every value is valid."""
    if attrs.keys().isdisjoint(LIMIT_ATTRIBUTES):
        return None
    given = numbers_in(attrs, "valid_range")
    if len(given) != 2:
        given = [(*numbers_in(attrs, key), math.nan)[0] for key in ("valid_min", "valid_max")]
    stored, _, scale, offset, *_ = encoding
    ends = [-math.inf, math.inf]
    for side, limit in enumerate(given):
        if isinstance(limit, float) and encoding.packed and scale:
            slack = min(_SINGLE_ROUNDING * (abs(limit) + abs(offset)) / abs(scale), 0.5)
            side = side if scale > 0 else 1 - side
            limit = (limit - offset) / scale + (slack if side else -slack)
        elif stored != dtype and (seen := _as_stored(limit, dtype, stored)) is not None:
            limit = seen.item()
        ends[side] = limit if limit == limit else ends[side]
    if (low := ends[0]) > (high := ends[1]):
        return None
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            return (stored.type(low), stored.type(high)) if any(map(math.isfinite, ends)) else None
    least, most = np.iinfo(stored).min, np.iinfo(stored).max
    limits = math.ceil(min(max(low, least), most)), math.floor(max(min(high, most), least))
    return None if limits == (least, most) else limits


def _as_stored(number: Any, dtype: DType, stored: DType) -> Any:
    """The stored value that a marker means, or None if no stored value can equal it."""
    if (number := np.asarray(number).item()) != number:
        return None
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return dtype.type(number)
    for kind in (stored, dtype) if dtype.kind in "iu" else ():
        if np.iinfo(kind).min <= number <= np.iinfo(kind).max and number == int(number):
            return kind.type(number).view(stored)
    return None
