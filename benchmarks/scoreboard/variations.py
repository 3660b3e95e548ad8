"""A plain regrid, the ways in which it is varied one at a time, and the data for each."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from zarr.codecs import TransposeCodec

from gpubatch.arrays import Array
from gpubatch.formulas.methods import METHODS

from .stores import codec, kept, smooth

DIMS = ("t", "z", "y", "x")
Shape = tuple[int, ...]  # along DIMS


class Data(NamedTuple):
    """The values, their nodes, and how they are stored."""

    dtype: str = "float32"
    order: str = "tzyx"  # of the dimensions
    memory: str = "C"
    nodes: str = "even"
    nans: float = 0.0
    variables: str = "one"
    storage: str = "plain"


class Variation(NamedTuple):
    data: Data = Data()
    method: str = "linear"
    axes: str = "yx"
    kept: float = 0.5  # outputs for each value, whatever the number of axes
    shuffled: bool = False
    latency: bool = False

    @property
    def needs_store(self) -> bool:
        return self.latency or self.data.storage != "plain"


def _method(method: str) -> Variation:
    return Variation(method=method, axes="yx"[-METHODS[method].max_axes :])


PLAIN = "plain"
VARIATIONS = {
    PLAIN: Variation(),
    **{name: _method(name) for name in METHODS if name != "linear"},
    **{
        dtype: Variation(Data(dtype))
        for dtype in ("float64", "complex64", "complex128", "float16", "int16")
    },
    "one axis": Variation(axes="x"),
    "three axes": Variation(axes="zyx"),
    "one axis, not last": Variation(axes="z"),
    "one axis, across chunks": Variation(axes="t"),
    "axes in the middle": Variation(Data(order="tyxz")),
    "axes first": Variation(Data(order="yxtz")),
    "Fortran order": Variation(Data(memory="F")),
    "uneven nodes": Variation(Data(nodes="uneven")),
    "unsorted positions": Variation(shuffled=True),
    "many NaNs": Variation(Data(nans=0.2)),
    "heavy downsampling": Variation(kept=1 / 400),
    "many variables": Variation(Data(variables="many")),
    "tiny chunks": Variation(Data(storage="tiny")),
    "shards": Variation(Data(storage="shards")),
    "NetCDF": Variation(Data(storage="netcdf")),
    "20 ms of latency": Variation(latency=True),
}


def nodes_of(data: Data, shape: Shape) -> dict[str, Array]:
    wobble = 0.3 * (data.nodes == "uneven")
    indices = (np.arange(length, dtype=np.float64) for length in shape)
    return {dim: x + wobble * np.sin(x) for dim, x in zip(DIMS, indices, strict=True)}


def positions_of(variation: Variation, shape: Shape) -> dict[str, Array]:
    nodes, positions = nodes_of(variation.data, shape), {}
    for dim in variation.axes:
        count = max(2, round(len(nodes[dim]) * variation.kept ** (1 / len(variation.axes))))
        # Odd margins avoid ties, which tools settle differently.
        positions[dim] = np.linspace(nodes[dim][0] + 0.137, nodes[dim][-1] - 0.291, count)
        if variation.shuffled:
            np.random.default_rng(0).shuffle(positions[dim])
    return positions


def dataset_of(data: Data, shape: Shape) -> xr.Dataset:
    values = smooth(shape)
    if data.nans:
        values[np.random.default_rng(1).random(shape, np.float32) < data.nans] = np.nan
    if np.dtype(data.dtype).kind == "c":
        values = values * (1 + 0.5j)
    nodes, dims = nodes_of(data, shape), tuple(data.order)
    parts = np.split(values, shape[1], 1) if data.variables == "many" else [values]
    order = [DIMS.index(dim) for dim in dims]
    arrays = {
        f"v{k}": (dims, np.asarray(part.transpose(order), data.dtype, data.memory))
        for k, part in enumerate(parts)
    }
    if data.variables == "many":
        del nodes["z"]
    return xr.Dataset(arrays, nodes)


def chunks_of(data: Data, shape: Shape) -> dict[str, int]:
    """Those of the plain case, or as near to their size as can be."""
    t, z, y, x = shape
    sizes = (min(t, z), 1, y, x) if data.variables == "many" else (1, z, y, x)
    return dict(zip(DIMS, sizes, strict=True))


def stored(data: Data, shape: Shape, folder: Path) -> Path:
    name = "-".join(["wide", "x".join(map(str, shape)), *map(str, data)])
    if data.storage == "netcdf":
        return kept(folder / f"{name}.nc", lambda path: dataset_of(data, shape).to_netcdf(path))

    def write(path: Path) -> None:
        dataset = dataset_of(data, shape)
        encoding = {variable: _encoding(data, shape) for variable in dataset}
        dataset.to_zarr(path, encoding=encoding, consolidated=False, write_empty_chunks=True)

    return kept(folder / f"{name}.zarr", write)


def _encoding(data: Data, shape: Shape) -> dict[str, Any]:
    plain = chunks_of(data, shape)
    layout = {
        "plain": {"chunks": plain},
        "tiny": {"chunks": plain | {"z": 1, "x": plain["x"] // 4}},
        "shards": {"chunks": plain | {"z": 1}, "shards": plain},
    }[data.storage]
    encoding = {key: tuple(sizes[dim] for dim in data.order) for key, sizes in layout.items()}
    filters = [TransposeCodec(order=range(len(DIMS))[::-1])] if data.memory == "F" else []
    return {**encoding, "filters": filters, "compressors": [codec(data.dtype)]}
