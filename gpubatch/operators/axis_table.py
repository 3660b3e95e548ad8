"""An axis's nodes and rules, checked and laid out for the formulas."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType, Shape
from gpubatch.arrays.encoding import floating_type
from gpubatch.formulas import intervals, slots
from gpubatch.formulas.dialect import on_host
from gpubatch.formulas.spec import Method, StencilSpec
from gpubatch.operators.cells import Cells

EDGE_RULES = ("clamp", "extrapolate", "error")
_LEAST_CELL_ROUNDING = 8  # times that of float64, in which bounds are worked out

_tolerance = intervals.build_tolerance(on_host, float)
_power_of_two = intervals.build_power_of_two(on_host, float)
_reach = {kind: intervals.build_reach(on_host, kind, float) for kind in (np.float32, np.float64)}


class Rules(NamedTuple):
    off_grid: complex | str = math.nan
    period: float | None = None
    log: bool = False
    extent: tuple[float, float] | None = None  # out to here, the end nodes' values hold

    @property
    def edge(self) -> str | None:
        """The rule, if it gives a value beyond the ends from the values within them."""
        return str(self.off_grid) if self.off_grid in ("clamp", "extrapolate") else None


class ColumnNodes(NamedTuple):
    shape: Shape  # with the values' dimensions
    dtype: DType
    bounded: bool = False  # each column's nodes are followed by their first and second bounds


class AxisSpec(NamedTuple):
    name: str  # empty if its positions would mean nothing to a user
    size: int
    nodes: Array | ColumnNodes | None  # None for 0..n-1
    positions: DType
    rules: Rules = Rules()
    cells: Cells | None = None  # for a method between cells
    show: Callable[[Any], str] = "{:g}".format  # a position, in a message

    @property
    def shared_nodes(self) -> Array:
        return self.nodes if isinstance(self.nodes, np.ndarray) else np.arange(self.size)


class AxisTable(NamedTuple):
    """Its node `k` is the stored node `(k + shift) % cycle`, which is `k` unless it is periodic."""

    stencil: StencilSpec
    size: int
    parameters: Array
    shift: int
    cycle: int
    widest: int = 0  # of its stencils, where they vary

    @property
    def reach(self) -> int:
        """The most nodes that one stencil has."""
        return self.widest or self.stencil.taps


def check_axis(axis: AxisSpec) -> AxisSpec:
    """Raise unless its rules fit each other and its positions."""
    rules = axis.rules
    if axis.size == 0:
        raise ValueError("an interpolated axis is empty, so there is nothing to interpolate from")
    require_real("positions", axis.positions)
    if rules.period is not None and not (0 < rules.period < math.inf and not rules.log):
        raise ValueError(
            f"a period must be a positive number on a linear scale, not {rules.period}"
        )
    if axis.cells:
        if rules.log:
            raise ValueError("cells have no log scale; use `scale: linear`, or linear or pchip")
        _check_centres(axis.cells.centres, rules, axis.show)
    return axis


def check_nodes(
    nodes: Array, size: int, rules: Rules, noun: str = "node", show: Callable[[Any], str] = str
) -> None:
    """Raise unless the nodes are `size` finite numbers that strictly rise or fall."""
    require_real("nodes", nodes.dtype)
    if nodes.shape != (size,):
        raise ValueError(
            f"nodes have shape {nodes.shape}, but must be 1-D with the axis's length, {size}"
        )
    if rules.period is not None:
        return
    first, last = nodes[0].item(), nodes[-1].item()
    ordered = nodes[1:] > nodes[:-1] if last > first else nodes[1:] < nodes[:-1]
    if not ordered.all():
        at = int(np.argmin(ordered))
        raise ValueError(
            f"{noun}s must be strictly increasing or decreasing, "
            f"but {noun} {at} is {show(nodes[at])} and {noun} {at + 1} is {show(nodes[at + 1])}"
        )
    limit = float(np.finfo(nodes.dtype).max) if nodes.dtype.kind == "f" else 2**63 - 1
    if not (abs(first) <= limit and abs(last) <= limit and abs(last - first) <= limit):
        raise ValueError(f"{noun}s and their span must be finite, but run from {first} to {last}")
    if rules.log and min(first, last) <= 0:
        raise ValueError(f"a log scale needs positive nodes, but they run from {first} to {last}")


def require_real(what: str, dtype: DType) -> None:
    if dtype.kind not in "iuf" or dtype.char == "g":
        raise TypeError(f"{what} must be integers or floats of up to 64 bits, not {dtype}")


def _check_centres(centres: Array, rules: Rules, show: Callable[[Any], str]) -> None:
    try:
        if (centres != centres).any() or (centres == np.iinfo(np.int64).min).any():
            raise ValueError("some are missing")
        if centres.size:
            check_nodes(centres, len(centres), rules, "position", show)
    except ValueError as error:
        raise ValueError(
            f"this method takes positions as the centres of cells: {error}. "
            "linear takes any positions."
        ) from None


@lru_cache(maxsize=256)
def stencil_spec(
    narrow_nodes: bool, positions: DType, values: DType, method: Method, edge: Any
) -> StencilSpec:
    weight = np.float32 if method.copies_bits else np.finfo(floating_type(values)).dtype.type
    position = np.float32 if positions.char in "ef" else np.float64
    coordinate = np.promote_types(position, weight).type if narrow_nodes else np.float64
    if method.width is None:
        return StencilSpec(method, 0, np.int64, np.float64, weight)
    return StencilSpec(
        method, method.width, position, coordinate, weight, extrapolates=edge == "extrapolate"
    )


def rounding_at(largest: float, *dtypes: DType) -> float:
    """How far a position may miss a node and still be at it."""
    digits = [np.finfo(dtype).nmant for dtype in dtypes if dtype.kind == "f"]
    return (
        math.ldexp(_power_of_two(largest), -min(digits)) * intervals.ROUNDING_ULPS if digits else 0
    )


def cell_rounding(largest: float, period: float | None, *dtypes: DType) -> float:
    """How far apart two bounds may be and still be the same."""
    least = _LEAST_CELL_ROUNDING * rounding_at(largest + (period or 0), np.dtype(float))
    return max(rounding_at(largest, *dtypes), least)


def make_header(
    rising: Array, rounding: float, edge: str | None, lone_width: float = math.inf
) -> Array:
    """It reads only two nodes at each end. The cell of a lone one has `lone_width`."""
    coordinate, header = rising.dtype.type, np.zeros(slots.NODES, rising.dtype)
    first, last = rising[0].item(), rising[-1].item()
    header[: slots.ROUNDING] = first, last, first, first, last, last, first, last, 1
    if rounding:
        cells = (rising[1] - first, last - rising[-2]) if len(rising) > 1 else (lone_width,) * 2
        low, high = (float(_tolerance(rounding, float(cell))) for cell in cells)
        reaches = [*map(_reach[coordinate], (first, first, last, last), (-low, low, -high, high))]
        header[: slots.FIRST] = reaches[0], reaches[-1], *reaches
    if edge:
        # On a circle, every position has a place but an infinite one.
        endless = np.finfo(float).max if edge == "round" else math.inf
        endless = np.iinfo(np.int64).max if coordinate is np.int64 else endless
        header[: slots.LOW_REACH] = -endless, endless
    return header
