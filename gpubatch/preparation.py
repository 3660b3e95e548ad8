"""Checks a job against its data and plans it, before any cluster works on it."""

from pathlib import Path

from gpubatch.cluster.hardware import Resources
from gpubatch.execution.checks import check_no_wrapping, check_some_on_grid
from gpubatch.execution.plan import FieldPlan, plan_fields
from gpubatch.job.fields import SAMPLE_PREFIX
from gpubatch.job.schema import Job, Stored
from gpubatch.labels.contents import Contents, resolve_contents
from gpubatch.labels.variable import Dataset
from gpubatch.report.page import check_report_path
from gpubatch.storage.destination import check_destination
from gpubatch.storage.inputs import open_dataset
from gpubatch.storage.samples import write_sample


def input_paths(job: Job) -> list[Path]:
    references = [x for axis in job.axes.values() for x in (axis.nodes, axis.to)]
    paths = [job.input.path, *(x.path for x in references if isinstance(x, Stored))]
    return [Path(path) for path in paths if not path.startswith(SAMPLE_PREFIX)]


def check_targets(job: Job, *, overwrite: bool, report: Path | None) -> None:
    output, inputs = Path(job.output.path), input_paths(job)
    check_destination(output, inputs, overwrite=overwrite)
    if report:
        check_report_path(report, [output, *inputs])


def read_contents(job: Job, workshop: Path) -> Contents:
    """Samples are written in the workshop."""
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


def plan_job(job: Job, contents: Contents, resources: Resources) -> list[FieldPlan]:
    memory, threads = resources.memory // resources.threads, resources.workers * resources.threads
    plans = plan_fields(contents.fields, job.output.chunks, memory, threads)
    check_no_wrapping(plans[0], contents.axes)
    if "off_grid" not in job.model_fields_set:
        check_some_on_grid(plans[0], contents.axes)
    return plans
