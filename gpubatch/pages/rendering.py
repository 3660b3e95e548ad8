"""Fills in templates. Everything is escaped: names and attributes come from users' data."""

from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, PrefixLoader

from gpubatch.timing import wording
from gpubatch.timing.stopwatch import COPIES, STAGES


def render(template: str, **variables: Any) -> str:
    return _environment().get_template(template).render(variables)


@cache
def _environment() -> Environment:
    dask = PrefixLoader({"dask": PackageLoader("distributed", "http/templates")})
    environment = Environment(
        loader=ChoiceLoader([PackageLoader("gpubatch.pages"), dask]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": wording.duration,
        "size": wording.size,
        "rate": wording.rate,
    }
    environment.globals |= {
        "STAGES": STAGES,
        "COPIES": COPIES,
        "findings": wording.findings,
        "missing_lines": wording.missing_lines,
    }
    return environment
