"""The scripts of workers and of the driver. Only `cluster.setup` is shell; all else is quoted."""

import shlex
import sys
from pathlib import Path

from gpubatch.cluster.cluster_backend import LOOPBACK, check_options
from gpubatch.cluster.credentials import tls_arguments
from gpubatch.cluster.hardware import Resources
from gpubatch.cluster.queues.dialects import DIALECTS, job_class
from gpubatch.config.cluster_schema import Cluster, clock_time
from gpubatch.errors import JobRefusedError, suggest

DEFAULT_THREADS = 4
_MEMORY_PER_THREAD = 4 * 2**30  # twice this with a GPU
_DEVICE_MEMORY = 16 * 2**30  # where the job does not say; the nodes cannot be asked beforehand
_LSF_UNITS = ("kb", "mb", "gb", "tb")
_DRIVER_CORES = 2
_DEATH_SECONDS = 120  # a worker that finds no scheduler for this long gives its node back
_COMMON_OPTIONS = ("job_directives_skip", "python", "local_directory")
# Set, or the nanny sets the first to a value that halves throughput. These are glibc's maxima.
_MALLOC = "export MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432"
# dask-cuda starts a worker on each GPU that it sees, and not every queue hides the node's others.
_ONE_GPU = ('gpus="${CUDA_VISIBLE_DEVICES-0}"', 'export CUDA_VISIBLE_DEVICES="${gpus%%,*}"')


def queue_resources(settings: Cluster) -> Resources:
    check_options(settings.options, (*_COMMON_OPTIONS, *DIALECTS[settings.kind].options))
    if str(units := settings.options.get("lsf_units", "mb")).lower() not in _LSF_UNITS:
        raise JobRefusedError(
            f"cluster.options.lsf_units: '{units}' is not valid. {suggest(units, _LSF_UNITS)}"
        )
    device = "cpu" if settings.device == "auto" else settings.device
    threads = settings.threads or DEFAULT_THREADS
    memory = settings.memory or threads * _MEMORY_PER_THREAD * (1 if device == "cpu" else 2)
    on_gpu = None if device == "cpu" else settings.device_memory or _DEVICE_MEMORY
    return Resources(device, settings.workers or 1, threads, memory, on_gpu)


def worker_script(settings: Cluster, name: str, log: Path, scheduler: str, keys: Path) -> str:
    size = queue_resources(settings)
    command = [
        "dask_cuda.cli" if size.device == "cuda" else "distributed.cli.dask_worker",
        scheduler,
    ]
    command += ["--name", name, "--nthreads", str(size.threads), "--memory-limit", "0"]
    command += ["--death-timeout", str(_DEATH_SECONDS), "--protocol", "tls", *tls_arguments(keys)]
    command += ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    for flag, value in (
        ("--interface", settings.interface),
        ("--local-directory", settings.options.get("local_directory")),
    ):
        command += [f"{flag}={value}"] if value else []
    return _script(settings, size, log, [_MALLOC, *_ONE_GPU * (size.device == "cuda")], command)


def driver_script(
    settings: Cluster, log: Path, job: Path, arguments: list[str], tunnel: list[str]
) -> str:
    """The script that runs a whole job. `tunnel` is the dashboard's SSH command, less the node."""
    size = Resources("cpu", 1, _DRIVER_CORES, settings.driver.memory)
    # The options that size a job describe workers.
    options = {key: value for key, value in settings.options.items() if key in _COMMON_OPTIONS}
    own = {key: value for key, value in settings.driver if value is not None}
    announce = f'echo Tunnel to the dashboard: {_quoted(tunnel)} "$(hostname)"'
    lines = [announce, f"exec 3< {_quoted([str(job)])} && rm {_quoted([str(job)])}"]
    command = ["gpubatch", "run", "/dev/fd/3", *arguments]
    return _script(
        settings.model_copy(update={**own, "options": options}), size, log, lines, command
    )


def _script(
    settings: Cluster, size: Resources, log: Path, lines: list[str], module: list[str]
) -> str:
    assert settings.walltime is not None
    dialect, options = DIALECTS[settings.kind], settings.options
    keywords, directives = dialect.header(settings, size, log)
    keywords.setdefault("walltime", clock_time(settings.walltime))
    keywords |= {key: options[key] for key in dialect.options if key in options}
    skipped = options.get("job_directives_skip", [])
    skipped = [str(text) for text in (skipped if isinstance(skipped, list) else [skipped])]
    _quoted([str(value) for value in (log, *keywords.values())])
    directives = [line for line in directives if not any(text in line for text in skipped)]
    directives += [line.removeprefix(dialect.prefix).strip() for line in settings.directives]
    header = job_class(settings.kind)(
        "",
        name=log.stem,
        job_name=log.stem,
        cores=size.threads,
        memory=size.memory,
        processes=1,
        queue=settings.queue and shlex.quote(settings.queue),
        job_directives_skip=skipped,
        job_extra_directives=directives,
        **keywords,
    ).job_header
    command = _quoted([str(options.get("python", sys.executable)), "-m", *module])
    lines = [*dialect.opening, *settings.setup, *lines, f"exec {command}"]
    return "\n".join(["#!/bin/bash", header, "", *lines, ""])


def _quoted(words: list[str]) -> str:
    # Quoting cannot hide a new line from a queue that reads directives anywhere in the script.
    if broken := [word for word in words if not word.isprintable()]:
        raise JobRefusedError(f"{broken[0]!r} cannot go in a queue's script: it is not one line")
    return shlex.join(words)
