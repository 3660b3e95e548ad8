"""`interp`, on xarray objects."""

import math
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from gpubatch.api.lazy import as_lazy_or_numpy
from gpubatch.arrays.regions import whole
from gpubatch.cf import times
from gpubatch.cf.contents import resolve_contents
from gpubatch.cf.packing import MISSING_ATTRIBUTES, PACKING_ATTRIBUTES
from gpubatch.cf.variable import LONE_ARRAY, Dataset, Variable
from gpubatch.config.loading import validate
from gpubatch.config.schema import Operation, Stored
from gpubatch.errors import JobRefusedError, WrongTypeError
from gpubatch.execution.caller_arrays import array_of
from gpubatch.formulas.methods import METHODS
from gpubatch.io.inputs.formats import open_dataset
from gpubatch.io.location import Location
from gpubatch.jobs.checks import check_some_on_grid

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)

_LINKS = {"bounds", "formula_terms"}  # to other variables, that an axis needs
_MOVED_TO_ENCODING = ("bounds", "climatology", "formula_terms", "grid_mapping")


def interp(
    data: Labelled,
    axes: Mapping[Hashable, Any],
    *,
    method: str | Mapping[str, str] = "linear",
    off_grid: float | str | None = None,
    missing: str = "propagate",
) -> Labelled:
    """Interpolate a Dataset or a DataArray, lazily if it is backed by Dask.

    Parameters
    ----------
    data : xarray.Dataset or xarray.DataArray
    axes : mapping
        As in a job file, with arrays allowed in place of names. An axis may be just its positions:
        ``{"lat": lats, "lon": {"to": lons, "period": 360}}``.
    method : str or mapping
        One for all variables, or one for each by name.
    off_grid : float or {"clamp", "extrapolate", "error"}, optional
        If it is not given it is NaN, and positions that are all off the grid are an error.
    missing : {"propagate", "skip"}

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        What `run` would have written.
    """
    if not (isinstance(data, xr.Dataset | xr.DataArray) and isinstance(axes, Mapping)):
        raise WrongTypeError("interp takes a Dataset or a DataArray, and a mapping of axes")
    name = None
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
        for dim, axis in axes.items()
    }
    keys = {"axes": settings, "method": method, "off_grid": off_grid, "missing": missing}
    operation = validate(Operation, keys, "the call of interp", Path.cwd())

    def opener(stored: Stored, key: str) -> Dataset:
        return given.get(stored.path) or open_dataset(
            Location(stored.path, stored.storage_options), key
        )

    ours = _dataset_of(source)
    contents = resolve_contents(operation, ours, opener, most_copied=math.inf)
    check_some_on_grid(contents.fields[0])
    variables = {
        field.name: xr.Variable(field.dims, array_of(field), _without_coordinates(field.attrs))
        for field in contents.fields
    }
    coordinates, unchanged = {str(x) for x in source.coords}, set()
    for variable in contents.copied:
        original = ours.variables.get(variable.name)
        if original is not None and original.data is variable.data:
            variables[variable.name] = source.variables[variable.name]
            unchanged.add(variable.name)
        else:
            variables[variable.name] = _decoded(variable)
            coordinates.add(variable.name)
    coordinates |= {
        x for field in contents.fields for x in field.attrs.get("coordinates", "").split()
    }
    labels = {name: variables.pop(name) for name in list(variables) if name in coordinates}
    result = xr.Dataset(variables, _indexed(labels, source, unchanged), source.attrs)
    if isinstance(data, xr.Dataset):
        return result
    if name not in result:
        raise JobRefusedError(f"cannot interpolate '{name}': {contents.left_out[str(name)]}")
    return result[name].rename(data.name)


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
            indexes[name] = PandasIndex.from_variables({name: x}, options={})
            labels[name] = indexes[name].create_variables({name: x})[name]
    return xr.Coordinates(labels, indexes)


def _axis_settings(
    dim: str, axis: Any, source: xr.Dataset, given: dict[str, Dataset], methods: Iterable[str]
) -> dict[str, Any]:
    """Arrays become stores of their own in `given`, and the settings refer to them."""
    has_keys = isinstance(axis, Mapping) and not isinstance(axis, xr.Dataset)
    settings = dict(axis) if has_keys and not {"start", "path"} & set(axis) else {"to": axis}
    for key in ("to", "from"):
        value = settings.get(key)
        if isinstance(value, xr.Dataset):
            given[path := f"{dim}.{key}"] = _dataset_of(value)
            settings[key] = Stored.model_construct(path=path, variable=dim)
            continue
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
            value = as_lazy_or_numpy(value, key)
            if value.ndim != 1:
                raise JobRefusedError(
                    f"axes.{dim}.{key} must be 1-D, or a DataArray, not of shape {value.shape}"
                )
            if value.dtype.kind == "U" or (
                value.dtype.kind == "O" and not times.is_time(Variable(dim, (dim,), value))
            ):
                settings[key] = value.tolist()
                continue
            given[path := f"{dim}.{key}"] = Dataset({dim: Variable(dim, (dim,), value)})
            settings[key] = Stored.model_construct(path=path, variable=dim)
            continue
        array = xr.DataArray(value)
        # One named after a dimension that it does not run along would shadow that coordinate.
        name = array.name if array.name not in array.dims or array.dims == (array.name,) else None
        array = array.assign_attrs(coordinates=" ".join(map(str, array.coords)))
        dataset = array.drop_vars([name], errors="ignore").to_dataset(name=name or LONE_ARRAY)
        given[path := f"{dim}.{key}"] = _dataset_of(dataset)
        settings[key] = Stored.model_construct(path=path, variable=name and str(name))
    return settings


def _dataset_of(source: xr.Dataset) -> Dataset:
    variables = {}
    for name, x in source.variables.items():
        attrs = {key: x.encoding[key] for key in _MOVED_TO_ENCODING if key in x.encoding} | x.attrs
        data = as_lazy_or_numpy(x.data, f"'{name}'")
        variables[str(name)] = Variable(str(name), tuple(map(str, x.dims)), data, attrs)
    return Dataset(variables, source.attrs)


def _decoded(variable: Variable) -> xr.Variable:
    data = (
        variable.data
        if hasattr(variable.data, "ndim")
        else np.asarray(variable.data[whole(variable.shape)])
    )
    raw = xr.Variable(variable.dims, data, _without_coordinates(variable.attrs))
    is_encoded = {*PACKING_ATTRIBUTES, *MISSING_ATTRIBUTES, "dtype"} & set(raw.attrs)
    if raw.dtype.isnative and not (is_encoded or times.is_time(variable)):
        return raw  # decoding would take a third of a small call
    return xr.decode_cf(xr.Dataset({"it": raw}), decode_timedelta=False)["it"].variable


def _without_coordinates(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attrs.items() if key != "coordinates"}
