"""All that compiled code is specialised by."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpubatch.formulas.dialect import MAX_AXES, Cast, Compiler, Formula


@dataclass(frozen=True, eq=False, repr=False)
class Method:
    """An entry of `methods.METHODS`."""

    name: str
    width: int | None  # how many nodes it reads along an axis; None for all that a cell overlaps
    stencil: Callable[[Compiler, "StencilSpec", Cast], Formula] | None = None
    blend: "Sampler | None" = None  # unless it is a weighted sum
    min_nodes: int = 1
    fallback: "Method | None" = None  # on an axis with fewer nodes
    max_axes: int = MAX_AXES
    can_skip: bool = True  # missing values
    needs_even: bool = False  # nodes, which the batch shares
    prefiltered: bool = False  # it weighs a spline's coefficients, and not the values
    # Between cells, in place of a mean:
    adds: bool = False  # each source cell is shared out, so that the total is kept
    pick: Callable[[Compiler, "Blend", "Folder"], Formula] | None = None  # one value is chosen
    sparse: "Method | None" = None  # it applies that method's weights, from a sparse matrix

    @property
    def copies_bits(self) -> bool:
        """Whether every output is one of the inputs."""
        return (self.sparse or self).width == 1 or self.pick is not None

    @property
    def takes_cells(self) -> bool:
        """Whether it works between cells, and not at points."""
        return self.width is None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], "Method"], tuple[str]]:
        # Methods compare by identity, so a worker takes its own table's entry.
        from gpubatch.formulas.methods import registered

        return registered, (self.name,)


class StencilSpec(NamedTuple):
    """How positions are located along one axis."""

    method: Method
    taps: int
    position: Cast  # as the positions are stored
    coordinate: Cast  # as they are compared with nodes
    weight: Cast
    indexed: bool = False  # the nodes are 0..n-1, and are not stored
    column: Cast = None  # as the nodes are stored, if each column has its own
    periodic: bool = False
    log: bool = False
    extrapolates: bool = False
    bounded: bool = False  # each column's nodes are followed by their first and second bounds
    found: bool = False  # the header has the cell

    @property
    def weight_count(self) -> int:
        """One tap needs no weight, and two need only that of the second."""
        return (self.method.width or 0) if self.taps > 2 else max(0, self.taps - 1)

    @property
    def margin(self) -> int:
        """How many nodes beyond each end of its cell a stencil may look at."""
        return max(0, self.weight_count - 1) // 2

    def on(self, size: int) -> "StencilSpec":
        """The same on an axis of `size` nodes, which may be too few for the method."""
        method, taps = self.method, min(self.taps, size)
        while size < method.min_nodes and method.fallback:
            method = method.fallback
            taps = min(taps, method.width or taps)
        return self._replace(method=method, taps=taps, extrapolates=self.extrapolates and taps > 1)


class Storage(NamedTuple):
    """How an array holds values that are computed in another form."""

    word: Cast  # float16 is held in uint16, which every device has
    half: bool
    packed: bool
    masked: bool  # some stored values mean missing
    marker: int | None = None  # what an integer output stores for a missing value
    clip: tuple[int, int] | None = None  # the range that an integer output is held to


class Treatment(NamedTuple):
    """How values are taken, whatever the method."""

    skips: bool = False  # missing values, sharing their weight among the rest
    min_valid: float = 0  # the least share of the weight that may be left
    turn: float = 0  # a full circle, if they are angles


class Blend(NamedTuple):
    """How stencils become stored outputs. A complex value is two words, so it needs no formulas."""

    word: Cast
    parts: int
    taps: tuple[int, ...]
    weight_count: int  # the most of any axis
    skips: bool  # missing values, sharing their weight among the rest
    own: Method | None = None  # one that is not a weighted mean
    source: Storage | None = None
    target: Storage | None = None
    min_valid: float = 0
    turn: float = 0
    sparse: Method | None = None
    # For a method that compares the words that it copies:
    half: bool = False  # they hold float16
    markers: tuple[int, ...] = ()  # these integers mean missing

    @property
    def adds(self) -> bool:
        return bool(self.own and self.own.adds)

    @property
    def is_separable(self) -> bool:
        """Whether its sums can be taken along one axis after another."""
        return not (self.turn or (self.own and (self.min_valid or not self.adds)))

    @property
    def source_word(self) -> Cast:
        return self.source.word if self.source else self.word

    @property
    def target_word(self) -> Cast:
        return self.target.word if self.target else self.word


# From a `load`, makes a `sample`; `blend.py` describes both.
type Sampler = Callable[[Compiler, Blend, Formula], Formula]
# From `visit(values, at, weight, state)`, which gives a new state, makes
# `fold(values, at, steps, bands, state)`, which visits each source cell that has weight.
type Folder = Callable[[Formula], Formula]


class KernelSpec(NamedTuple):
    blend: Blend
    stencils: tuple[StencilSpec, ...]
    sizes: tuple[int, ...]  # of the whole axes
    terms: int = 1  # how many arrays add up to an axis's positions

    @property
    def coordinate_words(self) -> list[Cast]:
        """Of each array of positions, and of any columns."""
        positions = self.terms * [x.position for x in self.stencils]
        return positions + [x.column for x in self.stencils if x.column]

    @property
    def units(self) -> list[int]:
        """The bytes of a word of the output, of the values, and of each of those."""
        words = [self.blend.target_word, self.blend.source_word, *self.coordinate_words]
        return list(map(bytes_of, words))


def bytes_of(word: Cast) -> int:
    return int(np.dtype(word).itemsize)
