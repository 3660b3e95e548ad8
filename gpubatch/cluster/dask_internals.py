"""Every use of `distributed` beyond its public API. pyproject.toml caps its version for these."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from distributed import Nanny
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT as MEMORY_LIMIT
from jinja2 import PackageLoader, PrefixLoader
from tornado import web

type Frame = dict[str, Any]  # the variables behind the navigation bar of Dask's own pages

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


class BokehOnDemand(web.Application):
    """Gives a scheduler Dask's own pages at the first request: importing them is slow."""

    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self._scheduler, self.tabs = scheduler, list[str]()
        scheduler.http_application.add_application(self)

    @cached_property
    def frame(self) -> Frame:
        from distributed.dashboard.scheduler import connect

        scheduler = self._scheduler
        connect(scheduler.http_application, scheduler.http_server, scheduler, prefix="/")
        return _frame_with(scheduler, self.tabs)

    def find_handler(self, *request: Any, **options: Any) -> Any:
        _ = self.frame  # which adds the application that the scheduler asks next
        return super().find_handler(*request, **options)


def add_tab(scheduler: Any, name: str) -> tuple[str, Callable[[], Frame]]:
    """The prefix of the dashboard's paths, and what gives its frame."""
    found = [x for x in scheduler.http_application.applications if isinstance(x, BokehOnDemand)]
    if found and "frame" not in vars(found[0]):
        found[0].tabs.append(name)
        return "/", lambda: found[0].frame
    frame = _frame_with(scheduler, [name])
    return frame["prefix"], lambda: frame


def _frame_with(scheduler: Any, tabs: list[str]) -> Frame:
    frame: Frame = {"prefix": "/", "pages": [], "plots": []}  # of a scheduler with no Bokeh
    for application in scheduler.http_application.applications:
        if status := getattr(application, "applications", {}).get("/status"):
            frame = status.application.handlers[0]._func.args[1]
    frame["pages"][1:1] = tabs
    return frame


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
