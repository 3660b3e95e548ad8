"""Where a target grid's centres lie along the two axes of a structured source."""

import numpy as np

from gpubatch.arrays import Array, DType, Region
from gpubatch.arrays.regions import shape_of, within
from gpubatch.grids.curvilinear import Curvilinear
from gpubatch.grids.geometry.polygons import caps_of
from gpubatch.grids.geometry.quadrilaterals import locate
from gpubatch.grids.geometry.vectors import compiled
from gpubatch.grids.grid import Caps, Grid, cells_of
from gpubatch.grids.lines import Line
from gpubatch.grids.rectilinear import Rectilinear, transformed
from gpubatch.grids.search import GraticuleSearch, TreeSearch, is_plain_graticule
from gpubatch.grids.tiles import Table, Tile
from gpubatch.operators.unfolding import Unfolding

_EXACT_IN_FLOAT32 = 2**13  # indices, to a thousandth of a cell
_OFF_GRID = -2.0  # as an index
_TOLERANCE = 0.004  # of a source cell
_STEPS = (64, 16, 4)  # of meshes, in target cells
_FEWEST_MESHED = 2**14  # points


class Positions(Table):
    """A tile has them all, or a coarse `mesh` and the `exact` ones `at` which that is too rough."""

    dtype: DType

    def read(self, axis: int, region: Region, out: Array) -> None:
        for part, held, tile in self.tiles_over(region):
            local, into = within(part, held)[:-1], out[within(part, region)]
            if "all" in tile:
                into[...] = tile["all"][axis][local]
                continue
            origin = np.array([x.start for x in local])
            _refine(tile["mesh"][axis], int(tile["step"]), origin[0], origin[1], into)
            if len(at := tile["at"] - origin):
                is_inside = ((at >= 0) & (at < into.shape)).all(axis=1)
                into[*at[is_inside].T] = tile["exact"][axis][is_inside]


class CurvilinearPositions(Positions):
    """As indices of the unfolded grid."""

    source: Curvilinear

    def __init__(self, source: Curvilinear, target: Grid, margin: int) -> None:
        super().__init__(source, target, 2**18)
        self._origin = Unfolding(source.topology, margin).origin
        self.dtype = np.dtype(np.float32 if max(source.shape) < _EXACT_IN_FLOAT32 else float)

    def _compute(self, region: Region) -> Tile:
        quads, (centres, is_real) = self.source.quadrilaterals(), self.source.surrounded()
        search: GraticuleSearch | TreeSearch
        if is_plain_graticule(target := self.target):
            y, x = target.y.all_nodes[region[0], None], target.x.all_nodes[region[1]]
            points, search = target.vectors_at(y, x).reshape(-1, 3), GraticuleSearch(target, region)
        else:
            points = target.centres(cells_of(region, target.shape))
            search = TreeSearch(Caps(points, 0 * points[:, 0]))
        found = np.full((3, len(points)), np.inf)
        for cells in quads.cells_in(search.near(quads.patch_caps())):
            caps = Caps(*caps_of(quads.polygons(cells)))
            locate(centres, is_real, cells, caps.radii, points, search.pairs(caps), found)
        indices = found[:2] - 1 - np.array(self._origin)[:, None]
        indices[:, np.isinf(found[2])] = _OFF_GRID
        return {"all": indices.astype(self.dtype).reshape(2, *shape_of(region))}


class ProjectedPositions(Positions):
    """As indices along an even axis, and otherwise as coordinates."""

    source: Rectilinear

    def __init__(self, source: Rectilinear, target: Grid) -> None:
        self._is_meshed = isinstance(target, Rectilinear) and target.size >= _FEWEST_MESHED
        super().__init__(source, target, 2**20 if self._is_meshed else 2**18)
        self._steps = [line.step for line in (source.y, source.x)]
        is_short = all(self._steps) and max(source.shape) < _EXACT_IN_FLOAT32
        self.dtype = np.dtype(np.float32 if is_short else float)

    def _compute(self, region: Region) -> Tile:
        source, target, shape = self.source, self.target, shape_of(region)
        if not isinstance(target, Rectilinear):
            centres = target.centres(cells_of(region, target.shape)).reshape(*shape, 3)
            return {"all": self._finished(self._along(*source.coordinates_of(centres)))}

        def exactly(j: Array, i: Array) -> Array:
            y, x = (
                _coordinate(target.y, region[0].start + j),
                _coordinate(target.x, region[1].start + i),
            )
            return self._along(*transformed(target.crs, source.crs, x, y)[::-1])

        spacings = (
            1 if step else x.spacing
            for step, x in zip(self._steps, (source.y, source.x), strict=True)
        )
        tolerance = _TOLERANCE * np.fromiter(spacings, float)[:, None, None]
        for step in _STEPS if self._is_meshed else ():
            j, i = (np.arange(0, -(-n // step) * step + 1, step // 2) for n in shape)
            mesh = exactly(j[:, None], i)
            is_rough = _is_rough(mesh, tolerance)
            if is_rough.mean() < 2 / step:
                at = np.argwhere(is_rough.repeat(step, 0).repeat(step, 1)[: shape[0], : shape[1]])
                exact = self._finished(exactly(*at.T))
                return {
                    "mesh": mesh,
                    "step": np.array(step // 2),
                    "at": at.astype(np.int32),
                    "exact": exact,
                }
        return {"all": self._finished(exactly(np.arange(shape[0])[:, None], np.arange(shape[1])))}

    def _along(self, y: Array, x: Array) -> Array:
        pairs = zip((y, x), (self.source.y, self.source.x), self._steps, strict=True)
        found = [(at - line.all_nodes[0]) / step if step else at for at, line, step in pairs]
        return np.stack(np.broadcast_arrays(*found))

    def _finished(self, positions: Array) -> Array:
        """A point that the source's map does not show is off the grid, and not merely missing."""
        return np.nan_to_num(positions, nan=-1e30).clip(-1e30, 1e30).astype(self.dtype)


def _coordinate(line: Line, indices: Array) -> Array:
    """A mesh may run past the last node."""
    nodes, last = line.all_nodes, line.size - 1
    return np.asarray(
        nodes[np.minimum(indices, last)]
        + np.maximum(indices - last, 0) * (nodes[-1] - nodes[max(0, last - 1)])
    )


def _is_rough(mesh: Array, tolerance: Array) -> Array:
    """For each cell of the mesh's even points, whether those fail to give the five between."""
    across = abs((mesh[..., :-2:2] + mesh[..., 2::2]) / 2 - mesh[..., 1::2])
    down = abs((mesh[:, :-2:2] + mesh[:, 2::2]) / 2 - mesh[:, 1::2])
    worst = np.maximum.reduce([across[:, :-2:2], across[:, 1::2], across[:, 2::2]])
    worst += np.maximum.reduce([down[..., :-2:2], down[..., 1::2], down[..., 2::2]])
    return np.asarray(~(worst <= 4 * tolerance).all(axis=0))  # all nine points give a quarter


@compiled
def _refine(mesh: Array, step: int, top: int, left: int, out: Array) -> None:
    """Fills a box of a tile, from `top` and `left`, by bilinear interpolation."""
    height, width = out.shape
    for j in range(height):
        above, share, line = (top + j) // step, (top + j) % step / step, out[j]
        for k in range(left // step, (left + width - 1) // step + 1):
            a = mesh[above, k] + share * (mesh[above + 1, k] - mesh[above, k])
            b = mesh[above, k + 1] + share * (mesh[above + 1, k + 1] - mesh[above, k + 1])
            start, slope = k * step - left, (b - a) / step
            for i in range(np.uint64(max(0, start)), np.uint64(min(width, start + step))):
                line[i] = a + (np.int64(i) - start) * slope
