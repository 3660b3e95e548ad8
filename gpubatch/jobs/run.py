"""Takes a job from its settings to a finished output and a summary."""

import glob
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gpubatch.cluster.session import Observer, Session, open_cluster
from gpubatch.config.schema import Job
from gpubatch.errors import GpubatchError, JobFailedError
from gpubatch.execution.admission import Needs
from gpubatch.execution.remainder import remainder_of
from gpubatch.execution.writing import Assignment
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.io.location import Location
from gpubatch.io.objects import objects_at
from gpubatch.io.outputs.destination import lease_and_scratch_dir, local_base_path
from gpubatch.io.outputs.lease import Lease
from gpubatch.io.outputs.store import OutputStore
from gpubatch.jobs.checks import check_allowed
from gpubatch.jobs.prepare import (
    Prepared,
    check_targets,
    describe_variables,
    input_locations,
    output_location,
    plan_job,
)
from gpubatch.jobs.report.page import write_report
from gpubatch.timing.job_stats import JobStats

_FIGURES = ("workers", "all_workers", "bound_by", "stragglers", "refused_workers")
_CAUSES = ("off_grid", "missing_input", "bad_column")


def run_job(
    job: Job, observer: Observer, *, overwrite: bool = False, report: Path | None = None
) -> dict[str, Any]:
    began, location = time.perf_counter(), output_location(job)
    check_targets(job, report=report)
    with lease_and_scratch_dir(location) as (lease, scratch_dir):
        prepared = Prepared(job, JobInputs(None if lease.refusal else scratch_dir))
        store = OutputStore(objects_at(location), prepared.identity, overwrite=overwrite)
        if not store.was_finished:
            lease.check()
        store.inspect(observer.checking)
        outcome = _as_found(store.summary) if store.summary else None
        summary = {
            "output": str(location),
            **(outcome or _Run(job, prepared, store, lease).complete(scratch_dir, observer)),
            "already_finished": outcome is not None,
            "left_out": prepared.contents.left_out,
            "conclusions": _conclusions(prepared, store),
            "missing": _count_missing(prepared, store),
            "seconds": time.perf_counter() - began,
        }
        if report:
            write_report(report, job, prepared.contents, summary)
    return summary


def _as_found(earlier: dict[str, Any]) -> dict[str, Any]:
    total, figures = earlier["blocks"]["total"], JobStats("", 0).as_dict()
    blocks = {"total": total, "computed": 0, "reused": total}
    return {**earlier, "blocks": blocks, **{key: figures.get(key, {}) for key in _FIGURES}}


def _conclusions(prepared: Prepared, store: OutputStore) -> list[str]:
    """Limits are named only where they have masked something."""
    masked = {key.partition("/")[0] for key, x in store.done.items() if x.missing[len(_CAUSES) :]}
    return [
        f"{x}: these limits masked values" if x.rule == "limits" else str(x)
        for x in prepared.contents.conclusions
        if x.rule != "limits" or x.subject in masked
    ]


def _count_missing(prepared: Prepared, store: OutputStore) -> dict[str, dict[str, int]]:
    counts = {field.name: dict.fromkeys(_CAUSES, 0) for field in prepared.contents.fields}
    for key, entry in store.done.items():
        for cause, count in zip(_CAUSES, entry.missing, strict=False):
            counts[key.partition("/")[0]][cause] += count
    return counts


class _Run:
    """Computes what an output lacks."""

    def __init__(self, job: Job, prepared: Prepared, store: OutputStore, lease: Lease) -> None:
        self._job, self._prepared, self._store, self._lease = job, prepared, store, lease
        self._earlier = set(store.done)

    def complete(self, scratch_dir: Path, observer: Observer) -> dict[str, Any]:
        self._lease.check()
        try:
            with ExitStack() as cluster:
                outcome, figures = self._compute(cluster, scratch_dir, observer)
            self._check_inputs()
            self._lease.check(anew=True)
            self._store.publish(outcome)
        except BaseException as error:
            self._suspend(error)
            raise
        return outcome | {key: figures[key] for key in _FIGURES}

    def _compute(
        self, cluster: ExitStack, scratch_dir: Path, observer: Observer
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        job, store, arrays = self._job, self._store, self._prepared.identity.group.arrays
        beside = local_base_path(store.objects.location)
        backend = open_cluster(job, cluster, beside, observer)
        plans = plan_job(job, self._prepared.contents, backend.resources)
        for plan in plans:
            check_allowed(plan)
        left, reused = remainder_of(plans, arrays, store.done)
        work = [
            (Assignment(plan, [arrays[x.name] for x in plan.fields], store.objects), flags)
            for plan, flags in left
        ]

        seen = [
            *input_locations(job),
            *(Location(str(x), {}) for x in scratch_dir.glob("sample-*")),
        ]
        needs = Needs(
            [x.path for x in seen if not x.is_remote and not glob.has_magic(x.path)],
            [] if store.objects.location.is_remote else [str(beside)],
        )
        session = Session(backend, backend.connect(scratch_dir, needs), observer)
        figures = session.compute(beside.name, work, needs, self._begin, self._keep)

        used = {times["device"].partition(":")[0] for times in figures["workers"].values()}
        computed = figures["progress"]["total"]
        return {
            "device": " and ".join(sorted(used)) or backend.resources.device,
            "variables": describe_variables(plans),
            "blocks": {"total": computed + reused, "computed": computed, "reused": reused},
        }, figures

    def _begin(self) -> None:
        self._lease.check(anew=True)
        self._store.begin()

    def _keep(self, entries: dict[str, Any]) -> None:
        self._lease.check()
        self._store.add(entries)

    def _check_inputs(self) -> None:
        if path := self._prepared.sources.changed():
            self._lease.check(anew=True)
            self._store.distrust(keeping=self._earlier)
            raise JobFailedError(
                f"the input {path} changed during the run, so what the run computed is "
                "discarded. Run the job when nothing writes to its input."
            )

    def _suspend(self, error: BaseException) -> None:
        with suppress(GpubatchError):
            if self._store.has_begun:
                self._lease.check()
                if kept := self._store.suspend():
                    error.add_note(f"Finished chunks kept: {kept:,}. Run the job again to resume.")
