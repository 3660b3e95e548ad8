"""Values as YAML on one line, so that no name from the data can escape a key or a comment."""

import math
import re
from decimal import Decimal
from typing import Any

import yaml


def flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow, value))}]"
    if isinstance(value, Decimal):
        return f"{value.normalize() + 0:f}"  # adding turns -0 into 0
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII) and yaml.safe_load(value) == value:
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()


def plain(value: object) -> Any:
    """A value as a job file would give it back, with every scalar as text."""
    return yaml.load(flow(value), yaml.BaseLoader)
