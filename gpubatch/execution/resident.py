"""Computes a field whose values are on a GPU, with no copy of them on the host."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpubatch.arrays import Array, DType, Edges, Region, Shape
from gpubatch.arrays.held import InMemory, OnGpu
from gpubatch.arrays.regions import pieces, shape_of, shifted, within
from gpubatch.backends.backend import Backend, Buffers, Kernel, ThreadContext
from gpubatch.backends.program import Call
from gpubatch.backends.registry import backend_of, device_holding
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.errors import OffGridError
from gpubatch.execution.reading import Reader, region_of
from gpubatch.operators.contract import Target


class Chunks(InMemory):
    """Those of a Dask array that a task holds, by their indices. They may be on a GPU."""

    def __init__(self, edges: Edges, dtype: DType, held: dict[Shape, Any]) -> None:
        super().__init__(edges, dtype, partial(_on_host, held))
        self.held = held


def _on_host(held: dict[Shape, Any], index: Shape, region: Region) -> Array:
    piece = held[index][region]
    piece = backend_of(piece).to_host(piece)
    # Dask does not always know that an array's chunks are masked.
    return piece.filled(np.nan) if np.ma.is_masked(piece) else np.asarray(piece)


def evaluate_resident(field: Field, region: Region, backend: Backend) -> Any:
    """A region as an array on the device. The work is queued on the current stream."""
    operator, shape = field.operator, (1, *shape_of(region))
    held = [x for x in _arrays_of(field.values) if device_holding(x) != "cpu"]
    with backend.holding(held[0] if held else backend.library.empty(0, np.uint8)):
        target = Target(backend.library.empty(shape, field.encoding.stored), [field.encoding], [])
        if 0 in shape:
            return target.memory[0, ...]
        reader = _ResidentReader([field], _ResidentContext(backend), {})
        try:
            return operator.apply(region, reader, target, math.inf).values[0, ...]
        except OffGridError as error:
            raise OffGridError(f"'{field.name}': {error}") from None


def _arrays_of(variable: Variable) -> list[Any]:
    if isinstance(data := variable.data, Chunks):
        return list(data.held.values())
    return [data.array] if isinstance(data, OnGpu) else []


class _ResidentContext(ThreadContext):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, Buffers(np.empty), Buffers(backend.library.empty))
        self.values = self.device

    def run(self, kernel: Kernel, call: Call) -> None:
        put = self.backend.library.asarray
        nodes = None if call.nodes is None else put(call.nodes)
        kernel.launch(call._replace(positions=[*map(put, call.positions)], nodes=nodes))


class _ResidentReader(Reader):
    """Of one variable. Positions that are on the host are read there, as ever."""

    def __init__(self, fields: list[Field], context: ThreadContext, kept: dict[Any, Any]) -> None:
        super().__init__(fields, context, kept)
        (self._field,), self._backend = fields, context.backend

    def read(self, region: Region, out: Array) -> None:
        values = self._field.values
        self._assemble(values, region, out[0, ...].view(values.data.dtype.newbyteorder("=")))
        values.encoding.apply_limits(out[0, ...])

    def view(self, region: Region) -> Array | None:
        values = self._field.values
        if values.encoding.limits:
            return None
        held: Array = self._stored(values, region).view(values.encoding.stored)[None]
        return held

    def positions(self, number: int, region: Region, dtype: Any) -> Any:
        given = self._field.positions[number]
        held = (x for each in given.variables for x in _arrays_of(each))
        are_times = any(x.to_ticks for x in given.variables)  # which only the host converts
        if are_times or all(device_holding(x) == "cpu" for x in held):
            return super().positions(number, region, dtype)
        arrays = []
        for variable in given.variables:
            array = self._stored(variable, region_of(variable, given.dims, region))
            if not variable.is_plain:
                raw, array = array, self._backend.library.empty(array.shape, variable.dtype)
                variable.encoding.decode(raw, array)
            dims = [*given.dims, *(dim for dim in variable.dims if dim not in given.dims)]
            arrays.append(variable.lined_up(array, dims)[None])
        return (given.combine(arrays) if given.combine else arrays[0]).astype(dtype, copy=False)

    def _stored(self, variable: Variable, region: Region) -> Any:
        """With no copy, if the region lies in one chunk."""
        parts = [part for _, part in self._parts(variable, region)]
        if len(parts) == 1:
            return parts[0]
        out = self._backend.library.empty(shape_of(region), variable.data.dtype)
        self._assemble(variable, region, out)
        return out

    def _assemble(self, variable: Variable, region: Region, out: Any) -> None:
        for piece, part in self._parts(variable, region):
            out[within(piece, region)] = part

    def _parts(self, variable: Variable, region: Region) -> Iterator[tuple[Region, Any]]:
        data = variable.data
        for index, piece in pieces(region, variable.edges):
            if isinstance(data, Chunks) and device_holding(chunk := data.held[index]) != "cpu":
                origin = [int(along[k]) for along, k in zip(data.edges, index, strict=True)]
                part = chunk[..., *shifted(piece, origin)]
            else:
                part = data.array[..., *piece] if isinstance(data, OnGpu) else data[piece]
            self._backend.check(part := self._backend.library.asarray(part), f"'{variable.name}'")
            yield piece, part
