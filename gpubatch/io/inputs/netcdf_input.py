"""NetCDF files, through xarray's lazy arrays, with nothing decoded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from fsspec.core import OpenFile

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import contiguous_chunks, regular_edges
from gpubatch.arrays.source import Source
from gpubatch.cf.joining import join
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.values import public
from gpubatch.io.location import Location

_AS_STORED = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"), False
)


class NetcdfArray(Source):
    def __init__(self, variable: xr.Variable, location: Location) -> None:
        self._variable, self._location = variable, location
        self.shape, self.dtype = variable.shape, variable.dtype
        stored = variable.encoding.get("chunksizes")
        chunks = stored or contiguous_chunks(self.shape, self.dtype.itemsize)
        self.edges = regular_edges(self.shape, chunks[: len(self.shape)])

    def __getitem__(self, region: Region) -> Array:
        return self._location.attempt("", lambda: self._variable[region].values)


def open_netcdf(location: Location) -> Dataset:
    if not (paths := location.files()):
        raise FileNotFoundError
    if location.is_remote:
        filesystem, _ = location.filesystem()
        return join({public(x): _open_one(OpenFile(filesystem, x).open(), location) for x in paths})
    return join({x: _open_one(x, Location(x, {})) for x in paths})


def _open_one(file: Any, location: Location) -> Dataset:
    options: dict[str, Any] = {**_AS_STORED, "engine": "netcdf4" if isinstance(file, str) else None}
    opened = xr.open_dataset(file, cache=False, create_default_indexes=False, **options)
    variables = {
        str(name): Variable(
            str(name),
            tuple(map(str, x.dims)),
            _text(x.values) if x.dtype.kind in "OSU" else NetcdfArray(x, location),
            _plain(x.attrs),
        )
        for name, x in opened.variables.items()
    }
    return Dataset(variables, _plain(opened.attrs))


def _text(values: Array) -> Array:
    texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values.flat]
    return np.array(texts, str).reshape(values.shape)


def _plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes as JSON can hold them."""
    return {
        key: x.decode(errors="replace") if isinstance(x, bytes) else np.asarray(x).tolist()
        for key, x in attrs.items()
    }
