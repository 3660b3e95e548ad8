"""Which variables are the components of a vector along a grid's own axes, and their directions."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType, Region
from gpubatch.arrays.regions import shape_of
from gpubatch.cf.horizontal.finding import likeness
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.errors import JobRefusedError
from gpubatch.grids.cache import Cache
from gpubatch.grids.geometry.vectors import east_and_north
from gpubatch.grids.grid import Grid, cells_of
from gpubatch.operators.components import Directions

WORDS = ("eastward", "northward")
_ALONG_GRID = re.compile(
    r"(?<![a-z])(x|y|grid_eastward|grid_northward)_"
    r"(?=wind|velocity|stress|displacement|transport|force|.*flux)"
)


def pairs_in(source: Dataset, given: Sequence[Sequence[str]]) -> list[tuple[Variable, Variable]]:
    """Those that the job lists, and those whose standard names say so."""
    listed = [name for pair in given for name in pair]
    if len(set(listed)) < len(listed):
        raise JobRefusedError("grid.vectors: a variable is listed twice")
    pairs = [
        (source.require(x, "grid.vectors"), source.require(y, "grid.vectors")) for x, y in given
    ]
    kinds: dict[tuple[str, int], list[Variable]] = {}
    for x in source.variables.values():
        standard = str(x.attrs.get("standard_name"))
        if x.name not in listed and x.role != "plain" and (found := _ALONG_GRID.search(standard)):
            which = int(found[1] in ("y", "grid_northward"))
            kinds.setdefault((_ALONG_GRID.sub("", standard), which), []).append(x)
    for (quantity, which), firsts in kinds.items():
        seconds = [] if which else kinds.get((quantity, 1), [])
        found_pairs = [(x, max(seconds, key=partial(_kinship, x))) for x in firsts if seconds]
        if len({y for _, y in found_pairs}) < len(found_pairs):
            names = ", ".join(x.name for x in (*firsts, *seconds))
            raise JobRefusedError(
                f"cannot tell which of {names} go together; list them in grid.vectors"
            )
        pairs += found_pairs
    return pairs


def follows_grid(variable: Variable) -> bool:
    return bool(_ALONG_GRID.search(str(variable.attrs.get("standard_name"))))


def _kinship(first: Variable, second: Variable) -> tuple[bool, float]:
    return len(first.dims) == len(second.dims), likeness(first, second)


def turned_attrs(attrs: Mapping[str, Any], which: int, pair: Sequence[Variable]) -> dict[str, Any]:
    """CF puts the direction first in names of currents and transports, and in place in others."""
    word, standard = WORDS[which], str(attrs.get("standard_name"))
    found = {**attrs, "long_name": f"{word} component of {pair[0].name} and {pair[1].name}"}
    if _ALONG_GRID.search(standard):
        standard = _ALONG_GRID.sub(f"{word}_", standard)
        medium = rf"sea_(?:water|ice)_|ocean_[a-z]+_(?={word}_transport)"
        found["standard_name"] = re.sub(rf"({medium})({word}_)", r"\2\1", standard)
    return found


def directions(
    grids: Sequence[Grid],
    dims: Sequence[int],
    step: int | None,
    which: int,
    dtype: DType,
    cache: Cache,
    *,
    own: bool,
) -> Directions:
    """Those of a grid's `own` first or second axis, or else east or north.

    `dims` are the grid's among an array's, and `step` is the one along which it moves.
    """
    find = partial(_along_axis if own else _along_globe, which)
    return partial(_lined_up, find, tuple(grids), tuple(dims), step, dtype, cache)


def _along_axis(which: int, grid: Grid, box: Region) -> Array:
    first = grid.x_directions(box)
    return (
        np.cross(grid.centres(cells_of(box, grid.shape)).reshape(first.shape), first)
        if which
        else first
    )


def _along_globe(which: int, grid: Grid, box: Region) -> Array:
    centres = grid.centres(cells_of(box, grid.shape)).reshape(*shape_of(box), 3)
    return east_and_north(centres)[which]


def _lined_up(
    find: Any,
    grids: tuple[Grid, ...],
    dims: tuple[int, ...],
    step: int | None,
    dtype: DType,
    cache: Cache,
    region: Region,
) -> Array:
    box, found = tuple(region[dim] for dim in dims), []
    for grid in grids if step is None else grids[region[step]]:

        def make(grid: Grid = grid) -> Array:
            return np.ascontiguousarray(np.moveaxis(find(grid, box), -1, 0), dtype)

        key = (find.func, *find.args, grid.cache, repr(box), dtype)
        found.append(cache.get(key, make, lambda x: x.nbytes))
    held, dims = (found[0], dims) if step is None else (np.stack(found, 1), (step, *dims))
    held = held.transpose(0, *(1 + np.argsort(dims)))
    return np.expand_dims(held, tuple(1 + dim for dim in range(len(region)) if dim not in dims))
