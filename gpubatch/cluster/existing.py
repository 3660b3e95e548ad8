"""A scheduler that someone else started. Its workers are checked, and never closed."""

import math
import pkgutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from distributed import Client, Security

import gpubatch
from gpubatch.cluster.cluster_backend import ClusterBackend, Statuses, working
from gpubatch.cluster.dask_internals import hand_over
from gpubatch.cluster.hardware import Resources
from gpubatch.cluster.opencl_devices import (
    OpenClDevices,
    deal_devices,
    opencl_devices,
    places_on_hosts,
)
from gpubatch.config.cluster_schema import Cluster
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.execution.admission import Needs, device_memory_of, device_of, why_unfit

_CONNECT_SECONDS = 20
_RETURN_SECONDS = 120
_SHARE_OF_LIMIT = 0.75  # Dask pauses a worker at 0.8
_MEMORY_PER_THREAD = 2**30  # where a worker has no limit
_MOST_NAMED = 5
# A function of the standard library, so that it can be asked of a process that lacks gpubatch.
_ASK_VERSION = (pkgutil.resolve_name, "gpubatch:__version__")
# Their kinds, each worker's share of its device's memory, and whether that is the host's memory.
type _Devices = tuple[set[str], dict[str, int], bool]


class ExistingBackend(ClusterBackend):
    owns_workers = False

    def __init__(self, settings: Cluster, stack: ExitStack, waiting: Callable[[str], None]) -> None:
        super().__init__(stack)
        self.device = settings.device
        self._client: Client = stack.enter_context(_connect(settings))
        self._last_worked = time.monotonic()
        self._check_scheduler()

        wanted = settings.workers or 1
        while (present := len(self._client.nthreads())) < wanted:
            waiting(f"{wanted - present} of {wanted} workers to join the scheduler")
            time.sleep(0.5)
        self._workers = self._client.scheduler_info(n_workers=-1)["workers"]
        versions = self._ask(*_ASK_VERSION)
        self._refuse({address: _version_problem(x) for address, x in versions.items()})
        self._choose_workers(settings)

    def connect(self, scratch_dir: Path, needs: Needs) -> Client:
        if self.device == "opencl":
            deal_devices(self._client, self._places, self._stack)
        self._refuse(self._ask(why_unfit, self.device, needs))
        self._last_worked = time.monotonic()
        return self._client

    def supervise(self, statuses: Statuses) -> str | None:
        # Blocks go only to admitted workers, so one that is unfit can be left alone.
        addresses = [statuses[name].address for name in working(statuses)]
        self.allowed_workers = addresses or self.allowed_workers
        if addresses and self._client.run_on_scheduler(hand_over, self._client.id, addresses):
            self._last_worked = time.monotonic()
            return None
        state = "is paused for want of memory" if addresses else "has left the scheduler"
        if time.monotonic() - self._last_worked > _RETURN_SECONDS:
            raise JobFailedError(f"every worker that is fit for the job {state}")
        return f"a worker: every one that is fit for the job {state}"

    def _check_scheduler(self) -> None:
        try:
            version: Any = self._client.run_on_scheduler(*_ASK_VERSION)
        except ImportError as error:
            version = error
        if problem := _version_problem(version):
            raise JobRefusedError(f"the scheduler cannot run this job: {problem}")

    def _choose_workers(self, settings: Cluster) -> None:
        opencl = settings.device == "opencl"
        kinds, free, shares_memory = self._with_opencl() if opencl else self._with_cuda()
        infos = self._workers.values()
        threads = max(1, round(sum(info["nthreads"] for info in infos) / len(infos)))
        per_thread = min(
            (settings.memory or _SHARE_OF_LIMIT * (info["memory_limit"] or 0)) / info["nthreads"]
            or _MEMORY_PER_THREAD
            for info in infos
        )
        on_gpus = [
            (settings.device_memory or n) / self._workers[x]["nthreads"] for x, n in free.items()
        ]
        on_gpu = int(min(on_gpus) * threads) if on_gpus else None
        device, memory = " and ".join(sorted(kinds)), int(per_thread * threads)
        self.resources = Resources(device, len(infos), threads, memory, on_gpu, shares_memory)

    def _with_cuda(self) -> _Devices:
        devices = self._ask(device_of, "auto")
        if self.device == "cuda":
            self._workers = {x: info for x, info in self._workers.items() if devices[x] == "cuda"}
            if not self._workers:
                raise JobRefusedError(
                    "cluster.device is cuda, but the scheduler has no dask-cuda worker. "
                    "Start one with `dask cuda worker`, or set the device to auto."
                )
        kinds = {"cpu" if self.device == "cpu" else devices[x] for x in self._workers}
        free = self._ask(device_memory_of) if "cuda" in kinds else {}
        return kinds, {x: n for x, n in free.items() if isinstance(n, int)}, False

    def _with_opencl(self) -> _Devices:
        answers = self._ask(opencl_devices)
        if not (found := {x: y for x, y in answers.items() if isinstance(y, OpenClDevices)}):
            self._refuse(answers)
        self._workers = {x: self._workers[x] for x in sorted(found)}
        hosts = {x["name"]: x["host"] for x in self._workers.values()}
        self._places, on_host = places_on_hosts(hosts), Counter(hosts.values())
        # Workers that outnumber their host's devices share them.
        free = {
            x: y.memory // math.ceil(on_host[self._workers[x]["host"]] / y.number)
            for x, y in found.items()
        }
        return {"opencl"}, free, any(x.share_memory for x in found.values())

    def _ask(self, function: Any, *arguments: Any) -> dict[str, Any]:
        workers = list(self._workers)
        return dict(self._client.run(function, *arguments, workers=workers, on_error="return"))

    def _refuse(self, problems: dict[str, Any]) -> None:
        lines = [f"{self._workers[x]['name']}: {why}" for x, why in problems.items() if why]
        if lines:
            heading = f"{len(lines)} of {len(problems)} workers cannot run this job:"
            raise JobRefusedError("\n  ".join([heading, *lines[:_MOST_NAMED]]))


def _version_problem(version: object) -> str | None:
    if isinstance(version, ImportError):
        return f"gpubatch is not installed there; install version {gpubatch.__version__}"
    if isinstance(version, BaseException):
        return f"it could not be asked: {version}"
    if version != gpubatch.__version__:
        return f"it has gpubatch {version}; install version {gpubatch.__version__}, as here"
    return None


def _connect(settings: Cluster) -> Client:
    files = {"scheduler_file": settings.scheduler_file}
    security = None
    if tls := settings.tls:
        files |= {f"tls.{key}": path for key, path in tls.model_dump().items()}
        security = Security(
            require_encryption=True,
            tls_ca_file=tls.ca_file,
            tls_client_cert=tls.cert,
            tls_client_key=tls.key,
        )
    for key, path in files.items():
        if path and not Path(path).is_file():
            raise JobRefusedError(f"cluster.{key}: {path} does not exist")
    address = settings.address
    if address and tls and "://" not in address:
        address = f"tls://{address}"
    try:
        return Client(
            address,
            scheduler_file=settings.scheduler_file,
            security=security,
            timeout=_CONNECT_SECONDS,
            set_as_default=False,
        )
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        raise JobRefusedError(
            f"cannot connect to the scheduler at {address or settings.scheduler_file}: {error}. "
            "Check that it is running, and that cluster.tls has its keys if it uses TLS."
        ) from None
