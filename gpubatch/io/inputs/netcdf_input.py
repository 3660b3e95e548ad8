"""NetCDF files, through xarray's lazy arrays, with nothing decoded."""

import copy
import math
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import netCDF4
import numpy as np
import xarray as xr
from fsspec.core import OpenFile
from xarray.backends import CachingFileManager, H5NetCDFStore, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from gpubatch.arrays import Array, Region, Shape
from gpubatch.arrays.regions import (
    contiguous_chunks,
    largest_chunk,
    pieces,
    regular_edges,
    span,
    whole,
    within,
)
from gpubatch.arrays.source import Scratch, Source, fresh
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
from gpubatch.io.objects import objects_at
from gpubatch.io.retries import is_transient

_HEADER_BYTES = 2**18  # the least that is asked for at a time
_FEWEST_DIRECT = 2**16  # bytes in a chunk; smaller ones cost more in Python than in the library
_FEW_CHUNKS = 16  # of any size, which cost less in Python than the library takes to open a file
_AS_STORED = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"), False
)

# Cubed spheres have such variables, and xarray's advice is not for gpubatch's users.
warnings.filterwarnings("ignore", "Duplicate dimension names", UserWarning, __name__)


class NetcdfArray(Source):
    def __init__(
        self, variable: "xr.Variable[Any, Any]", location: Location, path: str, name: str
    ) -> None:
        """`path` is its file's in the location's file system, and `name` its own within that."""
        self._name, self._fewest_direct = name, _FEWEST_DIRECT
        self._held: Array | None = None
        self._variable, self._location, self._path = variable, location, path
        self.shape, self.dtype = variable.shape, variable.dtype
        stored = variable.encoding.get("chunksizes")
        chunks = stored or contiguous_chunks(self.shape, self.dtype.itemsize)
        self.edges = regular_edges(self.shape, chunks[: len(self.shape)])

    @cached_property
    def _chunks(self) -> Hdf5Chunks | None:
        chunk_bytes = math.prod(largest_chunk(self.edges)) * self.dtype.itemsize
        if self.dtype.kind not in "iuf" or chunk_bytes < self._fewest_direct:
            return None
        remote = self._location.filesystem()[0] if self._location.is_remote else None
        find = partial(Hdf5Chunks.find, self._path, remote, self._name, self.dtype, self.edges)
        return self._attempt(find)

    def among_many(self, earlier: "NetcdfArray | None", *, is_label: bool) -> None:
        """Spare the library from opening its file again: it keeps only a few open.

        Labels are read now, and share their memory with the `earlier` file's if they are equal.
        """
        if is_label:
            self._held = self._attempt(lambda: self._variable.values)
            if earlier and earlier._held is not None and _same_bits(earlier._held, self._held):
                self._held = earlier._held
        elif math.prod(self.grid) <= _FEW_CHUNKS:
            self._fewest_direct = 0

    def by_library(self) -> Self:
        """The same array, with no chunk read directly."""
        (plain := copy.copy(self))._chunks = None
        return plain

    def read_into(self, region: Region, out: Array, scratch: Scratch) -> None:
        if self._held is not None:
            out[...] = self._held[region]
            return
        chunks, attempt = self._chunks, self._attempt
        if not (chunks and (chunks.starts[span(region, self.edges)] >= 0).all()):
            out[...] = attempt(lambda: self._variable[region].values)
            return
        scratch = fresh if chunks.remote else scratch  # those are read by many threads

        def read(part: tuple[Shape, Region]) -> None:
            attempt(partial(chunks.read_into, *part, out[within(part[1], region)], scratch))

        list(objects_at(self._location).map(read, pieces(region, self.edges)))

    def versions(self, stamps: Stamps) -> Array:
        return np.full(self.grid, stamps(public(self._path)), np.uint64)

    def _attempt[Result](self, work: Callable[[], Result]) -> Result:
        """A failure names the file, which at a URL is not the location if that is a glob."""
        name = public(self._path).rpartition("/")[2] if self._location.is_glob else ""
        return self._location.attempt(name, work)


def open_netcdf(location: Location, group: list[str]) -> dict[str, Dataset]:
    if not (paths := location.files()):
        raise FileNotFoundError
    filesystem, opened = location.filesystem()[0], {}
    latest: dict[str, NetcdfArray] = {}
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
            opened[public(path)] = dataset = descend(opener, group)
            if len(paths) > 1:
                _prepare_to_join(dataset, latest)
        except (OSError, ValueError, LookupError) as error:
            if not location.is_glob or is_transient(error) or isinstance(error, UnknownGroupError):
                raise
            raise StoreError(f"{public(path)}: {location.describe(error)}") from None
    return opened


def _prepare_to_join(dataset: Dataset, latest: dict[str, NetcdfArray]) -> None:
    bounds = {str(x.attrs.get("bounds")) for x in map(dataset.coordinate, dataset.dims) if x}
    for name, x in dataset.variables.items():
        if isinstance(x.data, NetcdfArray):
            x.data.among_many(latest.get(name), is_label=x.dims in ((), (name,)) or name in bounds)
            latest[name] = x.data


def _same_bits(a: Array, b: Array) -> bool:
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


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
    path = file if isinstance(file, str) else file.path
    store = _store_of(file, "/".join(group) or None)
    # xarray's Dataset tells neither the groups nor which variables are ragged.
    held = getattr(store, "ds", None)
    ragged = [name for name, x in held.variables.items() if _is_ragged(x)] if held else []
    stored, attrs = store.load()
    stored = dict(sorted(stored.items(), key=lambda x: x[1].dims == x[:1]))  # in a Dataset's order
    # Building a Dataset costs as much as opening a small file, and plain numbers need none.
    if ragged or not all(map(_is_plain, stored.values())):
        options: dict[str, Any] = {**_AS_STORED, "drop_variables": ragged}
        options["engine"] = xr.backends.StoreBackendEntrypoint  # or xarray imports all its plugins
        stored = xr.open_dataset(
            store, cache=False, create_default_indexes=False, **options
        ).variables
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
        for name, x in stored.items()
    }
    unreadable = dict.fromkeys(ragged, "its rows have different lengths")
    groups = tuple(getattr(held, "groups", ()))
    return Dataset(variables, _plain(attrs), groups, unreadable=unreadable)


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
        held = root[group] if group else root
        for name, variable in held.variables.items():
            # The library reopens it by name, and would get a dimension's zeros in its place.
            if name not in held.dimensions or variable.dimensions[:1] == (name,):
                variable.set_var_chunk_cache(size=0)
    return root


def _is_plain(variable: "xr.Variable[Any, Any]") -> bool:
    return (
        variable.dtype.kind in "iuf" and variable.dtype.isnative and "dtype" not in variable.attrs
    )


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
