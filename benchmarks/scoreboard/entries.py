"""A variation through each way into gpubatch, beside the usual tool on the same input."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import gpubatch
from gpubatch.arrays import Array
from gpubatch.formulas.methods import METHODS, result_type

from .slow_store import slow_url
from .stores import codec, remove
from .usual_tools import with_scipy, with_xarray
from .variations import DIMS, Shape, Variation, chunks_of, dataset_of, positions_of, stored


class Contest(NamedTuple):
    ours: Callable[[], Any]
    usual: Callable[[], Any]
    sample: Callable[[Any], Array]  # from what either has just returned
    clear: Callable[[], None] = lambda: None  # before each call


def _sample(order: str, result: Any) -> Array:
    """The last variable's two ends along the dimension that is cut into chunks."""
    if isinstance(result, xr.Dataset):
        array = result[max(name for name in result if name.startswith("v"))]
    else:
        array = xr.Variable(tuple(order), result)
    return array.isel(t=[0, -1]).transpose(*DIMS).values


def through_approx(variation: Variation, shape: Shape, *, lazy: bool) -> Contest:
    data, method = dataset_of(variation.data, shape), variation.method
    positions, order = positions_of(variation, shape), variation.data.order
    if lazy:
        data = data.chunk(chunks_of(variation.data, shape))
        # Dask's own copy would be in C order.
        blocks = data.v0.data.map_blocks(partial(np.asarray, order=variation.data.memory))
        data["v0"] = data.v0.copy(data=blocks.persist(scheduler="threads"))
    values = data.v0.data
    axes = {order.index(dim): (data[dim].values, to) for dim, to in positions.items()}
    nodes = tuple(x for x, _ in axes.values())
    where = {"axes": tuple(axes), "nodes": nodes}
    if len(axes) == 1:
        where = {"axis": min(axes), "nodes": nodes[0]}
    approx = getattr(gpubatch, f"approx{len(axes)}")
    ours = partial(approx, values, *np.ix_(*positions.values()), method=method, **where)
    usual = partial(with_xarray, data, positions, method)
    if lazy:
        ours, usual = _computed(ours), _computed(usual)
    elif not METHODS[method].takes_cells:
        usual = partial(with_scipy, values, axes, method)
    return Contest(ours, usual, partial(_sample, order))


def _computed(lazy: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: lazy().compute(scheduler="threads")


def through_interp(variation: Variation, shape: Shape) -> Contest:
    data, positions = dataset_of(variation.data, shape), positions_of(variation, shape)
    return Contest(
        partial(gpubatch.interp, data, positions, method=variation.method),
        partial(with_xarray, data, positions, variation.method),
        partial(_sample, variation.data.order),
    )


def through_run(variation: Variation, shape: Shape, folder: Path, target: Path) -> Contest:
    locate = slow_url if variation.latency else str
    source, output = locate(stored(variation.data, shape, folder)), locate(target)
    positions, method = positions_of(variation, shape), variation.method
    job = {
        "input": {"path": source},
        "output": {"path": output},
        "axes": {dim: {"to": to.tolist()} for dim, to in positions.items()},
        "method": method,
        "cluster": {"device": "cpu"},
    }
    dtype = result_type(np.dtype(variation.data.dtype), METHODS[method])

    def usual() -> None:
        is_netcdf = variation.data.storage == "netcdf"
        engine = {} if is_netcdf else {"engine": "zarr", "consolidated": False}
        # Tasks of a good size, however small the stored chunks.
        with xr.open_dataset(source, chunks=chunks_of(variation.data, shape), **engine) as data:
            result = with_xarray(data, positions, method).astype(dtype).drop_encoding()
            if "t" in positions:
                result = result.chunk(t=1, z=-1, y=-1, x=-1)
            encoding = {name: {"compressors": [codec(dtype)]} for name in result}
            result.to_zarr(output, encoding=encoding, consolidated=False, write_empty_chunks=True)

    def sample(_: Any) -> Array:
        return _sample(variation.data.order, xr.open_zarr(target, consolidated=False, chunks=None))

    return Contest(partial(gpubatch.run, job), usual, sample, partial(remove, target))
