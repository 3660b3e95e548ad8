"""Zarr groups and lone arrays, v2 and v3."""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import zarr
from zarr.abc.store import Store

from gpubatch.cf.groups import descend, with_parents
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable, numbered_dims
from gpubatch.io.fill_values import decode_fill
from gpubatch.io.inputs.ome_input import as_image
from gpubatch.io.inputs.zarr_chunks import ChunkedArray
from gpubatch.io.location import Location
from gpubatch.io.objects import Files, Objects, objects_at

V2_DIMS = "_ARRAY_DIMENSIONS"


def open_zarr(location: Location, group: list[str], level: int = 0) -> dict[str, Dataset]:
    store, objects = location.store(read_only=True), objects_at(location)
    if isinstance(objects, Files):
        _refuse_broken_links(Files(Location("/".join([location.path, *group]), {})))

    def open_level(path: str) -> Variable:
        array = zarr.open_array(store, mode="r", path="/".join([*group, path]))
        return as_variable(LONE_ARRAY, array, objects)

    def open_group(path: list[str]) -> Dataset:
        opened = open_store(store, objects, path)
        return as_image(opened, level, open_level) if path == group else opened

    dataset = descend(open_group, group)
    if dataset.image_path is not None:
        return {location.path: dataset}
    return {location.path: with_parents(dataset, _parents_of(location, dataset))}


def _refuse_broken_links(group: Files) -> None:
    """Zarr would pass over an array whose folder or metadata is lost."""
    # A lone array's chunks may be millions, and are checked as they are read.
    for name in (x for x in group.children() if not re.fullmatch(r"\..*|[\d.]+", x)):
        for document in ("zarr.json", ".zarray", ".zattrs"):
            group.refuse_broken_link(f"{name}/{document}")


def _parents_of(location: Location, dataset: Dataset) -> Iterator[Dataset]:
    """The groups that a path leads through, the nearest first. A lone array is in none."""
    path, is_lone = location.path.rstrip("/"), list(dataset.variables) == [LONE_ARRAY]
    while not (is_lone or path.endswith(".zarr")) and "/" in path.rpartition("://")[2][1:]:
        parent = Location(path := path.rpartition("/")[0], location.options)
        try:
            yield open_store(parent.store(read_only=True), objects_at(parent))
        except Exception as error:  # each file system has its own
            if not (isinstance(error, FileNotFoundError) or _is_forbidden(error)):
                raise
            return


def open_store(store: Store, objects: Objects | None = None, group: Sequence[str] = ()) -> Dataset:
    """Open a Zarr store. Without its `objects`, the variables hold Zarr's own arrays."""
    node: Any = zarr.open(store, mode="r")
    if isinstance(node, zarr.Array):
        return Dataset({LONE_ARRAY: as_variable(LONE_ARRAY, node, objects)})
    # Consolidated metadata goes stale when an array is added or resized, but a web server that
    # lists no folders has nothing else.
    path, listed = "/".join(group), {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        try:
            own = zarr.open_group(store, mode="r", path=path, use_consolidated=False)
            listed = dict(own.members())
        except Exception as error:  # each file system has its own
            if not (node.metadata.consolidated_metadata and _is_forbidden(error)):
                raise
    node = own if listed and path else node[path] if path else node
    members = sorted((listed or dict(node.members())).items())
    arrays = {name: member for name, member in members if isinstance(member, zarr.Array)}
    return Dataset(
        {name: as_variable(name, array, objects) for name, array in arrays.items()},
        dict(node.attrs),
        tuple(name for name, _ in members if name not in arrays),
    )


def _is_forbidden(error: Exception) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403, 405)


def as_variable(name: str, array: Any, objects: Objects | None) -> Variable:
    if "pickle" in repr((array.filters, array.compressors, array.serializer)).lower():
        raise ValueError(f"'{name}' is stored with pickle, so reading it could run any code")
    attrs: dict[str, Any] = dict(array.attrs)
    v2_dims = attrs.pop(V2_DIMS, None)
    dims = getattr(array.metadata, "dimension_names", None) or v2_dims or ()
    named = len(dims) == array.ndim and all(dims)
    dims = tuple(dims) if named else numbered_dims(array.ndim)
    is_coordinate = dims == (name,)
    if "_FillValue" in attrs:
        attrs["_FillValue"] = decode_fill(attrs["_FillValue"], array.dtype)

    ambiguous = False
    fill = array.fill_value
    if array.metadata.zarr_format == 2 and v2_dims is not None and array.dtype.kind in "iufc":
        # 0 is what Zarr fills with when nobody chose.
        if fill is not None and fill != 0:
            attrs["_FillValue"] = fill.item()
        ambiguous = fill == 0 and array.dtype.kind in "iu" and not is_coordinate
    data = ChunkedArray(array, objects) if objects else array
    return Variable(name, dims, data, attrs, named, bool(ambiguous))
