"""What a job may say."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from gpubatch.config.cluster_schema import Cluster
from gpubatch.config.grid_schema import GridSettings
from gpubatch.config.ranges import Range, Spacing
from gpubatch.config.shared_schema import MethodName, OffGrid, Stored
from gpubatch.config.time_text import parse_time
from gpubatch.config.transform_schema import TransformSettings
from gpubatch.config.values import (
    SAMPLE_PREFIX,
    NumberOrTime,
    PathOrUrl,
    Section,
    StorageOptions,
    TextOrLines,
    brief,
    is_url,
    one_of,
    parse_finite,
    parse_number,
    public,
)
from gpubatch.errors import suggest
from gpubatch.formulas.dialect import MAX_AXES

# Union members are told apart by these tags, which messages leave out of a key's path.
TAGS = "<list>", "<name>", "<stored>", "<mapping>", "<every>", "<formula>", "<factor>"
_LIST, _NAME, _STORED, _MAPPING, _EVERY, _FORMULA, _FACTOR = TAGS
ROLES = ("plain", "latitude", "longitude", "angle", "label", "amount")
MAX_GRID_POINTS = 10**13
_OTHER_FORMATS = (
    *(".tif", ".tiff", ".btf", ".tf8", ".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2"),
    *(".nc3", ".nc4", ".cdf", ".netcdf"),
    *(".h5", ".hdf5", ".csv", ".npy", ".png"),
)
_DTYPES = [
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("complex64", "complex128", "same"),
]


def _form(value: object) -> str:
    if isinstance(value, Mapping):
        forms = {"path": _STORED, "variable": _STORED, "every": _EVERY}
        forms |= {"formula": _FORMULA, "terms": _FORMULA, "factor": _FACTOR}
        return next((form for key, form in forms.items() if key in value), _MAPPING)
    return _STORED if isinstance(value, Stored) else _NAME if isinstance(value, str) else _LIST


def _number_or_name(value: object) -> float | str:
    try:
        return parse_finite(value)
    except ValueError:
        if isinstance(value, str):
            return value
        raise


def _selection(value: Any) -> Any:
    """A label, a list of them, or `{start, stop}`. Only the coordinate says what type they have."""
    labels = list(value.values()) if isinstance(value, Mapping) else value
    if isinstance(value, Mapping) and not set(value) <= {"start", "stop"}:
        raise ValueError("a range of labels has only 'start' and 'stop'")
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


_NumberOrNone = Annotated[
    float | Literal["none"], PlainValidator(_number_or_none, float | Literal["none"])
]
_Label = Annotated[Any, PlainValidator(lambda x: parse_time(x) or parse_number(x), NumberOrTime)]
_Numbers = Annotated[list[_Label], Field(min_length=1), Tag(_LIST)]
_Variable = Annotated[str, Tag(_NAME)] | Annotated[Stored, Tag(_STORED)]


_Names = Annotated[
    list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x, TextOrLines)
]
Mask = Annotated[str, one_of("all", "declared")]


class Every(Section):
    """Each calendar period that the input overlaps."""

    every: Annotated[str, one_of("hour", "day", "month", "year")]
    """The period. Each is labelled by its start, and has bounds."""


class Factor(Section):
    """As many pixels as that times the input's, with the same outer edges."""

    factor: Annotated[Any, PlainValidator(parse_finite, float)]
    """Below 1 to shrink, and above 1 to enlarge."""


class Formula(Section):
    """Model levels, by one of CF's formulas."""

    formula: str
    """Its standard name, such as atmosphere_hybrid_sigma_pressure_coordinate."""
    terms: dict[
        str,
        Annotated[
            Annotated[Any, PlainValidator(_number_or_name, float | str), Tag(_NAME)]
            | Annotated[Stored, Tag(_STORED)],
            Discriminator(lambda x: _STORED if isinstance(x, Mapping | Stored) else _NAME),
        ],
    ]
    """For each term, a variable's name, a number or {path, variable}."""


class Axis(Section):
    to: Annotated[
        _Numbers
        | _Variable
        | Annotated[Range, Tag(_MAPPING)]
        | Annotated[Every, Tag(_EVERY)]
        | Annotated[Factor, Tag(_FACTOR)],
        Discriminator(lambda x: _form(x).replace(_FORMULA, _MAPPING)),
    ]
    """Where values are wanted: a list, a range, a name, {path, variable}, {every} or {factor}."""
    units: str | None = None
    """The positions' units, if not the nodes'."""
    nodes: (
        Annotated[
            _Numbers
            | _Variable
            | Annotated[Spacing, Tag(_MAPPING)]
            | Annotated[Formula, Tag(_FORMULA)],
            Discriminator(lambda x: _form(x).replace(_EVERY, _MAPPING).replace(_FACTOR, _MAPPING)),
        ]
        | None
    ) = Field(None, alias="from")
    """Where the values sit, if not at the dimension's coordinate, or else at 0, 1, 2..."""
    period: _NumberOrNone | None = None
    """The length of the circle that the axis goes round. A longitude has 360 unless `none`."""
    scale: Annotated[str, one_of("linear", "log")] = "linear"
    """`log` interpolates in the logarithm of the coordinate."""
    off_grid: OffGrid | None = None
    """This axis's own rule for positions beyond its nodes."""
    method: MethodName | None = None
    """This axis's own method. Axes with different methods run in the order written."""
    antialias: bool | None = None
    """Widens the method by the ratio of the spacings. The default with a factor below 1."""

    @model_validator(mode="after")
    def _check_factor(self) -> Self:
        if isinstance(self.to, Factor) and (
            self.units or self.scale == "log" or self.off_grid is not None
        ):
            raise ValueError("a factor counts pixels, so it takes no units, log scale or off_grid")
        return self

    @property
    def own_method(self) -> str | None:
        return self.method or ("conservative" if isinstance(self.to, Every) else None)

    @property
    def stores(self) -> list[Stored]:
        terms = self.nodes.terms.values() if isinstance(self.nodes, Formula) else ()
        return [x for x in (self.nodes, self.to, *terms) if isinstance(x, Stored)]


class Input(Section):
    path: PathOrUrl
    """Zarr, .npy, NetCDF or TIFF (or a glob), relative to the job file; a URL; sample:ridges."""
    storage_options: StorageOptions = Field(default_factory=dict)
    """fsspec's settings for a URL."""
    group: str | None = None
    """A group within it, such as model/surface."""
    level: NonNegativeInt = 0
    """The level of an OME-Zarr image to read, where 0 is the finest."""
    select: dict[str, Annotated[Any, PlainValidator(_selection)]] = Field(default_factory=dict)
    """A subset, by dimension: a label, a list of labels, or {start, stop}."""
    variables: Annotated[_Names, Field(min_length=1)] | None = None
    """Those to interpolate. By default, every numeric one that has an axis or a grid."""
    missing_value: _NumberOrNone | None = None
    """One more stored value that means missing, or `none`."""
    mask: Mask = "all"
    """With `declared`, values beyond `valid_range` and NetCDF's default fill are not missing."""


class Output(Section):
    path: PathOrUrl
    """A Zarr folder, or a NetCDF file if it ends in .nc; relative to the job file, or a URL."""
    storage_options: StorageOptions = Field(default_factory=dict)
    """fsspec's settings for a URL."""
    compressor: Annotated[Literal["lz4", "zstd", "none"], one_of("lz4", "zstd", "none")] = "lz4"
    """How chunks are compressed. NetCDF has deflate, unless this is none."""
    chunks: dict[str, PositiveInt] = Field(default_factory=dict)
    """Sizes by dimension, such as {time: 8}. By default they follow the input's."""
    shards: dict[str, PositiveInt] = Field(default_factory=dict)
    """Sizes by dimension, in multiples of the chunks."""
    dtype: Annotated[str, PlainValidator(_dtype, Literal[tuple(_DTYPES)])] | None = None
    """The stored type, if not the computed one, or `same` for the input's. Integers round."""
    zarr_format: Annotated[int, Field(ge=2, le=3)] = 3
    """The version of Zarr: 3 by default, or 2."""
    levels: PositiveInt = 1
    """How many levels an OME-Zarr output has in all. Each halves the axes in space."""

    @property
    def is_netcdf(self) -> bool:
        return public(self.path).rstrip("/").lower().endswith(".nc")

    @model_validator(mode="after")
    def _suits_the_format(self) -> Self:
        for key in ("shards", "zarr_format", "levels") if self.is_netcdf else ():
            if key in self.model_dump(exclude_defaults=True):
                raise ValueError(f"'{key}' is for Zarr; leave it out, or end the path in .zarr")
        if self.shards and self.zarr_format == 2:
            raise ValueError("'shards' needs zarr_format 3")
        return self

    @field_validator("path")
    @classmethod
    def _can_be_written(cls, path: str) -> str:
        if path.startswith(SAMPLE_PREFIX):
            raise ValueError(f"{brief(path)} names a sample, which can only be read")
        for suffix in (x for x in _OTHER_FORMATS if public(path).rstrip("/").lower().endswith(x)):
            raise ValueError(f"gpubatch does not write {suffix} files; end it in .zarr or .nc")
        return path


class Operation(Section):
    """What is computed, whatever holds the data."""

    axes: dict[str, Axis] = Field(
        default_factory=dict, json_schema_extra={"minProperties": 1, "maxProperties": MAX_AXES}
    )
    """One to three dimensions to interpolate along, by name, or by number if they have none."""
    grid: GridSettings | None = None
    """A grid on the Earth to put the data on, after any axes."""
    transform: TransformSettings | None = None
    """An affine transform of an image or a volume, in place of axes and a grid."""
    method: Annotated[
        Annotated[MethodName, Tag(_NAME)] | Annotated[dict[str, MethodName], Tag(_MAPPING)],
        Discriminator(lambda value: _MAPPING if isinstance(value, Mapping) else _NAME),
    ] = "linear"
    """One method for all variables, or a mapping by variable."""
    off_grid: OffGrid = math.nan
    """The result beyond the nodes: nan (the default), a number, clamp, extrapolate or error."""
    missing: Annotated[str, one_of("propagate", "skip")] = "propagate"
    """Whether a missing value spoils the outputs beside it, or is skipped."""
    min_valid: Annotated[Any, PlainValidator(parse_finite, float)] = 0
    """With `missing: skip`, the least share of an output's weight that must be valid."""
    angles: _Names = Field(default_factory=list)
    """Variables that are angles, besides those that say so."""
    treat: dict[str, Annotated[str, one_of(*ROLES)]] = Field(default_factory=dict)
    """What a variable is, where gpubatch would conclude otherwise."""

    @property
    def general_method(self) -> str | None:
        """The one that the job sets for all variables, if it sets one."""
        is_set = "method" in self.model_fields_set
        return self.method if is_set and isinstance(self.method, str) else None

    @property
    def stores(self) -> list[Stored]:
        """The other files that it reads."""
        steps = (*self.axes.values(), self.grid, self.transform)
        return [x for step in steps if step for x in step.stores]

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        if not (self.axes or self.grid or self.transform):
            raise ValueError("axes or grid is required, or else transform")
        if self.transform and (self.axes or self.grid):
            raise ValueError("transform does not go with axes or grid; make two jobs of them")
        if not 0 <= self.min_valid <= 1:
            raise ValueError(f"min_valid is a share, from 0 to 1, not {self.min_valid}")
        if self.min_valid and self.missing != "skip":
            raise ValueError("min_valid needs `missing: skip`")
        return self

    def methods_along(self, axis: Axis) -> list[str]:
        """Those that some variable may take along it."""
        if isinstance(self.method, dict):
            return [*self.method.values(), axis.own_method or "linear"]
        return [axis.own_method or self.method]

    @field_validator("axes")
    @classmethod
    def _few_enough(cls, axes: dict[str, Any]) -> dict[str, Any]:
        if not 1 <= len(axes) <= MAX_AXES:
            raise ValueError(f"give one, two or three axes, not {len(axes)}")
        ranges = [x.to for x in axes.values() if isinstance(x.to, Range) and not x.to.is_of_times]
        if math.prod(x.count() for x in ranges) > MAX_GRID_POINTS:
            raise ValueError(f"ranges may form a grid of at most {MAX_GRID_POINTS:,} points")
        return axes


class Job(Operation):
    """A gpubatch job."""

    input: Input
    """The data to read."""
    output: Output
    """The Zarr group to write."""
    cluster: Cluster = Field(default_factory=lambda: Cluster.model_validate({}))
    """Where the job runs. By default on this machine, on its GPUs if it has any."""

    @property
    def is_remote(self) -> bool:
        return is_url(self.input.path) or is_url(self.output.path)
