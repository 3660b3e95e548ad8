"""Takes a job from its settings to a finished output and a summary."""

import secrets
import time
from pathlib import Path
from typing import Any

import zarr

from gpubatch.cluster.collector import Collector, ask_collector
from gpubatch.cluster.dashboard import TAB
from gpubatch.cluster.feeding import run_waves, wave_size
from gpubatch.cluster.hardware import Resources, local_resources
from gpubatch.cluster.local import local_client
from gpubatch.errors import JobFailedError
from gpubatch.execution.blocks import Assignment
from gpubatch.execution.checks import check_no_wrapping, check_some_on_grid
from gpubatch.execution.graph import waves
from gpubatch.execution.plan import FieldPlan, plan_fields
from gpubatch.execution.worker import JobPlugin
from gpubatch.job.fields import SAMPLE_PREFIX
from gpubatch.job.schema import Job, Stored
from gpubatch.labels.contents import Contents, resolve_contents
from gpubatch.labels.variable import Dataset
from gpubatch.report.page import check_report_path, write_report
from gpubatch.storage import destination, outputs
from gpubatch.storage.inputs import open_dataset
from gpubatch.storage.samples import write_sample


class Observer:
    """Hears how a run is going. This one says nothing."""

    def started(self, resources: Resources, blocks: int, dashboard: str) -> None:
        pass

    def advanced(self, blocks: int) -> None:
        pass


def run_job(
    job: Job, observer: Observer, *, overwrite: bool = False, report: Path | None = None
) -> dict[str, Any]:
    began = time.perf_counter()
    path, inputs = Path(job.output.path), _input_paths(job)
    destination.check_destination(path, inputs, overwrite=overwrite)
    if report:
        check_report_path(report, [path, *inputs])
    resources = local_resources(job.cluster)
    with destination.workshop_beside(path) as workshop:
        contents = _read_contents(job, workshop)
        plans = _plan(job, contents, resources)
        store = workshop / "output"
        try:
            assignments = _create_output(store, job, contents, plans)
            timings = _compute(path.name, assignments, resources, observer)
            outputs.consolidate(store)
            destination.publish(store, path, overwrite=overwrite)
        except OSError as error:
            raise JobFailedError(f"could not finish {path}: {error}") from error
        blocks = sum(plan.block_count for plan in plans)
        summary = {
            "device": resources.device,
            "seconds": time.perf_counter() - began,
            "output": str(path),
            "variables": {plan.field.name: _describe(plan) for plan in plans},
            "left_out": contents.left_out,
            "blocks": {"total": blocks, "computed": blocks, "reused": 0},
            **{key: timings[key] for key in ("workers", "all_workers", "bound_by", "stragglers")},
        }
        if report:
            write_report(report, job, contents, summary)
    return summary


def _input_paths(job: Job) -> list[Path]:
    references = [x for axis in job.axes.values() for x in (axis.nodes, axis.to)]
    paths = [job.input.path, *(x.path for x in references if isinstance(x, Stored))]
    return [Path(path) for path in paths if not path.startswith(SAMPLE_PREFIX)]


def _read_contents(job: Job, workshop: Path) -> Contents:
    opened: dict[str, Dataset] = {}

    def open_once(path: str, key: str) -> Dataset:
        if path not in opened:
            stored = path
            if path.startswith(SAMPLE_PREFIX):
                stored = str(workshop / f"sample-{len(opened)}")
                write_sample(path.removeprefix(SAMPLE_PREFIX), Path(stored))
            opened[path] = open_dataset(stored, key, job.input.missing_value)
        return opened[path]

    return resolve_contents(job, open_once(job.input.path, "input.path"), open_once)


def _plan(job: Job, contents: Contents, resources: Resources) -> list[FieldPlan]:
    memory, threads = resources.memory // resources.threads, resources.workers * resources.threads
    plans = plan_fields(contents.fields, job.output.chunks, memory, threads)
    check_no_wrapping(plans[0], contents.axes)
    if "off_grid" not in job.model_fields_set:
        check_some_on_grid(plans[0], contents.axes)
    return plans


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


def _compute(
    label: str, assignments: dict[str, Assignment], resources: Resources, observer: Observer
) -> dict[str, Any]:
    job_id = secrets.token_hex(16)
    plans = [assignment.plan for assignment in assignments.values()]
    blocks, size = (
        sum(plan.block_count for plan in plans),
        wave_size(resources.workers * resources.threads),
    )
    with local_client(resources) as client:
        client.register_plugin(Collector())
        client.register_plugin(JobPlugin(job_id, assignments, resources.device))
        ask_collector(client, "begin", job_id, label, blocks, client.id)
        observer.started(resources, blocks, client.dashboard_link.removesuffix("status") + TAB)
        all_waves = (wave for plan in plans for wave in waves(job_id, plan, size))
        run_waves(client, all_waves, size, observer.advanced)
        timings: dict[str, Any] = ask_collector(client, "end", job_id)
        return timings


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
