"""Every use of `distributed` beyond its public API. pyproject.toml caps its version for these."""

from contextlib import suppress
from functools import cache
from typing import Any

from distributed import Nanny
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT as MEMORY_LIMIT
from jinja2 import PackageLoader, PrefixLoader

DASHBOARD_TEMPLATES = PrefixLoader({"dask": PackageLoader("distributed", "http/templates")})


def name_inproc_host(address: str) -> None:
    """Set the host in `inproc://` addresses, which Dask would otherwise ask the network for."""
    inproc.global_manager._ip = inproc.global_manager._ip or address


def send_promptly(client: Any) -> None:
    """A client holds each message for up to 10 ms, which is a tenth of a small job."""
    client.scheduler_comm.interval = 0.001


@cache
def let_nannies_close() -> None:
    """One that fails to kill its worker is left closing, and its cluster then fails or hangs.

    It fails if the worker takes over a second to go, or died as it was spawned.
    """
    own = Nanny.kill

    async def kill(nanny: Nanny, **options: Any) -> None:
        with suppress(TimeoutError, AssertionError):
            await own(nanny, **options)

    Nanny.kill = kill  # type: ignore[assignment,method-assign]


def dashboard_frame(scheduler: Any) -> dict[str, Any]:
    """The variables behind the navigation bar of Dask's own pages."""
    for application in scheduler.http_application.applications:
        if status := getattr(application, "applications", {}).get("/status"):
            frame: dict[str, Any] = status.application.handlers[0]._func.args[1]
            return frame
    return {"prefix": "/", "pages": [], "plots": []}  # a scheduler with no Bokeh has no such pages


def add_routes(scheduler: Any, routes: list[Any]) -> None:
    scheduler.http_application.add_handlers(".*", routes)


def remove_worker_plugin(scheduler: Any, name: str) -> None:
    if name in scheduler.worker_plugins:
        scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


def hand_over(client: str, addresses: list[str], dask_scheduler: Any) -> bool:
    """Give these workers the client's tasks that no worker may run, and say if any is running."""
    wanted = dask_scheduler.clients[client].wants_what
    running = {worker.address for worker in dask_scheduler.running} & set(addresses)
    stranded = [task.key for task in dask_scheduler.unrunnable if task in wanted]
    if running and stranded:
        dask_scheduler.set_restrictions(dict.fromkeys(stranded, addresses))
        dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), "gpubatch-hand-over")
    return bool(running)
