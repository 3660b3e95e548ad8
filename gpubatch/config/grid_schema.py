"""What a job's `grid` may say."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from gpubatch.config.shared_schema import MethodName, OffGrid, Stored
from gpubatch.config.values import PathOrUrl, Section, StorageOptions, one_of, parse_finite

FINEST_HEALPIX = 20
_KINDS = ("resolution", "like", "healpix", "points")


def _positive(number: float) -> float:
    if number <= 0:
        raise ValueError(f"it must be above 0, not {number}")
    return number


def _as_stored(value: Any) -> Any:
    return value if isinstance(value, Mapping | Stored) else {"path": value}


_Number = Annotated[Any, PlainValidator(parse_finite, float)]
_File = Annotated[Stored, BeforeValidator(_as_stored, str | Stored)]


class GridTarget(Section):
    """Give one of resolution, like, healpix and points."""

    resolution: Annotated[_Number, AfterValidator(_positive)] | None = None
    """The side of a cell: in degrees, or in the units of `crs`."""
    bounds: Annotated[list[_Number], Field(min_length=4, max_length=4)] | None = None
    """West, south, east and north. By default, the source's extent."""
    crs: str | None = None
    """Any coordinate system that pyproj knows, such as EPSG:3035."""
    like: _File | None = None
    """A file whose grid to take, or {path, variable}."""
    healpix: Annotated[int, Field(ge=0, le=FINEST_HEALPIX)] | None = None
    """The refinement level of a nested HEALPix grid."""
    points: _File | None = None
    """A CSV file whose header names a latitude and a longitude."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(given := [key for key in _KINDS if getattr(self, key) is not None]) != 1:
            raise ValueError(
                f"give one of {', '.join(_KINDS)}, not {' and '.join(given) or 'none'}"
            )
        if self.resolution is None and (self.bounds or self.crs):
            raise ValueError("bounds and crs go with a resolution")
        if self.bounds:
            west, south, east, north = self.bounds
            is_on_earth = self.crs or (south >= -90 and north <= 90 and east - west <= 360)
            if south >= north or west == east or (self.crs and west > east) or not is_on_earth:
                raise ValueError(
                    f"bounds are [west, south, east, north], which {self.bounds} is not"
                )
        return self


class GridSource(Section):
    """What the input does not say of its own grid."""

    path: PathOrUrl | None = None
    """A file that holds the grid."""
    storage_options: StorageOptions = Field(default_factory=dict)
    """fsspec's settings for a URL."""
    latitude: str | None = None
    """The variable that holds the cells' latitudes."""
    longitude: str | None = None
    """And their longitudes."""
    crs: str | None = None
    """The coordinate system of the y and x coordinates."""
    healpix: Annotated[str, one_of("nested", "ring")] | None = None
    """The order of the cells, if the last dimension is a HEALPix grid."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.latitude) != bool(self.longitude):
            raise ValueError("latitude and longitude go together")
        if sum(map(bool, (self.latitude, self.crs, self.healpix))) > 1:
            raise ValueError("give only one of latitude with longitude, crs and healpix")
        return self

    @property
    def store(self) -> Stored | None:
        keys: dict[str, Any] = {"path": self.path, "storage_options": self.storage_options}
        return Stored.model_construct(**keys) if self.path else None


class GridSettings(Section):
    """From any grid on the Earth to any other."""

    to: GridTarget
    """The grid that is wanted."""
    source: GridSource = Field(default_factory=lambda: GridSource.model_validate({}), alias="from")
    """The input's grid, if it cannot be found."""
    vectors: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = Field(
        default_factory=list
    )
    """Pairs of components along the grid's own axes, which come out eastward and northward."""
    weights: _File | None = None
    """A weights file from CDO, ESMF or xESMF, to apply in place of gpubatch's own."""
    method: MethodName | None = None
    """The grid's own method."""
    off_grid: OffGrid | None = None
    """The grid's own rule for points that lie in no source cell."""

    @property
    def stores(self) -> list[Stored]:
        return [x for x in (self.source.store, self.to.like, self.to.points, self.weights) if x]
