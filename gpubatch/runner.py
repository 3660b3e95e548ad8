"""Takes a job from its settings to a finished output and a summary."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import zarr

from gpubatch.cluster.session import Observer, Session, open_site
from gpubatch.errors import JobFailedError
from gpubatch.execution.blocks import Assignment
from gpubatch.execution.plan import FieldPlan
from gpubatch.job.schema import Job
from gpubatch.labels.contents import Contents
from gpubatch.preparation import check_targets, input_paths, plan_job, read_contents
from gpubatch.report.page import write_report
from gpubatch.storage import destination, outputs

_FIGURES = ("workers", "all_workers", "bound_by", "stragglers", "refused_workers")


def run_job(
    job: Job, observer: Observer, *, overwrite: bool = False, report: Path | None = None
) -> dict[str, Any]:
    began, path = time.perf_counter(), Path(job.output.path)
    check_targets(job, overwrite=overwrite, report=report)
    with destination.workshop_beside(path) as workshop:
        contents, store = read_contents(job, workshop), workshop / "output"
        try:
            with ExitStack() as stack:
                site = open_site(job.cluster, stack, path, observer)
                plans = plan_job(job, contents, site.resources)
                assignments = _create_output(store, job, contents, plans)
                paths = [*map(str, input_paths(job)), str(store)]
                session = Session(site, site.connect(workshop, paths), observer)
                figures = session.compute(path.name, assignments, paths)
            outputs.consolidate(store)
            destination.publish(store, path, overwrite=overwrite)
        except OSError as error:
            raise JobFailedError(f"could not finish {path}: {error}") from error
        blocks = sum(plan.block_count for plan in plans)
        used = {times["device"].partition(":")[0] for times in figures["workers"].values()}
        summary = {
            "device": " and ".join(sorted(used)) or site.resources.device,
            "seconds": time.perf_counter() - began,
            "output": str(path),
            "variables": {plan.field.name: _describe(plan) for plan in plans},
            "left_out": contents.left_out,
            "blocks": {"total": blocks, "computed": blocks, "reused": 0},
            **{key: figures[key] for key in _FIGURES},
        }
        if report:
            write_report(report, job, contents, summary)
    return summary


def _create_output(
    store: Path, job: Job, contents: Contents, plans: list[FieldPlan]
) -> dict[str, Assignment]:
    group = zarr.create_group(store, attributes=dict(contents.attrs))
    for variable in contents.copied:
        outputs.write_variable(group, variable)
    return {
        plan.field.name: Assignment(
            plan, outputs.create_field(group, plan.field, plan.chunks, job.output.compressor)
        )
        for plan in plans
    }


def _describe(plan: FieldPlan) -> dict[str, Any]:
    field = plan.field
    return {
        "method": field.method,
        "dtype": str(field.interpolation.dtype),
        "dims": list(field.dims),
        "shape": list(field.shape),
        "chunks": list(plan.chunks),
        "block": list(plan.block),
        "blocks": plan.block_count,
    }
