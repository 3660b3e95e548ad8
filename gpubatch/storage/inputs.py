"""Opens an input of any format as named variables, reading only metadata."""

import glob
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from gpubatch.errors import JobRefusedError
from gpubatch.job.fields import public
from gpubatch.labels.variable import LONE_ARRAY, Dataset
from gpubatch.storage import retries
from gpubatch.storage.objects import Stat, objects_at, stat_from
from gpubatch.storage.places import Place
from gpubatch.storage.zarr_input import open_zarr

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5")
_RETRIES_AT_FIRST = 4  # few, because a wrong address is likelier than an outage


def open_dataset(place: Place, key: str, *, by_zarr_alone: bool = False) -> Dataset:
    """`key` is the job's name for the path."""
    try:
        delays = retries.DELAYS[:_RETRIES_AT_FIRST]
        return retries.retrying(partial(_open, place, by_zarr_alone), delays)
    except FileNotFoundError:
        raise JobRefusedError(f"{key}: {place} does not exist, or holds no data set") from None
    except Exception as error:  # each file system and format has its own
        hint = ". An input is Zarr, NetCDF or .npy." if "file format" in str(error) else ""
        raise JobRefusedError(
            f"{key}: cannot open {place}: {place.describe(error)}{hint}"
        ) from None


def stored_objects(place: Place, variables: Iterable[str]) -> dict[str, Stat]:
    """The files of an input, or where it is a Zarr group, those of some of its variables."""
    objects, kind = objects_at(place), _kind_of(place)
    if kind == "zarr":
        folders = [x for x in variables if x != LONE_ARRAY or objects.listing(x)] or [""]
        return {key: x for part in objects.map(objects.listing, folders) for key, x in part.items()}
    filesystem, pattern = place.filesystem()
    paths = place.attempt("", lambda: filesystem.glob(pattern)) if kind == "glob" else [pattern]
    if place.is_remote:
        found = objects.map(lambda x: place.attempt("", lambda: filesystem.info(x)), paths)
        return {public(x): stat_from(info) for x, info in zip(paths, found, strict=True)}
    return {path: x for path in paths for x in objects_at(Place(path, {})).listing().values()}


def _kind_of(place: Place) -> str:
    name = str(place).lower()
    if glob.has_magic(name) and (place.is_remote or not Path(place.path).exists()):
        return "glob"
    if name.endswith(".npy"):
        return "npy"
    is_file = name.endswith(_NETCDF_SUFFIXES) if place.is_remote else Path(place.path).is_file()
    return "netcdf" if is_file else "zarr"


def _open(place: Place, by_zarr_alone: bool) -> Dataset:
    if (kind := _kind_of(place)) == "zarr":
        return open_zarr(place.store(read_only=True), None if by_zarr_alone else objects_at(place))
    if kind == "npy":
        from gpubatch.storage.npy_input import open_npy

        return open_npy(place)
    from gpubatch.storage.netcdf_input import open_netcdf

    return open_netcdf(place, is_glob=kind == "glob")
