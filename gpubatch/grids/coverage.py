"""Whether a source has cells where a target wants them, found before any work starts."""

from functools import partial

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.regions import whole
from gpubatch.grids.curvilinear import Curvilinear
from gpubatch.grids.extent import is_plainly_global
from gpubatch.grids.geometry.vectors import to_degrees
from gpubatch.grids.grid import Grid
from gpubatch.grids.positions import CurvilinearPositions
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.search import GraticuleSearch, TreeSearch, is_plain_graticule
from gpubatch.grids.unstructured import Unstructured

MOST_SAMPLED = 2048


def share_outside(source: Grid, target: Grid) -> float:
    """Of the target's centres, or of a sample, those that lie in no source cell."""
    cells = np.arange(target.size) if target.size <= MOST_SAMPLED else None
    if cells is None:
        cells = np.random.default_rng(0).integers(target.size, size=MOST_SAMPLED)
    return 1 - float(_are_held(source, target.centres(cells)).mean())


def may_meet(source: Grid, target: Grid, *, has_cells: bool) -> bool:
    """False only if no cell of one touches a cell of the other."""
    if source.covers_globe or is_plainly_global(source):
        return True
    if not has_cells:
        return bool(_are_held(source, target.centres(np.arange(target.size))).any())
    if is_plain_graticule(target):
        return bool(len(GraticuleSearch(target, whole(target.shape)).near(source.patch_caps())))
    return bool(len(TreeSearch(target.patch_caps()).near(source.patch_caps())))


def _are_held(source: Grid, points: Array) -> Array:
    if isinstance(source, Unstructured):
        return np.asarray(source.weights_at(points, blended=False)[1].any(axis=1))
    if isinstance(source, Rectilinear):
        y, x = source.coordinates_of(points)
        return np.asarray(source.y.holds(y) & source.x.holds(x))
    assert isinstance(source, Curvilinear)
    sample = Unstructured((len(points),), partial(to_degrees, points))
    table, rows = CurvilinearPositions(source, sample, 1), np.empty(len(points))
    table.read(0, whole(rows.shape), rows)
    return np.asarray(rows > -1)
