"""What the reference allows one cell of a regridded output to be.

It takes a grid's centres, corners and joins as the job found them, and nothing else of the job's.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpubatch import reference
from gpubatch.arrays import Array
from gpubatch.cf.fields import GridStep
from gpubatch.grids.curvilinear import Curvilinear
from gpubatch.grids.grid import Grid
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.search import is_graticule
from gpubatch.grids.unstructured import Unstructured
from gpubatch.operators.unfolding import Unfolding
from gpubatch.reference import sphere

_POSITION_ERROR = 0.01  # of a source cell
_NUDGES = np.array([(0, 0), *itertools.product((-1, 1), repeat=2)]).T
_AROUND = 16  # cells past a seam
_NEIGHBOURS = 400


class Allowed(NamedTuple):
    """`results` takes a member's values, indexed along the grid's dimensions."""

    results: Callable[[Any], Array]
    slack: float = 0  # as a share of the range of the values that it reads


def allowed_at(step: GridStep, source: Grid, cell: int) -> Allowed:
    point = step.target.centres(np.array([cell]))[0]
    fill = math.nan if isinstance(step.off_grid, str) else step.off_grid
    least = step.treatment.min_valid if step.treatment.skips and step.method.width != 1 else None
    kind = "mode" if step.method.pick else "sum" if step.method.adds else "mean"
    if step.weights:
        found = [
            (x.cells[x.points == cell], x.weights[x.points == cell]) for x in step.weights.read()
        ]
        rows = [tuple(map(np.concatenate, zip(*found, strict=True)))]
        return Allowed(
            partial(_of_rows, source, rows, "mode" if step.method.pick else "given", least, fill)
        )
    if step.method.takes_cells:
        rows, slack = _overlaps(step, source, cell)
        return Allowed(partial(_of_rows, source, rows, kind, least, fill), slack)
    if isinstance(source, Unstructured):
        return Allowed(
            partial(_of_rows, source, _on_mesh(step, source, point), kind, least, fill), 1e-3
        )
    assert isinstance(source, Rectilinear | Curvilinear)
    return Allowed(
        partial(_of_stencils, step, source, *_positions(step, source, point), fill), 1e-4
    )


def _near(grid: Grid, point: Array, reach: float) -> Array:
    """More cells than can lie within a chord of a point."""
    middles, radii = grid.patch_caps()
    patches = np.flatnonzero(np.linalg.norm(middles - point, axis=1) <= 1.5 * (radii + reach))
    return np.concatenate([np.zeros(0, np.int64), *grid.cells_in(patches)])


def _touching(grid: Grid, point: Array, reach: float) -> tuple[Array, Array]:
    """Those whose corners surround some of that disc, and their polygons."""
    if not len(cells := _near(grid, point, reach)):
        return cells, np.zeros((0, 4, 3))
    polygons = grid.polygons(cells)
    has_area = (~np.isnan(polygons[..., 0])).sum(axis=1) > 2
    cells, polygons = cells[has_area], polygons[has_area]
    middles = np.nanmean(polygons, axis=1, keepdims=True)
    radii = np.nanmax(np.linalg.norm(polygons - middles, axis=-1), axis=1, initial=0)
    kept = (np.linalg.norm(middles[:, 0] - point, axis=1) <= 1.2 * (radii + reach)) & (
        radii > 1e-12
    )
    return cells[kept], polygons[kept]


def _outline(grid: Grid, cell: int, polygon: Array) -> Array:
    if is_graticule(grid):
        j, i = divmod(cell, grid.shape[1])
        return sphere.between_lines(*grid.y.all_bounds[j], *grid.x.all_bounds[i])
    return sphere.along_great_circles(polygon)


def _overlaps(step: GridStep, source: Grid, cell: int) -> tuple[list[Any], float]:
    polygon, nothing = step.target.polygons(np.array([cell]))[0], (np.zeros(0, int), np.zeros(0))
    if (~np.isnan(polygon[:, 0])).sum() < 3:
        return [nothing], 0
    target = _outline(step.target, cell, polygon)
    middle = target.mean(axis=0)
    cells, polygons = _touching(source, middle, np.linalg.norm(target - middle, axis=1).max())
    outlines = [_outline(source, *x) for x in zip(cells, polygons, strict=True)]
    shared, wholes, area = sphere.overlaps(target, outlines)
    is_plain = shared > 10 * sphere.SLIVER * np.minimum(wholes, area)
    weights = (
        shared / wholes if step.method.adds else shared * (source.cell_area or wholes) / wholes
    )
    rows: list[Any] = [(cells[is_plain], weights[is_plain])]
    # Any other may share a sliver, which has no weight to speak of but may be missing.
    for k in np.flatnonzero(~is_plain):
        if shared[k] or sphere.touches(target, outlines[k]):
            kept = is_plain | (np.arange(len(cells)) == k)
            rows.append((cells[kept], np.maximum(weights[kept], 1e-30)))
    if not is_plain.any() and isinstance(step.off_grid, str) and step.off_grid != "error":
        return [None], 0
    return rows, 20 * sphere.SLIVER * min(area / shared.sum(), 1e3) if shared.any() else 0


def _on_mesh(step: GridStep, source: Unstructured, point: Array) -> list[Any]:
    cells, polygons = _touching(source, point, 0)
    nothing = (np.zeros(0, int), np.zeros(0))
    inside = sphere.distances_to(point, list(map(sphere.along_great_circles, polygons)))
    if not len(cells):
        return [nothing]
    holder = polygons[inside.argmin()]
    radius = np.nanmax(np.linalg.norm(holder - np.nanmean(holder, axis=0), axis=1))
    if inside.min() > 1e-3 * radius:
        return [nothing]
    cells = _near(source, point, 8 * radius)
    away = np.linalg.norm((centres := source.centres(cells)) - point, axis=1)
    nearest = [([x], np.ones(1)) for x in cells[away <= away.min() * (1 + 1e-6)]]
    doubt = [nothing] * bool(inside.min() > -1e-3 * radius)
    if step.method.width == 1:
        return nearest + doubt
    order = away.argsort()[: max(_NEIGHBOURS, np.count_nonzero(away < 3 * radius))]
    order = order[away[order] < 1.4]
    found, width = sphere.triangles(point, centres[order])
    rows = [(cells[order][k][w > 1e-6], w[w > 1e-6]) for k, w in found]
    rows += [(cells[order][k], w + 1e-30) for k, w in found]
    is_open = width > min(2.5 * radius, 0.3) or any(w.min() < 1e-6 for _, w in found)
    return rows + nearest * bool(away.min() < 1e-3 * radius) + doubt + [nothing] * is_open


def _of_rows(source: Grid, rows: list[Any], kind: str, least: Any, fill: Any, values: Any) -> Array:
    found = []
    for row in rows:
        if row is None:  # `clamp`, which along axes has its own tests
            return np.array([-np.inf, np.inf, np.nan])
        cells, weights = row
        if not len(cells):
            found.append([fill])
        else:
            held = values[np.unravel_index(cells, source.shape)]
            found.append(sphere.combined(held, weights, kind, least))
    return np.array(
        [x[k] for k in (0, -1) for x in found]
        + [y for x in found for y in x[1:-1] if kind == "mode"]
    )


def _positions(
    step: GridStep, source: Rectilinear | Curvilinear, point: Array
) -> tuple[Array, Array]:
    """Where the point may be along both axes, and whether each such place is in a source cell."""
    if isinstance(source, Rectilinear):
        error = _POSITION_ERROR * np.array([[source.y.spacing], [source.x.spacing]])
        at = np.array(source.coordinates_of(point[None])) + _NUDGES * error
        return at, source.y.holds(at[0]) & source.x.holds(at[1])
    quads, is_real = source.quadrilaterals(), source.surrounded()[1]
    cells, corners = _touching(quads, point, 0)
    is_whole = ~np.isnan(corners).any(axis=(1, 2))
    shares = np.array(sphere.within_quadrilaterals(point, corners[is_whole]))
    holds = (abs(shares - 0.5) <= 0.5 + _POSITION_ERROR).all(axis=0)
    at = (np.divmod(cells[is_whole], quads.shape[1]) + shares)[:, holds]
    at = (at[..., None] + _NUDGES[:, None] * _POSITION_ERROR).reshape(2, -1)
    nearest = np.rint(at).astype(int).clip(0, np.array(is_real.shape)[:, None] - 1)
    is_held = is_real[*nearest]
    at -= 1 + np.array(Unfolding(source.topology, _AROUND).origin)[:, None]
    if not (abs(shares - 0.5) < 0.5 - 1e-6).all(axis=0).any():
        at, is_held = np.append(at, [[0], [0]], axis=1), np.append(is_held, False)
    return at, is_held


class _Unfolded:
    def __init__(self, values: Any, unfolding: Unfolding) -> None:
        self._values, self._unfolding = values, unfolding
        self.shape, self.ndim, self.dtype = unfolding.shape, 2, values.dtype

    def __getitem__(self, index: tuple[Array, Array]) -> Array:
        j, i = (x + origin for x, origin in zip(index, self._unfolding.origin, strict=True))
        return np.asarray(self._values[self._unfolding.topology.stored(j, i)])


def _of_stencils(
    step: GridStep,
    source: Rectilinear | Curvilinear,
    at: Array,
    is_held: Array,
    fill: Any,
    values: Any,
) -> Array:
    lines = (source.y, source.x) if isinstance(source, Rectilinear) else ()
    rules: dict[str, Any] = {
        "nodes": [x.nodes for x in lines] or None,
        "method": step.method.name,
        "period": [x.period for x in lines] or None,
        "missing": "skip" if step.treatment.skips else "propagate",
        "min_valid": step.treatment.min_valid,
    }
    flat, is_edge = (
        _Unfolded(values, Unfolding(source.topology, _AROUND)),
        step.off_grid in ("clamp", "extrapolate"),
    )
    if lines and (caps := lines[0].caps):
        is_capped = (caps[0] <= at[0]) & (at[0] <= caps[1]) | (abs(at[0]) > 90)
        at = np.stack(
            [
                np.where(is_capped, at[0].clip(lines[0].nodes.min(), lines[0].nodes.max()), at[0]),
                at[1],
            ]
        )
    off_grid = step.off_grid if is_edge else "clamp" if step.method.copies_bits else fill
    # Near a node, a position may be taken for it, and then no neighbour can spoil its value.
    nodes = [
        x.nodes[abs(x.nodes - k[0]).argmin()] for x, k in zip(lines, at, strict=False)
    ] or np.rint(at[:, 0])
    extra = (
        np.where(
            abs(at[:, :1] - np.reshape(nodes, (2, 1))) <= abs(at[:, 1:2] - at[:, :1]),
            np.reshape(nodes, (2, 1)),
            at[:, :1],
        )
        if at.shape[1] > 1
        else at
    )
    at, is_held = np.append(at, extra, axis=1), np.append(is_held, is_held[0])
    found = reference.interpolate(flat, list(at), [0, 1], off_grid=off_grid, **rules)
    return found if is_edge else np.where(is_held, found, fill)
