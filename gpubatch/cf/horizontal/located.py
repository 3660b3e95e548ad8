"""A grid as a data set holds it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpubatch.arrays import Array
from gpubatch.arrays.regions import whole
from gpubatch.cf import geography, units
from gpubatch.cf.bounds import bounds_variable, read_bounds
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.grids.grid import Grid
from gpubatch.grids.lines import Line
from gpubatch.operators.cells import bounds_of

_NEARLY_ROUND = 0.8 * math.tau


@dataclass(frozen=True, eq=False)
class Located:
    name: str  # of a variable that describes it, or a dimension
    dims: tuple[str, ...]  # in the grid's own order
    grids: tuple[Grid, ...]  # one, or one for each step along `moves_along`
    uses: tuple[Variable, ...] = ()  # all that describes it
    mapping: Variable | None = None
    moves_along: str | None = None
    lowest: float = -180  # of its convention of longitude

    @property
    def grid(self) -> Grid:
        return self.grids[0]

    @property
    def description(self) -> str:
        return self.grid.description + f", which moves along {self.moves_along}" * bool(
            self.moves_along
        )


def in_memory(variable: Variable) -> Variable:
    """A Dask array is computed, so that no task's plan holds a graph."""
    if not variable.is_lazy:
        return variable
    return replace(variable, data=np.asarray(variable.data[whole(variable.shape)]))


def degrees_in(variable: Variable) -> float:
    """What its numbers are multiplied by to give degrees east or north."""
    angle = units.angle_of(variable.attrs)
    return 360 / angle.turn * (-1 if angle.towards in ("west", "south") else 1) if angle else 1


def check_degrees(east: Variable, north: Variable) -> None:
    """Numbers with no units are degrees, unless as radians they would just go round the Earth."""
    if any(units.stated(x.attrs) for x in (east, north)):
        return
    x, y = (in_memory(replace(k, zero_is_ambiguous=False)).read() for k in (east, north))
    x, y = x[abs(x) <= 720], y[abs(y) <= 90]
    fits = x.size and y.size and abs(x).max() < 1.001 * math.tau and abs(y).max() < 1.571
    if fits and _NEARLY_ROUND < np.ptp(x) < 1.05 * math.tau and (x % 1).any():
        raise ValueError(
            f"'{east.name}' and '{north.name}' have no units, and as radians they would go round "
            "the Earth. Give them the units `radians`, or `degrees_east` and `degrees_north`."
        )


def read_degrees(dims: tuple[str, ...], *variables: Variable) -> tuple[Array, Array]:
    """A longitude and a latitude, along `dims` and then any other."""
    found = []
    for x in variables:
        order = [*dims, *(dim for dim in x.dims if dim not in dims)]
        numbers = x.lined_up(replace(x, zero_is_ambiguous=False).read(), order)
        found.append(numbers if degrees_in(x) == 1 else numbers.astype(float) * degrees_in(x))
    return found[0], found[1]


def lowest_of(longitudes: Array) -> float:
    with np.errstate(invalid="ignore"):
        is_signed = ((longitudes < 0) & (longitudes >= -360)).any()
        return -180 if is_signed and not ((longitudes > 180.001) & (longitudes <= 720)).any() else 0


def line_of(
    variable: Variable, dataset: Dataset, factor: float, kind: str | None = None
) -> tuple[Line, list[Variable]]:
    """With the variables that it is read from. `kind` says if it is a latitude or a longitude."""
    stated = bounds_variable(variable, dataset)
    nodes, bounds = variable.read(), read_bounds(stated, variable) if stated else None
    period, pole = 360 if kind == geography.LONGITUDE else None, 90 * (kind == geography.LATITUDE)
    if factor != 1:
        nodes, bounds = nodes.astype(float) * factor, None if bounds is None else bounds * factor
    try:
        if bounds is None and variable.selected_from:  # the cells that it had before
            before, chosen = variable.selected_from
            bounds = bounds_of(before.read() * factor, None, period, pole, 0)[chosen]
        kept = range(len(nodes))[geography.without_halo(nodes, period)] if period else None
        line = Line(nodes, bounds, period=period, pole=pole, kept=kept)
    except ValueError as error:
        raise ValueError(f"cannot make cells along '{variable.name}': {error}") from None
    return line, [variable, *([dataset.variables[stated.name]] if stated else [])]


def with_caps(y: Line, x: Line) -> Line:
    """If longitudes go all the way round, a row that is next to a pole reaches it."""
    if x.is_closed and y.pole and y.size > 1:
        y.reach_to(geography.polar_extent(y.nodes, y.pole))
    return y
