"""Takes a job from its settings to a finished output and a summary."""

import glob
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gpubatch.cluster.session import Observer, Session, open_site
from gpubatch.errors import GpubatchError, JobFailedError
from gpubatch.execution.admission import Needs
from gpubatch.execution.blocks import Assignment
from gpubatch.execution.checks import check_allowed
from gpubatch.execution.remainder import remainder_of
from gpubatch.job.schema import Job
from gpubatch.labels.casting import Casting
from gpubatch.preparation import (
    Prepared,
    check_targets,
    describe_variables,
    input_places,
    output_place,
    plan_job,
)
from gpubatch.report.page import write_report
from gpubatch.storage.claims import Claim
from gpubatch.storage.destination import local_stand_in, occupying
from gpubatch.storage.draft import Draft
from gpubatch.storage.objects import objects_at
from gpubatch.storage.places import Place
from gpubatch.storage.sources import Sources
from gpubatch.timing.ledger import Ledger

_FIGURES = ("workers", "all_workers", "bound_by", "stragglers", "refused_workers")
_CAUSES = ("off_grid", "missing_input", "bad_column")


def run_job(
    job: Job, observer: Observer, *, overwrite: bool = False, report: Path | None = None
) -> dict[str, Any]:
    began, place = time.perf_counter(), output_place(job)
    check_targets(job, report=report)
    with occupying(place) as (claim, workshop):
        prepared = Prepared(job, Sources(None if claim.refusal else workshop))
        draft = Draft(objects_at(place), prepared.identity, overwrite=overwrite)
        if not draft.was_finished:
            claim.check()
        draft.inspect(observer.checking)
        outcome = _as_found(draft.summary) if draft.summary else None
        summary = {
            "output": str(place),
            **(outcome or _Run(job, prepared, draft, claim).complete(workshop, observer)),
            "already_finished": outcome is not None,
            "left_out": prepared.contents.left_out,
            "missing": _count_missing(prepared, draft),
            "seconds": time.perf_counter() - began,
        }
        if report:
            write_report(report, job, prepared.contents, summary)
    return summary


def _as_found(earlier: dict[str, Any]) -> dict[str, Any]:
    total, figures = earlier["blocks"]["total"], Ledger("", 0).as_dict()
    blocks = {"total": total, "computed": 0, "reused": total}
    return {**earlier, "blocks": blocks, **{key: figures.get(key, {}) for key in _FIGURES}}


def _count_missing(prepared: Prepared, draft: Draft) -> dict[str, dict[str, int]]:
    counts = {field.name: dict.fromkeys(_CAUSES, 0) for field in prepared.contents.fields}
    for key, entry in draft.done.items():
        for cause, count in zip(_CAUSES, entry.missing, strict=False):
            counts[key.partition("/")[0]][cause] += count
    return counts


class _Run:
    """Computes what a draft lacks."""

    def __init__(self, job: Job, prepared: Prepared, draft: Draft, claim: Claim) -> None:
        self._job, self._prepared, self._draft, self._claim = job, prepared, draft, claim
        self._earlier = set(draft.done)

    def complete(self, workshop: Path, observer: Observer) -> dict[str, Any]:
        self._claim.check()
        try:
            with ExitStack() as cluster:
                outcome, figures = self._compute(cluster, workshop, observer)
            self._check_inputs()
            self._claim.check(anew=True)
            self._draft.publish(outcome)
        except BaseException as error:
            self._suspend(error)
            raise
        return outcome | {key: figures[key] for key in _FIGURES}

    def _compute(
        self, cluster: ExitStack, workshop: Path, observer: Observer
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        job, draft, arrays = self._job, self._draft, self._prepared.identity.group.arrays
        beside = local_stand_in(draft.objects.place)
        site = open_site(job, cluster, beside, observer)
        plans = plan_job(job, self._prepared.contents, site.resources)
        for plan in plans:
            check_allowed(plan)
        left, reused = remainder_of(plans, arrays, draft.done)
        work = []
        for plan, flags in left:
            targets = [(Casting.of(x, job.output.dtype), arrays[x.name]) for x in plan.fields]
            work.append((Assignment(plan, targets, draft.objects), flags))

        seen = [*input_places(job), *(Place(str(x), {}) for x in workshop.glob("sample-*"))]
        needs = Needs(
            [x.path for x in seen if not x.is_remote and not glob.has_magic(x.path)],
            [] if draft.objects.place.is_remote else [str(beside)],
        )
        session = Session(site, site.connect(workshop, needs), observer)
        figures = session.compute(beside.name, work, needs, self._begin, self._keep)

        used = {times["device"].partition(":")[0] for times in figures["workers"].values()}
        computed = figures["progress"]["total"]
        return {
            "device": " and ".join(sorted(used)) or site.resources.device,
            "variables": describe_variables(job, plans),
            "blocks": {"total": computed + reused, "computed": computed, "reused": reused},
        }, figures

    def _begin(self) -> None:
        self._claim.check(anew=True)
        self._draft.begin()

    def _keep(self, entries: dict[str, Any]) -> None:
        self._claim.check()
        self._draft.add(entries)

    def _check_inputs(self) -> None:
        if path := self._prepared.sources.changed():
            self._claim.check(anew=True)
            self._draft.distrust(keeping=self._earlier)
            raise JobFailedError(
                f"the input {path} changed during the run, so what the run computed is "
                "discarded. Run the job when nothing writes to its input."
            )

    def _suspend(self, error: BaseException) -> None:
        with suppress(GpubatchError):
            if self._draft.has_begun:
                self._claim.check()
                if kept := self._draft.suspend():
                    error.add_note(f"Finished chunks kept: {kept:,}. Run the job again to resume.")
