"""NetCDF files, through xarray's lazy arrays, with nothing decoded."""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from fsspec.core import OpenFile
from xarray.backends import CachingFileManager, H5NetCDFStore, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from gpubatch.arrays import Array, Region
from gpubatch.arrays.regions import (
    contiguous_chunks,
    largest_chunk,
    pieces,
    regular_edges,
    span,
    whole,
    within,
)
from gpubatch.arrays.source import Scratch, Source
from gpubatch.arrays.versions import Stamps
from gpubatch.cf.groups import UnknownGroupError, descend
from gpubatch.cf.masking import netcdf_default_fill
from gpubatch.cf.variable import Dataset, Variable
from gpubatch.config.values import public
from gpubatch.errors import StoreError
from gpubatch.io.inputs.hdf5_chunks import Hdf5Chunks
from gpubatch.io.inputs.netcdf_classic import ClassicHeader, read_header
from gpubatch.io.inputs.raw_array import RawArray
from gpubatch.io.location import Location
from gpubatch.io.retries import is_transient

_HEADER_BYTES = 2**18  # the least that is asked for at a time
_FEWEST_DIRECT = 2**16  # bytes in a chunk; smaller ones cost more in Python than in the library
_AS_STORED = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"), False
)


class NetcdfArray(Source):
    def __init__(
        self, variable: "xr.Variable[Any, Any]", location: Location, path: str, name: str
    ) -> None:
        """`path` is its file's in the input's listing, and `name` its own within that."""
        self._name = name
        self._variable, self._location, self._path = variable, location, path
        self.shape, self.dtype = variable.shape, variable.dtype
        stored = variable.encoding.get("chunksizes")
        chunks = stored or contiguous_chunks(self.shape, self.dtype.itemsize)
        self.edges = regular_edges(self.shape, chunks[: len(self.shape)])

    @cached_property
    def _chunks(self) -> Hdf5Chunks | None:
        chunk_bytes = math.prod(largest_chunk(self.edges)) * self.dtype.itemsize
        if self._location.is_remote or self.dtype.kind not in "iuf" or chunk_bytes < _FEWEST_DIRECT:
            return None
        find = partial(Hdf5Chunks.find, self._path, self._name, self.dtype, self.edges)
        return self._location.attempt("", find)

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        chunks, attempt = self._chunks, self._location.attempt
        if not (chunks and (chunks.starts[span(region, self.edges)] >= 0).all()):
            out[...] = attempt("", lambda: self._variable[region].values)
            return
        for index, piece in pieces(region, self.edges):
            attempt(
                "", partial(chunks.read_into, index, piece, out[within(piece, region)], scratch)
            )

    def versions(self, stamps: Stamps) -> Array:
        return np.full(self.grid, stamps(self._path), np.uint64)


def open_netcdf(location: Location, group: list[str]) -> dict[str, Dataset]:
    if not (paths := location.files()):
        raise FileNotFoundError
    filesystem, opened = location.filesystem()[0], {}
    for path in paths:
        own = location if location.is_remote else Location(path, {})
        try:
            with filesystem.open(path, block_size=_HEADER_BYTES) as stream:
                header = read_header(stream)
            if header and location.is_remote:
                opener = partial(_open_classic, header, location, path)
            else:
                file = OpenFile(filesystem, path) if location.is_remote else path
                opener = partial(_open_one, file, own)
            opened[public(path)] = descend(opener, group)
        except (OSError, ValueError, LookupError) as error:
            if not location.is_glob or is_transient(error) or isinstance(error, UnknownGroupError):
                raise
            raise StoreError(f"{public(path)}: {location.describe(error)}") from None
    return opened


def _open_classic(
    header: ClassicHeader, location: Location, path: str, _group: list[str]
) -> Dataset:
    variables = {}
    for name, (dims, attrs, start, shape, dtype, strides) in header.variables.items():
        data: Any = RawArray(location, path, start, shape, dtype, strides)
        if data.dtype.kind == "S":  # its last dimension runs along each text
            letters = np.atleast_1d(data[whole(data.shape)])
            dims, data = dims[:-1], _text(letters.view(f"S{letters.shape[-1]}")[..., 0])
        fill = netcdf_default_fill(data.dtype, attrs)
        variables[name] = Variable(name, dims, data, _plain(attrs), default_fill=fill)
    return Dataset(variables, _plain(header.attrs))


def _open_one(file: str | OpenFile, location: Location, group: list[str]) -> Dataset:
    path = file if isinstance(file, str) else public(file.path)
    store = _store_of(file, "/".join(group) or None)
    # xarray's Dataset tells neither the groups nor which variables are ragged.
    held = getattr(store, "ds", None)
    ragged = [name for name, x in held.variables.items() if _is_ragged(x)] if held else []
    options: dict[str, Any] = {**_AS_STORED, "drop_variables": ragged}
    options["engine"] = xr.backends.StoreBackendEntrypoint  # or xarray imports all its plugins
    opened = xr.open_dataset(store, cache=False, create_default_indexes=False, **options)
    variables = {
        str(name): Variable(
            str(name),
            tuple(map(str, x.dims)),
            _text(x.values)
            if x.dtype.kind in "OSU"
            else NetcdfArray(x, location, path, "/".join([*group, str(name)])),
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
        manager = CachingFileManager(
            _open_uncached, file, group, mode="r", lock=NETCDF4_PYTHON_LOCK
        )
        return NetCDF4DataStore(manager, group, "r")  # type: ignore[no-untyped-call]
    # Each open file keeps its last request, and a glob may have thousands.
    stream = file.fs.open(file.path, block_size=_HEADER_BYTES)
    return H5NetCDFStore.open(
        stream, group=group, phony_dims="access", driver_kwds={"rdcc_nbytes": 0}
    )


def _open_uncached(path: str, group: str | None, mode: Any) -> Any:
    """By default the library keeps 64 MiB of decoded chunks for each variable of each open file."""
    root = netCDF4.Dataset(path, mode)
    if root.data_model.startswith("NETCDF4"):
        for variable in (root[group] if group else root).variables.values():
            variable.set_var_chunk_cache(size=0)
    return root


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
