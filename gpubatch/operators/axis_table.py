"""An axis's nodes and rules, checked and laid out for the `locate` formula."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import DType
from gpubatch.formulas import parameters
from gpubatch.formulas.dialect import Cast
from gpubatch.formulas.methods import TAPS, averages, floating_type
from gpubatch.formulas.parameters import ROUNDING_SHARE_OF_CELL, ROUNDING_ULPS, StencilSpec
from gpubatch.operators.cells import Cells
from gpubatch.operators.overlaps import tabulate, target_bounds
from gpubatch.operators.periods import unroll

EDGE_RULES = ("clamp", "extrapolate", "error")
_LAST_EXACT_FLOAT32 = 2**24
_FEWEST_GUIDED = 16  # cells
_LEAST_CELL_ROUNDING = 8  # times that of float64, in which bounds are worked out


class Rules(NamedTuple):
    off_grid: complex | str = math.nan
    period: float | None = None
    log: bool = False


class AxisSpec(NamedTuple):
    size: int
    nodes: NDArray[Any] | DType | None  # None for 0..n-1, or the type of per-column nodes
    positions: DType
    rules: Rules = Rules()
    cells: Cells | None = None  # for `conservative`


class AxisTable(NamedTuple):
    """Its node `k` is the stored node `(k + shift) % cycle`, which is `k` unless it is periodic."""

    locator: StencilSpec
    size: int
    parameters: NDArray[Any]
    shift: int
    cycle: int
    widest: int = 0  # of its stencils, where they vary

    @property
    def reach(self) -> int:
        """The most nodes that one stencil has."""
        return self.widest or self.locator.taps


def make_table(
    axis: AxisSpec, values: DType, method: str, state: int = parameters.OFF_GRID
) -> AxisTable:
    """`state` is what a position off this axis's grid gets."""
    size, nodes, positions, rules, _ = axis
    if size == 0:
        raise ValueError("an interpolated axis is empty, so there is nothing to interpolate from")
    _require_real("positions", positions)
    if rules.period is not None and not (0 < rules.period < math.inf and not rules.log):
        raise ValueError(
            f"a period must be a positive number on a linear scale, not {rules.period}"
        )
    edge = rules.off_grid if rules.off_grid in ("clamp", "extrapolate") else None
    if averages(method):
        return _cell_ruler(axis, values, method, edge, state)
    if isinstance(nodes, np.dtype):
        return _column_ruler(axis, nodes, values, method, edge, state)
    if nodes is None and rules.period is None and not rules.log:
        return _index_ruler(size, positions, values, method, edge, state)
    return _node_ruler(
        axis, np.arange(size) if nodes is None else nodes, values, method, edge, state
    )


def check_nodes(nodes: NDArray[Any], size: int, rules: Rules, noun: str = "node") -> None:
    """Raise unless the nodes are `size` finite numbers that strictly rise or fall."""
    _require_real("nodes", nodes.dtype)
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
            f"{noun}s must be strictly increasing or decreasing, but {noun} {at} is {nodes[at]} "
            f"and {noun} {at + 1} is {nodes[at + 1]}"
        )
    limit = float(np.finfo(nodes.dtype).max) if nodes.dtype.kind == "f" else 2**63 - 1
    if not (abs(first) <= limit and abs(last) <= limit and abs(last - first) <= limit):
        raise ValueError(f"{noun}s and their span must be finite, but run from {first} to {last}")
    if rules.log and min(first, last) <= 0:
        raise ValueError(f"a log scale needs positive nodes, but they run from {first} to {last}")


def _require_real(what: str, dtype: DType) -> None:
    if dtype.kind not in "iuf" or dtype.char == "g":
        raise TypeError(f"{what} must be integers or floats of up to 64 bits, not {dtype}")


@lru_cache(maxsize=256)
def _index_ruler(
    size: int, positions: DType, values: DType, method: str, edge: Any, state: int
) -> AxisTable:
    locator = _locator(size <= _LAST_EXACT_FLOAT32, positions, values, method, edge)
    locator = locator._replace(indexed=True).on(size)
    header = _header(0, size - 1, _rounding(size - 1, positions), (1, 1), locator.coordinate, edge)
    header[parameters.OFF_STATE] = state
    return AxisTable(locator, size, header, 0, size)


def _column_ruler(
    axis: AxisSpec, nodes: DType, values: DType, method: str, edge: Any, state: int
) -> AxisTable:
    """Its header has only the rules: how far beyond the ends, and the rounding at size 1."""
    _require_real("nodes", nodes)
    if axis.rules.period is not None:
        raise ValueError("per-column nodes cannot have a period")
    narrow = nodes.char in "ef"
    locator = _locator(narrow, axis.positions, values, method, edge).on(axis.size)
    locator = locator._replace(column=np.float32 if narrow else np.float64, log=axis.rules.log)
    header = _header(0, 0, 0, (0, 0), locator.coordinate, edge)
    header[parameters.ROUNDING], header[parameters.OFF_STATE] = (
        _rounding(1, nodes, axis.positions),
        state,
    )
    return AxisTable(locator, axis.size, header, 0, axis.size)


def _node_ruler(
    axis: AxisSpec, nodes: NDArray[Any], values: DType, method: str, edge: Any, state: int
) -> AxisTable:
    size, _, positions, (_, period, log), _ = axis
    check_nodes(nodes, size, axis.rules)
    locator = _locator(nodes.dtype.char in "ef" and not period, positions, values, method, edge)
    locator = locator._replace(periodic=period is not None, log=log)
    if "f" not in (nodes.dtype.kind, positions.kind) and not period and not log:
        locator = locator._replace(position=np.int64, coordinate=np.int64)
    largest = np.abs(nodes).max() if period else max(abs(nodes[0].item()), abs(nodes[-1].item()))
    rounding = _rounding(float(largest), nodes.dtype, positions)

    if period is None:
        sign, shift, cycle, base = 1 if nodes[-1] >= nodes[0] else -1, 0, size, 0.0
        rising = nodes.astype(locator.coordinate) * locator.coordinate(sign)
        if rising.dtype.kind != nodes.dtype.kind and not (rising[1:] > rising[:-1]).all():
            raise ValueError(
                "these integer nodes are too large for floating positions to tell apart"
            )
    else:
        # Turning a position rounds it at the size of the period.
        rounding = max(rounding, _rounding(float(largest) + period, np.dtype(float)))
        rising, sign, shift, cycle, base, is_closed = unroll(nodes, period, TAPS[method], rounding)
        if is_closed:
            edge, locator = "round", locator._replace(extrapolates=False)

    first, last = rising[0].item(), rising[-1].item()
    cells = (rising[1] - first, last - rising[-2]) if len(rising) > 1 else (math.inf, math.inf)
    header = _header(first, last, rounding, cells, locator.coordinate, edge)
    inner_rounding = rounding if nodes.dtype.kind == "f" else 0
    density, guide = _guide(rising)
    header[parameters.SIGN :] = sign, inner_rounding, density, state, base, period or 0
    return AxisTable(
        locator.on(len(rising)), len(rising), np.concatenate([header, rising, guide]), shift, cycle
    )


def _cell_ruler(axis: AxisSpec, values: DType, method: str, edge: Any, state: int) -> AxisTable:
    """Its kernel takes the numbers of target cells in place of positions."""
    size, nodes, positions, rules, cells = axis
    assert cells is not None
    if rules.log:
        raise ValueError("conservative has no log scale; use `scale: linear`, or linear or pchip")
    _check_centres(cells.centres, rules)
    locator = _locator(False, positions, values, method, None)._replace(position=np.int64)
    kinds = [x.dtype for x in (cells.centres, cells.source, cells.target) if x is not None]

    if isinstance(nodes, np.dtype):
        if cells.latitude:
            raise ValueError("conservative needs latitudes that all columns share; linear does not")
        table = _column_ruler(axis, nodes, values, method, edge, state)
        locator = locator._replace(column=table.locator.column, bounded=cells.bounded_columns)
        held = np.concatenate([table.parameters, target_bounds(cells, None, 0).ravel()])
        held[parameters.ROUNDING] = cell_rounding(1, None, nodes, *kinds)
        return table._replace(locator=locator, parameters=held)

    nodes = np.arange(size) if nodes is None else nodes
    check_nodes(nodes, size, rules)
    if all(x.kind != "f" for x in (nodes.dtype, *kinds)) and not (rules.period or cells.latitude):
        # Counted from nearby, times stay exact as floats.
        origin = nodes[:1].astype(np.int64)
        nodes, cells = nodes.astype(np.int64) - origin, cells.counted_from(origin)
    slack = cell_rounding(float(np.abs(nodes).max()), rules.period, nodes.dtype, *kinds)
    held, size, *rest = tabulate(nodes, cells, rules.period, slack, None if edge else state)
    return AxisTable(locator, size, held, *rest)


def cell_rounding(largest: float, period: float | None, *dtypes: DType) -> float:
    """How far apart two bounds may be and still be the same."""
    least = _LEAST_CELL_ROUNDING * _rounding(largest + (period or 0), np.dtype(float))
    return max(_rounding(largest, *dtypes), least)


def _check_centres(centres: NDArray[Any], rules: Rules) -> None:
    try:
        if (centres != centres).any() or (centres == np.iinfo(np.int64).min).any():
            raise ValueError("some are missing")
        if centres.size:
            check_nodes(centres, len(centres), rules, "position")
    except ValueError as error:
        raise ValueError(
            f"conservative takes positions as the centres of cells: {error}. "
            "linear takes any positions."
        ) from None


@lru_cache(maxsize=256)
def _locator(
    narrow_nodes: bool, positions: DType, values: DType, method: str, edge: Any
) -> StencilSpec:
    weight = np.float32 if TAPS[method] == 1 else np.finfo(floating_type(values)).dtype.type
    position = np.float32 if positions.char in "ef" else np.float64
    coordinate = np.promote_types(position, weight).type if narrow_nodes else np.float64
    extrapolates = edge == "extrapolate"
    return StencilSpec(
        method, TAPS[method], position, coordinate, weight, extrapolates=extrapolates
    )


def _rounding(largest: float, *dtypes: DType) -> float:
    """How far a position may miss a node and still be at it."""
    digits = [np.finfo(dtype).nmant for dtype in dtypes if dtype.kind == "f"]
    if not digits or largest == 0:
        return 0
    return math.ldexp(ROUNDING_ULPS, math.frexp(largest)[1] - 1 - min(digits))


def _header(
    first: float,
    last: float,
    rounding: float,
    end_cells: tuple[float, float],
    coordinate: Cast,
    edge: str | None,
) -> NDArray[Any]:
    low, high = (min(rounding, ROUNDING_SHARE_OF_CELL * float(cell)) for cell in end_cells)
    reaches = ((first, -low), (first, low), (last, -high), (last, high))
    ends = [_reach(node, distance, coordinate) for node, distance in reaches]
    limits = [ends[0], ends[-1]]
    if edge:
        # On a circle, every position has a place but an infinite one.
        endless = np.finfo(float).max if edge == "round" else math.inf
        endless = np.iinfo(np.int64).max if coordinate is np.int64 else endless
        limits = [-endless, endless]
    return np.array([*limits, *ends, first, last, 1, 0, 0, 0, 0, 0], coordinate)


def _reach(node: float, distance: float, coordinate: Cast) -> float:
    """The furthest coordinate that is no more than `distance` from the node."""
    if distance == 0:
        return node
    end = coordinate(node + distance)
    if abs(float(end) - node) > abs(distance):
        end = np.nextafter(end, coordinate(node))
    return float(end)


def _guide(rising: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """Stretches for each unit, and the guide that `marks.py` describes; or 0 and none."""
    real, cells = rising.dtype.type, len(rising) - 1
    if rising.dtype.kind != "f" or not _FEWEST_GUIDED <= cells <= _LAST_EXACT_FLOAT32:
        return 0, rising[:0]
    density = cells / float(rising[-1] - rising[0])
    if not float(np.finfo(real).smallest_normal) <= density <= float(np.finfo(real).max):
        return 0, rising[:0]
    # The kernel's own arithmetic: it is monotonic, so what holds at nodes holds between them.
    held = np.bincount(((rising - rising[0]) * real(density)).astype(np.intp))
    candidates = min(int(held.max()) + 1, cells)
    firsts = np.clip(np.cumsum(held) - held - 1, 0, cells - candidates)
    return density, np.concatenate([[candidates], firsts]).astype(real)
