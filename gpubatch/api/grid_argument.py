"""`interp`'s `grid`, in which Python's objects may stand for files."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import pandas as pd
import xarray as xr

from gpubatch.api.xarray_variables import dataset_of
from gpubatch.cf.variable import LONE_ARRAY, Dataset
from gpubatch.config.grid_schema import GridSource, GridTarget
from gpubatch.config.shared_schema import Stored
from gpubatch.errors import refusal


def grid_settings(grid: Any, given: dict[str, Dataset]) -> Any:
    """Objects become stores of their own in `given`. A target may stand for the whole."""
    if grid is None:
        return None
    if isinstance(grid, xr.Dataset | xr.DataArray) or not isinstance(grid, Mapping):
        grid = {"resolution" if isinstance(grid, Real) else "like": grid}
    settings = (
        dict(grid)
        if GridTarget.model_fields.keys().isdisjoint(grid) or "to" in grid
        else {"to": grid}
    )
    if isinstance(target := settings.get("to"), Mapping):
        settings["to"] = {key: _stored(f"grid.to.{key}", x, given) for key, x in target.items()}
    if "weights" in settings:
        settings["weights"] = _stored("grid.weights", settings["weights"], given)
    if isinstance(other := settings.get("from"), xr.Dataset | xr.DataArray):
        settings["from"] = GridSource.model_construct(path=_stored("grid.from", other, given).path)
    return settings


def _stored(key: str, value: Any, given: dict[str, Dataset]) -> Any:
    if isinstance(value, pd.DataFrame):
        from gpubatch.io.inputs.points import table_of

        table = value.reset_index() if any(value.index.names) else value
        try:
            columns = {str(name): x.to_numpy() for name, x in table.items()}
            given[key] = table_of(columns, [f"row {label}" for label in value.index])
        except ValueError as error:
            raise refusal(error, key) from None
    elif isinstance(value, xr.DataArray):
        given[key] = dataset_of(value.to_dataset(name=LONE_ARRAY))
    elif isinstance(value, xr.Dataset):
        given[key] = dataset_of(value)
    else:
        return value
    return Stored.model_construct(path=key, variable=None, storage_options={})
