"""Fills in templates. Everything is escaped: names and attributes come from users' data."""

from functools import cache
from typing import Any

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader

from gpubatch.timing.stopwatch import COPIES, STAGES
from gpubatch.timing.wording import duration, figure, findings, missing_lines, rate, run_line, size


def render(template: str, *loaders: BaseLoader, **variables: Any) -> str:
    """Fill in one of our templates. `loaders` find any others that it extends."""
    return _environment(*loaders).get_template(template).render(variables)


@cache
def _environment(*loaders: BaseLoader) -> Environment:
    loader = ChoiceLoader([PackageLoader("gpubatch.pages"), *loaders])
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(duration=duration, figure=figure, size=size, rate=rate)
    environment.globals.update(
        STAGES=STAGES,
        COPIES=COPIES,
        findings=findings,
        missing_lines=missing_lines,
        run_line=run_line,
    )
    return environment
