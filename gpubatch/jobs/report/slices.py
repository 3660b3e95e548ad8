"""Reads a slice of a variable a stored chunk at a time, however large the slice is."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import contiguous_chunks, pieces, regular_edges, shifted, whole
from gpubatch.arrays.views import Selected
from gpubatch.cf.variable import Variable

type Index = Mapping[str, Array]  # by dimension; they broadcast together, and -1 is nowhere
type Choice = Mapping[str, int | Array]  # one index or several, along some dimensions
type Measure = Callable[[Index], Array]  # a number for each of those cells

_TILE = 2**18  # values that are decoded at once


class Tally(NamedTuple):
    """Of every value in a slice. Complex values are ranked by magnitude."""

    sizes: dict[str, int]
    least: float
    greatest: float
    missing: int
    total: complex  # of values times their weights
    weight: float  # of the values that are not missing
    gross: float  # the total of their magnitudes, against which a difference is judged

    @property
    def missing_share(self) -> float:
        return self.missing / math.prod(self.sizes.values())


def sliced(variable: Variable, at: Choice) -> Variable:
    """A dimension that is given one index is dropped. One of size 1 is broadcast."""
    choices = [
        0 if dim in at and size == 1 else at.get(dim) for dim, size in variable.sizes.items()
    ]
    dims = tuple(x for x, k in zip(variable.dims, choices, strict=True) if not isinstance(k, int))
    return replace(variable, dims=dims, data=Selected(variable.data, choices))


def spread(size: int, most: int) -> Array:
    """Indices from end to end."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.int64)


def numbers(values: Array) -> Array:
    return values.astype(complex if values.dtype.kind == "c" else float)


def real(values: Array) -> Array:
    return abs(values) if values.dtype.kind == "c" else values


def tiles(variable: Variable) -> Iterator[tuple[Region, Array]]:
    for _, chunk in pieces(whole(variable.shape), variable.edges):
        held = replace(variable, data=np.asarray(variable.data[chunk]))
        edges = regular_edges(held.shape, contiguous_chunks(held.shape, 1, _TILE))
        for _, part in pieces(whole(held.shape), edges):
            yield shifted(part, [-x.start for x in chunk]), held.read(part)


def index_of(dims: Sequence[str], region: Region) -> Index:
    return dict(zip(dims, np.ix_(*(np.arange(x.start, x.stop) for x in region)), strict=True))


def is_inside(index: Index) -> Array:
    return np.asarray(np.all([x >= 0 for x in np.broadcast_arrays(*index.values())], axis=0))


def gather(variable: Variable, index: Index) -> Array:
    """The values of scattered cells, and NaN where there is no cell."""
    inside = is_inside(index)
    if not variable.dims:
        return np.where(inside, numbers(variable.read()), np.nan)
    picks = [
        np.broadcast_to(index[dim], inside.shape)[inside].clip(max=size - 1)
        for dim, size in variable.sizes.items()
    ]
    chunks = np.ravel_multi_index(
        [np.searchsorted(x, k, "right") - 1 for x, k in zip(variable.edges, picks, strict=True)],
        [len(x) for x in variable.edges],
    )
    stored, order = np.empty(len(chunks), variable.data.dtype), chunks.argsort()
    for group in filter(len, np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1)):
        own = [k[group] for k in picks]
        box = tuple(slice(int(k.min()), int(k.max()) + 1) for k in own)
        stored[group] = np.asarray(variable.data[box])[tuple(k - k.min() for k in own)]
    values = numbers(replace(variable, dims=("",), data=stored).read())
    found = np.full(inside.shape, np.nan, values.dtype)
    found[inside] = values
    return found


def tally(variable: Variable, weigh: Measure | None = None) -> Tally:
    least, greatest, missing, total, weight, gross = np.nan, np.nan, 0, 0j, 0.0, 0.0
    for region, tile in tiles(variable):
        values = numbers(tile)
        is_there, ranked = ~np.isnan(values), real(values)
        least = np.fmin.reduce(ranked, axis=None, initial=least)
        greatest = np.fmax.reduce(ranked, axis=None, initial=greatest)
        missing += values.size - int(is_there.sum())
        if weigh:
            weights = np.broadcast_to(weigh(index_of(variable.dims, region)), values.shape)
            counts = is_there & (weights > 0)
            terms = values[counts] * weights[counts]
            total, gross = total + terms.sum(), gross + abs(terms).sum()
            weight += weights[counts].sum()
    return Tally(variable.sizes, least, greatest, missing, total, weight, gross)
