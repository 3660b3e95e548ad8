"""What a job may say."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PlainValidator,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from gpubatch.errors import suggest
from gpubatch.job.cluster import Cluster
from gpubatch.job.fields import (
    SAMPLE_PREFIX,
    Location,
    Section,
    StorageOptions,
    brief,
    one_of,
    parse_number,
)
from gpubatch.job.ranges import Range, Spacing
from gpubatch.job.times import parse_time
from gpubatch.kernels.dialect import MAX_AXES
from gpubatch.kernels.methods import Method
from gpubatch.kernels.ruler import EDGE_RULES

# Union members are told apart by these tags, which messages leave out of a key's path.
TAGS = _LIST, _NAME, _STORED, _MAPPING = "<list>", "<name>", "<stored>", "<mapping>"
_DTYPES = [
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("complex64", "complex128"),
]


def _form(value: object) -> str:
    if isinstance(value, Mapping):
        return _STORED if "path" in value or "variable" in value else _MAPPING
    return _STORED if isinstance(value, Stored) else _NAME if isinstance(value, str) else _LIST


def _off_grid(value: object) -> float | str:
    word = value.strip().lower() if isinstance(value, str) else ""
    try:
        return word if word in EDGE_RULES else parse_number(value)
    except ValueError as error:
        raise ValueError(f"{error}. {suggest(word, ['nan', *EDGE_RULES])}") from None


def _selection(value: Any) -> Any:
    """A label, a list of them, or `{start, stop}`. Only the coordinate says what type they have."""
    labels = list(value.values()) if isinstance(value, Mapping) else value
    if isinstance(value, Mapping) and not set(value) <= {"start", "stop"}:
        raise ValueError("a stretch of labels has only 'start' and 'stop'")
    for label in labels if isinstance(labels, list) else [labels]:
        if isinstance(label, Mapping | list) or (label is None and label is value):
            raise ValueError(f"expected a label, a list or {{start, stop}}, not {brief(label)}")
    return value


def _dtype(value: object) -> str:
    if str(value).lower() not in _DTYPES:
        raise ValueError(f"{brief(value)} is not valid. {suggest(str(value).lower(), _DTYPES)}")
    return str(value).lower()


def _number_or_none(value: object) -> float | str:
    return "none" if isinstance(value, str) and value.lower() == "none" else parse_number(value)


class Stored(Section):
    """A variable in another store, or a lone array."""

    path: Location
    variable: str | None = None
    storage_options: StorageOptions = Field(default_factory=dict)


_OffGrid = Annotated[float | str, PlainValidator(_off_grid)]
_Label = Annotated[Any, PlainValidator(lambda x: parse_time(x) or parse_number(x))]
_Numbers = Annotated[list[_Label], Field(min_length=1), Tag(_LIST)]
_Variable = Annotated[str, Tag(_NAME)] | Annotated[Stored, Tag(_STORED)]
_Method = Annotated[Method, one_of(*get_args(Method))]


class Axis(Section):
    to: Annotated[_Numbers | _Variable | Annotated[Range, Tag(_MAPPING)], Discriminator(_form)]
    nodes: (
        Annotated[_Numbers | _Variable | Annotated[Spacing, Tag(_MAPPING)], Discriminator(_form)]
        | None
    ) = Field(None, alias="from")
    period: Annotated[float | Literal["none"], PlainValidator(_number_or_none)] | None = None
    scale: Annotated[str, one_of("linear", "log")] = "linear"
    off_grid: _OffGrid | None = None


class Input(Section):
    path: Location
    storage_options: StorageOptions = Field(default_factory=dict)
    select: dict[str, Annotated[Any, PlainValidator(_selection)]] = Field(default_factory=dict)
    variables: (
        Annotated[
            list[str],
            Field(min_length=1),
            BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
        ]
        | None
    ) = None
    missing_value: Annotated[float | Literal["none"], PlainValidator(_number_or_none)] | None = None


class Output(Section):
    path: Location
    storage_options: StorageOptions = Field(default_factory=dict)
    compressor: Annotated[Literal["lz4", "zstd", "none"], one_of("lz4", "zstd", "none")] = "lz4"
    chunks: dict[str, PositiveInt] = Field(default_factory=dict)
    shards: dict[str, PositiveInt] = Field(default_factory=dict)
    dtype: Annotated[str, PlainValidator(_dtype)] | None = None
    zarr_format: Annotated[int, Field(ge=2, le=3)] = 3

    @model_validator(mode="after")
    def _shards_need_v3(self) -> Self:
        if self.shards and self.zarr_format == 2:
            raise ValueError("'shards' needs zarr_format 3")
        return self

    @field_validator("path")
    @classmethod
    def _not_a_sample(cls, path: str) -> str:
        if path.startswith(SAMPLE_PREFIX):
            raise ValueError(f"{brief(path)} names a sample, which can only be read")
        return path


class Operation(Section):
    """What is computed, whatever holds the data."""

    axes: dict[str, Axis]
    method: Annotated[
        Annotated[_Method, Tag(_NAME)] | Annotated[dict[str, _Method], Tag(_MAPPING)],
        Discriminator(lambda value: _MAPPING if isinstance(value, Mapping) else _NAME),
    ] = "linear"
    off_grid: _OffGrid = math.nan
    missing: Annotated[str, one_of("propagate", "skip")] = "propagate"

    @field_validator("axes")
    @classmethod
    def _few_enough(cls, axes: dict[str, Any]) -> dict[str, Any]:
        if not 1 <= len(axes) <= MAX_AXES:
            raise ValueError(f"give one, two or three axes, not {len(axes)}")
        return axes


class Job(Operation):
    input: Input
    output: Output
    cluster: Cluster = Field(default_factory=lambda: Cluster.model_validate({}))
