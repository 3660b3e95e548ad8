"""Weights that CDO, ESMF or xESMF has written."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from gpubatch.cf.horizontal.located import read_degrees
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.grids.geometry.vectors import lengths, to_vectors
from gpubatch.grids.grid import Grid
from gpubatch.grids.weights import Entries, GivenWeights

# Rows, columns and weights; then the longitudes and latitudes of the source and the target.
_LAYOUTS = (
    (("row", "col", "S"), ("xc_a", "yc_a"), ("xc_b", "yc_b")),
    (
        ("dst_address", "src_address", "remap_matrix"),
        ("src_grid_center_lon", "src_grid_center_lat"),
        ("dst_grid_center_lon", "dst_grid_center_lat"),
    ),
)
# For the source and the target: the dimensions along its cells, and the variable with its shape.
_SIZES = (("n_a", "src_grid_size", "src_grid_dims"), ("n_b", "dst_grid_size", "dst_grid_dims"))
_AT_ONCE = 2**21
_SAMPLED = 1000
_SAME_PLACE = 0.25  # of a cell
_NEAR = 2  # source cells and target cells


def picks_largest(dataset: Dataset) -> bool:
    """CDO's remaplaf writes overlaps, of which only the largest class counts."""
    return "largest" in str(dataset.attrs.get("map_method")).lower()


def weights_in(dataset: Dataset, source: Grid, target: Grid) -> GivenWeights:
    held = dataset.variables
    if not (found := [x for x in _LAYOUTS if all(name in held for name in x[0])]):
        raise ValueError(
            "it has neither row, col and S, nor dst_address, src_address and remap_matrix"
        )
    names, *centres = found[0]
    rows, columns, weights = (held[name] for name in names)
    if weights.shape[1:] not in ((), (1,)):
        raise ValueError("its weights need gradients, as those of remapbic do; use `method: cubic`")
    sides = zip(("source", "target"), (source, target), centres, _SIZES, strict=True)
    for role, grid, pair, (*dims, shape) in sides:
        sizes = {x.sizes[dim] for x in held.values() for dim in dims if dim in x.dims}
        sizes |= {int(held[shape].read().prod())} if shape in held else set()
        if others := sizes - {grid.size}:
            raise ValueError(
                f"its {role} has {min(others):,} cells, but this one is {grid.description}"
            )
        if all(name in held for name in pair):
            _check_same(role, grid, held[pair[0]], held[pair[1]])
    read = partial(_entries, rows, columns, weights)
    for batch in read():
        for role, grid, numbers in (
            ("target", target, batch.points),
            ("source", source, batch.cells),
        ):
            if not 0 <= numbers.min() <= numbers.max() < grid.size:
                raise ValueError(f"it is for another {role} than {grid.description}")
    if not all(name in held for pair in centres for name in pair):
        _check_near(read(), source, target)
    return GivenWeights(source, target, read, rows.shape[0])


def _entries(rows: Variable, columns: Variable, weights: Variable) -> Iterator[Entries]:
    for start in range(0, rows.shape[0], _AT_ONCE):
        part = slice(start, min(start + _AT_ONCE, rows.shape[0]))
        points, cells = (np.asarray(x.data[(part,)]).astype(np.int64) - 1 for x in (rows, columns))
        region = (part, *(slice(0, 1) for _ in weights.shape[1:]))
        yield Entries(points, cells, weights.read(region).ravel().astype(float))


def _check_near(batches: Iterable[Entries], source: Grid, target: Grid) -> None:
    """xESMF records nothing of its grids, but the right weights join cells that are close.

    Each source cell is judged by its closest target, since extrapolation also reaches far ones.
    """
    if min(source.size, target.size) < 3:  # so few points have no area
        return
    stride = -(-source.size // _SAMPLED)
    closest = np.full(_SAMPLED, np.nan)
    for batch in batches:
        if len(chosen := np.flatnonzero(batch.cells % stride == 0)):
            cells, points = batch.cells[chosen], batch.points[chosen]
            gaps = lengths(source.centres(cells) - target.centres(points))
            np.fmin.at(closest, cells // stride, gaps)
    reach = _NEAR * sum(math.sqrt(x.typical_area()) for x in (source, target))
    if np.count_nonzero(closest > reach) > np.count_nonzero(closest <= reach):
        raise ValueError(
            f"it joins cells that are far apart, so it is not from {source.description} "
            f"to {target.description}, or not in their order"
        )


def _check_same(role: str, grid: Grid, east: Variable, north: Variable) -> None:
    if north.shape != (grid.size,):
        raise ValueError(
            f"its {role} has {north.shape[0]:,} cells, but this one is {grid.description}"
        )
    cells = np.unique(np.linspace(0, grid.size - 1, _SAMPLED).astype(int))
    theirs = to_vectors(*(x[cells] for x in read_degrees(north.dims, east, north)))
    misses = lengths(theirs - grid.centres(cells))
    if np.count_nonzero(misses > _SAME_PLACE * np.sqrt(grid.typical_area())) > len(cells) / 10:
        raise ValueError(f"its {role}'s cells are not where this one's are, or not in their order")
