"""Takes a job from its settings to a finished output and a summary."""

import glob
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gpubatch
from gpubatch.cluster.session import Observer, Session, open_site
from gpubatch.errors import JobFailedError
from gpubatch.execution.admission import Needs
from gpubatch.execution.blocks import Assignment
from gpubatch.execution.plan import Plan
from gpubatch.job.loading import dump_job
from gpubatch.job.schema import Job
from gpubatch.kernels.survey import Missing
from gpubatch.labels.casting import Casting
from gpubatch.labels.contents import Contents
from gpubatch.preparation import (
    check_targets,
    describe_variables,
    input_places,
    output_place,
    plan_job,
    read_contents,
)
from gpubatch.report.page import write_report
from gpubatch.storage import destination
from gpubatch.storage.outputs import Header, OutputGroup
from gpubatch.storage.places import Place

_FIGURES = ("workers", "all_workers", "bound_by", "stragglers", "refused_workers")
_CAUSES = ("off_grid", "missing_input", "bad_column")


def run_job(
    job: Job, observer: Observer, *, overwrite: bool = False, report: Path | None = None
) -> dict[str, Any]:
    began, place = time.perf_counter(), output_place(job)
    check_targets(job, overwrite=overwrite, report=report)
    with destination.workshop_beside(destination.local_stand_in(place)) as workshop:
        contents = read_contents(job, workshop)
        try:
            plans, figures = _run(job, contents, workshop, observer, overwrite=overwrite)
        except OSError as error:
            raise JobFailedError(f"could not finish {place}: {place.describe(error)}") from error
        blocks = sum(plan.block_count for plan in plans)
        counts = {x.name: Missing(*figures["missing"].get(x.name, ())) for x in contents.fields}
        summary = {
            "device": figures["device"],
            "seconds": time.perf_counter() - began,
            "output": str(place),
            "variables": describe_variables(job, plans),
            "left_out": contents.left_out,
            "missing": {
                name: {cause: getattr(x, cause) for cause in _CAUSES} for name, x in counts.items()
            },
            "blocks": {"total": blocks, "computed": blocks, "reused": 0},
            **{key: figures[key] for key in _FIGURES},
        }
        if report:
            write_report(report, job, contents, summary)
    return summary


def _run(
    job: Job, contents: Contents, workshop: Path, observer: Observer, *, overwrite: bool
) -> tuple[list[Plan], dict[str, Any]]:
    place = output_place(job)
    beside = destination.local_stand_in(place)
    arrays = [field.name for field in contents.fields] + [
        variable.name for variable in contents.copied
    ]
    # The cluster stops before the draft is published or removed.
    with ExitStack() as drafting, ExitStack() as cluster:
        site = open_site(job.cluster, cluster, beside, observer)
        plans = plan_job(job, contents, site.resources)
        seen = [*input_places(job), *(Place(str(x), {}) for x in workshop.glob("sample-*"))]
        needs = Needs(
            [x.path for x in seen if not x.is_remote and not glob.has_magic(x.path)],
            [] if place.is_remote else [str(workshop)],
        )
        session = Session(site, site.connect(workshop, needs), observer)
        draft = drafting.enter_context(
            destination.draft_of(place, workshop, arrays, overwrite=overwrite)
        )
        record = {
            "gpubatch_version": gpubatch.__version__,
            "gpubatch_job": dump_job(job, shown=True, leaving={"cluster"}),
        }
        settings = (job.output.zarr_format, job.output.compressor)
        group = OutputGroup(draft.store(read_only=False), {**contents.attrs, **record}, *settings)
        for variable in contents.copied:
            group.copy(variable)
        figures = session.compute(beside.name, [_assign(plan, job, group) for plan in plans], needs)
        group.finish()
    used = {times["device"].partition(":")[0] for times in figures["workers"].values()}
    return plans, figures | {"device": " and ".join(sorted(used)) or site.resources.device}


def _assign(plan: Plan, job: Job, group: OutputGroup) -> Assignment:
    targets = []
    for field in plan.fields:
        casting = Casting.of(field, job.output.dtype)
        header = Header(field.name, field.dims, field.shape, casting.dtype, casting.attrs)
        targets.append((casting, group.create(header, plan.chunks, plan.shards)))
    return Assignment(plan, targets)
