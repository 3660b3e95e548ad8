"""The gpubatch tab in Dask's dashboard, and the same figures as JSON."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tornado.web import RequestHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from gpubatch.cluster.dask_internals import DASHBOARD_TEMPLATES, add_routes, add_tab
from gpubatch.pages.rendering import render

type Jobs = Callable[[], dict[str, dict[str, Any]]]

TAB = "gpubatch"


class _Page(RequestHandler):
    def initialize(self, content: Callable[[], Any]) -> None:
        self._content = content

    def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.write(self._content())


class _Viewer(WebSocketHandler):
    """An open tab, which is sent the panels whenever it asks."""

    def initialize(self, jobs: Jobs, viewers: set["_Viewer"]) -> None:
        self._jobs, self._viewers = jobs, viewers

    def open(self, *_arguments: str, **_named: str) -> None:
        self._viewers.add(self)
        self.set_nodelay(True)
        self.on_message("")

    def on_message(self, message: str | bytes) -> None:
        with suppress(WebSocketClosedError):
            self.write_message(render("panels.html", jobs=self._jobs()))

    def on_close(self) -> None:
        self._viewers.discard(self)


class Dashboard:
    """Adds the pages to a scheduler."""

    def __init__(self, scheduler: Any, jobs: Jobs) -> None:
        self._loop, self._viewers = scheduler.loop, set[_Viewer]()
        prefix, frame = add_tab(scheduler, TAB)
        path = f"{prefix.rstrip('/')}/{TAB}"

        def tab() -> str:
            return render("tab.html", DASHBOARD_TEMPLATES, **frame(), jobs=jobs())

        routes = [
            (path, _Page, {"content": tab}),
            (rf"{path}\.json", _Page, {"content": lambda: {"jobs": jobs()}}),
            (f"{path}/panels", _Viewer, {"jobs": jobs, "viewers": self._viewers}),
        ]
        add_routes(scheduler, routes)

    def push(self) -> None:
        """A job's own cluster closes as the job ends, before a tab would ask again."""
        for viewer in list(self._viewers):
            self._loop.add_callback(viewer.on_message, "")

    def close(self) -> None:
        for viewer in list(self._viewers):
            self._loop.add_callback(viewer.close)
