"""What a job may say."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PlainValidator,
    PositiveInt,
    Tag,
    field_validator,
)

from gpubatch.job.cluster import Cluster
from gpubatch.job.fields import (
    SAMPLE_PREFIX,
    Location,
    Number,
    Section,
    brief,
    one_of,
    parse_number,
)
from gpubatch.job.ranges import Range, Spacing
from gpubatch.kernels.methods import Method

# Union members are told apart by these tags, which messages leave out of a key's path.
TAGS = _LIST, _NAME, _STORED, _MAPPING = "<list>", "<name>", "<stored>", "<mapping>"


def _form(value: object) -> str:
    if isinstance(value, Mapping):
        return _STORED if "path" in value or "variable" in value else _MAPPING
    return _NAME if isinstance(value, str) else _LIST


def _off_grid(value: object) -> float:
    if isinstance(value, str) and value.lower() in ("clamp", "extrapolate", "error"):
        raise ValueError(f"{brief(value)} is not supported yet; give nan or a number")
    return parse_number(value)


def _number_or_none(value: object) -> float | str:
    return "none" if isinstance(value, str) and value.lower() == "none" else parse_number(value)


class Stored(Section):
    """A variable in another store, or a lone array."""

    path: Location
    variable: str | None = None


_Numbers = Annotated[list[Number], Field(min_length=1), Tag(_LIST)]
_Variable = Annotated[str, Tag(_NAME)] | Annotated[Stored, Tag(_STORED)]
_Method = Annotated[Method, one_of(*get_args(Method), unsupported=("pchip", "conservative"))]


class Axis(Section):
    unsupported = ("scale", "off_grid")

    to: Annotated[_Numbers | _Variable | Annotated[Range, Tag(_MAPPING)], Discriminator(_form)]
    nodes: (
        Annotated[_Numbers | _Variable | Annotated[Spacing, Tag(_MAPPING)], Discriminator(_form)]
        | None
    ) = Field(None, alias="from")
    period: Annotated[Literal["none"], PlainValidator(_number_or_none)] | None = None

    @field_validator("period")
    @classmethod
    def _not_periodic(cls, period: object) -> object:
        if period != "none":
            raise ValueError("periodic axes are not supported yet; only 'none' is accepted")
        return period


class Input(Section):
    unsupported = ("select", "storage_options")

    path: Location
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
    unsupported = ("shards", "dtype", "zarr_format", "storage_options")

    path: Location
    compressor: Annotated[Literal["lz4", "zstd", "none"], one_of("lz4", "zstd", "none")] = "lz4"
    chunks: dict[str, PositiveInt] = Field(default_factory=dict)

    @field_validator("path")
    @classmethod
    def _not_a_sample(cls, path: str) -> str:
        if path.startswith(SAMPLE_PREFIX):
            raise ValueError(f"{brief(path)} names a sample, which can only be read")
        return path


class Job(Section):
    input: Input
    output: Output
    axes: dict[str, Axis]
    method: Annotated[
        Annotated[_Method, Tag(_NAME)] | Annotated[dict[str, _Method], Tag(_MAPPING)],
        Discriminator(lambda value: _MAPPING if isinstance(value, Mapping) else _NAME),
    ] = "linear"
    off_grid: Annotated[float, PlainValidator(_off_grid)] = math.nan
    missing: Annotated[str, one_of("propagate", unsupported=("skip",))] = "propagate"
    cluster: Cluster = Field(default_factory=lambda: Cluster.model_validate({}))

    @field_validator("axes")
    @classmethod
    def _one_or_two(cls, axes: dict[str, Any]) -> dict[str, Any]:
        if not 1 <= len(axes) <= 2:
            raise ValueError(f"give one or two axes, not {len(axes)}")
        return axes
