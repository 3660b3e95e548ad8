"""A field whose inputs are a caller's arrays: lazy if any of them is, and otherwise computed."""

import math
import secrets
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import contiguous_chunks, pieces, regular_edges, whole
from gpubatch.arrays.views import ConcatenatedArray
from gpubatch.backends.program import can_read
from gpubatch.backends.registry import open_backend
from gpubatch.cf.fields import Field, Positions
from gpubatch.cf.variable import Variable
from gpubatch.execution.array import evaluate_on_cpu
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.execution.plan import Plan, plan_in_chunks
from gpubatch.execution.reading import Reader, region_of
from gpubatch.operators.contract import VALUES
from gpubatch.planning.workload import MOST_COPIED_BYTES


class _InMemory(ConcatenatedArray):
    is_in_memory = True


def array_of(field: Field, threads: int | None = None) -> Any:
    if not (lazy := _held_in(field, da.Array)):
        return _computed(field, threads)
    if 0 in field.shape:
        return da.empty(field.shape, dtype=field.operator.dtype, chunks=-1)

    # Tasks carry an outline of each Dask array, and not its graph.
    plan = plan_in_chunks(_substituted(field, {x: _of_chunks(x, {}) for x in lazy}))
    # Unique, not derived from the inputs: hashing positions would cost more than it could save.
    name = f"interpolate-{secrets.token_hex(16)}"
    tasks: dict[Any, Any] = {f"plan-{name}": DataNode(f"plan-{name}", plan)}
    reader = Reader([field], open_backend("cpu").new_context(), {})
    for index in plan.indices():
        needs = _needed_chunks(field, region := plan.region(index), reader, lazy)
        chunks = List(*(TaskRef((lazy[k].data.name, *at)) for k, at in needs))
        task = partial(_evaluate_chunks, region=region, needs=needs)
        tasks[name, *index] = Task((name, *index), task, TaskRef(f"plan-{name}"), chunks)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[x.data for x in lazy])
    sizes = da.core.normalize_chunks(plan.chunks, field.shape)
    return da.Array(graph, name, sizes, meta=np.empty((0,) * len(sizes), field.operator.dtype))


def _held_in(field: Field, kind: type) -> list[Variable]:
    return [x for x in dict.fromkeys(field.variables) if isinstance(x.data, kind)]


def _computed(field: Field, threads: int | None) -> Array:
    """In one call, unless that would copy a large input whole."""
    values, data, operator = field.values, field.values.data, field.operator
    in_place = operator.reads_in_place and data.flags.aligned and data.dtype.isnative
    in_place &= not values.encoding.limits
    if data.nbytes <= MOST_COPIED_BYTES or (in_place and can_read(values.encoding, operator.dtype)):
        return evaluate_on_cpu([field], math.inf, whole(field.shape), threads)[0, ...]
    edges = regular_edges(data.shape, contiguous_chunks(data.shape, data.itemsize))
    chunked = _InMemory(values.edges, data.dtype, lambda _, region: data[region], edges)
    plan = plan_in_chunks(replace(field, values=replace(values, data=chunked)), MOST_COPIED_BYTES)
    evaluator, context = SlabEvaluator.of(plan), open_backend("cpu").new_context()
    out, context.threads = np.empty(field.shape, operator.dtype), threads
    for region in map(plan.region, plan.indices()):
        out[region] = evaluator.evaluate(region, context).values[0]
    return out


def _needed_chunks(
    field: Field, region: Region, reader: Reader, lazy: list[Variable]
) -> list[tuple[int, Shape]]:
    """By their variable's place in `lazy`, and their index."""
    found: dict[tuple[int, Shape], None] = {}
    values = Positions((field.values,), field.values.dims)
    for number, part in field.operator.needs(region, reader):
        given = values if number == VALUES else field.positions[number]
        for variable in (x for x in given.variables if x in lazy):
            for at, _ in pieces(region_of(variable, given.dims, part), variable.edges):
                found[lazy.index(variable), at] = None
    return list(found)


def _evaluate_chunks(
    plan: Plan, chunks: list[Any], region: Region, needs: list[tuple[int, Shape]]
) -> Array:
    lazy = _held_in(plan.field, _InMemory)
    held: list[dict[Shape, Any]] = [{} for _ in lazy]
    for (k, at), chunk in zip(needs, chunks, strict=True):
        held[k][at] = chunk
    field = _substituted(plan.field, dict(zip(lazy, map(_of_chunks, lazy, held), strict=True)))
    return evaluate_on_cpu([field], plan.window, region)[0, ...]


def _of_chunks(variable: Variable, held: dict[Shape, Any]) -> Variable:
    return replace(
        variable, data=_InMemory(variable.edges, variable.data.dtype, partial(_fetch, held))
    )


def _fetch(held: dict[Shape, Any], index: Shape, region: Region) -> Array:
    piece = held[index][region]
    # Dask does not always know that an array's chunks are masked.
    return piece.filled(np.nan) if np.ma.is_masked(piece) else np.asarray(piece)


def _substituted(field: Field, others: dict[Variable, Variable]) -> Field:
    positions = (
        replace(x, variables=tuple(others.get(y, y) for y in x.variables)) for x in field.positions
    )
    values = others.get(field.values, field.values)
    return replace(field, values=values, positions=tuple(positions), steps=())
