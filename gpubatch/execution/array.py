"""A field as an array for the caller: lazy if any of its inputs is, and otherwise computed."""

import math
import secrets
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import DataNode, List, Task, TaskRef
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from gpubatch.arrays.regions import Region, Shape, pieces, whole
from gpubatch.arrays.views import ConcatenatedArray
from gpubatch.backends.contract import CpuDevice
from gpubatch.cf.fields import Field
from gpubatch.cf.variable import Variable
from gpubatch.execution.checks import check_some_on_grid, starts_on_grid
from gpubatch.execution.evaluator import BlockEvaluator
from gpubatch.execution.plan import Plan, workload_of
from gpubatch.execution.reading import Reader, batch_region, region_of, value_regions
from gpubatch.operators.windows import sweeps
from gpubatch.planning.blocks import choose_chunks


def check_known_positions(field: Field) -> None:
    """As a job checks them, unless that would compute something lazy."""
    are_known = not any(isinstance(x.data, da.Array) for x in field.variables[1:])
    if are_known and not starts_on_grid(field):
        check_some_on_grid(_plan_of(field))


def _plan_of(field: Field, *, in_one_block: bool = False) -> Plan:
    work = workload_of(field)
    chunks = work.whole if in_one_block else choose_chunks(work, {})
    return Plan((field,), work, chunks, None, chunks, math.inf, chunks)


def array_of(field: Field) -> Any:
    lazy: dict[int, Any] = {
        k: x.data for k, x in enumerate(field.variables) if isinstance(x.data, da.Array)
    }
    if not lazy:
        return _compute(_plan_of(field, in_one_block=True), whole(field.shape))

    dtype = field.interpolation.dtype
    if 0 in field.shape:
        return da.empty(field.shape, dtype=dtype, chunks=-1)
    plan = replace(_plan_of(field), fields=(_without_graphs(field),))
    # Unique, not derived from the inputs: hashing positions would cost more than it could save.
    name = f"interpolate-{secrets.token_hex(16)}"
    tasks: dict[Any, Any] = {f"plan-{name}": DataNode(f"plan-{name}", plan)}
    touched: dict[Any, Any] = {}
    for index in plan.indices():
        needs = _needed_chunks(field, plan.region(index), set(lazy), touched)
        chunk_refs = List(*(TaskRef((lazy[k].name, *at)) for k, at in needs))
        task = partial(_compute_from_chunks, region=plan.region(index), needs=needs)
        tasks[name, *index] = Task((name, *index), task, TaskRef(f"plan-{name}"), chunk_refs)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=list(lazy.values()))
    sizes = da.core.normalize_chunks(plan.chunks, field.shape)
    return da.Array(graph, name, sizes, meta=np.empty((0,) * len(sizes), dtype))


def _without_graphs(field: Field) -> Field:
    """The field with each Dask array replaced by its outline, so that tasks carry no graph."""

    def outline(variable: Variable) -> Variable:
        if not isinstance(variable.data, da.Array):
            return variable
        return replace(
            variable,
            data=ConcatenatedArray(variable.edges, variable.data.dtype, partial(_fetch, {})),
        )

    def outlines(variables: dict[str, Variable]) -> dict[str, Variable]:
        return {name: outline(x) for name, x in variables.items()}

    if columns := field.columns:
        terms, bounds = outlines(columns.terms), outlines(columns.bounds)
        columns = replace(columns, terms=terms, bounds=bounds, uses=())
    positions = tuple(map(outline, field.positions))
    axes = tuple(
        replace(
            axis,
            columns=columns,
            positions=x,
            labels=x,
            source_dataset=None,
            uses=frozenset(),
            label_bounds=None,
        )
        for axis, x in zip(field.axes, positions, strict=True)
    )
    return replace(
        field, values=outline(field.values), positions=positions, columns=columns, axes=axes
    )


def _needed_chunks(
    field: Field, region: Region, lazy: set[int], windows: dict[Any, Any]
) -> list[tuple[int, Shape]]:
    """By their variable's place in `field.variables`. `windows` is a cache."""
    count = len(field.positions)
    batch = (field.batch_dims, batch_region(field, region))
    regions = [
        [region_of(x, *((field.dims, region) if 1 <= k <= count else batch))]
        for k, x in enumerate(field.variables)
    ]
    are_known = field.interpolation.recipe.takes_numbers or not lazy & set(range(1, 1 + count))
    if 0 in lazy and are_known:
        key = repr(regions[1 : 1 + count])
        if key not in windows:
            reader = Reader(CpuDevice().new_lane())
            positions = [reader.positions(field, axis, region)[0] for axis in range(count)]
            windows[key] = next(sweeps(field, positions, math.inf)).window
        regions[0] = [stored for stored, _ in value_regions(field, region, windows[key])]
    found = (
        (k, at) for k in lazy for x in regions[k] for at, _ in pieces(x, field.variables[k].edges)
    )
    return list(dict.fromkeys(found))


def _compute_from_chunks(
    plan: Plan, chunks: list[Any], region: Region, needs: list[tuple[int, Shape]]
) -> NDArray[Any]:
    substitutes = {}
    for number in {k for k, _ in needs}:
        variable = plan.field.variables[number]
        held = {at: chunk for (k, at), chunk in zip(needs, chunks, strict=True) if k == number}
        data = ConcatenatedArray(variable.edges, variable.data.dtype, partial(_fetch, held))
        substitutes[id(variable)] = replace(variable, data=data)
    return _compute(plan, region, substitutes)


def _fetch(held: dict[Shape, Any], index: Shape, region: Region) -> NDArray[Any]:
    piece = held[index][region]
    # Dask does not always know that an array's chunks are masked.
    return piece.filled(np.nan) if np.ma.is_masked(piece) else np.asarray(piece)


def _compute(
    plan: Plan, region: Region, substitutes: dict[int, Variable] | None = None
) -> NDArray[Any]:
    if 0 in plan.field.shape:
        return np.empty(plan.field.shape, plan.field.interpolation.dtype)
    device = CpuDevice()
    lane = device.new_lane()  # its buffers become the result
    result: NDArray[Any] = (
        BlockEvaluator(plan, device)
        .compute(region, lane, Reader(lane, substitutes))
        .outputs[0, ...]
    )
    return result
