"""NetCDF files, through xarray's lazy arrays, with nothing decoded."""

from collections.abc import Mapping
from typing import Any

import fsspec
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gpubatch.arrays.regions import Region, contiguous_chunks
from gpubatch.cf.joining import join
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.values import public
from gpubatch.io.location import Location

_AS_STORED = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"), False
)


class _Stored:
    def __init__(self, variable: xr.Variable, location: Location) -> None:
        self._place = location
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype
        chunks = variable.encoding.get("chunksizes") or contiguous_chunks(
            self.shape, self.dtype.itemsize
        )
        self.chunks = tuple(chunks[: len(self.shape)])

    def __getitem__(self, region: Region) -> NDArray[Any]:
        return self._place.attempt("", lambda: self._variable[region].values)


def open_netcdf(location: Location, *, is_glob: bool) -> Dataset:
    filesystem, pattern = location.filesystem()
    if not (paths := sorted(filesystem.glob(pattern)) if is_glob else [pattern]):
        raise FileNotFoundError
    files = {
        path: fsspec.core.OpenFile(filesystem, path).open() if location.is_remote else path
        for path in paths
    }
    homes = {path: location if location.is_remote else Location(path, {}) for path in paths}
    return join({public(path): _open_one(files[path], homes[path]) for path in paths})


def _open_one(file: Any, location: Location) -> Dataset:
    options: dict[str, Any] = {**_AS_STORED, "engine": "netcdf4" if isinstance(file, str) else None}
    opened = xr.open_dataset(file, cache=False, create_default_indexes=False, **options)
    variables = {
        str(name): Variable(
            str(name),
            tuple(map(str, x.dims)),
            _text(x.values) if x.dtype.kind in "OSU" else _Stored(x, location),
            _plain(x.attrs),
        )
        for name, x in opened.variables.items()
    }
    return Dataset(variables, _plain(opened.attrs))


def _text(values: NDArray[Any]) -> NDArray[np.str_]:
    texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values.flat]
    return np.array(texts, str).reshape(values.shape)


def _plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """As JSON can hold them."""
    return {
        key: x.decode(errors="replace") if isinstance(x, bytes) else np.asarray(x).tolist()
        for key, x in attrs.items()
    }
