"""Checks a job against its data and plans it, before any cluster works on it."""

import math
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import gpubatch
from gpubatch.cf.casting import stored_as
from gpubatch.cf.contents import Contents, resolve_contents
from gpubatch.cf.conventions import describing_variables
from gpubatch.cf.formula_terms import states_formula
from gpubatch.cf.masking import with_fill_declared, with_marker
from gpubatch.cf.roles import with_roles
from gpubatch.cf.selection import select
from gpubatch.cf.variable import Dataset
from gpubatch.cluster.hardware import Resources
from gpubatch.config.loading import dump_job, settings_of
from gpubatch.config.schema import Job, Stored
from gpubatch.config.values import SAMPLE_PREFIX
from gpubatch.errors import JobRefusedError
from gpubatch.execution.plan import Plan, plan_fields
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.io.location import Location
from gpubatch.io.objects import objects_at
from gpubatch.io.outputs.destination import check_apart, record_at
from gpubatch.io.outputs.identity import Identity
from gpubatch.io.outputs.names import with_storable_names
from gpubatch.io.outputs.zarr_output import Header, OutputGroup
from gpubatch.jobs.checks import check_some_on_grid, leaves_gaps, share_off_grid
from gpubatch.jobs.earlier_outputs import first_change
from gpubatch.jobs.report.page import check_report_path
from gpubatch.planning.blocks import count_blocks
from gpubatch.planning.workload import Limits

MAX_STORED_OBJECTS = 10**8


class Prepared:
    """All that follows from a job and its data, whatever cluster runs it."""

    def __init__(self, job: Job, sources: JobInputs) -> None:
        self.sources, self.contents = sources, (contents := read_contents(job, sources))
        group, names = _lay_out(job, contents), [field.name for field in contents.fields]
        read = [x for field in contents.fields for x in field.variables]
        read += [*contents.copied, *(x for axis in contents.axes for x in axis.uses)]
        inputs = sources.take_fingerprints({x.name for x in read}, output_location(job))
        settings = settings_of(job)
        if any(len(field.steps) > 1 for field in contents.fields):
            settings["the order of axes"] = list(job.axes)
        self.identity = Identity(
            settings,
            inputs,
            group,
            names,
            contents.conclusions,
            cache(partial(first_change, contents)),
        )


def output_location(job: Job) -> Location:
    return Location(job.output.path, job.output.storage_options)


def input_locations(job: Job) -> list[Location]:
    locations = [Location(job.input.path, job.input.storage_options)]
    locations += [
        Location(x.path, x.storage_options) for axis in job.axes.values() for x in axis.stores
    ]
    return [location for location in locations if not location.path.startswith(SAMPLE_PREFIX)]


def check_targets(job: Job, *, report: Path | None) -> None:
    output, inputs = output_location(job), input_locations(job)
    check_apart(output, inputs)
    record_at(objects_at(output))
    if report:
        check_report_path(report, [Path(x.path) for x in (output, *inputs) if not x.is_remote])


def read_contents(job: Job, sources: JobInputs) -> Contents:
    marker, selection = job.input.missing_value, job.input.select
    whole = with_roles(sources.open(job.input, "input.path"), job)
    positions = {axis.to for axis in job.axes.values() if isinstance(axis.to, str)}
    data = set(whole.variables) - describing_variables(whole) - positions
    source = select(with_marker(whole, marker, data), selection)

    def open_beside(stored: Stored, key: str) -> Dataset:
        if stored.path == job.input.path:
            return source
        other = with_marker(sources.open(stored, key), marker, set())
        # What goes with the input's own dimensions is chosen with them.
        variable = other.variables.get(stored.variable or "")
        dims = set(other.dims if not variable or states_formula(variable, other) else variable.dims)
        dims -= set(job.axes) if key.endswith(".to.path") else set()
        return select(
            other, {x: selection[x] for x in selection if x in dims and other.coordinate(x)}
        )

    contents = resolve_contents(
        job, source, open_beside, job.input.variables, leaves_gaps=leaves_gaps
    )
    fields = [stored_as(x, job.output.dtype, leaves_gaps) for x in contents.fields]
    copied = [with_fill_declared(x) for x in contents.copied]
    return with_storable_names(replace(contents, fields=fields, copied=copied))


def output_attrs(job: Job, contents: Contents) -> dict[str, Any]:
    settings = dump_job(job, shown=True, leaving={"cluster"})
    return {**contents.attrs, "gpubatch_version": gpubatch.__version__, "gpubatch_job": settings}


def _lay_out(job: Job, contents: Contents) -> OutputGroup:
    group = OutputGroup(output_attrs(job, contents), job.output.zarr_format, job.output.compressor)
    for plan in _plans_without_limits(job, contents):
        for field in plan.fields:
            header = Header(field.name, field.dims, field.shape, field.encoding.stored, field.attrs)
            group.create(header, plan.chunks, plan.shards)
    for variable in contents.copied:
        group.copy(variable)
    return group


def _plans_without_limits(job: Job, contents: Contents) -> list[Plan]:
    """Their chunks and shards are those of any cluster's plans."""
    plans = plan_fields(contents.fields, job.output, Limits(math.inf), 1)
    count = sum(len(x.fields) * count_blocks(x.field.shape, x.shards or x.chunks) for x in plans)
    if count > MAX_STORED_OBJECTS:
        raise JobRefusedError(
            f"the output would be {count:,} stored objects, and the limit is "
            f"{MAX_STORED_OBJECTS:,}. Check the positions, or set larger output.chunks or shards."
        )
    return plans


def plan_job(job: Job, contents: Contents, resources: Resources) -> list[Plan]:
    threads = resources.workers * resources.threads
    plans = plan_fields(contents.fields, job.output, resources.limits, threads)
    check_some_on_grid(plans[0].field, plans[0])
    return plans


def describe_variables(plans: list[Plan]) -> dict[str, Any]:
    return {
        field.name: {
            "method": " then ".join(dict.fromkeys(x.operator.method.name for x in field.steps)),
            "dtype": str(field.encoding.stored),
            "dims": list(field.dims),
            "shape": list(field.shape),
            "chunks": list(plan.chunks),
            "shards": plan.shards and list(plan.shards),
            "slab": list(plan.slab),
            "block": list(plan.block),
            "blocks": plan.block_count,
            "input_bytes": field.values.nbytes,
            "output_bytes": math.prod(field.shape) * field.encoding.stored.itemsize,
        }
        for plan in plans
        for field in plan.fields
    }


def describe_plan(job: Job, resources: Resources) -> dict[str, Any]:
    """What `gpubatch plan` shows. It writes nothing."""
    check_targets(job, report=None)
    contents = read_contents(job, JobInputs())
    _lay_out(job, contents)
    plans = plan_job(job, contents, resources)
    share, is_sampled = share_off_grid(plans[0])
    return {
        "device": resources.device,
        "workers": resources.workers,
        "threads": resources.threads,
        "output": str(output_location(job)),
        "variables": describe_variables(plans),
        "left_out": contents.left_out,
        "conclusions": list(map(str, contents.conclusions)),
        "blocks": {"total": sum(plan.block_count for plan in plans)},
        "memory": {
            "limit": resources.memory,
            "projected": resources.projected(max(x.memory for x in plans)),
        },
        "off_grid": {"share": share, "sampled": is_sampled},
    }
