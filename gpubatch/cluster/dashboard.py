"""The gpubatch tab in Dask's dashboard, and the same figures as JSON."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tornado.web import RequestHandler

from gpubatch.pages.rendering import render

Jobs: TypeAlias = Callable[[], dict[str, dict[str, Any]]]

TAB = "gpubatch"


class _Page(RequestHandler):
    def initialize(self, content: Callable[[], Any]) -> None:
        self._content = content

    def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.write(self._content())


def add_pages(scheduler: Any, jobs: Jobs) -> None:
    frame = _dask_frame(scheduler)
    frame["pages"].insert(1, TAB)
    pages: dict[str, Callable[[], Any]] = {
        TAB: lambda: render("tab.html", **frame, jobs=jobs()),
        f"{TAB}/panels": lambda: render("panels.html", jobs=jobs()),
        rf"{TAB}\.json": lambda: {"jobs": jobs()},
    }
    prefix = frame["prefix"].rstrip("/")
    routes = [(f"{prefix}/{path}", _Page, {"content": page}) for path, page in pages.items()]
    scheduler.http_application.add_handlers(".*", routes)


def _dask_frame(scheduler: Any) -> dict[str, Any]:
    """The variables behind the navigation bar of Dask's own pages. No public API reaches them."""
    for application in scheduler.http_application.applications:
        if status := getattr(application, "applications", {}).get("/status"):
            frame: dict[str, Any] = status.application.handlers[0]._func.args[1]
            return frame
    return {"prefix": "/", "pages": [], "plots": []}  # a scheduler with no Bokeh has no such pages
