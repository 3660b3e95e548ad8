"""The scripts of workers and of the driver. Only `cluster.setup` is shell; all else is quoted."""

import shlex
import sys
from pathlib import Path

from gpubatch.cluster.cluster_backend import LOOPBACK, check_options
from gpubatch.cluster.credentials import tls_arguments
from gpubatch.cluster.hardware import Resources
from gpubatch.cluster.queues.dialects import DIALECTS, Request
from gpubatch.config.cluster_schema import Cluster
from gpubatch.errors import JobRefusedError, suggest

DEFAULT_THREADS = 4
_MEMORY_PER_THREAD = {"auto": 4 * 2**30, "cpu": 4 * 2**30, "cuda": 8 * 2**30}
_DEVICE_MEMORY = 16 * 2**30  # where the job does not say; the nodes cannot be asked beforehand
_LSF_UNITS = ("kb", "mb", "gb", "tb")
_DRIVER_CORES = 2
_DEATH_SECONDS = 120  # a worker that finds no scheduler for this long gives its node back
_COMMON_OPTIONS = ("job_directives_skip", "python", "local_directory")
# Set, or the nanny sets the first to a value that halves throughput. These are glibc's maxima.
_MALLOC = "export MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432"


def queue_resources(settings: Cluster) -> Resources:
    check_options(settings.options, (*_COMMON_OPTIONS, *DIALECTS[settings.kind].options))
    if str(units := settings.options.get("lsf_units", "mb")).lower() not in _LSF_UNITS:
        raise JobRefusedError(
            f"cluster.options.lsf_units: '{units}' is not valid. {suggest(units, _LSF_UNITS)}"
        )
    threads, memory = _worker_size(settings)
    device = "cuda" if settings.device == "cuda" else "cpu"
    on_gpu = (settings.device_memory or _DEVICE_MEMORY) if device == "cuda" else None
    return Resources(device, settings.workers or 1, threads, memory, on_gpu)


def worker_script(settings: Cluster, name: str, log: Path, scheduler: str, keys: Path) -> str:
    (threads, memory), gpu = _worker_size(settings), settings.device == "cuda"
    command = ["dask_cuda.cli" if gpu else "distributed.cli.dask_worker", scheduler]
    command += ["--name", name, "--nthreads", str(threads), "--memory-limit", "0"]
    command += ["--death-timeout", str(_DEATH_SECONDS), "--protocol", "tls", *tls_arguments(keys)]
    command += ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    for flag, value in (
        ("--interface", settings.interface),
        ("--local-directory", settings.options.get("local_directory")),
    ):
        command += [f"{flag}={value}"] if value else []
    request = _request(settings, log)._replace(cores=threads, memory=memory, gpu=gpu)
    return _script(settings, request, [_MALLOC], command)


def driver_script(
    settings: Cluster, log: Path, job: Path, arguments: list[str], tunnel: list[str]
) -> str:
    """`tunnel` is the SSH command that reaches the dashboard, less the node's name."""
    driver, usual = settings.driver, _request(settings, log)
    request = usual._replace(
        walltime=driver.walltime or usual.walltime,
        queue=driver.queue or usual.queue,
        directives=usual.directives if driver.directives is None else driver.directives,
    )
    # The options that size a job describe workers.
    options = {key: value for key, value in settings.options.items() if key in _COMMON_OPTIONS}
    announce = f'echo Tunnel to the dashboard: {_quoted(tunnel)} "$(hostname)"'
    lines = [announce, f"exec 3< {_quoted([str(job)])} && rm {_quoted([str(job)])}"]
    command = ["gpubatch", "run", "/dev/fd/3", *arguments]
    return _script(settings.model_copy(update={"options": options}), request, lines, command)


def _worker_size(settings: Cluster) -> tuple[int, int]:
    threads = settings.threads or DEFAULT_THREADS
    return threads, settings.memory or threads * _MEMORY_PER_THREAD[settings.device]


def _request(settings: Cluster, log: Path) -> Request:
    assert settings.walltime is not None
    return Request(
        log,
        _DRIVER_CORES,
        settings.driver.memory,
        False,
        settings.walltime,
        settings.queue,
        settings.account,
        settings.directives,
    )


def _script(settings: Cluster, request: Request, lines: list[str], module: list[str]) -> str:
    dialect, options = DIALECTS[settings.kind], settings.options
    keywords, directives = dialect.spell(request)
    keywords |= {key: options[key] for key in dialect.options if key in options}
    skipped = options.get("job_directives_skip", [])
    skipped = [str(text) for text in (skipped if isinstance(skipped, list) else [skipped])]
    _quoted([str(value) for value in (request.log, *keywords.values())])
    directives = [line for line in directives if not any(text in line for text in skipped)]
    directives += [line.removeprefix(dialect.prefix).strip() for line in request.directives]
    header = dialect.job_class(
        "",
        name=request.log.stem,
        job_name=request.log.stem,
        cores=request.cores,
        memory=request.memory,
        processes=1,
        queue=request.queue and shlex.quote(request.queue),
        job_directives_skip=skipped,
        job_extra_directives=directives,
        **keywords,
    ).job_header
    command = _quoted([str(options.get("python", sys.executable)), "-m", *module])
    return "\n".join(["#!/bin/bash", header, "", *settings.setup, *lines, f"exec {command}", ""])


def _quoted(words: list[str]) -> str:
    # Quoting cannot hide a new line from a queue that reads directives anywhere in the script.
    if broken := [word for word in words if not word.isprintable()]:
        raise JobRefusedError(f"{broken[0]!r} cannot go in a queue's script: it is not one line")
    return shlex.join(words)
