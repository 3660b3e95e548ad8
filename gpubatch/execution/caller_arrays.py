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
from gpubatch.arrays.held import OnGpu, in_parts
from gpubatch.arrays.regions import pieces, whole
from gpubatch.backends.program import can_read
from gpubatch.backends.registry import open_backend
from gpubatch.cf.fields import Field, Positions
from gpubatch.cf.variable import Variable
from gpubatch.errors import JobRefusedError
from gpubatch.execution.evaluator import SlabEvaluator
from gpubatch.execution.plan import Plan, plan_in_chunks
from gpubatch.execution.reading import Reader, region_of
from gpubatch.execution.resident import Chunks, evaluate_resident
from gpubatch.operators.contract import VALUES
from gpubatch.planning.workload import MOST_COPIED_BYTES


def array_of(field: Field, threads: int | None = None, device: str | None = None) -> Any:
    """The result is where the values are. `device` computes those that are on the host."""
    data = field.values.data
    if is_resident := isinstance(data, OnGpu):
        if device not in (None, data.device):
            raise JobRefusedError(
                f"'{field.name}' is on {data.device}, so device cannot be {device!r}"
            )
        device = data.device
    if any(x.is_lazy for x in field.variables):
        return _lazy(field, device or "cpu", is_resident)
    backend = open_backend(device or "cpu")
    if is_resident:
        return evaluate_resident(field, whole(field.shape), backend)
    return _computed(field, threads, device or "cpu")


def _computed(field: Field, threads: int | None, device: str) -> Array:
    """In one call, unless that would copy a large input whole."""
    values, data, operator = field.values, field.values.data, field.operator
    if device == "cpu":
        in_place = operator.reads_in_place and isinstance(data, np.ndarray) and data.flags.aligned
        in_place &= data.dtype.isnative and not values.encoding.limits
        copied = 0 if in_place and can_read(values.encoding, operator.dtype) else values.nbytes
    else:
        copied = sum(x.nbytes for x in field.variables)
        copied += math.prod(field.shape) * operator.dtype.itemsize
    if copied <= MOST_COPIED_BYTES or 0 in field.shape:
        return _evaluated(field, math.inf, whole(field.shape), device, threads)
    if isinstance(data, np.ndarray):
        field = replace(field, values=replace(values, data=in_parts(data)))
    plan = plan_in_chunks(field, MOST_COPIED_BYTES)
    evaluator, context = SlabEvaluator.of(plan, counts=False), open_backend(device).new_context()
    context.threads = threads
    out = np.empty(field.shape, field.encoding.stored)
    for region in map(plan.region, plan.indices()):
        out[region] = evaluator.evaluate(region, context).values[0]
    return out


def _evaluated(
    field: Field, window: float, region: Region, device: str, threads: int | None = None
) -> Array:
    """A region, in memory of its own on the host."""
    if 0 in field.shape:
        return np.empty(field.shape, field.encoding.stored)
    context = open_backend(device).new_context(is_brief=True)
    context.threads = threads
    return SlabEvaluator([field], window).evaluate(region, context).values[0, ...]


def _lazy(field: Field, device: str, is_resident: bool) -> Any:
    """It opens no GPU that the values are not on, since only the workers need have one."""
    meta = np.empty((0,) * len(field.shape), field.encoding.stored)
    if is_resident:
        meta = open_backend(device).library.empty(meta.shape, meta.dtype)
    if 0 in field.shape:
        return da.empty_like(da.from_array(meta, asarray=False), shape=field.shape, chunks=-1)

    variables = list(dict.fromkeys(field.variables))
    lazy = [x for x in variables if x.is_lazy]
    arrays = [x.data.array if isinstance(x.data, OnGpu) else x.data for x in lazy]
    # The host looks at positions that it can have at once, to find the chunks that they touch.
    field = _substituted(
        field,
        {
            x: replace(x, data=x.data[whole(x.shape)])
            for x in variables
            if isinstance(x.data, OnGpu) and not (x.is_lazy or x is field.values)
        },
    )
    # Tasks carry an outline of each Dask array, and not its graph.
    outlines = {x: _of_chunks(x, {}) for x in lazy}
    plan = plan_in_chunks(_substituted(field, outlines))
    # Unique, not derived from the inputs: hashing positions would cost more than it could save.
    name = f"interpolate-{secrets.token_hex(16)}"
    tasks: dict[Any, Any] = {f"plan-{name}": DataNode(f"plan-{name}", plan)}
    reader = Reader([field], open_backend("cpu").new_context(), {})
    evaluate = partial(_evaluate_chunks, device=device, is_resident=is_resident)
    for index in plan.indices():
        needs = _needed_chunks(field, region := plan.region(index), reader, lazy)
        chunks = List(*(TaskRef((arrays[k].name, *at)) for k, at in needs))
        task = partial(evaluate, region=region, needs=needs)
        tasks[name, *index] = Task((name, *index), task, TaskRef(f"plan-{name}"), chunks)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=arrays)
    return da.Array(graph, name, da.core.normalize_chunks(plan.chunks, field.shape), meta=meta)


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
    plan: Plan,
    chunks: list[Any],
    region: Region,
    needs: list[tuple[int, Shape]],
    device: str,
    is_resident: bool,
) -> Any:
    lazy = [x for x in dict.fromkeys(plan.field.variables) if isinstance(x.data, Chunks)]
    held: list[dict[Shape, Any]] = [{} for _ in lazy]
    for (k, at), chunk in zip(needs, chunks, strict=True):
        held[k][at] = chunk
    field = _substituted(plan.field, dict(zip(lazy, map(_of_chunks, lazy, held), strict=True)))
    if is_resident:
        return evaluate_resident(field, region, open_backend(device))
    return _evaluated(field, plan.window, region, device)


def _of_chunks(variable: Variable, held: dict[Shape, Any]) -> Variable:
    return replace(variable, data=Chunks(variable.edges, variable.data.dtype, held))


def _substituted(field: Field, others: dict[Variable, Variable]) -> Field:
    positions = (
        replace(x, variables=tuple(others.get(y, y) for y in x.variables)) for x in field.positions
    )
    values = others.get(field.values, field.values)
    return replace(
        field, values=values, positions=tuple(positions), steps=(), regrid=None, components=()
    )
