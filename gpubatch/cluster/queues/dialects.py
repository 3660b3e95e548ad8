"""How each queue spells what dask-jobqueue leaves to its caller."""

import math
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from gpubatch.config.cluster_schema import clock_time

# Importing dask-jobqueue makes Ctrl-C exit with status 0, and fails outside the main thread.
with mock.patch("signal.signal"):
    from dask_jobqueue.lsf import LSFJob
    from dask_jobqueue.pbs import PBSJob
    from dask_jobqueue.sge import SGEJob
    from dask_jobqueue.slurm import SLURMJob


class Request(NamedTuple):
    """One queue job's needs."""

    log: Path  # in the folder that it is submitted from; the job takes its name
    cores: int
    memory: int
    gpu: bool
    walltime: int
    queue: str | None
    account: str | None
    directives: list[str]


class Dialect(NamedTuple):
    job_class: Any
    prefix: str  # of a directive
    listing: tuple[str, ...]  # prints this user's unfinished jobs, a line each, the id first
    find_node: str  # a command that names the host of job {}
    options: tuple[str, ...]  # that the job file may pass to `job_class`
    spell: Callable[[Request], tuple[dict[str, Any], list[str]]]  # keywords and directives


def _account(flag: str, request: Request) -> list[str]:
    return [f"{flag} {shlex.quote(request.account)}"] if request.account else []


def _slurm(request: Request) -> tuple[dict[str, Any], list[str]]:
    log = shlex.quote(str(request.log).replace("%", "%%"))  # Slurm expands % in the folder too
    directives = [f"-o {log}", "--no-requeue", *_account("-A", request)]
    return {"walltime": clock_time(request.walltime)}, directives + ["--gres=gpu:1"] * request.gpu


def _pbs(request: Request) -> tuple[dict[str, Any], list[str]]:
    select = f"select=1:ncpus={request.cores}:mem={math.ceil(request.memory / 2**20)}MB"
    keywords = {
        "walltime": clock_time(request.walltime),
        "resource_spec": select + ":ngpus=1" * request.gpu,
    }
    return keywords, [f"-o {request.log.name}", "-j oe", *_account("-A", request)]


def _lsf(request: Request) -> tuple[dict[str, Any], list[str]]:
    minutes = math.ceil(request.walltime / 60)
    directives = [f"-o {request.log.name}", *_account("-P", request)]
    directives += ['-gpu "num=1"'] * request.gpu
    return {"walltime": f"{minutes // 60:02}:{minutes % 60:02}"}, directives


def _sge(request: Request) -> tuple[dict[str, Any], list[str]]:
    # Not h_vmem: CUDA reserves far more address space than it uses.
    per_slot = f"mem_free={math.ceil(request.memory / request.cores / 2**20)}M"
    directives = [f"-o {request.log.name}", "-S /bin/bash", *_account("-P", request)]
    directives += [f"-pe smp {request.cores}"] * (request.cores > 1) + ["-l gpu=1"] * request.gpu
    return {"walltime": clock_time(request.walltime), "resource_spec": per_slot}, directives


DIALECTS = {
    "slurm": Dialect(
        SLURMJob,
        "#SBATCH",
        ("squeue", "--me", "--all", "--noheader", "--format=%i %T %r"),
        "squeue -h -o %B -j {}",
        ("job_cpu", "job_mem"),
        _slurm,
    ),
    "pbs": Dialect(PBSJob, "#PBS", ("qstat",), "qstat -n {}", ("resource_spec",), _pbs),
    "lsf": Dialect(LSFJob, "#BSUB", ("bjobs", "-w"), "bjobs {}", ("lsf_units", "ncpus"), _lsf),
    "sge": Dialect(SGEJob, "#$", ("qstat",), "qstat -j {}", ("resource_spec",), _sge),
}
