"""Small grids of every kind, as models write them, holding a known function."""

import numpy as np
import xarray as xr
from scipy.spatial import ConvexHull

RADIUS = 6_371_000
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def vectors(lon, lat):
    x, y = np.broadcast_arrays(np.radians(lon, dtype=float), np.radians(lat, dtype=float))
    return np.stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)], -1)


def angles(points):
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def known(lon, lat):
    x, y, z = np.moveaxis(vectors(lon, lat), -1, 0)
    return 2 + x * z + y * y + x / 2


def error_of(result):
    lon, lat = xr.broadcast(result.lon, result.lat)
    return abs(result.f - lon.copy(data=known(lon.values, lat.values)))


def areas(lon, lat):
    """Of polygons, in square metres, by L'Huilier's theorem."""
    corners, total = vectors(lon, lat), 0
    for k in range(2, corners.shape[-2]):
        points = corners[..., [0, k - 1, k], :]
        sides = 2 * np.arcsin(np.linalg.norm(points - np.roll(points, 1, -2), axis=-1) / 2)
        half = sides.sum(-1) / 2
        product = np.tan(half / 2) * np.tan((half[..., None] - sides) / 2).prod(-1)
        total = total + 4 * np.arctan(np.sqrt(product.clip(0)))
    return total * RADIUS**2


def with_function(dims, lon, lat, corners=None):
    data = xr.Dataset(
        {"f": (dims, known(lon, lat))}, {"lon": (dims, lon, EAST), "lat": (dims, lat, NORTH)}
    )
    for name, x in zip(("lon", "lat"), corners or (), strict=False):
        data[name].attrs["bounds"] = f"{name}_bnds"
        data[f"{name}_bnds"] = ((*dims, "nv"), x)
    return data


def cells_of(place, j, i, corners=True):
    """`place(j, i)` gives the longitude and latitude at any row and column."""
    j, i = np.meshgrid(j, i, indexing="ij")
    around = place(j[..., None] + [-0.5, -0.5, 0.5, 0.5], i[..., None] + [-0.5, 0.5, 0.5, -0.5])
    return with_function(("y", "x"), *place(j, i), around if corners else None)


def graticule(step=4.0):
    lat, lon = np.arange(step / 2 - 90, 90, step), np.arange(step / 2, 360, step)
    coordinates = {"lat": ("lat", lat, NORTH), "lon": ("lon", lon, EAST)}
    return xr.Dataset({"f": (("lat", "lon"), known(lon, lat[:, None]))}, coordinates)


def tripolar_place(j, i, rows=45, columns=90):
    """Confocal ellipses on a polar stereographic map. The last is the line between the foci."""
    depth = (rows - j) / rows
    point = 0.35 * np.cosh(3.6 * depth + 2j * np.pi * i / columns)
    return np.degrees(np.angle(point)), 90 - 2 * np.degrees(np.arctan(abs(point)))


def tripolar(*, through_centres=False, halo=False, corners=True):
    """Its fold runs between two rows of centres or through one. A halo is masked, as NEMO's is."""
    shift = 0 if through_centres else 0.5
    j = np.arange(1 - shift, 45.1 + halo)
    data = cells_of(tripolar_place, j, np.arange(-halo, 90 + halo) + shift, corners)
    if halo:
        data.f[-1] = data.f[:, 0] = data.f[:, -1] = np.nan
    if through_centres:
        data.f[-1 - halo, 46 + halo :] = np.nan
    return data


def polar_place(j, i):
    return angles(np.stack(np.broadcast_arrays(0.03 * (i - 11.2), 0.03 * (j - 17.7), 1), -1))


def polar(corners=True):
    """A regional model with the pole inside it."""
    return cells_of(polar_place, np.arange(30), np.arange(36), corners)


def spiral(count):
    turns = np.arange(count) * 137.50776
    return (turns + 180) % 360 - 180, np.degrees(np.arcsin((2 * np.arange(count) + 1) / count - 1))


def triangles(nodes=1500):
    points = vectors(*spiral(nodes))
    corners = points[ConvexHull(points).simplices]
    return with_function(("cell",), *angles(corners.mean(axis=1)), angles(corners))


def points(count=3000):
    return with_function(("cell",), *spiral(count))


def rotated():
    from pyproj import CRS, Transformer

    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    mapping = {"grid_mapping_name": "rotated_latitude_longitude", **pole}
    y, x = np.arange(-12, 12, 0.75), np.arange(-15, 12, 0.75)
    onto = Transformer.from_crs(CRS.from_cf(mapping), 4326, always_xy=True)
    values = known(*onto.transform(*np.meshgrid(x, y)))
    return xr.Dataset(
        {"f": (("rlat", "rlon"), values, {"grid_mapping": "pole"}), "pole": ((), 0, mapping)},
        {
            "rlat": ("rlat", y, {"standard_name": "grid_latitude", "units": "degrees"}),
            "rlon": ("rlon", x, {"standard_name": "grid_longitude", "units": "degrees"}),
        },
    )


def projected(code=3413, step=60_000, shape=(40, 50), corner=(1_000_000, -1_700_000)):
    from pyproj import CRS, Transformer

    y, x = corner[0] - step * np.arange(shape[0]), corner[1] + step * np.arange(shape[1])
    values = known(*Transformer.from_crs(code, 4326, always_xy=True).transform(*np.meshgrid(x, y)))
    mapping = ((), 0, CRS(code).to_cf())
    return xr.Dataset(
        {"f": (("y", "x"), values, {"grid_mapping": "map"}), "map": mapping}, {"y": y, "x": x}
    )


SOURCES = {
    "graticule": graticule,
    "tripolar": tripolar,
    "tripolar with a halo": lambda: tripolar(halo=True),
    "folded through centres": lambda: tripolar(through_centres=True, halo=True, corners=False),
    "polar": lambda: polar(corners=False),
    "triangles": triangles,
    "points": points,
    "rotated": rotated,
    "projected": projected,
}
