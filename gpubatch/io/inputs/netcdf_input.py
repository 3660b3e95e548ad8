"""NetCDF files, through xarray's lazy arrays, with nothing decoded."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from fsspec.core import OpenFile
from xarray.backends import H5NetCDFStore, NetCDF4DataStore, ScipyDataStore

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import contiguous_chunks, regular_edges
from gpubatch.arrays.source import Source
from gpubatch.cf.groups import descend
from gpubatch.cf.masking import netcdf_default_fill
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


def open_netcdf(location: Location, group: list[str]) -> dict[str, Dataset]:
    if not (paths := location.files()):
        raise FileNotFoundError
    if location.is_remote:
        files = {public(x): OpenFile(location.filesystem()[0], x) for x in paths}
        return {name: descend(partial(_open_one, x, location), group) for name, x in files.items()}
    return {x: descend(partial(_open_one, x, Location(x, {})), group) for x in paths}


def _open_one(file: str | OpenFile, location: Location, group: list[str]) -> Dataset:
    store = _store_of(file, "/".join(group) or None)
    # xarray's Dataset tells neither the groups nor which variables are ragged.
    held = getattr(store, "ds", None)
    ragged = [name for name, x in held.variables.items() if _is_ragged(x)] if held else []
    options: dict[str, Any] = {**_AS_STORED, "drop_variables": ragged}
    opened = xr.open_dataset(store, cache=False, create_default_indexes=False, **options)
    variables = {
        str(name): Variable(
            str(name),
            tuple(map(str, x.dims)),
            _text(x.values) if x.dtype.kind in "OSU" else NetcdfArray(x, location),
            _plain(x.attrs),
            default_fill=netcdf_default_fill(x.dtype, x.attrs),
        )
        for name, x in opened.variables.items()
    }
    unreadable = dict.fromkeys(ragged, "its rows have different lengths")
    groups = tuple(getattr(held, "groups", ()))
    return Dataset(variables, _plain(opened.attrs), groups, unreadable=unreadable)


def _store_of(file: str | OpenFile, group: str | None) -> Any:
    if isinstance(file, str):
        return NetCDF4DataStore.open(file, group=group)  # type: ignore[no-untyped-call]
    stream = file.open()
    is_classic = stream.read(3) == b"CDF"
    stream.seek(0)
    if is_classic:
        return ScipyDataStore(stream)
    return H5NetCDFStore.open(stream, group=group, phony_dims="access")


def _is_ragged(variable: Any) -> bool:
    kind = getattr(variable, "datatype", None)
    return type(kind).__name__ == "VLType" and np.dtype(variable.dtype).kind not in "SU"


def _text(values: Array) -> Array:
    texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values.flat]
    return np.array(texts, str).reshape(values.shape)


def _plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes as JSON can hold them."""
    return {
        key: x.decode(errors="replace") if isinstance(x, bytes) else np.asarray(x).tolist()
        for key, x in attrs.items()
    }
