"""Takes a job from its settings to a finished output and a summary."""

import gc
import glob
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gpubatch.cluster.session import Observer, Session, open_cluster
from gpubatch.config.schema import Job
from gpubatch.errors import GpubatchError, JobFailedError
from gpubatch.execution.admission import Needs
from gpubatch.execution.writing import Assignment
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.io.location import Location
from gpubatch.io.outputs.destination import lease_and_scratch_dir, local_base_path
from gpubatch.io.outputs.lease import Lease
from gpubatch.io.outputs.replacement import make_replacement, swap_in
from gpubatch.io.outputs.store import OutputStore
from gpubatch.jobs import tables
from gpubatch.jobs.checks import check_allowed
from gpubatch.jobs.existing_output import Destination, check_flags, open_destination
from gpubatch.jobs.planning import describe_variables, plan_job, plan_work
from gpubatch.jobs.prepare import (
    Prepared,
    check_targets,
    chunks_location,
    input_locations,
    output_location,
)
from gpubatch.jobs.report.page import write_report
from gpubatch.jobs.room import check_room
from gpubatch.timing.job_stats import JobStats

_FIGURES = ("workers", "all_workers", "bound_by", "stragglers", "refused_workers")
_CAUSES = ("off_grid", "missing_input", "bad_column")
_MOST_ROUNDS = 3  # of redoing what an input's changes during the run have touched


def run_job(
    job: Job,
    observer: Observer,
    *,
    overwrite: bool = False,
    update: bool = False,
    report: Path | None = None,
) -> dict[str, Any]:
    began, location = time.perf_counter(), output_location(job)
    check_flags(overwrite=overwrite, update=update)
    check_targets(job, report=report)
    with lease_and_scratch_dir(location, chunks_location(job)) as (lease, scratch_dir):
        for _ in range(_MOST_ROUNDS):
            run = _Run(job, lease, scratch_dir, observer)
            if summary := run.finish(overwrite=overwrite, update=update):
                summary |= {"seconds": time.perf_counter() - began}
                if report:
                    write_report(report, job, run.prepared.contents, summary)
                return summary
            del run
            gc.collect()  # HDF5 would show a file as it was, for as long as it is open
    raise JobFailedError(
        "what the job reads changed during the run, and again each time that it was redone. "
        "Finished chunks are kept. Run the job when nothing writes to that part of its input."
    )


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
    """Computes what an output lacks, from its inputs as they are now."""

    prepared: Prepared
    _store: OutputStore
    _is_replacement: bool

    def __init__(self, job: Job, lease: Lease, scratch_dir: Path, observer: Observer) -> None:
        self._job, self._lease, self._scratch_dir = job, lease, scratch_dir
        self._observer, self._output = observer, output_location(job)

    def finish(self, *, overwrite: bool, update: bool) -> dict[str, Any] | None:
        """The summary, or None if what it read has changed meanwhile."""
        lease = self._lease
        prepared = Prepared(self._job, JobInputs(None if lease.refusal else self._scratch_dir))
        # Only an output on a disk shows that another's cluster shares one with this process.
        if not (lease.refusal or (self._job.cluster.is_existing and self._output.is_remote)):
            is_lasting = all(prepared.identity.inputs.values())
            folder = tables.folder_of(self._output) if is_lasting else self._scratch_dir
            tables.keep_in(folder, prepared)
        found: Destination = open_destination(
            prepared,
            self._output,
            overwrite=overwrite,
            update=update,
            reach=lease.guarding,
        )
        self.prepared, self._store, self._is_replacement = prepared, store, is_replacement = found
        if is_replacement or not store.was_finished:
            lease.check()
        store.inspect(self._observer.checking)
        reused = self._count_done()
        if store.summary and update and not lease.refusal:
            store.migrate()
        if not (outcome := _as_found(store.summary) if store.summary else self._complete()):
            return None
        if is_replacement:
            swap_in(self._output, lease, self._scratch_dir)
        if not lease.refusal:
            store.tidy()
            tables.discard(tables.folder_of(self._output))
        total = self._count_done()
        return {
            "output": str(self._output),
            **outcome,
            "chunks": {"total": total, "computed": total - reused, "reused": reused},
            "already_finished": bool(store.summary) and not is_replacement,
            "updated": store.is_update,
            "left_out": prepared.contents.left_out,
            "conclusions": _conclusions(prepared, store),
            "missing": _count_missing(prepared, store),
        }

    def _count_done(self) -> int:
        names = set(self.prepared.identity.interpolated)
        return sum(key.partition("/")[0] in names for key in self._store.done)

    def _complete(self) -> dict[str, Any] | None:
        self._lease.check()
        self.prepared.identity.sources()  # now, and not after a wait in which they may change
        try:
            with ExitStack() as cluster:
                outcome, figures = self._compute(cluster)
            self._lease.check(anew=True)
            if sources := self.prepared.changed_sources():
                self._store.suspend()
                self._store.doubt(sources)
                return None
            if self._job.output.is_netcdf:
                self._observer.assembling()
            self._store.publish(outcome, self._lease, self._scratch_dir)
        except BaseException as error:
            # A file that is replaced in mid-read looks corrupt.
            if self._suspend(error) and isinstance(error, JobFailedError):
                return None
            raise
        return outcome | {key: figures[key] for key in _FIGURES}

    def _compute(self, cluster: ExitStack) -> tuple[dict[str, Any], dict[str, Any]]:
        job, store, arrays = self._job, self._store, self.prepared.identity.group.arrays
        beside, scratch_dir = local_base_path(self._output), self._scratch_dir
        backend = open_cluster(job, cluster, beside, self._observer)
        resources = tables.beside_tables(backend.resources, self.prepared.contents)
        plans = plan_job(job, self.prepared.contents, resources, self.prepared.cuts)
        for plan in plans:
            check_allowed(plan)
        work = plan_work(job, plans, resources, arrays, store.done, scratch_dir)
        target = store.objects.location
        check_room(plans, arrays, target, work.staged_bytes, is_replacement=self._is_replacement)
        assignments = [
            (Assignment(plan, [arrays[x.name] for x in plan.fields], store.objects), flags)
            for plan, flags in work.plans
        ]

        seen = [
            *input_locations(job),
            *(Location(str(x), {}) for x in scratch_dir.glob("sample-*")),
        ]
        needs = Needs(
            [x.path for x in seen if not x.is_remote and not glob.has_magic(x.path)],
            [chunks_location(job).path] * (not self._output.is_remote)
            + [str(scratch_dir)] * bool(work.staged),
        )
        session = Session(backend, backend.connect(scratch_dir, needs), self._observer)
        tiles = tables.lacking(self.prepared.contents)
        figures = session.compute(
            beside.name,
            assignments,
            tiles,
            work.staged,
            needs,
            self._begin,
            self._keep,
            work.reused,
        )

        used = {times["device"].partition(":")[0] for times in figures["workers"].values()}
        computed, reused = figures["progress"]["total"], work.reused
        return {
            "device": " and ".join(sorted(used)) or backend.resources.device,
            "variables": describe_variables(work.whole),
            "blocks": {"total": computed + reused, "computed": computed, "reused": reused},
        }, figures

    def _begin(self) -> None:
        self._lease.check(anew=True)
        if self._is_replacement:
            make_replacement(self._output, self._lease, self._scratch_dir)
        self._store.begin()

    def _keep(self, entries: dict[str, Any]) -> None:
        self._lease.check()
        self._store.add(entries)

    def _suspend(self, error: BaseException) -> bool:
        """Saves what is done, and says whether what the run reads has changed."""
        target, sources = self._store.objects.location, None
        with suppress(GpubatchError):
            if self._store.has_begun:
                self._lease.check()
                if kept := self._store.suspend():
                    where = f", in {target}" * self._is_replacement
                    error.add_note(
                        f"Finished chunks kept: {kept:,}{where}. Run the job again to resume."
                    )
                with suppress(OSError):  # the input may be gone
                    sources = self.prepared.changed_sources()
                if sources:
                    self._store.doubt(sources)
        if self._is_replacement:
            with suppress(OSError):
                Path(target.path).rmdir()
        return bool(sources)
