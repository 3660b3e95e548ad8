"""What a GeoTIFF says of its pixels and their place on the Earth, in CF's terms."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import rasterio
from pyproj import CRS, Transformer

from gpubatch.arrays import Array, Region
from gpubatch.arrays.views import Computed
from gpubatch.cf.variable import Variable
from gpubatch.io.location import Location

MAPPING = "spatial_ref"
# Files that lie beside the image are in no fingerprint, so GDAL must not read them.
_ALONE = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}
_DEGREES = {"longitude": "degrees_east", "latitude": "degrees_north"}


def georeferenced(
    values: Variable, nodata: float | None, location: Location, path: str
) -> list[Variable]:
    """The values with their attributes, and then the variables that describe them."""
    opener = location.filesystem()[0].open if location.is_remote else None
    with rasterio.Env(**_ALONE), rasterio.open(path, opener=opener) as image:
        attrs = _decoding(image, nodata)
        a, b, c, d, e, f = transform = tuple(image.transform)[:6]
        is_placed = not image.transform.is_identity
        crs = CRS.from_wkt(image.crs.to_wkt(version="WKT2_2019")) if image.crs else None
    found = []
    if is_placed and not (b or d):
        if (
            crs
            and crs.is_geographic
            and "degree" not in (unit := crs.axis_info[0].unit_name).lower()
        ):
            raise ValueError(f"its latitude and longitude are in the unit '{unit}', not in degrees")
        axes = {x.get("axis"): x for x in crs.cs_to_cf()} if crs else {}
        for axis in axes.values():  # pyproj writes a foot as a multiple of a metre
            if " " in axis.get("units", ""):
                axis["units"] = crs and crs.axis_info[0].unit_name
        for dim, start, step in (("y", f, e), ("x", c, a)):
            centres = start + step * (np.arange(values.sizes[dim]) + 0.5)
            found.append(Variable(dim, (dim,), centres, axes.get(dim.upper(), {})))
        if crs:
            found.append(Variable(MAPPING, (), np.array(0), crs.to_cf()))
            attrs["grid_mapping"] = MAPPING
    elif is_placed and crs:  # rows that run askew have no coordinates along one dimension
        shape = (values.sizes["y"], values.sizes["x"])
        for part, (name, units) in enumerate(_DEGREES.items()):
            read = partial(_degrees, transform, crs.to_wkt(), part)
            data = Computed(shape, np.dtype(float), read)
            found.append(Variable(name, ("y", "x"), data, {"units": units, "standard_name": name}))
        attrs["coordinates"] = " ".join(_DEGREES)
    return [replace(values, attrs=attrs), *found]


def _decoding(image: Any, nodata: float | None) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    if len(set(image.scales)) > 1 or len(set(image.offsets)) > 1:
        raise ValueError("its bands have different scales or offsets; store them apart")
    if (image.scales[0], image.offsets[0]) != (1, 0):
        attrs |= {"scale_factor": image.scales[0], "add_offset": image.offsets[0]}
    if len(set(image.units)) == 1 and image.units[0]:
        attrs["units"] = image.units[0]
    if nodata is not None:
        attrs["_FillValue"] = nodata
    return attrs


def _degrees(transform: tuple[float, ...], wkt: str, part: int, region: Region) -> Array:
    (a, b, c, d, e, f), (row, column) = transform, np.mgrid[region] + 0.5
    project = Transformer.from_crs(wkt, "EPSG:4326", always_xy=True).transform
    return np.asarray(project(a * column + b * row + c, d * column + e * row + f)[part])
