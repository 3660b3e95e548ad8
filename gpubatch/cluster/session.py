"""One job's time on a cluster: delivering it, watching its workers, and feeding it blocks."""

import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from distributed import Client

from gpubatch.cluster.collector import Collector, ask_collector
from gpubatch.cluster.dashboard import TAB
from gpubatch.cluster.feeding import run_waves, wave_size
from gpubatch.cluster.hardware import Resources, local_resources
from gpubatch.cluster.site import Member, Site, working
from gpubatch.errors import JobFailedError
from gpubatch.execution.admission import NO_GPU, Needs
from gpubatch.execution.blocks import Assignment
from gpubatch.execution.graph import waves
from gpubatch.execution.worker import JobPlugin
from gpubatch.job.cluster import QUEUES, Cluster

_TEND_SECONDS = 0.5


class Observer:
    """Hears how a run is going. This one says nothing."""

    def started(self, resources: Resources, blocks: int, dashboard: str) -> None:
        pass

    def advanced(self, blocks: int) -> None:
        pass

    def waiting(self, what: str) -> None:
        pass

    def refused(self, worker: str, problem: str) -> None:
        pass


def open_site(settings: Cluster, stack: ExitStack, output: Path, observer: Observer) -> Site:
    """Only a running scheduler is contacted; other clusters start when they are connected to."""
    if settings.is_existing:
        from gpubatch.cluster.existing import ExistingSite

        return ExistingSite(settings, stack, observer.waiting)
    if settings.kind in QUEUES:
        from gpubatch.cluster.queues.workers import QueueSite

        return QueueSite(settings, stack, output)
    from gpubatch.cluster.local import LocalSite

    return LocalSite(settings, stack)


def expected_resources(settings: Cluster) -> Resources:
    """With no cluster contacted, so this machine stands in for a running scheduler."""
    if settings.kind in QUEUES:
        from gpubatch.cluster.queues.scripts import queue_resources

        return queue_resources(settings)
    return local_resources(
        settings.model_copy(update={"device": "cpu"}) if settings.is_existing else settings
    )


class Session:
    def __init__(self, site: Site, client: Client, observer: Observer) -> None:
        self._site, self._client, self._observer = site, client, observer
        self._job_id = secrets.token_hex(16)
        self._refused: dict[str, str] = {}

    def compute(
        self, label: str, assignments: Sequence[Assignment], needs: Needs
    ) -> dict[str, Any]:
        """Run every block, and return the collector's figures."""
        site, client, job_id = self._site, self._client, self._job_id
        plans = [assignment.plan for assignment in assignments]
        blocks = sum(plan.block_count for plan in plans)
        client.register_plugin(Collector())
        ask_collector(client, "begin", job_id, label, blocks, client.id)
        self._observer.started(
            site.resources, blocks, client.dashboard_link.removesuffix("status") + TAB
        )
        try:
            plugin = JobPlugin(job_id, assignments, site.device, needs, dismiss=site.owns_workers)
            client.register_plugin(plugin)
            while blocks and not self._tend():
                time.sleep(_TEND_SECONDS)
            size, tended = (
                wave_size(site.resources.workers * site.resources.threads),
                time.monotonic(),
            )
            all_waves = (
                x for number, plan in enumerate(plans) for x in waves(job_id, number, plan, size)
            )
            for done in run_waves(client, all_waves, size, lambda: site.allowed_workers):
                if done:
                    self._observer.advanced(done)
                if time.monotonic() - tended > _TEND_SECONDS:
                    self._tend()
                    tended = time.monotonic()
            return {**ask_collector(client, "end", job_id), "refused_workers": self._refused}
        except OSError as error:
            raise JobFailedError(f"lost the scheduler: {error}") from error
        finally:
            # This waits for writes in flight, so that none lands after the folder is removed.
            with suppress(Exception):
                client.unregister_worker_plugin(job_id)

    def _tend(self) -> bool:
        """Look after the workers, and say whether any is working."""
        members = ask_collector(self._client, "roster", self._job_id)
        roster = {name: Member(*member) for name, member in members.items()}
        for name, member in roster.items():
            if member.problem and member.problem != NO_GPU and name not in self._refused:
                self._refused[name] = member.problem
                self._observer.refused(name, member.problem)
        if awaited := self._site.tend(roster):
            self._observer.waiting(awaited)
        return bool(working(roster))
