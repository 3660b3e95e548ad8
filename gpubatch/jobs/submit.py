"""Puts a whole run, its driver included, in a queue."""

import getpass
import secrets
import shlex
import socket
from pathlib import Path
from typing import Any

from gpubatch.cluster.cluster_backend import LOOPBACK
from gpubatch.cluster.queues.commands import Queue
from gpubatch.cluster.queues.dialects import DIALECTS
from gpubatch.cluster.queues.scripts import driver_script, queue_resources, worker_script
from gpubatch.cluster.queues.workers import logs_folder
from gpubatch.config.cluster_schema import QUEUES
from gpubatch.config.loading import dump_job
from gpubatch.config.schema import Job
from gpubatch.errors import JobRefusedError
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.io.objects import objects_at
from gpubatch.io.outputs.destination import local_base_path, scratch_dir_of
from gpubatch.io.outputs.lease import refuse_if_leased
from gpubatch.jobs.existing_output import check_flags, open_destination
from gpubatch.jobs.planning import plan_job
from gpubatch.jobs.prepare import Prepared, check_targets, chunks_location, output_location
from gpubatch.jobs.room import check_room

_PORTS = range(20000, 30000)


def submit_job(
    job: Job, *, overwrite: bool, update: bool, report: Path | None, dry_run: bool
) -> dict[str, Any]:
    """Queue a job's driver. A dry run gives the scripts, and reads and writes nothing."""
    if job.cluster.kind not in QUEUES:
        raise JobRefusedError(
            f"submit needs a queue: set cluster.kind to one of {', '.join(QUEUES)}, or use `run`"
        )
    check_flags(overwrite=overwrite, update=update)
    resources, output = queue_resources(job.cluster), local_base_path(output_location(job))
    host, _, port = job.cluster.dashboard.rpartition(":")
    if port == "0" or "dashboard" not in job.cluster.model_fields_set:
        # The tunnel is printed before the driver starts, so its port should be one that is free.
        dashboard = {"dashboard": f"{host}:{(port := str(secrets.choice(_PORTS)))}"}
        job = job.model_copy(update={"cluster": job.cluster.model_copy(update=dashboard)})
    login = f"{getpass.getuser()}@{socket.gethostname()}"
    tunnel = ["ssh", "-N", "-L", f"{port}:{LOOPBACK}:{port}", "-J", login, "-l", getpass.getuser()]

    logs = logs_folder(output)
    log = logs / f"gpubatch-{secrets.token_hex(3)}-driver.log"
    # The job file may be edited while the job waits. Its copy may hold credentials, so it is
    # kept out of the logs, and the driver removes it.
    snapshot = output.with_name(f".{output.name}.{log.stem}.yaml")
    arguments = ["--overwrite"] * overwrite + ["--update"] * update
    arguments += ["--report", str(report.absolute())] if report else []
    script = driver_script(job.cluster, log, snapshot, arguments, tunnel)
    if dry_run:
        keys = scratch_dir_of(output_location(job), "ID") / "keys"
        worker = worker_script(
            job.cluster, "0", logs / "gpubatch-RUN-0.log", "tls://DRIVER:PORT", keys
        )
        return {"scripts": {"driver": script, "worker": worker}}

    queue = Queue(job.cluster.kind)
    check_targets(job, report=report)
    refuse_if_leased(objects_at(chunks_location(job)))
    prepared, store, is_replacement = open_destination(
        Prepared(job, JobInputs()), output_location(job), overwrite=overwrite, update=update
    )
    plans = plan_job(job, prepared.contents, resources, prepared.cuts)
    arrays = prepared.identity.group.arrays
    check_room(plans, arrays, store.objects.location, 0, is_replacement=is_replacement)
    logs.mkdir(parents=True, exist_ok=True)
    snapshot.touch(0o600)
    snapshot.write_text(dump_job(job, shown=False), encoding="utf-8")
    try:
        job_id = queue.submit(script, logs)
    except JobRefusedError:
        snapshot.unlink()
        raise
    return {
        "job_id": job_id,
        "log": str(log),
        "tunnel": shlex.join([*tunnel, "NODE"]),
        "find_node": DIALECTS[job.cluster.kind].find_node.format(job_id),
        "dashboard": f"http://{LOOPBACK}:{port}/gpubatch",
    }
