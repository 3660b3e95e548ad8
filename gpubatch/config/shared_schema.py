"""What several sections of a job may say."""

from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from gpubatch.config.values import PathOrUrl, Section, StorageOptions, one_of, parse_number
from gpubatch.errors import suggest
from gpubatch.formulas.methods import METHODS
from gpubatch.operators.axis_table import EDGE_RULES


def _off_grid(value: object) -> float | str:
    word = value.strip().lower() if isinstance(value, str) else ""
    try:
        return word if word in EDGE_RULES else parse_number(value)
    except ValueError as error:
        raise ValueError(f"{error}. {suggest(word, ['nan', *EDGE_RULES])}") from None


class Stored(Section):
    """A variable in another store, or a lone array."""

    path: PathOrUrl
    """The store that holds it, relative to the job file, or a URL."""
    variable: str | None = None
    """Its name there. A lone array needs none."""
    storage_options: StorageOptions = Field(default_factory=dict)
    """fsspec's settings for a URL."""


OffGrid = Annotated[float | str, PlainValidator(_off_grid, float | Literal[("nan", *EDGE_RULES)])]
MethodName = Annotated[str, one_of(*METHODS)]
