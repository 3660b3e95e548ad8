"""Lays out a NetCDF-4 file, and encodes its chunks as HDF5 stores them. It stores nothing."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import deflate
import numpy as np

from gpubatch.arrays import Array, DType, Shape
from gpubatch.arrays.regions import whole
from gpubatch.cf import times
from gpubatch.cf.conventions import with_coordinates
from gpubatch.cf.fields import Field
from gpubatch.cf.packing import LIMIT_ATTRIBUTES, MISSING_ATTRIBUTES
from gpubatch.cf.variable import Variable
from gpubatch.errors import JobRefusedError
from gpubatch.io.outputs.group import Header, OutputArray, OutputGroup
from gpubatch.io.shuffle import shuffled

HEADER = "header"  # the key of all that a file holds beside its chunks

_LEVEL: Final = 1  # the fastest, and CDO's default
_TYPES = {"i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "S1"}
_OF_OWN_TYPE = (*MISSING_ATTRIBUTES, *LIMIT_ATTRIBUTES, "actual_range", "flag_values", "flag_masks")
_OF_ONE_TYPE = dict.fromkeys(("scale_factor", "add_offset"), np.dtype("f8"))  # as CF asks


class NetcdfArray(OutputArray):
    def __init__(self, header: Header, chunks: Shape, is_deflated: bool) -> None:
        super().__init__(header, chunks, chunks)
        self.is_deflated = is_deflated and bool(self.shape)  # HDF5 has no chunks for a scalar

    def encode(self, values: Array) -> bytes:
        flat = self._flat(values, self.attrs.get("_FillValue"))
        if not self.is_deflated:
            return flat.tobytes()
        return bytes(deflate.zlib_compress(shuffled(flat), _LEVEL))

    def _key(self, index: Shape) -> str:
        return "/".join(["c", *map(str, index)])


class NetcdfGroup(OutputGroup):
    def __init__(self, attrs: Mapping[str, Any], *, is_deflated: bool) -> None:
        super().__init__()
        self._attrs, self._is_deflated = attrs, is_deflated

    def create(self, header: Header, chunks: Shape, shards: Shape | None = None) -> None:
        if header.dtype.kind == "b":  # as xarray stores them
            header = header._replace(dtype=np.dtype("i1"), attrs={**header.attrs, "dtype": "bool"})
        if header.dtype.str[1:] not in _TYPES:
            remedy = "Set output.dtype to float32, or end" if header.dtype == "f2" else "End"
            raise JobRefusedError(
                f"output.path: NetCDF cannot hold '{header.name}', which is {header.dtype}. "
                f"{remedy} the path in .zarr."
            )
        if header.dtype.kind == "f" and header.name not in self._copied:
            # Without this, CDO takes NaN for a number.
            header = header._replace(attrs={"_FillValue": np.nan, **header.attrs})
        self.arrays[header.name] = NetcdfArray(header, chunks, self._is_deflated)

    def copy(self, variable: Variable, chunks: Shape | None = None) -> None:
        super().copy(_storable(variable), chunks)

    def documents(self) -> dict[str, bytes]:
        """A description of the header, since the library's bytes differ from run to run."""
        arrays = {name: [x.dims, x.shape, x.attrs] for name, x in self.arrays.items()}
        return {HEADER: json.dumps([self._attrs, arrays], sort_keys=True).encode()}

    def check(self) -> None:
        """Refuse any name or size that the library would, before there is work to lose."""
        self.define(Path(secrets.token_hex(8)), diskless=True)

    def define(self, path: Path, *, diskless: bool = False) -> None:
        """Write a file that has everything but values, and no records yet."""
        import netCDF4
        from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

        arrays = self.arrays.values()
        sizes = {dim: n for x in arrays for dim, n in zip(x.dims, x.shape, strict=True)}
        # CDO warns of a grid mapping among a variable's coordinates. xarray also reads the file's.
        listed = {name for x in arrays for name in str(x.attrs.get("coordinates", "")).split()}
        mappings = listed & {str(x.attrs.get("grid_mapping")) for x in arrays}
        with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path, "w", diskless=diskless) as file:
            for dim, size in sizes.items():
                with _refusing(f"the dimension '{dim}'"):
                    file.createDimension(dim, None if dim == self._record_dim else size)
            for name, array in self.arrays.items():
                assert isinstance(array, NetcdfArray)
                attrs = with_coordinates(array.attrs, self.arrays.keys() - mappings, [])
                with _refusing(f"the variable '{name}'"):
                    variable = file.createVariable(
                        name,
                        array.dtype.newbyteorder("<"),
                        array.dims,
                        compression="zlib" if array.is_deflated else None,
                        complevel=_LEVEL,
                        shuffle=array.is_deflated,
                        chunksizes=array.chunks or None,
                        endian="little" if array.dtype.itemsize > 1 else "native",
                        fill_value=attrs.pop("_FillValue", False),
                    )
                _set_attributes(variable, attrs, f"'{name}'", array.dtype)
            attrs = with_coordinates(self._attrs, set(self.arrays), sorted(mappings))
            _set_attributes(file, attrs, "the input", None)

    @property
    def _record_dim(self) -> str | None:
        """Time, if it always comes first, so that CDO and NCO can append to the file."""
        arrays = self.arrays.values()
        lines = (
            x for x in arrays if x.dims == (x.name,) and " since " in str(x.attrs.get("units"))
        )
        return next((x.name for x in lines if all(x.name not in y.dims[1:] for y in arrays)), None)


def without_moving_measures(field: Field) -> Field:
    """CDO crashes on a file whose `cell_measures` names an area that changes with time."""
    if not (field.regrid and field.regrid.located.moves_along):
        return field
    return replace(field, attrs={k: x for k, x in field.attrs.items() if k != "cell_measures"})


def _storable(variable: Variable) -> Variable:
    """Times become counts, and text becomes characters, which more tools read than strings."""
    dtype, attrs = variable.data.dtype, dict(variable.attrs)
    if dtype.kind in "Mm":
        return times.as_counts(variable)
    if dtype.kind not in "OSUT" and dtype.str[1:] != "f2":
        return variable
    values = np.asarray(variable.data[whole(variable.shape)])
    if dtype.kind == "f":
        return replace(variable, data=values.astype(np.float32))
    texts = [x if isinstance(x, bytes) else str(x).encode() for x in values.flat]
    letters = np.array(texts, "S").reshape(*values.shape, 1).view("S1")
    attrs.pop("_FillValue", None)
    attrs |= {} if dtype.kind == "S" else {"_Encoding": "utf-8"}
    dims = (*variable.dims, f"{variable.name}_chars")
    return replace(variable, dims=dims, data=letters, attrs=attrs)


def _set_attributes(holder: Any, attrs: Mapping[str, Any], whose: str, dtype: DType | None) -> None:
    for key, value in attrs.items():
        wanted = dtype if key in _OF_OWN_TYPE else _OF_ONE_TYPE.get(key)
        with _refusing(f"the attribute '{key}' of {whose}"):
            holder.setncattr(key, _attribute(value, wanted))


def _attribute(value: Any, dtype: DType | None) -> Any:
    """Numbers take `dtype` if it holds them. What NetCDF has no type for becomes JSON."""
    if isinstance(value, str):
        return value.encode()  # or else all but ASCII would be a string, which CDO drops
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(x, str) for x in items):
        return value
    if not all(isinstance(x, int | float) and not isinstance(x, bool) for x in items):
        return json.dumps(value)
    if (numbers := np.array(value)).dtype.kind == "O":  # beyond 64 bits
        return json.dumps(value)
    with np.errstate(all="ignore"):
        if dtype is not None and dtype.kind == "f":
            return numbers.astype(dtype)
        # A floating limit on integers stays so, since it means unpacked values.
        narrower = (numbers.astype(x) for x in (dtype, "i4") if x and numbers.dtype.kind in "iu")
        return next((x for x in narrower if (x == numbers).all()), numbers)


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, AttributeError, ValueError, TypeError, OverflowError) as error:
        raise JobRefusedError(
            f"output.path: NetCDF cannot hold {what} ({error}). "
            "Change it in the input, or end the path in .zarr."
        ) from None
