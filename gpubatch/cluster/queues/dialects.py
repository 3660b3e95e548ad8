"""How each queue spells what dask-jobqueue leaves to its caller."""

import math
import shlex
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gpubatch.cluster.hardware import Resources
from gpubatch.config.cluster_schema import Cluster
from gpubatch.errors import JobRefusedError

type _Header = tuple[dict[str, Any], list[str]]  # dask-jobqueue's keywords, and directives


def job_class(kind: str) -> Any:
    """Import dask-jobqueue's class for one job in a kind of queue, leaving Ctrl-C as it was."""
    # The first import sets a SIGINT handler that exits with status 0. Only the main thread may.
    is_first, handler = "dask_jobqueue" not in sys.modules, signal.getsignal(signal.SIGINT)
    if is_first and threading.current_thread() is not threading.main_thread():
        raise JobRefusedError(
            "a queue needs dask-jobqueue, which only the main thread can import. Run the job "
            f"there, or first run this there: from {__name__} import job_class; job_class('{kind}')"
        )
    try:
        import dask_jobqueue
    finally:
        if is_first:
            signal.signal(signal.SIGINT, handler or signal.SIG_DFL)
    return getattr(dask_jobqueue, f"{kind.upper()}Cluster").job_cls


class Dialect(NamedTuple):
    prefix: str  # of a directive
    listing: tuple[str, ...]  # prints this user's unfinished jobs, a line each, the id first
    find_node: str  # a command that names the host of job {}
    options: tuple[str, ...]  # that the job file may pass to dask-jobqueue
    header: Callable[[Cluster, Resources, Path], _Header]  # of a job of one size, with its log
    opening: tuple[str, ...] = ()  # lines that take a job to the folder it was submitted from


def _slurm(settings: Cluster, size: Resources, log: Path) -> _Header:
    path = shlex.quote(str(log).replace("%", "%%"))  # Slurm expands % in the folder too
    directives = [f"-o {path}", "--no-requeue"] + ["--gres=gpu:1"] * (size.device != "cpu")
    return {"account": settings.account and shlex.quote(settings.account)}, directives


def _pbs(settings: Cluster, size: Resources, log: Path) -> _Header:
    select = f"select=1:ncpus={size.threads}:mem={math.ceil(size.memory / 2**20)}MB"
    select += ":ngpus=1" * (size.device != "cpu")
    account = settings.account and shlex.quote(settings.account)
    return {"account": account, "resource_spec": select}, [f"-o {log.name}", "-j oe"]


def _lsf(settings: Cluster, size: Resources, log: Path) -> _Header:
    minutes = math.ceil((settings.walltime or 0) / 60)
    keywords = {"project": settings.account, "walltime": f"{minutes // 60:02}:{minutes % 60:02}"}
    # dask-jobqueue's -M is only a limit.
    directives = [f"-o {log.name}", f'-R "rusage[mem={math.ceil(size.memory / 2**20)}MB]"']
    return keywords, directives + ['-gpu "num=1"'] * (size.device != "cpu")


def _sge(settings: Cluster, size: Resources, log: Path) -> _Header:
    # Not h_vmem: CUDA reserves far more address space than it uses.
    per_slot = f"mem_free={math.ceil(size.memory / size.threads / 2**20)}M"
    directives = [f"-o {log.name}", "-S /bin/bash"]
    directives += [f"-pe smp {size.threads}"] * (size.threads > 1) + ["-l gpu=1"] * (
        size.device != "cpu"
    )
    project = settings.account and shlex.quote(settings.account)
    return {"project": project, "resource_spec": per_slot}, directives


_SQUEUE = ("squeue", "--me", "--all", "--noheader", "--format=%i %T %r")
DIALECTS = {
    "slurm": Dialect("#SBATCH", _SQUEUE, "squeue -h -o %B -j {}", ("job_cpu", "job_mem"), _slurm),
    "pbs": Dialect(
        "#PBS", ("qstat",), "qstat -n {}", ("resource_spec",), _pbs, ('cd "$PBS_O_WORKDIR"',)
    ),
    "lsf": Dialect("#BSUB", ("bjobs", "-w"), "bjobs {}", ("lsf_units", "ncpus"), _lsf),
    "sge": Dialect("#$", ("qstat",), "qstat -j {}", ("resource_spec",), _sge),
}
