"""Opens an input of any format as named variables, reading only metadata."""

import glob
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from gpubatch.cf.variable import LONE_ARRAY, Dataset
from gpubatch.config.values import public
from gpubatch.errors import JobRefusedError
from gpubatch.io import retries
from gpubatch.io.inputs.zarr_input import open_zarr
from gpubatch.io.location import Location
from gpubatch.io.objects import Stat, objects_at, stat_from

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5")
_RETRIES_AT_FIRST = 4  # few, because a wrong address is likelier than an outage


def open_dataset(location: Location, key: str, *, by_zarr_alone: bool = False) -> Dataset:
    """`key` is the job's name for the path."""
    try:
        delays = retries.DELAYS[:_RETRIES_AT_FIRST]
        return retries.retrying(partial(_open, location, by_zarr_alone), delays)
    except FileNotFoundError:
        raise JobRefusedError(f"{key}: {location} does not exist, or holds no data set") from None
    except Exception as error:  # each file system and format has its own
        hint = ". An input is Zarr, NetCDF or .npy." if "file format" in str(error) else ""
        raise JobRefusedError(
            f"{key}: cannot open {location}: {location.describe(error)}{hint}"
        ) from None


def stored_objects(location: Location, variables: Iterable[str]) -> dict[str, Stat]:
    """The files of an input, or where it is a Zarr group, those of some of its variables."""
    objects, kind = objects_at(location), _kind_of(location)
    if kind == "zarr":
        folders = [x for x in variables if x != LONE_ARRAY or objects.listing(x)] or [""]
        return {key: x for part in objects.map(objects.listing, folders) for key, x in part.items()}
    filesystem, pattern = location.filesystem()
    paths = location.attempt("", lambda: filesystem.glob(pattern)) if kind == "glob" else [pattern]
    if location.is_remote:
        found = objects.map(lambda x: location.attempt("", lambda: filesystem.info(x)), paths)
        return {public(x): stat_from(info) for x, info in zip(paths, found, strict=True)}
    return {path: x for path in paths for x in objects_at(Location(path, {})).listing().values()}


def _kind_of(location: Location) -> str:
    name = str(location).lower()
    if glob.has_magic(name) and (location.is_remote or not Path(location.path).exists()):
        return "glob"
    if name.endswith(".npy"):
        return "npy"
    is_file = (
        name.endswith(_NETCDF_SUFFIXES) if location.is_remote else Path(location.path).is_file()
    )
    return "netcdf" if is_file else "zarr"


def _open(location: Location, by_zarr_alone: bool) -> Dataset:
    if (kind := _kind_of(location)) == "zarr":
        return open_zarr(
            location.store(read_only=True), None if by_zarr_alone else objects_at(location)
        )
    if kind == "npy":
        from gpubatch.io.inputs.npy_input import open_npy

        return open_npy(location)
    from gpubatch.io.inputs.netcdf_input import open_netcdf

    return open_netcdf(location, is_glob=kind == "glob")
