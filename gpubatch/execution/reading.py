"""Reads variables into a thread's buffers, as the `Inputs` of an operator."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import cut, pieces, shape_of, within
from gpubatch.arrays.source import Source
from gpubatch.backends.backend import ThreadContext
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.errors import GpubatchError, JobFailedError, StoreError
from gpubatch.operators.contract import VALUES
from gpubatch.planning.workload import READ_GROUP_BYTES


def region_of(variable: Variable, dims: Sequence[str], region: Region) -> Region:
    """The part of a variable that lies in a region over `dims`, and all of its other dimensions."""
    return tuple(
        region[dims.index(dim)] if dim in dims and size > 1 else slice(0, size)
        for dim, size in variable.sizes.items()
    )


class Reader:
    """`fields` share their operator and positions. Readers of one plan may share what is `kept`."""

    def __init__(
        self, fields: Sequence[Field], context: ThreadContext, kept: dict[Any, Any]
    ) -> None:
        self._values, self._positions = [x.values for x in fields], fields[0].positions
        self.context, self._kept = context, kept
        self.edges, self.masked = self._values[0].edges, set[int]()
        self.encodings = [x.encoding._replace(limits=None) for x in self._values]

    def read(self, region: Region, out: Array) -> None:
        for k, variable in enumerate(self._values):
            self._read(variable, region, out[k, ...].view(variable.data.dtype.newbyteorder("=")))
            if variable.encoding.apply_limits(out[k, ...]):
                self.masked.add(k)

    def view(self, region: Region) -> Array | None:
        first, *others = self._values
        held = None if others or first.encoding.limits else self._in_place(first, region)
        return None if held is None else held.view(self.encodings[0].stored)[None]

    def positions(self, number: int, region: Region, dtype: Any) -> Array:
        given, context = self._positions[number], self.context
        arrays = []
        for k, variable in enumerate(given.variables):
            part = region_of(variable, given.dims, region)
            array = self._decoded(
                (given, k), variable, part, variable.dtype if given.combine else dtype
            )
            dims = [*given.dims, *(dim for dim in variable.dims if dim not in given.dims)]
            arrays.append(variable.lined_up(array, dims)[None])
        if not given.combine and arrays[0].flags.c_contiguous:
            return arrays[0]
        with context.watch.measure("host_to_host", max(x.nbytes for x in arrays)):
            if given.fill:
                shape = np.broadcast_shapes(*(x.shape for x in arrays))
                given.fill(arrays, ordered := context.host.take(given, shape, dtype))
            else:
                array = given.combine(arrays) if given.combine else arrays[0]
                (ordered := context.host.take(given, array.shape, dtype))[...] = array
        return np.asarray(ordered)

    def knows(self, number: int) -> bool:
        return number == VALUES or not any(x.is_lazy for x in self._positions[number].variables)

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            with self._kept.setdefault((threading.Lock, key), threading.Lock()):
                if key not in self._kept:
                    made = make()
                    self.context.backend.wait()
                    self._kept[key] = made
        return self._kept[key]

    def _in_place(self, variable: Variable, region: Region) -> Array | None:
        """Stored numbers that the CPU's kernels can read where they are."""
        if not (variable.is_in_memory and self.context.host is self.context.device):
            return None
        held = np.asarray(variable.data[region])
        return held if held.flags.aligned and held.dtype.isnative else None

    def _decoded(self, use: Hashable, variable: Variable, region: Region, dtype: Any) -> Array:
        take, stored = self.context.host.take, variable.data.dtype.newbyteorder("=")
        is_ready = variable.is_plain and stored == dtype
        if is_ready and (held := self._in_place(variable, region)) is not None:
            return held
        out: Array = take(use, shape_of(region), dtype)
        if variable.to_ticks:
            with naming_failures("read", variable.name, region):
                out[...] = variable.read(region)
            return out
        self._read(
            variable, region, raw := out if stored == dtype else take("stored", out.shape, stored)
        )
        if not is_ready:
            with self.context.watch.measure("host_to_host", out.nbytes):
                variable.encoding.decode(raw, out)
        return out

    def _read(self, variable: Variable, region: Region, out: Array) -> None:
        """Decodes only a few stored chunks together, however thin a slice of them is wanted."""
        room, groups = max(1, min(READ_GROUP_BYTES, out.nbytes) // max(1, variable.chunk_bytes)), []
        for part, edges in reversed(list(zip(region, variable.edges, strict=True))):
            crossed = cut(part, edges)
            together = max(1, min(room, len(crossed)))
            groups.append(edges[[number for number, _ in crossed[::together]] + [-1]])
            room = max(1, room // together)
        data, moved = variable.data, out.nbytes * (not variable.is_in_memory)
        timing = self.context.watch.measure("read", moved)
        with naming_failures("read", variable.name, region), timing:
            for _, piece in pieces(region, tuple(reversed(groups))):
                if isinstance(data, Source):
                    data.read_into(piece, out[within(piece, region)], self.context.scratch.take)
                else:
                    out[within(piece, region)] = data[piece]


def parts_needed(field: Field, region: Region, reader: Reader) -> Iterator[tuple[Variable, Region]]:
    """The parts of its variables that a region of a field depends on."""
    for number, part in field.operator.needs(region, reader):
        if number == VALUES:
            yield field.values, part
        else:
            given = field.positions[number]
            yield from ((x, region_of(x, given.dims, part)) for x in given.variables)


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
