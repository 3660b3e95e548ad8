"""Fits a prepared job to a cluster, and describes the result."""

import math
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpubatch.arrays import Array
from gpubatch.cf.contents import Contents
from gpubatch.cluster.hardware import Resources
from gpubatch.config.schema import Job
from gpubatch.execution.plan import Plan, plan_fields
from gpubatch.execution.read_limit import ReadLimiter
from gpubatch.execution.remainder import remainder_of
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.io.inputs.staging import StagedArray
from gpubatch.io.outputs.destination import scratch_dir_of
from gpubatch.io.outputs.group import OutputArray
from gpubatch.jobs.checks import check_grids_meet, check_some_on_grid, share_off_grid
from gpubatch.jobs.prepare import (
    Cuts,
    check_targets,
    chunks_location,
    lay_out,
    output_location,
    read_contents,
)
from gpubatch.jobs.room import check_room
from gpubatch.jobs.tables import beside_tables


class Work(NamedTuple):
    whole: list[Plan]  # of all the output
    plans: list[tuple[Plan, Array]]  # of what is left, each with a flag for every block to compute
    reused: int  # blocks
    staged: list[StagedArray]
    read_bytes: int  # that are expected of the inputs, decoded

    @property
    def staged_bytes(self) -> int:
        return sum(x.stored_bytes for x in self.staged)


def plan_job(job: Job, contents: Contents, resources: Resources, cuts: Cuts) -> list[Plan]:
    threads = resources.workers * resources.threads
    plans = plan_fields(contents.fields, job.output, resources.limits, threads, cuts=cuts)
    check_some_on_grid(plans[0].field, plans[0])
    check_grids_meet(contents)
    return plans


def plan_work(
    job: Job,
    plans: list[Plan],
    resources: Resources,
    arrays: Mapping[str, OutputArray],
    done: Container[str],
    scratch_dir: Path,
) -> Work:
    """The blocks that are not `done`, arranged so that no input is read more than a few times."""
    # Nothing says that a running cluster shares a disk with this process, unless the output does.
    folder = None if job.cluster.is_existing and output_location(job).is_remote else scratch_dir
    limiter = ReadLimiter(resources.limits, resources.workers, resources.threads, folder)
    plans = [limiter.reshaped(plan) for plan in plans]
    left, reused = remainder_of(plans, arrays, done)
    left, staged, read_bytes = limiter.limited(left)
    return Work(plans, left, reused, staged, read_bytes)


def describe_variables(plans: list[Plan]) -> dict[str, Any]:
    return {
        field.name: {
            "method": " then ".join(dict.fromkeys(x.name for x in field.methods)),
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


def describe_plan(job: Job, resources: Resources, *, needs_room: bool = False) -> dict[str, Any]:
    """What `gpubatch plan` shows. It writes nothing, but if it `needs_room`, checks the disk."""
    check_targets(job, report=None)
    contents, location = read_contents(job, JobInputs()), output_location(job)
    resources = beside_tables(resources, contents)
    arrays, plans = lay_out(job, contents, {}).arrays, plan_job(job, contents, resources, {})
    work = plan_work(job, plans, resources, arrays, (), scratch_dir_of(location, "ID"))
    plans = work.whole
    if needs_room:
        check_room(plans, arrays, chunks_location(job), work.staged_bytes)
    stored, copied = (
        {id(x.data): x.nbytes for x in variables if not x.is_in_memory}
        for variables in ([x for y in contents.fields for x in y.variables], contents.copied)
    )
    cached = max((sum(x.nbytes for x in plan.cached) for plan, _ in work.plans), default=0)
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
            "projected": resources.projected(max(x.memory for x in plans)) + cached,
        },
        "reads": {
            "bytes": work.read_bytes + sum(copied.values()),
            "input_bytes": sum((stored | copied).values()),
            "cached": sorted({x.name for plan, _ in work.plans for x in plan.cached}),
            "staged": [x.name for x in work.staged],
            "staged_bytes": work.staged_bytes,
        },
        "off_grid": {"share": share, "sampled": is_sampled},
    }
