"""`interp`, on xarray objects."""

import math
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from gpubatch.api.grid_argument import grid_settings
from gpubatch.api.lazy import any_array, as_source
from gpubatch.api.xarray_variables import dataset_of, decoded, result_of
from gpubatch.arrays.held import OnGpu
from gpubatch.backends.registry import device_named
from gpubatch.cf import times
from gpubatch.cf.choosing import BOUNDS, NODES, OLD_GRID
from gpubatch.cf.contents import Contents, resolve_contents
from gpubatch.cf.conventions import FORMULA_ATTRIBUTES
from gpubatch.cf.masking import is_masked, with_masks
from gpubatch.cf.roles import with_roles
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable, numbered_dims
from gpubatch.config.loading import validate
from gpubatch.config.schema import Mask, Operation
from gpubatch.config.shared_schema import Stored
from gpubatch.errors import JobRefusedError, WrongTypeError
from gpubatch.execution.caller_arrays import array_of
from gpubatch.formulas.methods import METHODS
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from gpubatch.jobs.checks import check_grids_meet, check_some_on_grid, leaves_gaps

_LINKS = {"bounds", *FORMULA_ATTRIBUTES}  # to other variables, that an axis needs


class _Call(Operation):
    mask: Mask = "all"


def interp[Labelled: (xr.Dataset, xr.DataArray)](
    data: Labelled,
    axes: Mapping[Hashable, Any] | None = None,
    *,
    grid: Any = None,
    transform: Mapping[str, Any] | None = None,
    method: str | Mapping[str, str] | None = None,
    off_grid: float | str | None = None,
    missing: str = "propagate",
    min_valid: float = 0,
    angles: Sequence[str] = (),
    treat: Mapping[str, str] | None = None,
    mask: str = "all",
    device: str | None = None,
) -> Labelled:
    """Interpolate a Dataset or a DataArray, lazily if it is backed by Dask.

    Parameters
    ----------
    data : xarray.Dataset or xarray.DataArray
    axes : mapping, optional
        As in a job file, with arrays allowed in place of names. An axis may be just its positions:
        ``{"lat": lats, "lon": {"to": lons, "period": 360}}``.
    grid : mapping, optional
        As in a job file, with Datasets allowed in place of files, and a DataFrame for ``points``.
        It may be just its target: ``{"healpix": 7}``, a resolution in degrees, or a Dataset.
    transform : mapping, optional
        As in a job file, with arrays allowed for ``matrix`` and ``displacement``.
    method : str or mapping, optional
        One for all variables, or one for each by name. By default linear, or nearest for labels.
    off_grid : float or {"clamp", "extrapolate", "error"}, optional
        If it is not given it is NaN, and positions that are all off the grid are an error.
    missing : {"propagate", "skip"}
    min_valid, angles, treat, mask
        As the keys of a job.
    device : {"cpu", "cuda", "opencl"}, optional
        Where variables of NumPy data are computed. Those that hold CuPy's stay on their GPU.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        What `run` would have written.

    Warns
    -----
    UserWarning
        Of each variable that is left out, other than the old nodes and their bounds, and of one in
        memory whose valid range has masked values.
    """
    if not (isinstance(data, xr.Dataset | xr.DataArray) and isinstance(axes, Mapping | None)):
        raise WrongTypeError("interp takes a Dataset or a DataArray, and a mapping of axes")
    name, device = None, device if device is None else device_named(device)
    if isinstance(data, xr.DataArray):
        is_usable = isinstance(data.name, str) and data.name not in (*data.coords, *data.dims)
        name = data.name if is_usable else LONE_ARRAY
    source: xr.Dataset = data.to_dataset(name=name) if isinstance(data, xr.DataArray) else data
    if unnamed := [x for x in (*source.variables, *source.dims) if not isinstance(x, str)]:
        raise WrongTypeError(
            f"variables and dimensions must be named by text; rename {unnamed[0]!r}"
        )
    given: dict[str, Dataset] = {}
    methods = method.values() if isinstance(method, Mapping) else [method]
    settings = {
        str(dim): _axis_settings(str(dim), axis, source, given, methods)
        for dim, axis in (axes or {}).items()
    }
    keys: dict[str, Any] = {
        "axes": settings if settings or (grid is None and transform is None) else None,
        "transform": transform and {k: _for_transform(k, x, given) for k, x in transform.items()},
        "grid": grid_settings(grid, given),
        "method": method,
        "off_grid": off_grid,
        "missing": missing,
    }
    keys |= {"min_valid": min_valid, "angles": angles, "treat": treat or {}, "mask": mask}
    operation = validate(_Call, keys, "the call of interp", Path.cwd())

    def opener(stored: Stored, key: str) -> Dataset:
        if stored.path in given:
            return with_masks(given[stored.path], operation.mask)
        return open_dataset(Location(stored.path, stored.storage_options), key, "", operation.mask)

    ours = with_roles(with_masks(dataset_of(source), operation.mask), operation)
    contents = resolve_contents(operation, ours, opener, None, math.inf, leaves_gaps)
    if name is not None and name in contents.left_out:
        raise JobRefusedError(f"cannot interpolate '{name}': {contents.left_out[name]}")
    for text in _cautions(contents):
        warnings.warn(text, stacklevel=2)
    check_some_on_grid(contents.fields[0])
    check_grids_meet(contents)
    variables = {
        x.name: result_of(x, array_of(x, device=device), ours.variables[x.name])
        for x in contents.fields
    }
    coordinates, unchanged = {str(x) for x in source.coords}, set()
    areas = {x.name for x in contents.horizontal.areas} if contents.horizontal else set()
    for variable in contents.copied:
        original = ours.variables.get(variable.name)
        if variable.name in areas:
            is_lazy = any(x.values.is_lazy for x in contents.fields)
            area = (
                da.from_array(variable.data, meta=np.empty(0), name=False)
                if is_lazy
                else variable.data
            )
            variables[variable.name] = decoded(replace(variable, data=area))
            coordinates |= {variable.name} if name is not None else set()
        elif original is not None and original.data is variable.data:
            variables[variable.name] = source.variables[variable.name]
            unchanged.add(variable.name)
            if "GeoTransform" in original.attrs:
                variables[variable.name] = decoded(variable)
        else:
            variables[variable.name] = decoded(variable)
            coordinates.add(variable.name)
    coordinates |= {
        x for field in contents.fields for x in field.attrs.get("coordinates", "").split()
    }
    labels = {name: variables.pop(name) for name in list(variables) if name in coordinates}
    result = xr.Dataset(variables, _indexed(labels, source, unchanged), contents.attrs)
    if isinstance(data, xr.Dataset):
        return result
    array = result[name].rename(data.name)
    for label in array.coords.keys() - unchanged:
        array[label].attrs.pop("bounds", None)  # which a DataArray cannot hold
    return array


def _cautions(contents: Contents) -> Iterator[str]:
    for name, reason in contents.left_out.items():
        if reason not in (NODES, BOUNDS, OLD_GRID):
            yield f"interp left out '{name}': {reason}"
    for x in (field.values for field in contents.fields):
        if x.encoding.limits and not (x.is_lazy or isinstance(x.data, OnGpu)) and is_masked(x):
            yield f"the valid range of '{x.name}' masked values; to keep them, pass mask='declared'"
    for axis in contents.axes:
        if axis.are_instants and (bounds := axis.node_attrs.get("bounds")):
            yield f"'{bounds}' is absent, so times count as instants; pass a Dataset with it"


def _indexed(labels: dict[str, Any], source: xr.Dataset, unchanged: set[str]) -> xr.Coordinates:
    """Unchanged coordinates keep their indexes, of whatever kind."""
    indexes: dict[Hashable, xr.Index] = {}
    for index, covered in source.xindexes.group_by_index():
        if unchanged.issuperset(covered):
            own = index.copy(deep=True)  # pandas lets an index be renamed in place
            labels |= own.create_variables(covered)
            indexes |= dict.fromkeys(covered, own)
    for name, x in labels.items():
        if x.dims == (name,) and name not in indexes:
            indexes[name] = PandasIndex(x.data, name, x.dtype)
            labels[name] = indexes[name].create_variables({name: x})[name]
    return xr.Coordinates(labels, indexes)


def _axis_settings(
    dim: str,
    axis: Any,
    source: xr.Dataset,
    given: dict[str, Dataset],
    methods: Iterable[str | None],
) -> dict[str, Any]:
    """Arrays become stores of their own in `given`, and the settings refer to them."""
    has_keys = isinstance(axis, Mapping) and not isinstance(axis, xr.Dataset)
    settings = (
        dict(axis)
        if has_keys and not {"start", "path", "every", "factor"} & set(axis)
        else {"to": axis}
    )
    for key in ("to", "from"):
        value = settings.get(key)
        if isinstance(value, xr.Dataset):
            given[path := f"{dim}.{key}"] = dataset_of(value)
            settings[key] = _reference(path, dim)
            continue
        if isinstance(value, Mapping) and isinstance(terms := value.get("terms"), Mapping):
            named = {
                x: _stored(y, f"{dim}.{x}", given) if isinstance(y, xr.DataArray) else y
                for x, y in terms.items()
            }
            settings[key] = {**value, "terms": named}
        if value is None or isinstance(value, str | Mapping):
            continue
        if isinstance(value, xr.DataArray) and (links := {*value.attrs, *value.encoding} & _LINKS):
            if source.variables.get(value.name) is value.variable:
                settings[key] = value.name
                continue
            known = (METHODS.get(str(x).lower()) for x in (*methods, settings.get("method")))
            if "bounds" in links and any(x and x.takes_cells for x in known):
                raise JobRefusedError(
                    f"axes.{dim}.{key} states bounds, which a DataArray cannot hold. Pass its "
                    "Dataset in its place, or remove the attribute to use midpoints."
                )
        value = xr.Variable((), value) if np.isscalar(value) else value
        if not isinstance(value, xr.DataArray | xr.Variable):
            value = any_array(value, key)
            if value.ndim != 1:
                raise JobRefusedError(
                    f"axes.{dim}.{key} must be 1-D, or a DataArray, not of shape {value.shape}"
                )
            if value.dtype.kind == "U" or (
                value.dtype.kind == "O" and not times.is_time(Variable(dim, (dim,), value))
            ):
                settings[key] = value.tolist()
                continue
            given[path := f"{dim}.{key}"] = Dataset({dim: Variable(dim, (dim,), as_source(value))})
            settings[key] = _reference(path, dim)
            continue
        settings[key] = _stored(xr.DataArray(value), f"{dim}.{key}", given)
    return settings


def _for_transform(key: str, value: Any, given: dict[str, Dataset]) -> Any:
    if isinstance(value, xr.DataArray):
        return _stored(value, f"transform.{key}", given)
    if key not in ("matrix", "displacement") or not hasattr(value, "ndim"):
        return value
    data = as_source(any_array(value, key))
    variable = Variable(LONE_ARRAY, numbered_dims(value.ndim), data, named=False)
    given[path := f"transform.{key}"] = Dataset({LONE_ARRAY: variable})
    return _reference(path, None)


def _stored(array: xr.DataArray, path: str, given: dict[str, Dataset]) -> Stored:
    # One named after a dimension that it does not run along would shadow that coordinate.
    name = array.name if array.name not in array.dims or array.dims == (array.name,) else None
    array = array.assign_attrs(coordinates=" ".join(map(str, array.coords)))
    dataset = array.drop_vars([name], errors="ignore").to_dataset(name=name or LONE_ARRAY)
    given[path] = dataset_of(dataset)
    return _reference(path, name and str(name))


def _reference(path: str, variable: Any) -> Stored:
    """Unchecked, since `path` is only a key of `given`."""
    return Stored.model_construct(path=path, variable=variable, storage_options={})
