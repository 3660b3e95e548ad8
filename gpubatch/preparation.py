"""Checks a job against its data and plans it, before any cluster works on it."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array as da
from zarr.abc.store import Store
from zarr.storage import LocalStore, MemoryStore

from gpubatch.cluster.hardware import Resources
from gpubatch.execution.checks import check_some_on_grid, share_off_grid
from gpubatch.execution.plan import Plan, plan_fields, workload_of
from gpubatch.job.fields import SAMPLE_PREFIX
from gpubatch.job.schema import Job, Operation, Stored
from gpubatch.labels.casting import Casting
from gpubatch.labels.contents import Contents, resolve_contents
from gpubatch.labels.fields import Field
from gpubatch.labels.selection import select
from gpubatch.labels.variable import Dataset
from gpubatch.planning.blocks import choose_chunks
from gpubatch.report.page import check_report_path
from gpubatch.storage.destination import check_destination
from gpubatch.storage.inputs import open_dataset
from gpubatch.storage.places import Place
from gpubatch.storage.samples import write_sample
from gpubatch.storage.zarr_input import open_zarr


def output_place(job: Job) -> Place:
    return Place(job.output.path, job.output.storage_options)


def input_places(job: Job) -> list[Place]:
    references = [x for axis in job.axes.values() for x in (axis.nodes, axis.to)]
    places = [Place(job.input.path, job.input.storage_options)]
    places += [Place(x.path, x.storage_options) for x in references if isinstance(x, Stored)]
    return [place for place in places if not place.path.startswith(SAMPLE_PREFIX)]


def check_targets(job: Job, *, overwrite: bool, report: Path | None) -> None:
    output, inputs = output_place(job), input_places(job)
    check_destination(output, inputs, overwrite=overwrite)
    if report:
        check_report_path(report, [Path(x.path) for x in (output, *inputs) if not x.is_remote])


def read_contents(job: Job, workshop: Path | None) -> Contents:
    """Samples are written in the workshop, or with none, in memory."""
    opened: dict[str, Dataset] = {}
    new_store: Callable[[], Store] = (
        MemoryStore if workshop is None else lambda: LocalStore(workshop / f"sample-{len(opened)}")
    )

    def open_once(stored: Any, key: str) -> Dataset:
        if stored.path in opened:
            return opened[stored.path]
        if stored.path.startswith(SAMPLE_PREFIX):
            write_sample(stored.path.removeprefix(SAMPLE_PREFIX), store := new_store())
            dataset = open_zarr(store.with_read_only(True))
        else:
            dataset = open_dataset(
                Place(stored.path, stored.storage_options), key, job.input.missing_value
            )
        selection = job.input.select
        if opened:  # positions that go with the batch are chosen with it
            selection = {
                dim: x
                for dim, x in selection.items()
                if dim not in job.axes and dataset.coordinate(dim)
            }
        opened[stored.path] = select(dataset, selection)
        return opened[stored.path]

    return resolve_contents(job, open_once(job.input, "input.path"), open_once, job.input.variables)


def plan_job(job: Job, contents: Contents, resources: Resources) -> list[Plan]:
    for field in contents.fields:
        Casting.of(field, job.output.dtype)
    threads = resources.workers * resources.threads
    plans = plan_fields(contents.fields, job.output, resources.limits, threads)
    if not _sets_off_grid(job):
        check_some_on_grid(plans[0])
    return plans


def check_positions(operation: Operation, field: Field) -> None:
    """The same check for `interp`, unless it would compute something lazy."""
    if not _sets_off_grid(operation) and not any(
        isinstance(x.data, da.Array) for x in field.variables[1:]
    ):
        work = workload_of(field)
        chunks = choose_chunks(work, {})
        check_some_on_grid(Plan((field,), work, chunks, None, chunks, math.inf))


def _sets_off_grid(operation: Operation) -> bool:
    return "off_grid" in operation.model_fields_set or any(
        x.off_grid is not None for x in operation.axes.values()
    )


def describe_variables(job: Job, plans: list[Plan]) -> dict[str, Any]:
    return {
        field.name: {
            "method": field.method,
            "dtype": str(dtype := Casting.of(field, job.output.dtype).dtype),
            "dims": list(field.dims),
            "shape": list(field.shape),
            "chunks": list(plan.chunks),
            "shards": plan.shards and list(plan.shards),
            "block": list(plan.block),
            "blocks": plan.block_count,
            "input_bytes": field.values.nbytes,
            "output_bytes": math.prod(field.shape) * dtype.itemsize,
        }
        for plan in plans
        for field in plan.fields
    }


def describe_plan(job: Job, resources: Resources) -> dict[str, Any]:
    """What `gpubatch plan` shows. It writes nothing."""
    contents = read_contents(job, None)
    plans = plan_job(job, contents, resources)
    share, is_sampled = share_off_grid(plans[0])
    return {
        "device": resources.device,
        "workers": resources.workers,
        "threads": resources.threads,
        "output": str(output_place(job)),
        "variables": describe_variables(job, plans),
        "left_out": contents.left_out,
        "blocks": {"total": sum(plan.block_count for plan in plans)},
        "memory": {
            "limit": resources.memory,
            "projected": resources.projected(max(x.memory for x in plans)),
        },
        "off_grid": {"share": share, "sampled": is_sampled},
    }
