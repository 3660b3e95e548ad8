"""Named arrays, whatever holds them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType, Edges, Region, Shape
from gpubatch.arrays.encoding import Encoding
from gpubatch.arrays.regions import edges_of, largest_chunk, whole
from gpubatch.cf.packing import encoding_of
from gpubatch.errors import JobRefusedError, suggest

LONE_ARRAY = "values"


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    dims: tuple[str, ...]
    data: Any  # has a shape and a dtype, and gives a NumPy array when sliced
    attrs: Mapping[str, Any] = field(default_factory=dict)
    named: bool = True  # whether `dims` came with the data
    zero_is_ambiguous: bool = False  # 0 is the store's fill value, and may or may not be data
    to_ticks: Callable[[Array], Array] | None = None  # of decoded times
    conversion: tuple[float, float] = (1, 0)  # the factor and the shift to other units
    default_fill: Any = None  # what its format stores where nothing was written
    has_limits: bool = False  # whether `valid_range` and the like say what is missing
    role: str | None = None  # what the job says that it is
    selected_from: tuple["Variable", Array] | None = None  # if a selection skips some of its nodes

    @property
    def shape(self) -> Shape:
        return tuple(self.data.shape)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * int(self.data.dtype.itemsize)

    @property
    def is_numeric(self) -> bool:
        return self.data.dtype.kind in "biufc"

    @cached_property
    def encoding(self) -> Encoding:
        if self.zero_is_ambiguous:
            raise JobRefusedError(
                f"'{self.name}' holds integers and has the Zarr fill value 0, which may mean "
                "missing or may be data. Set input.missing_value to 0 or to none."
            )
        try:
            found = encoding_of(self.data.dtype, self.attrs, self.default_fill, self.has_limits)
        except (ValueError, TypeError, IndexError) as error:
            raise JobRefusedError(
                f"the packing or missing-value attributes of '{self.name}' are not numbers: {error}"
            ) from None
        if self.conversion == (1, 0):
            return found
        factor, shift = self.conversion
        return found._replace(scale=found.scale * factor, offset=found.offset * factor + shift)

    @property
    def dtype(self) -> DType:
        """Of what `read` gives."""
        return np.dtype(np.int64) if self.to_ticks else self.encoding.decoded

    @property
    def is_plain(self) -> bool:
        """Whether its stored numbers are its real ones."""
        return not (self.to_ticks or self.encoding != Encoding(self.encoding.stored))

    @cached_property
    def edges(self) -> Edges:
        return edges_of(self.data)

    @cached_property
    def chunks(self) -> Shape:
        return largest_chunk(self.edges)

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * int(self.data.dtype.itemsize)

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.data, np.ndarray) or getattr(self.data, "is_in_memory", False)

    @property
    def is_lazy(self) -> bool:
        """Whether reading it would compute a caller's Dask array."""
        return hasattr(self.data, "dask")

    def lined_up(self, part: Array, dims: Sequence[str]) -> Array:
        """A view of a part of it with `dims`, of size 1 where it has none."""
        order = [self.dims.index(dim) for dim in dims if dim in self.dims]
        return np.expand_dims(
            part.transpose(order), tuple(k for k, x in enumerate(dims) if x not in self.dims)
        )

    def read(self, region: Region | None = None) -> Array:
        """The real values of a region, or all of them."""
        raw = np.asarray(self.data[whole(self.shape) if region is None else region])
        if self.is_numeric:
            stored, raw = raw, np.empty(raw.shape, self.encoding.decoded)
            self.encoding.decode(stored.astype(stored.dtype.newbyteorder("="), copy=False), raw)
        return self.to_ticks(raw) if self.to_ticks else raw


@dataclass(frozen=True, eq=False)
class Dataset:
    variables: Mapping[str, Variable]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    groups: tuple[str, ...] = ()  # that are not read
    numbered_rank: int = 0  # of its arrays that have no dimension names, before any selection
    unreadable: Mapping[str, str] = field(default_factory=dict)  # variables, and why
    inherited: frozenset[str] = frozenset()  # the variables that belong to a parent group
    image_path: str | None = None  # within its group, of the level of OME-Zarr that is `values`

    def __post_init__(self) -> None:
        ranks = [len(x.dims) for x in self.variables.values() if not x.named]
        object.__setattr__(self, "numbered_rank", max([self.numbered_rank, *ranks]))

    @property
    def dims(self) -> list[str]:
        return list({dim: None for variable in self.variables.values() for dim in variable.dims})

    def require(self, name: str, key: str) -> Variable:
        """The variable that the job names under `key`."""
        if name not in self.variables:
            raise JobRefusedError(
                f"{key}: there is no variable '{name}'. {suggest(name, self.variables)}"
            )
        return self.variables[name]

    def mapped(self, change: Callable[[Variable], Variable]) -> "Dataset":
        return replace(self, variables={name: change(x) for name, x in self.variables.items()})

    def coordinate(self, dim: str) -> Variable | None:
        variable = self.variables.get(dim)
        return variable if variable is not None and variable.dims == (dim,) else None


def numbered_dims(rank: int) -> tuple[str, ...]:
    return tuple(f"dim_{number}" for number in range(rank))
