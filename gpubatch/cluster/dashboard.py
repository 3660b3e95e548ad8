"""The gpubatch tab in Dask's dashboard, and the same figures as JSON."""

from collections.abc import Callable
from typing import Any

from tornado.web import RequestHandler

from gpubatch.cluster.dask_internals import DASHBOARD_TEMPLATES, add_routes, dashboard_frame
from gpubatch.pages.rendering import render

type Jobs = Callable[[], dict[str, dict[str, Any]]]

TAB = "gpubatch"


class _Page(RequestHandler):
    def initialize(self, content: Callable[[], Any]) -> None:
        self._content = content

    def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.write(self._content())


def add_pages(scheduler: Any, jobs: Jobs) -> None:
    frame = dashboard_frame(scheduler)
    frame["pages"].insert(1, TAB)
    pages: dict[str, Callable[[], Any]] = {
        TAB: lambda: render("tab.html", DASHBOARD_TEMPLATES, **frame, jobs=jobs()),
        f"{TAB}/panels": lambda: render("panels.html", jobs=jobs()),
        rf"{TAB}\.json": lambda: {"jobs": jobs()},
    }
    prefix = frame["prefix"].rstrip("/")
    routes = [(f"{prefix}/{path}", _Page, {"content": page}) for path, page in pages.items()]
    add_routes(scheduler, routes)
