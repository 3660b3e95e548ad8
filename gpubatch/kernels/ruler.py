"""An axis's nodes, checked and laid out for the `locate` formula."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubatch.kernels.dialect import Cast
from gpubatch.kernels.methods import TAPS, DType, floating_type

# A ruler's marks: these scalars, then the nodes times SIGN, so that they always ascend.
LOWEST, LOW_SNAP, HIGH_SNAP, HIGHEST, FIRST, LAST, SIGN, ROUNDING, DENSITY, NODES = range(10)

ROUNDING_ULPS = 2
ROUNDING_SHARE_OF_CELL = 0.01
_LAST_EXACT_FLOAT32 = 2**24


class Locator(NamedTuple):
    """All that a compiled `locate` is specialised by."""

    method: str
    taps: int
    position: Cast  # as the positions are stored
    coordinate: Cast  # as they are compared with nodes
    weight: Cast
    indexed: bool  # the nodes are 0..n-1, and are not stored


class Ruler(NamedTuple):
    locator: Locator
    size: int
    marks: NDArray[Any]


def make_ruler(
    size: int, nodes: NDArray[Any] | None, positions: DType, values: DType, method: str
) -> Ruler:
    """The ruler of an axis of `size` nodes, for positions and values of the given types."""
    if size == 0:
        raise ValueError("an interpolated axis is empty, so there is nothing to interpolate from")
    _require_real("positions", positions)
    if nodes is None:
        return _index_ruler(size, positions, values, method)
    check_nodes(nodes, size)
    locator = _locator(size, nodes.dtype, positions, values, method)
    sign = 1 if nodes[-1] >= nodes[0] else -1
    rising = nodes.astype(locator.coordinate) * locator.coordinate(sign)
    if rising.dtype.kind != nodes.dtype.kind and not (rising[1:] > rising[:-1]).all():
        raise ValueError("these integer nodes are too large for floating positions to tell apart")
    first, last = rising[0].item(), rising[-1].item()
    rounding = _rounding(max(abs(first), abs(last)), nodes.dtype, positions)
    end_cells = (rising[1] - first, last - rising[-2]) if size > 1 else (math.inf, math.inf)
    bounds = _bounds(first, last, rounding, end_cells, locator.coordinate)
    inner_rounding = rounding if nodes.dtype.kind == "f" else 0
    header = np.array([*bounds, sign, inner_rounding, _density(rising)], locator.coordinate)
    return Ruler(locator, size, np.concatenate([header, rising]))


def check_nodes(nodes: NDArray[Any], size: int) -> None:
    """Raise unless the nodes are `size` finite numbers that strictly rise or fall."""
    _require_real("nodes", nodes.dtype)
    if nodes.shape != (size,):
        raise ValueError(
            f"nodes have shape {nodes.shape}, but must be 1-D with the axis's length, {size}"
        )
    first, last = nodes[0].item(), nodes[-1].item()
    ordered = nodes[1:] > nodes[:-1] if last > first else nodes[1:] < nodes[:-1]
    if not ordered.all():
        at = int(np.argmin(ordered))
        raise ValueError(
            f"nodes must be strictly increasing or decreasing, but node {at} is {nodes[at]} "
            f"and node {at + 1} is {nodes[at + 1]}"
        )
    limit = float(np.finfo(nodes.dtype).max) if nodes.dtype.kind == "f" else 2**63 - 1
    if not (abs(first) <= limit and abs(last) <= limit and abs(last - first) <= limit):
        raise ValueError(f"nodes and their span must be finite, but run from {first} to {last}")


def _require_real(what: str, dtype: DType) -> None:
    if dtype.kind not in "iuf" or dtype.char == "g":
        raise TypeError(f"{what} must be integers or floats of up to 64 bits, not {dtype}")


@lru_cache(maxsize=256)
def _index_ruler(size: int, positions: DType, values: DType, method: str) -> Ruler:
    locator = _locator(size, None, positions, values, method)
    bounds = _bounds(0, size - 1, _rounding(size - 1, positions), (1, 1), locator.coordinate)
    return Ruler(locator, size, np.array([*bounds, 1, 0, 1], locator.coordinate))


@lru_cache(maxsize=256)
def _locator(
    size: int, nodes: DType | None, positions: DType, values: DType, method: str
) -> Locator:
    taps = min(TAPS[method], size)
    weight = np.float32 if TAPS[method] == 1 else np.finfo(floating_type(values)).dtype.type
    if size == 1:
        method = "only node"
    elif size == 2 and method == "cubic":
        method = "linear"
    if nodes is not None and nodes.kind != "f" and positions.kind != "f":
        return Locator(method, taps, np.int64, np.int64, weight, indexed=False)
    position = np.float32 if positions.char in "ef" else np.float64
    narrow_nodes = size <= _LAST_EXACT_FLOAT32 if nodes is None else nodes.char in "ef"
    coordinate = np.promote_types(position, weight).type if narrow_nodes else np.float64
    return Locator(method, taps, position, coordinate, weight, indexed=nodes is None)


def _rounding(largest: float, *dtypes: DType) -> float:
    """How far a position may miss a node and still be at it."""
    digits = [np.finfo(dtype).nmant for dtype in dtypes if dtype.kind == "f"]
    if not digits or largest == 0:
        return 0
    return math.ldexp(ROUNDING_ULPS, math.frexp(largest)[1] - 1 - min(digits))


def _bounds(
    first: float, last: float, rounding: float, end_cells: tuple[float, float], coordinate: Cast
) -> list[float]:
    """The marks from LOWEST to LAST."""
    low, high = (min(rounding, ROUNDING_SHARE_OF_CELL * float(cell)) for cell in end_cells)
    reaches = ((first, -low), (first, low), (last, -high), (last, high))
    return [*(_reach(node, distance, coordinate) for node, distance in reaches), first, last]


def _reach(node: float, distance: float, coordinate: Cast) -> float:
    """The furthest coordinate that is no more than `distance` from the node."""
    if distance == 0:
        return node
    end = coordinate(node + distance)
    if abs(float(end) - node) > abs(distance):
        end = np.nextafter(end, coordinate(node))
    return float(end)


def _density(rising: NDArray[Any]) -> float:
    """Cells per unit where that guesses every cell to within one, and otherwise 0."""
    if rising.dtype.kind != "f" or not 2 <= len(rising) <= _LAST_EXACT_FLOAT32:
        return 0
    density = (len(rising) - 1) / float(rising[-1] - rising[0])
    if density > float(np.finfo(rising.dtype).max):
        return 0
    # The kernel's own arithmetic: it is monotonic, so what holds at nodes holds between them.
    guesses = (rising - rising[0]) * rising.dtype.type(density)
    return density if np.abs(guesses - np.arange(len(rising))).max() < 0.5 else 0
