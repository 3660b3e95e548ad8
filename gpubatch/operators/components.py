"""The eastward or northward component of a vector whose own components follow a grid.

The vector is regridded as three Cartesian components. Unlike those along a grid's axes, they do not
change sign across a fold; and unlike eastward ones, they do not spin round a pole.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubatch.arrays import Array, DType, Edges, Region, Shape
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.regions import shape_of, within
from gpubatch.operators.chain import Chain, Intermediate
from gpubatch.operators.contract import VALUES, Inputs, Missing, Operator, Result, Target
from gpubatch.operators.placement import Forwarded
from gpubatch.planning.workload import Extra, Workload

# For a region of an array, unit vectors along a first dimension, that broadcast against it.
type Directions = Callable[[Region], Array]

OFF_GRID_MARK = float(np.finfo(np.float32).max)  # what a term's `regrid` must give there
_COPIES = 6  # of a variable's values: three Cartesian ones, and what they are made of
_DIRECTION_BYTES = 160


class Term(NamedTuple):
    """One of the vector's own components."""

    number: int  # among the operator's inputs; those of `before` follow it
    edges: Edges
    before: Operator | None  # the steps that it takes before the grid
    directions: Directions
    regrid: Operator


class Component(Operator):
    """It reads both components as it would positions. Terms with one `regrid` are done together."""

    reads_in_place, casts = False, False

    def __init__(self, terms: Sequence[Term], wanted: Directions, off_grid: complex | str) -> None:
        self._terms, self._wanted, (first, *_, last) = terms, wanted, terms
        self._fill = math.nan if isinstance(off_grid, str) else off_grid
        self.shape, self.encoding = first.regrid.shape, first.regrid.encoding
        self.arity = last.number + 1 + (last.before.arity if last.before else 0)
        self._whole = _chained(first)
        self.sources, self.signature = self._whole.sources, id(self)
        self.needs_float64 = self._whole.needs_float64

    def workload(self, chunks: Shape) -> Workload:
        work = self._whole.workload(chunks)
        new = tuple(dim for dim, kept in enumerate(self._terms[0].regrid.sources) if kept is None)
        whole = tuple(range(len(self.shape)))
        density = math.ceil(
            work.expected_bytes / work.itemsize / math.prod(self.shape[k] for k in new)
        )
        extras = (
            Extra(whole, _COPIES * work.itemsize),
            Extra(new, _DIRECTION_BYTES * (1 + density)),
        )
        return work._replace(
            member_bytes=_COPIES * work.member_bytes,
            expected_bytes=_COPIES * work.expected_bytes,
            stencil_bytes=_COPIES * work.stencil_bytes,
            extras=(*work.extras, *extras),
        )

    def needs(self, region: Region, inputs: Inputs) -> Iterator[tuple[int, Region]]:
        for term in self._terms:
            for number, part in _chained(term).needs(region, _Own(inputs, term, self.dtype)):
                yield term.number + (0 if number == VALUES else 1 + number), part

    def apply(self, region: Region, inputs: Inputs, target: Target, limit: float) -> Result:
        out, is_off, context = target.memory[0, ...], False, inputs.context
        out[...], wanted = 0, Forwarded(inputs).beside_values(self._wanted(region))
        for regrid in dict.fromkeys(term.regrid for term in self._terms):
            terms = [term for term in self._terms if term.regrid is regrid]
            cartesian = _Cartesian(inputs, terms, self.dtype, limit / _COPIES)
            memory = context.values.take(self, (3, *shape_of(region)), self.dtype)
            stack = Target(memory, cartesian.encodings, [])
            found = regrid.apply(region, cartesian, stack, limit / 2).values
            is_off = (found[0, ...] == OFF_GRID_MARK) | is_off
            with np.errstate(all="ignore"):
                for k in range(3):
                    out += found[k, ...] * wanted[k, ...]
        out[...] = np.where(is_off, self._fill, out)
        missing = []
        for at in (within(piece, region) for piece in target.pieces):
            off_grid = int(np.count_nonzero(np.asarray(is_off)[at])) * (self._fill != self._fill)
            missing.append(Missing(off_grid, int(np.count_nonzero(np.isnan(out[at]))) - off_grid))
        return Result(target.memory, missing)


def _chained(term: Term) -> Operator:
    return Chain(term.before, term.regrid) if term.before else term.regrid


class _Own(Forwarded):
    """A term's variable, decoded, as the values."""

    def __init__(self, inputs: Inputs, term: Term, dtype: DType) -> None:
        super().__init__(inputs)
        self._number, self.edges, self.encodings = term.number, term.edges, [Encoding(dtype)]

    def read(self, region: Region, out: Array) -> None:
        out[...] = self.view(region)

    def view(self, region: Region) -> Array:
        stored = self.encodings[0].stored
        found: Array = self.beside_values(self.inputs.positions(self._number, region, stored))
        return found

    def positions(self, number: int, region: Region, dtype: Any) -> Array:
        return self.inputs.positions(self._number + 1 + number, region, dtype)

    def knows(self, number: int) -> bool:
        return self.inputs.knows(number if number == VALUES else self._number + 1 + number)


class _Cartesian(Forwarded):
    """The sum of some terms, as a stack of three variables."""

    def __init__(self, inputs: Inputs, terms: Sequence[Term], dtype: DType, limit: float) -> None:
        super().__init__(inputs)
        self._terms, self.encodings, self._sources = terms, [Encoding(dtype)] * 3, list[Inputs]()
        for term in terms:
            own = _Own(inputs, term, dtype)
            self._sources.append(Intermediate(term.before, own, limit) if term.before else own)
        self.edges = self._sources[0].edges

    def read(self, region: Region, out: Array) -> None:
        out[...] = 0
        for term, source in zip(self._terms, self._sources, strict=True):
            source.read(
                region, values := self.context.values.take("term", out[:1].shape, out.dtype)
            )
            directions = self.beside_values(term.directions(region))
            for k in range(3):
                out[k, ...] += values[0, ...] * directions[k, ...]
