"""Views of a job's `grid`: two maps of the target's extent, whatever the kinds of grid."""

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.views import Computed
from gpubatch.cf.fields import Field
from gpubatch.cf.horizontal.located import Located
from gpubatch.cf.horizontal.regridding import Regridding
from gpubatch.cf.horizontal.targets import TargetGrid
from gpubatch.cf.variable import Variable
from gpubatch.grids.extent import extent_of
from gpubatch.grids.geometry.vectors import EARTH_RADIUS, east_and_north, to_degrees, to_vectors
from gpubatch.grids.grid import Grid
from gpubatch.grids.lines import Line
from gpubatch.grids.lookup import areas_of, cells_at
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.search import is_graticule
from gpubatch.jobs.report.figures import Frame, View
from gpubatch.jobs.report.on_axes import frame_of, with_images
from gpubatch.jobs.report.pair import Pair, with_applied
from gpubatch.jobs.report.scales import Scale, coordinate_of, pixels_along, span_of
from gpubatch.jobs.report.slices import Index, Measure, gather, sliced
from gpubatch.jobs.report.stations import chosen_stations, station_view
from gpubatch.jobs.report.totals import EARTH_KM, Cells, Sizes, keeps_totals, tallied

_EAST = Scale("longitude", "°E", period=360)
_NORTH = Scale("latitude", "°N", pole=90)
_KEPT_BYTES = 32 * 2**20  # of overlaps


class Maps:
    """Variables on one grid share the search for the cell at each pixel."""

    def __init__(self, target: TargetGrid) -> None:
        self._target, self._found = target, dict[Grid, Array]()
        self._view: tuple[Frame, Array] | None = None

    def view(self, pair: Pair) -> View:
        target, (located, source) = self._target, _source_of(pair, pair.field)
        frame, points = self._view = self._view or self._frame(pair, located)
        pixels = self._pixels(located.dims, source, points)
        if not target.has_cells:
            (dim,) = target.dims
            centres = target.grid.centres(chosen_stations(pair, dim))
            nearest = _index(located.dims, source, cells_at(source, centres))
            view = station_view(pair, dim, frame, pixels, _degrees(centres), nearest)
            if pair.field.components:
                note = "The input follows its own grid's axes, and the output is turned."
                return view._replace(notes=[*view.notes, note])
            return view
        sides, cells = pair.members(), self._cells(pair, located, source)
        indices = [pixels, self._pixels(target.dims, target.grid, points)]
        view = with_images(tallied(pair, pair.where(), sides, cells), frame, sides, indices, cells)
        return self._turned(pair, view, points) if pair.field.components else view

    def _frame(self, pair: Pair, located: Located) -> tuple[Frame, Array]:
        """And the point on the sphere at each pixel. A projected target is drawn on its own map."""
        grid, dims = self._target.grid, self._target.dims
        if isinstance(grid, Rectilinear):
            up, across = (span_of(x.in_order()[1]) for x in (grid.y, grid.x))
            y, x = _NORTH, _EAST
            if grid.crs:
                y, x = (
                    _map_scale(pair, *each) for each in zip(dims, (grid.y, grid.x), strict=True)
                )
            points = grid.vectors_at(pixels_along(up)[:, None], pixels_along(across))
            return frame_of(x, y, across, up), points
        if self._target.has_cells:
            box = extent_of([grid], located.lowest)
            across, up = (box.west, box.east), (box.south, box.north)
        else:
            places = _degrees(grid.centres(chosen_stations(pair, dims[0])))
            across, up = (span_of(x, 0.2) for x in places)
            up = max(up[0], -90), min(up[1], 90)
        points = to_vectors(pixels_along(across), pixels_along(up)[:, None])
        return frame_of(_EAST, _NORTH, across, up), points

    def _pixels(self, dims: tuple[str, ...], grid: Grid, points: Array) -> Index:
        if grid not in self._found:
            self._found[grid] = cells_at(grid, points.reshape(-1, 3)).reshape(points.shape[:2])
        return _index(dims, grid, self._found[grid])

    def _cells(self, pair: Pair, located: Located, source: Grid) -> Cells | None:
        if not keeps_totals(pair):
            return None
        target, whole = self._target, _areas(located.dims, source)
        stored = pair.labels.variables[pair.field.attrs["cell_measures"].removeprefix("area: ")]
        covered = sliced(stored, pair.at)

        def once(index: Index) -> Array:
            cells = _cells_of(located.dims, source, index)
            kept = source.count_once(cells.ravel())
            return np.isin(cells, kept) if len(kept) < cells.size else np.array(True)

        shared = whole
        if not _covers_globe(target.grid):
            back = Regridding(TargetGrid(located.dims, source, []), None)
            back.cache.resize(_KEPT_BYTES)
            shared = _in_km(back.cell_area("", Located("", target.dims, (target.grid,))))
        before = Sizes(whole, lambda index: shared(index) * once(index))
        return Cells(before, Sizes(_areas(target.dims, target.grid), _in_km(covered)), "km²")

    def _turned(self, pair: Pair, view: View, points: Array) -> View:
        """With the input's pair of components turned as the output's are."""
        parts, vectors = pair.field.components, np.zeros(points.shape)
        for k, part in enumerate(parts):
            located, grid = _source_of(pair, part)
            pixels = self._pixels(located.dims, grid, points)
            methods = {x: step.operator.method for step in part.steps for x in step.axes}
            values = gather(sliced(with_applied(part, methods, pair.source), pair.at), pixels)
            along = np.stack([gather(_direction(located, grid, n), pixels) for n in range(3)], -1)
            vectors += values[..., None] * (np.cross(points, along) if k else along)
        which = [x.values for x in parts].index(pair.field.values)
        before, after = view.images
        turned = (vectors * east_and_north(points)[which]).sum(axis=-1)
        speeds = np.linalg.norm(vectors, axis=-1)
        return view._replace(
            images=[before._replace(values=turned), after],
            tallies={
                "Input, along its grid": view.tallies["Input"],
                "Output": view.tallies["Output"],
            },
            notes=[f"Both pictures show the {('eastward', 'northward')[which]} component."],
            reach=speeds[np.isfinite(speeds)].max(initial=0),
        )


def _source_of(pair: Pair, field: Field) -> tuple[Located, Grid]:
    assert field.regrid
    located = field.regrid.located
    return located, located.grids[pair.at[located.moves_along] if located.moves_along else 0]


def _map_scale(pair: Pair, dim: str, line: Line) -> Scale:
    """A line is in the units of its map, which may not be those that the file states."""
    scale, coordinate = coordinate_of(dim, line.size, pair.labels)
    is_same = np.allclose(coordinate.read(), line.all_nodes)
    return Scale(dim, scale.units if is_same else "map units")


def _degrees(points: Array) -> tuple[Array, Array]:
    """In whichever convention of longitude keeps them closer together."""
    east, north = to_degrees(points)
    return min(east, east % 360, key=lambda x: np.ptp(span_of(x)).round(6)), north


def _index(dims: tuple[str, ...], grid: Grid, cells: Array) -> Index:
    along = np.unravel_index(cells.clip(0), grid.shape)
    return {dim: np.where(cells < 0, -1, x) for dim, x in zip(dims, along, strict=True)}


def _cells_of(dims: tuple[str, ...], grid: Grid, index: Index) -> Array:
    return np.asarray(np.ravel_multi_index([index[x] for x in dims], grid.shape, "clip"))


def _areas(dims: tuple[str, ...], grid: Grid) -> Measure:
    return lambda index: EARTH_KM**2 * areas_of(grid, _cells_of(dims, grid, index))


def _in_km(areas: Variable) -> Measure:
    return lambda index: gather(areas, index) * (EARTH_KM / EARTH_RADIUS) ** 2


def _covers_globe(grid: Grid) -> bool:
    is_round = is_graticule(grid) and grid.x.is_closed and np.ptp(grid.y.bounds) == 180
    return is_round or grid.covers_globe


def _direction(located: Located, grid: Grid, part: int) -> Variable:
    data = Computed(grid.shape, np.dtype(float), lambda x: grid.x_directions(x)[..., part])
    return Variable("", located.dims, data)
