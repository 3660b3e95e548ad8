"""Opens a Zarr group or lone array as named variables, reading only metadata."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.errors import BaseZarrError

from gpubatch.errors import JobRefusedError
from gpubatch.labels.variable import LONE_ARRAY, Dataset, Variable, numbered_dims
from gpubatch.storage.fill_values import decode_fill

_V2_DIMS = "_ARRAY_DIMENSIONS"


def open_dataset(path: str, key: str, missing_value: float | str | None = None) -> Dataset:
    """`key` is the job's name for the path. `missing_value` adds to the store's own markers."""
    if not Path(path).exists():
        raise JobRefusedError(f"{key}: {path} does not exist")
    if not Path(path).is_dir():
        raise JobRefusedError(
            f"{key}: {path} is not a Zarr store, and other formats are not supported yet. "
            "Convert it with xarray's to_zarr."
        )
    try:
        node = zarr.open(Path(path), mode="r")
        if isinstance(node, zarr.Array):
            return Dataset({LONE_ARRAY: _variable(LONE_ARRAY, node, missing_value)})
        # Consolidated metadata goes stale when an array is added or resized.
        members = sorted(zarr.open_group(Path(path), mode="r", use_consolidated=False).members())
    except (BaseZarrError, OSError, ValueError, TypeError, KeyError) as error:
        raise JobRefusedError(f"{key}: cannot open {path} as Zarr: {error}") from None
    arrays = {name: member for name, member in members if isinstance(member, zarr.Array)}
    return Dataset(
        {name: _variable(name, array, missing_value) for name, array in arrays.items()},
        dict(node.attrs),
        tuple(name for name, _ in members if name not in arrays),
    )


def _variable(name: str, array: Any, missing_value: float | str | None) -> Variable:
    attrs: dict[str, Any] = dict(array.attrs)
    v2_dims = attrs.pop(_V2_DIMS, None)
    dims = getattr(array.metadata, "dimension_names", None) or v2_dims or ()
    named = len(dims) == array.ndim and all(dims)
    dims = tuple(dims) if named else numbered_dims(array.ndim)
    is_coordinate = dims == (name,)
    if "_FillValue" in attrs:
        attrs["_FillValue"] = decode_fill(attrs["_FillValue"], array.dtype)

    ambiguous = False
    fill = array.metadata.fill_value
    if array.metadata.zarr_format == 2 and v2_dims is not None and array.dtype.kind in "iufc":
        # 0 is what Zarr fills with when nobody chose.
        if fill is not None and fill != 0:
            attrs["_FillValue"] = fill.item()
        ambiguous = fill == 0 and array.dtype.kind in "iu" and not is_coordinate

    if missing_value is not None and not is_coordinate and array.dtype.kind in "iufc":
        ambiguous = False
        if missing_value != "none":
            stated = np.ravel(attrs.get("missing_value", [])).tolist()
            attrs["missing_value"] = [*stated, missing_value] if stated else missing_value
    return Variable(name, dims, array, attrs, named, bool(ambiguous))
