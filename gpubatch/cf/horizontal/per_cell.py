"""Grids that have a latitude and a longitude for each cell, and perhaps its corners."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import cut, whole
from gpubatch.arrays.views import Computed, Selected
from gpubatch.cf import times, units
from gpubatch.cf.horizontal.located import (
    Located,
    degrees_in,
    in_memory,
    lowest_of,
    read_degrees,
    with_caps,
)
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.grids.curvilinear import Curvilinear
from gpubatch.grids.geometry.vectors import lengths, to_vectors
from gpubatch.grids.grid import Degrees, Grid
from gpubatch.grids.lines import Line
from gpubatch.grids.rectilinear import Rectilinear
from gpubatch.grids.topology import topology_of
from gpubatch.grids.unstructured import Unstructured

_CORNERS = re.compile(r"b(ou)?nds?|vert|corner|(^|_)[bc]$")
# Words in the names of an x and of a y. An i or a j says least, as RegCM's y is `iy`.
_AXIS_WORDS = (
    (r"[nij]?(x|lon).*|.*lon(gitude)?|east(ing)?|n?col(umn)?s?", r"n?i(m|dim|ndex)?"),
    (r"[nij]?(y|lat).*|.*lat(itude)?|north(ing)?|n?rows?|eta", r"n?j(m|dim|ndex)?"),
)
_SAMPLED = 16  # cells along each axis
_FACES = 6  # of a cubed sphere
Pair = tuple[Variable, Variable]  # a longitude and a latitude


def is_temporal(dim: str, dataset: Dataset) -> bool:
    coordinate = dataset.coordinate(dim)
    return "time" in dim.lower() or dim == "t" or bool(coordinate and times.is_time(coordinate))


def without_repeats(variables: tuple[Variable, ...], dataset: Dataset) -> tuple[Variable, ...]:
    """Drops each leading dimension along which none of them changes, as WRF's do not in time."""
    while len(dims := variables[0].dims) > 1:
        may_repeat = len(dims) > 2 or variables[0].shape[0] == 1 or is_temporal(dims[0], dataset)
        if not (may_repeat and all(x.dims[0] == dims[0] and _repeats(x) for x in variables)):
            break
        variables = tuple(_at(x, {dims[0]: 0}) for x in variables)
    return variables


def locate_cells(given: Pair, settled: Pair, dataset: Dataset) -> Located:
    """`settled` are the `given` ones without their repeats."""
    pair, stated = tuple(map(in_memory, settled)), _corners_of(given, dataset)
    dims, shape = pair[1].dims, pair[1].shape
    dropped = {dim: 0 for dim in given[1].dims if dim not in dims}
    corners = stated and tuple(in_memory(_at(x, dropped)) for x in stated)
    if corners and not _surround(corners, pair):
        stated = corners = None
    uses = (*settled, *(stated or ()))
    is_cube = len(dims) == 3 and shape[0] == _FACES and not is_temporal(dims[0], dataset)
    if len(dims) == 1 or is_cube or min(shape[-2:]) < 2:
        read = partial(read_degrees, dims, *pair)
        mesh = Unstructured(shape, read, partial(_read_corners, dims, corners) if corners else None)
        lowest = lowest_of(pair[0].read() * degrees_in(pair[0]))
        return Located(pair[1].name, dims, (mesh,), uses, lowest=lowest)
    if len(dims) > 3:
        raise ValueError(f"'{pair[1].name}' varies over {dims}; choose one grid with input.select")

    steps = [{dims[0]: k} for k in range(shape[0])] if len(dims) == 3 else [{}]
    plane = dims[-2:]
    if _eastwardness(plane[0], dataset) > _eastwardness(plane[1], dataset):
        plane = plane[::-1]
    east, north = read_degrees(plane, *(_at(x, steps[0]) for x in pair))
    located = Located(pair[1].name, plane, (), uses, lowest=lowest_of(east))
    if len(steps) == 1 and not corners and (grid := _graticule(east, north)):
        return replace(located, grids=(grid,))
    topology = topology_of(east, north)
    if not topology.is_periodic and (turned := topology_of(east.T, north.T)).is_periodic:
        plane, topology, east = plane[::-1], turned, east.T

    falls = tuple(_falls(dataset.coordinate(dim)) for dim in plane)

    def grid_at(step: dict[str, int]) -> Grid:
        centres: Degrees = partial(read_degrees, plane, *(_at(x, step) for x in pair))
        own = corners and partial(_read_corners, plane, tuple(_at(x, step) for x in corners), dims)
        return Curvilinear(east.shape, centres, own or None, topology, falls)

    grids = tuple(map(grid_at, steps))
    return replace(located, dims=plane, grids=grids, moves_along=next(iter(steps[0]), None))


def _falls(coordinate: Variable | None) -> bool:
    if coordinate is None or not coordinate.is_numeric:
        return False
    first, last = coordinate.read()[[0, -1]]
    return bool(last < first)


def scrip_in_rows(dataset: Dataset) -> Dataset | None:
    """A SCRIP file lists its cells in one run, and gives their shape with the columns first."""
    held, found = dataset.variables, {}
    if "grid_dims" not in held or held["grid_dims"].shape != (2,):
        return None
    width, height = map(int, held["grid_dims"].read())
    for word, kind in (("lon", "longitude"), ("lat", "latitude")):
        centres, corners = (held.get(f"grid_{x}_{word}") for x in ("center", "corner"))
        if not centres or centres.shape != (height * width,) or min(height, width) < 2:
            return None
        attrs = {"standard_name": kind, **({"bounds": corners.name} if corners else {})}
        for x in filter(None, (replace(centres, attrs={**centres.attrs, **attrs}), corners)):
            read = partial(_rows_of, in_memory(x), width)
            data = Computed((height, width, *x.shape[1:]), x.data.dtype, read)
            found[x.name] = replace(x, dims=("y", "x", *x.dims[1:]), data=data)
    return Dataset(found)


def _rows_of(flat: Variable, width: int, region: Region) -> Array:
    rows, columns, *rest = region
    run = np.asarray(flat.data[(slice(rows.start * width, rows.stop * width), *rest)])
    return run.reshape(rows.stop - rows.start, width, *run.shape[1:])[:, columns]


def _eastwardness(dim: str, dataset: Dataset) -> int:
    """Positive for an x and negative for a y; larger the more plainly that is said."""
    attrs = coordinate.attrs if (coordinate := dataset.coordinate(dim)) else {}
    texts = (attrs.get("axis", ""), attrs.get("standard_name", ""), dim, dim)
    for rank, text in enumerate(texts):
        words = re.findall("[a-z]+", str(text).lower())
        x, y = (any(re.fullmatch(k[rank == 3], word) for word in words) for k in _AXIS_WORDS)
        if x != y:
            return (len(texts) - rank) * (x - y)
    return 0


def _at(variable: Variable, indices: dict[str, int]) -> Variable:
    if not indices.keys() & set(variable.dims):
        return variable
    dims, data = tuple(dim for dim in variable.dims if dim not in indices), variable.data
    if hasattr(data, "ndim"):
        data = data[tuple(indices.get(dim, slice(None)) for dim in variable.dims)]
    else:
        data = Selected(data, [indices.get(dim) for dim in variable.dims])
    return replace(variable, dims=dims, data=data)


def _repeats(variable: Variable) -> bool:
    rest, first = whole(variable.shape[1:]), None
    for _, part in cut(slice(0, variable.shape[0]), variable.edges[0]):
        steps = np.asarray(variable.data[(part, *rest)])
        first = steps[:1] if first is None else first
        if not ((steps == first) | (steps != steps) & (first != first)).all():
            return False
    return True


def _graticule(east: Array, north: Array) -> Grid | None:
    """Some models write out the latitude and longitude of every cell of a plain grid."""
    if (east[-1] == east[0]).all() and (east == east[0]).all() and (north == north[:, :1]).all():
        with suppress(ValueError):
            x = Line(east[0].copy(), period=360)
            return Rectilinear(with_caps(Line(north[:, 0].copy(), pole=90), x), x)
    return None


def _corners_of(centres: Pair, dataset: Dataset) -> Pair | None:
    """By `bounds`, or else by a name like the centres' and a shape that fits theirs."""
    found = []
    for centre, word in zip(centres, ("lon", "lat"), strict=True):
        stem = re.sub(r"cent(er|re)|_m$|_", "", centre.name.lower()).rstrip("s")
        named = [
            x
            for name, x in dataset.variables.items()
            if word in name.lower()
            and _CORNERS.search(name.lower())
            and stem in name.lower().replace("_", "").replace("corner", "")
        ]
        stated = dataset.variables.get(str(centre.attrs.get("bounds")))
        fitting = [x for x in ([stated] if stated else named) if _are_corners(x, centre)]
        if len(fitting) != 1:
            return None
        inherited = {} if units.stated(fitting[0].attrs) else {"units": centre.attrs.get("units")}
        found.append(replace(fitting[0], attrs={**fitting[0].attrs, **inherited}))
    return found[0], found[1]


def _are_corners(corners: Variable, centres: Variable) -> bool:
    """Each cell's own, along one more dimension; or the ones that rows and columns share."""
    others = [size for dim, size in corners.sizes.items() if dim not in centres.dims]
    if len(others) == 1 and set(centres.dims[-2:]) <= set(corners.dims):
        return corners.is_numeric and others[0] > 2
    shared = (*centres.shape[:-2], *(size + 1 for size in centres.shape[-2:]))
    return corners.is_numeric and len(shared) > 1 and corners.shape == shared


def _surround(corners: tuple[Variable, ...], centres: tuple[Variable, ...]) -> bool:
    """Shared corners have dimensions of their own, so flipping or rolling leaves them behind."""
    if set(centres[1].dims) <= set(corners[1].dims):
        return True
    j, i = np.ix_(*(np.linspace(0, n - 1, _SAMPLED).astype(int) for n in centres[1].shape[-2:]))

    def sampled(pair: tuple[Variable, ...], rows: Array, columns: Array) -> Array:
        first = dict.fromkeys(pair[1].dims[:-2], 0)
        angles = read_degrees(pair[1].dims[-2:], *(_at(x, first) for x in pair))
        return to_vectors(*(x[rows, columns] for x in angles))

    steps = np.array([[0, 0, 1, 1], [0, 1, 1, 0]])[..., None, None]
    a, b, c, d = sampled(corners, j + steps[0], i + steps[1])
    offsets = sampled(centres, j, i) - (a + b + c + d) / 4
    is_outside = lengths(offsets) > np.maximum(lengths(c - a), lengths(d - b))
    for side in ((b + c - a - d) / 2, (c + d - a - b) / 2):
        is_outside |= abs((offsets * side).sum(-1)) > 0.75 * lengths(side) ** 2
    return bool(is_outside.sum() <= np.isfinite(offsets[..., 0]).sum() / 4)


def _read_corners(
    dims: tuple[str, ...], corners: Any, stored: tuple[str, ...] = ()
) -> tuple[Array, Array]:
    """A row for each cell. `stored` are the centres' dimensions, if not in the order of `dims`."""
    if set(dims) <= set(corners[0].dims):
        return read_degrees(dims, *corners)
    found = read_degrees(corners[0].dims, *corners)
    if stored and stored[-2:] != dims:
        found = found[0].T, found[1].T
    east, north = (
        np.stack([x[..., :-1, :-1], x[..., :-1, 1:], x[..., 1:, 1:], x[..., 1:, :-1]], -1)
        for x in found
    )
    return east, north
