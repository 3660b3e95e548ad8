"""A target grid as `--grid` gives it."""

import re
from typing import Any

from gpubatch.config.loading import parse_yaml


def target_named(text: str) -> dict[str, Any]:
    """A resolution in degrees, a CSV file of points, any other file, or `grid.to` as YAML."""
    if text.lstrip().startswith("{"):
        return dict(parse_yaml(text, "--grid"))
    if re.fullmatch(r"[-+\d.,e ]+", text):
        return {"resolution": text}
    return {"points" if text.lower().endswith((".csv", ".tsv", ".txt")) else "like": text}
