"""Whether a variable is a label, an angle or an amount, and so how it is interpolated."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType
from gpubatch.arrays.held import mapped_as_read
from gpubatch.arrays.regions import whole
from gpubatch.cf import cell_methods, conventions, geography, units
from gpubatch.cf.axes import AxisKind
from gpubatch.cf.conclusions import Conclusion
from gpubatch.cf.geography import LATITUDE, LONGITUDE
from gpubatch.cf.masking import MOST_INSPECTED_BYTES, may_hold
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.schema import Operation
from gpubatch.formulas.methods import METHODS
from gpubatch.formulas.spec import Method, Treatment
from gpubatch.operators.antialias import ANTIALIASED

_DIRECTIONS = ("_from_direction", "_to_direction", "direction_of_")
_MEASURES = {"cell_area": "area", "ocean_volume": "volume", "cell_volume": "volume"}


class Handling(NamedTuple):
    methods: dict[AxisKind, Method]
    treatment: Treatment
    conclusions: list[Conclusion]


def with_roles(source: Dataset, job: Operation) -> Dataset:
    """Marks the variables that the job says what to take for."""
    roles = {source.require(name, "angles").name: "angle" for name in job.angles}
    roles |= {source.require(name, "treat").name: role for name, role in job.treat.items()}
    if not roles:
        return source
    return source.mapped(lambda x: replace(x, role=roles.get(x.name, x.role)))


def handling_of(
    job: Operation, values: Variable, axes: Sequence[AxisKind], source: Dataset
) -> Handling:
    """A mapping by variable outranks an axis's own method, and that outranks the job's."""
    own = job.method.get(values.name) if isinstance(job.method, dict) else None
    asked = {axis: own or axis.method or job.general_method for axis in axes}
    methods = {axis: METHODS[name or "linear"] for axis, name in asked.items()}
    before, concluded = dict(methods), []

    def conclude(rule: str, text: str, alters: bool = True) -> None:
        concluded.append(Conclusion(values.name, rule, text, alters))

    is_mapped = any(axis.covers for axis in axes)
    is_flag = values.role == "label" or (not values.role and conventions.is_categorical(values))
    if not own and (
        is_flag or (not job.general_method and is_map_of_classes(values, source, is_mapped))
    ):
        for axis, method in methods.items():
            is_open = is_flag or not asked[axis] or (axis.are_periods and method.takes_cells)
            if is_open and not method.copies_bits:
                methods[axis] = METHODS["mode" if method.takes_cells else "nearest"]
        if methods != before:
            taken = " and ".join(dict.fromkeys(x.name for x in methods.values()))
            conclude("label", f"holds labels, so it takes {taken}", not is_flag or "mode" in taken)
    measure = measure_of(values, source)
    means = [axis for axis, method in methods.items() if method.name == "conservative"]
    if summed := [axis for axis in means if _is_amount(values, axis, measure)]:
        methods |= dict.fromkeys(summed, METHODS["sum"])
        conclude(
            "amount", f"is an amount, so it is summed along {', '.join(x.dim for x in summed)}"
        )
    methods |= {x: ANTIALIASED.get(y.name, y) for x, y in methods.items() if x.antialias}
    blends = any(not (x.copies_bits or x.adds) for x in methods.values())
    if turn := blends and _turn_of(values):
        conclude("angle", "is an angle, so it is blended the short way round")
        if not own and (splined := [axis for axis, x in methods.items() if x.prefiltered]):
            methods |= dict.fromkeys(splined, METHODS["cubic"])
            conclude("angle", "is an angle, which spline cannot blend, so it takes cubic")
    return Handling(methods, Treatment(job.missing == "skip", job.min_valid, turn or 0), concluded)


def why_not_divisible(values: Variable, handling: Handling, source: Dataset) -> str | None:
    """A cell's area or volume is true of new cells only if it is shared out among them."""
    if measure := measure_of(values, source):
        for axis, method in handling.methods.items():
            if (
                _is_amount(values, axis, measure)
                and not method.adds
                and not cell_methods.is_temporal(axis)
            ):
                return f"it is the {measure} of the old cells, which only conservative and sum keep"
    return None


def measure_of(values: Variable, source: Dataset) -> str | None:
    if values.role:
        return None
    for variable in source.variables.values():
        if "cell_measures" in variable.attrs:
            for measure, name in conventions.pairs_in(variable.attrs, "cell_measures").items():
                if name == values.name:
                    return measure
    return _MEASURES.get(str(values.attrs.get("standard_name")))


def _is_amount(values: Variable, axis: AxisKind, measure: str | None) -> bool:
    if values.role:
        return values.role == "amount"
    if measure and not cell_methods.is_temporal(axis):
        return measure == "volume" or cell_methods.is_horizontal(axis)
    return cell_methods.is_summed(values, axis)


def is_map_of_classes(values: Variable, source: Dataset, is_mapped: bool = False) -> bool:
    """Unpacked 8-bit integers with no units, on latitude and longitude or on any `grid`."""
    dtype = values.data.dtype
    if dtype.kind not in "iu" or dtype.itemsize > 1 or values.role or units.stated(values.attrs):
        return False
    beside = (x for x in source.variables.values() if x.dims and set(x.dims) <= set(values.dims))
    is_mapped = is_mapped or {LATITUDE, LONGITUDE} <= set(map(geography.kind_of, beside))
    return is_mapped and not values.encoding.packed


def _turn_of(values: Variable) -> float:
    angle, place = units.angle_of(values.attrs), geography.geographic(values)
    is_direction = any(x in str(values.attrs.get("standard_name")) for x in _DIRECTIONS)
    is_direction &= not values.role and (angle is not None or not units.stated(values.attrs))
    if is_direction or values.role == "angle" or (place and place.kind == LONGITUDE):
        return angle.turn if angle else 360
    return 0


def with_spare_fill(values: Variable) -> Variable:
    """Labels with a fill value that is none of them; in twice the bits unless one is known."""
    stored = values.encoding.stored
    if stored.itemsize > 1:
        fill = int(np.iinfo(stored).min or np.iinfo(stored).max)
        is_free = stored.itemsize > 2 or not may_hold(values, fill)
        if is_free:
            return replace(values, attrs={**values.attrs, "_FillValue": fill})
    elif stored.kind != "b" and not values.is_lazy and values.nbytes <= MOST_INSPECTED_BYTES:
        held = np.asarray(values.data[whole(values.shape)]).view(stored)
        ends = np.iinfo(stored)
        if (spare := np.setdiff1d(np.arange(ends.min, ends.max + 1), held)).size:
            fill = int(spare[0 if ends.min else -1])
            return replace(values, attrs={**values.attrs, "_FillValue": fill})
    attrs = {key: x for key, x in values.attrs.items() if key not in ("_Unsigned", "dtype")}
    wide = np.dtype("i1" if stored.kind == "b" else f"i{2 * stored.itemsize}")
    wider = mapped_as_read(values.data, partial(_widened, stored, wide), wide)
    return replace(values, data=wider, attrs={**attrs, "_FillValue": int(np.iinfo(wide).min)})


def _widened(stored: DType, wide: DType, labels: Array) -> Array:
    return labels.view(stored).astype(wide)
