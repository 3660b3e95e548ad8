"""Opens an input of any format as named variables, reading only metadata."""

import glob
from pathlib import Path

from gpubatch.errors import JobRefusedError
from gpubatch.labels.variable import Dataset
from gpubatch.storage.places import Place
from gpubatch.storage.zarr_input import open_zarr

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5")


def open_dataset(place: Place, key: str) -> Dataset:
    """`key` is the job's name for the path."""
    try:
        return _open(place)
    except FileNotFoundError:
        raise JobRefusedError(f"{key}: {place} does not exist, or holds no data set") from None
    except Exception as error:  # each file system and format has its own
        raise JobRefusedError(f"{key}: cannot open {place}: {place.describe(error)}") from None


def _open(place: Place) -> Dataset:
    name = str(place).lower()
    is_local_file = not place.is_remote and Path(place.path).is_file()
    is_glob = glob.has_magic(name) and (place.is_remote or not Path(place.path).exists())
    if name.endswith(".npy") and not is_glob:
        from gpubatch.storage.npy_input import open_npy

        return open_npy(place)
    if is_local_file or is_glob or (place.is_remote and name.endswith(_NETCDF_SUFFIXES)):
        from gpubatch.storage.netcdf_input import open_netcdf

        return open_netcdf(place, is_glob=is_glob)
    return open_zarr(place.store(read_only=True))
