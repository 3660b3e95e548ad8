"""Checks a job against its data and plans it, before any cluster works on it."""

import itertools
import math
from pathlib import Path
from typing import Any

from zarr.storage import LocalStore, MemoryStore

from gpubatch.cluster.hardware import Resources
from gpubatch.execution.checks import check_some_on_grid, share_off_grid
from gpubatch.execution.plan import Plan, plan_fields
from gpubatch.job.fields import SAMPLE_PREFIX
from gpubatch.job.schema import Input, Job, Stored
from gpubatch.labels.casting import Casting
from gpubatch.labels.contents import Contents, resolve_contents
from gpubatch.labels.conventions import describing_variables
from gpubatch.labels.markers import with_marker
from gpubatch.labels.selection import select
from gpubatch.labels.variable import Dataset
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
    marker, selection = job.input.missing_value, job.input.select
    numbers = itertools.count()

    def open_whole(stored: Input | Stored, key: str) -> Dataset:
        if not stored.path.startswith(SAMPLE_PREFIX):
            return open_dataset(Place(stored.path, stored.storage_options), key)
        store = LocalStore(workshop / f"sample-{next(numbers)}") if workshop else MemoryStore()
        write_sample(stored.path.removeprefix(SAMPLE_PREFIX), store)
        return open_zarr(store.with_read_only(True))

    whole = open_whole(job.input, "input.path")
    positions = {axis.to for axis in job.axes.values() if isinstance(axis.to, str)}
    data = set(whole.variables) - describing_variables(whole) - positions
    source = select(with_marker(whole, marker, data), selection)

    def open_beside(stored: Stored, key: str) -> Dataset:
        if stored.path == job.input.path:
            return source
        other = with_marker(open_whole(stored, key), marker, set())
        # What goes with the input's own dimensions is chosen with them.
        variable = other.variables.get(stored.variable or "")
        dims = set(
            other.dims if not variable or "formula_terms" in variable.attrs else variable.dims
        )
        dims -= set(job.axes) if key.endswith(".to.path") else set()
        return select(
            other, {x: selection[x] for x in selection if x in dims and other.coordinate(x)}
        )

    return resolve_contents(job, source, open_beside, job.input.variables)


def plan_job(job: Job, contents: Contents, resources: Resources) -> list[Plan]:
    for field in contents.fields:
        Casting.of(field, job.output.dtype)
    threads = resources.workers * resources.threads
    plans = plan_fields(contents.fields, job.output, resources.limits, threads)
    check_some_on_grid(plans[0])
    return plans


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
    check_targets(job, overwrite=True, report=None)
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
