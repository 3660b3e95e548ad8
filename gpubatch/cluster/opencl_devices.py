"""The OpenCL devices of a machine, and which of them each of its workers uses."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from distributed import Client, WorkerPlugin

from gpubatch.backends.registry import open_backend
from gpubatch.errors import JobRefusedError


class OpenClDevices(NamedTuple):
    number: int
    memory: int  # of the one that has least
    share_memory: bool  # whether any takes its memory from the host's


def opencl_devices() -> OpenClDevices:
    """This machine's. If it has none, the refusal says what to install."""
    open_backend("opencl")
    from gpubatch.backends.opencl import visible_devices

    found = visible_devices()
    least = min(x.global_mem_size for x in found)
    return OpenClDevices(len(found), least, any(x.host_unified_memory for x in found))


def places_on_hosts(hosts: Mapping[Any, str]) -> dict[Any, int]:
    """Numbers the workers of each host from 0."""
    seen, places = Counter[str](), {}
    for name, host in hosts.items():
        places[name] = seen[host]
        seen[host] += 1
    return places


class _DeviceChoice(WorkerPlugin):
    name = "gpubatch-opencl"

    def __init__(self, places: Mapping[Any, int]) -> None:
        self._places = places

    def setup(self, worker: Any) -> None:
        with suppress(JobRefusedError):  # it is refused, for the same reason, when offered the job
            open_backend("opencl").select(self._places.get(worker.name, 0))


def deal_devices(client: Client, places: Mapping[Any, int], stack: ExitStack) -> None:
    """Workers, by name, take their host's devices in turn, and the same again if they restart."""

    def forget() -> None:
        with suppress(Exception):  # the scheduler has gone, or another job has done it
            client.unregister_worker_plugin(_DeviceChoice.name)

    client.register_plugin(_DeviceChoice(places))
    stack.callback(forget)
