"""Gets a block's values, positions and nodes, decoded and laid out as its kernel takes them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpubatch.arrays.regions import Region, cut, pieces, shape_of, within
from gpubatch.arrays.source import Scratch, Source
from gpubatch.backends.contract import ThreadContext
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.errors import GpubatchError, JobFailedError, StoreError
from gpubatch.operators.windows import Window
from gpubatch.planning.workload import READ_GROUP_BYTES

Array = NDArray[Any]


def region_of(variable: Variable, dims: Sequence[str], region: Region) -> Region:
    """The part of a variable that lies in a region over `dims`, and all of its other dimensions."""
    return tuple(
        region[dims.index(dim)] if dim in dims and size > 1 else slice(0, size)
        for dim, size in variable.sizes.items()
    )


def batch_region(field: Field, region: Region) -> Region:
    return tuple(region[field.dims.index(dim)] for dim in field.batch_dims)


def value_regions(field: Field, region: Region, window: Window) -> Iterator[tuple[Region, Region]]:
    """Each stored region that fills a window, and where in the window it goes."""
    batch = region_of(field.values, field.batch_dims, batch_region(field, region))
    places = [field.values.dims.index(axis.dim) for axis in field.axes]
    for box in window.reads:
        stored, local = list(batch), [slice(None)] * len(batch)
        for place, stretch in zip(places, box, strict=True):
            stored[place], local[place] = stretch
        yield tuple(stored), tuple(local)


class Reader:
    """Results have one more first dimension, for the variables, and may be in the lane's buffers.

    `substitutes` stand in for the data of some variables, by the `id` of that data's variable.
    """

    def __init__(
        self, lane: ThreadContext, substitutes: Mapping[int, Variable] | None = None
    ) -> None:
        self._lane, self._substitutes = lane, substitutes or {}

    def values(self, fields: Sequence[Field], region: Region, window: Window) -> Array:
        field = fields[0]
        shape = list(
            shape_of(region_of(field.values, field.batch_dims, batch_region(field, region)))
        )
        places = [field.values.dims.index(axis.dim) for axis in field.axes]
        for place, size in zip(places, window.shape, strict=True):
            shape[place] = size
        if len(fields) == len(window.reads) == 1 and not window.echoes:
            ((stored, _),) = value_regions(field, region, window)
            if list(shape_of(stored)) == shape:
                return self._get("values", field.values, stored, field.interpolation.dtype)[None]
        stack: Array = self._lane.host.take(
            "values", (len(fields), *shape), field.interpolation.dtype
        )
        for each, values in zip(fields, stack, strict=True):
            for stored, local in value_regions(field, region, window):
                self._read(each.values, stored, values[local])
        for axis, source, target in window.echoes:
            lead = (slice(None),) * (1 + places[axis])
            stack[(*lead, target)] = stack[(*lead, source)]
        return stack

    def positions(self, field: Field, axis: int, region: Region) -> Array:
        variable, dtype = field.positions[axis], field.interpolation.locators[axis].position
        part = region_of(variable, field.dims, region)
        if field.interpolation.recipe.takes_numbers:
            positions = self._lane.host.take(f"axis {axis}", shape_of(part), dtype)
            positions.flat = sum(x.start for x in part) + np.arange(positions.size)
        else:
            positions = self._get(f"axis {axis}", variable, part, dtype)
        return self._contiguous(f"axis {axis} in order", _aligned(positions, variable, field.dims))

    def nodes(self, field: Field, region: Region) -> Array | None:
        if not (columns := field.columns):
            return None
        dims = field.values.dims

        def read(use: str, variable: Variable) -> Array:
            part = region_of(variable, field.batch_dims, batch_region(field, region))
            term = self._get(use, variable, part, columns.dtype)
            return _aligned(term, variable, [*dims, *(x for x in variable.dims if x not in dims)])

        terms = {name: read(f"term {name}", x) for name, x in columns.terms.items()}
        bounds = {name: read(f"bounds {name}", x) for name, x in columns.bounds.items()}
        if columns.formula is None and not bounds:
            return self._contiguous("nodes", terms["nodes"], field.interpolation.locators[0].column)
        with self._lane.watch.measure("host_to_host"):
            nodes = columns.combine(terms)
            if bounds:
                sides = [terms | {name: x[..., k] for name, x in bounds.items()} for k in (0, 1)]
                stack = [nodes, *map(columns.combine, sides)]
                nodes = np.concatenate(stack, field.interpolation.geometry.axes[0])
        return self._contiguous("nodes", nodes, field.interpolation.locators[0].column, copy=True)

    def _contiguous(
        self, use: str, array: Array, dtype: Any = None, *, copy: bool = False
    ) -> Array:
        if array.flags.c_contiguous and dtype in (None, array.dtype) and not copy:
            return array
        ordered: Array = self._lane.host.take(use, array.shape, dtype or array.dtype)
        with self._lane.watch.measure("host_to_host", ordered.nbytes):
            np.copyto(ordered, array)
        return ordered

    def _get(self, use: str, variable: Variable, region: Region, dtype: Any) -> Array:
        """What is already in memory, as the CPU's kernels want it, is not copied."""
        lane, source = self._lane, self._substitutes.get(id(variable), variable)
        is_held = isinstance(source.data, np.ndarray) or source is not variable
        if is_held and lane.host is lane.device and source.data.dtype == dtype and source.is_plain:
            held: Array = np.asarray(source.data[region])
            if held.flags.aligned:
                return held
        out: Array = lane.host.take(use, shape_of(region), dtype)
        self._read(variable, region, out)
        return out

    def _read(self, variable: Variable, region: Region, out: Array) -> None:
        variable, watch = self._substitutes.get(id(variable), variable), self._lane.watch
        stored = variable.data.dtype.newbyteorder("=")
        nbytes = math.prod(shape_of(region)) * stored.itemsize
        moved = 0 if isinstance(variable.data, np.ndarray) else nbytes
        with naming_failures("read", variable.name, region), watch.measure("read", moved):
            if variable.to_ticks:
                out[...] = variable.read(region)
                return
            raw = out if stored == out.dtype else self._lane.host.take("stored", out.shape, stored)
            read_into(variable, region, raw, min(READ_GROUP_BYTES, nbytes), self._lane.host.take)
        if raw is not out or not variable.is_plain:
            with watch.measure("host_to_host", out.nbytes):
                variable.encoding.decode(raw, out)


def _aligned(array: Array, variable: Variable, dims: Sequence[str]) -> Array:
    """A view with the variables' dimension and then `dims`, of size 1 where it has none."""
    order = [variable.dims.index(dim) for dim in dims if dim in variable.dims]
    index = tuple(slice(None) if dim in variable.dims else None for dim in dims)
    return array.transpose(order)[(None, *index)]


@contextmanager
def naming_failures(action: str, name: str, region: Region) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_named = isinstance(error, StoreError)
        if isinstance(error, GpubatchError) and not is_named:
            raise
        where = ", ".join(f"{part.start}:{part.stop}" for part in region)
        cause = error if is_named else f"{type(error).__name__}: {error}"
        raise JobFailedError(f"could not {action} {name}[{where}]: {cause}") from error


def read_into(
    variable: Variable, region: Region, out: Array, group_bytes: float, scratch: Scratch
) -> None:
    """Decodes stored chunks together only up to `group_bytes`, however thin a slice is wanted."""
    room = max(1, group_bytes // max(1, variable.chunk_bytes))
    groups = []
    for part, edges in reversed(list(zip(region, variable.edges, strict=True))):
        crossed = cut(part, edges)
        together = max(1, math.floor(min(room, len(crossed))))
        groups.append(edges[[number for number, _ in crossed[::together]] + [-1]])
        room = max(1, room // together)
    for _, piece in pieces(region, tuple(reversed(groups))):
        if isinstance(variable.data, Source):
            variable.data.read_into(piece, out[within(piece, region)], scratch)
        else:
            out[within(piece, region)] = variable.data[piece]
