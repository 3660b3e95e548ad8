"""Each feature through each interface: is any far from the plain regrid, or unlike the others?"""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

import gpubatch
from gpubatch.arrays import Array
from gpubatch.timing.wording import duration, size

from .features import FEATURES, PLAIN, WRITERS, Feature, Size
from .racing import once, race
from .settings import Settings
from .stores import kept, remove, scratch
from .tables import Row, ratio, verdict

_SIZES = {"small": Size(8, 36), "large": Size(64, 360)}
_INTERFACES = ("`interp`", "`interp` on Dask", "`affine`", "`open`", "`run`")


def rows(settings: Settings) -> Iterator[Row]:
    for scale, extent in ({"tiny": Size(8, 12)} if settings.tiny else _SIZES).items():
        names = [x for x in FEATURES if settings.wants(f"features, {scale}: {x}")]
        title = (
            f"Features, {scale}: {size(4 * extent.fields * extent.cells)} (times the plain case)"
        )
        plain: dict[str, float] = {}
        for name in dict.fromkeys([PLAIN, *names]) if names else ():
            with scratch(settings.folder) as folder:
                best, differing = _measure(name, extent, settings, folder)
            plain = plain or best | {"`affine`": best["`interp`"]}
            cells = {
                x: f"{duration(best[x])} ({ratio(best[x], plain[x])})" if x in best else ""
                for x in _INTERFACES
            }
            cells = {"Feature": name, **cells, "Results": verdict(differing)}
            yield Row(title, cells, not differing)


def _measure(
    name: str, extent: Size, settings: Settings, folder: Path
) -> tuple[dict[str, float], list[str]]:
    """Each interface's time, weights included, and those that differ from `interp` on NumPy."""
    feature = FEATURES[name]
    lazy, keys = feature.data(extent), feature.keys(extent)
    data, target = lazy.compute(), folder / f"out{feature.output}"
    label = "-".join(["feature", *re.findall(r"\w+", name), *map(str, extent)])
    source = kept(settings.folder / (label + feature.input), partial(WRITERS[feature.input], lazy))
    job = {
        "input": {"path": str(source)},
        "output": {"path": str(target), **(feature.stored or {})},
        "cluster": {"device": "cpu"},
        **keys,
    }
    calls = {"`run`": partial(gpubatch.run, job)}
    if not feature.needs_store:
        calls |= _in_python(data, job, keys)

    def clear() -> None:
        target.unlink() if target.is_file() else remove(target)

    expected, differing = _first(gpubatch.interp(data, **keys)), []
    for interface, call in calls.items():  # untimed: it may import or compile
        result = call()
        if not _is_same(feature, _first(target if interface == "`run`" else result), expected):
            differing.append(interface)
    turns = {interface: once(call, clear) for interface, call in calls.items()}
    return race(turns, settings.rounds), differing


def _in_python(
    data: xr.Dataset, job: dict[str, Any], keys: dict[str, Any]
) -> dict[str, Callable[[], Any]]:
    lazy = data.copy()
    for name, x in data.items():
        if name in ("values", "v"):
            lazy[name] = x.copy(data=x.chunk({x.dims[0]: 4}).data.persist())
    calls: dict[str, Callable[[], Any]] = {
        "`interp`": partial(gpubatch.interp, data, **keys),
        "`interp` on Dask": lambda: gpubatch.interp(lazy, **keys).compute(),
        "`open`": lambda: gpubatch.open(job).compute(),
    }
    if (transform := keys.get("transform")) and "displacement" not in transform:
        matrix, options = transform["matrix"], {x: keys[x] for x in keys if x != "transform"}
        matrix = data[matrix].values if isinstance(matrix, str) else matrix
        options |= {"axes": range(-len(transform["axes"]), 0), "shape": transform.get("shape")}
        calls["`affine`"] = partial(gpubatch.affine, data["values"].values, matrix, **options)
    return calls


def _first(result: Any) -> Array:
    """The first variable that was interpolated."""
    if isinstance(result, Path) and result.suffix == ".zarr":
        group = zarr.open_group(result, mode="r")
        return np.asarray(group["values" if "values" in group else "t"][...])
    if isinstance(result, Path):
        result = xr.load_dataset(result)
    return result["values"].values if isinstance(result, xr.Dataset) else result


def _is_same(feature: Feature, found: Array, expected: Array) -> bool:
    if feature.input == ".ome.zarr":  # which is 0 off the grid
        expected = np.nan_to_num(expected)
    lost_to_packing = math.ldexp(np.ptp(expected), -14) if feature.input == ".grib" else 0
    return found.shape == expected.shape and np.allclose(found, expected, 0, lost_to_packing, True)
