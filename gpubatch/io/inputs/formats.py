"""Opens an input of any format as named variables, reading only metadata."""

import glob
import pkgutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpubatch.cf.groups import UnknownGroupError
from gpubatch.cf.joining import join
from gpubatch.cf.masking import with_masks
from gpubatch.cf.variable import LONE_ARRAY, Dataset
from gpubatch.config.values import public
from gpubatch.errors import JobRefusedError, StoreError
from gpubatch.io import retries
from gpubatch.io.inputs.levels import UnknownLevelError, check_level
from gpubatch.io.location import Location
from gpubatch.io.objects import Stat, in_threads, objects_at, stat_from

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5")
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
_GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")
_RETRIES_AT_FIRST = 4  # few, because a wrong address is likelier than an outage


class Format(NamedTuple):
    """How inputs of one format are recognised, opened and listed."""

    name: str
    recognises: Callable[[Location], bool]
    # MODULE:FUNCTION in this package, imported if used. From a Location and the names that lead
    # to a group, it gives a Dataset for each file.
    opener: str
    listing: Callable[[Location, Iterable[str]], dict[str, Stat]]  # what holds these variables
    extra: str | None = None  # that installs the libraries it needs
    has_levels: bool = False  # so that its opener takes a `level`

    @property
    def is_files(self) -> bool:
        """Whether its listing has whole paths, and not keys within one store."""
        return self.listing is _list_files


def _is_npy(location: Location) -> bool:
    return str(location).lower().endswith(".npy") and not location.is_glob


def _is_tiff(location: Location) -> bool:
    is_folder = not location.is_remote and Path(location.path).is_dir()
    return str(location).lower().endswith(_TIFF_SUFFIXES) and not is_folder


def _is_grib(location: Location) -> bool:
    """Many archives give their files no suffix, so on a disk the first one's start decides too."""
    has_suffix = str(location).lower().endswith(_GRIB_SUFFIXES)
    if location.is_remote:
        return has_suffix
    pattern = location.path if location.is_glob else glob.escape(location.path)
    for path in sorted(glob.iglob(pattern, recursive=True)):  # noqa: PTH207
        with suppress(OSError), Path(path).open("rb") as file:
            return has_suffix or file.read(4) == b"GRIB"
    return False


def _is_netcdf(location: Location) -> bool:
    if location.is_remote:
        return location.is_glob or str(location).lower().endswith(_NETCDF_SUFFIXES)
    return location.is_glob or Path(location.path).is_file()


def _list_folders(location: Location, variables: Iterable[str]) -> dict[str, Stat]:
    objects = objects_at(location)
    folders = [x for x in variables if x != LONE_ARRAY or objects.listing(x)] or [""]
    return {key: x for part in objects.map(objects.listing, folders) for key, x in part.items()}


def _list_files(location: Location, _variables: Iterable[str]) -> dict[str, Stat]:
    (filesystem, _), paths = location.filesystem(), location.attempt("", location.files)
    if location.is_remote:
        found = in_threads(lambda x: location.attempt("", partial(filesystem.info, x)), paths)
        return {public(x): stat_from(info) for x, info in zip(paths, found, strict=True)}
    return {path: x for path in paths for x in objects_at(Location(path, {})).listing().values()}


# An input has the first format that recognises it.
FORMATS = (
    Format(".npy", _is_npy, "npy_input:open_npy", _list_files),
    Format("TIFF", _is_tiff, "tiff_input:open_tiff", _list_files, "tiff"),
    Format("GRIB", _is_grib, "grib_input:open_grib", _list_files, "grib"),
    Format("NetCDF", _is_netcdf, "netcdf_input:open_netcdf", _list_files),
    Format("Zarr", lambda _location: True, "zarr_input:open_zarr", _list_folders, has_levels=True),
)


POINTS = Format("CSV", lambda _location: True, "points:open_points", _list_files)


def format_of(location: Location, key: str = "") -> Format:
    """`key` is the job's name for the path."""
    if key == "grid.to.points":
        return POINTS
    return next(x for x in FORMATS if x.recognises(location))


def open_dataset(
    location: Location, key: str, group: str = "", mask: str = "all", level: int = 0
) -> Dataset:
    """Open the input at a location. `key` is the job's name for its path, for messages."""
    try:
        name = f"{__package__}.{(form := format_of(location, key)).opener}"
        opener = partial(pkgutil.resolve_name(name), location, [*filter(None, group.split("/"))])
        if form.has_levels:
            opener = partial(opener, level=level)
        else:
            check_level(level, 1)
        files = retries.retrying(opener, retries.DELAYS[:_RETRIES_AT_FIRST])
        return join({path: with_masks(x, mask) for path, x in files.items()})
    except UnknownGroupError as error:
        raise JobRefusedError(f"input.group: {error}") from None
    except UnknownLevelError as error:
        raise JobRefusedError(f"input.level: {error}") from None
    except StoreError as error:
        raise JobRefusedError(f"{key}: cannot open {error}") from None
    except FileNotFoundError:
        raise JobRefusedError(f"{key}: {location} does not exist, or holds no data set") from None
    except Exception as error:  # each file system and format has its own
        if isinstance(error, ModuleNotFoundError) and form.extra:
            raise JobRefusedError(
                f"{key}: {form.name} needs {error.name}: pip install 'gpubatch[{form.extra}]'"
            ) from None
        *others, last = (x.name for x in reversed(FORMATS))
        hint = f". An input is {', '.join(others)} or {last}." * ("file format" in str(error))
        raise JobRefusedError(
            f"{key}: cannot open {location}: {location.describe(error)}{hint}"
        ) from None
