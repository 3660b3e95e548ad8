import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull, SphericalVoronoi

from gpubatch.grids.geometry.graticule import overlaps_with
from gpubatch.grids.geometry.polygons import overlaps_of
from gpubatch.grids.unstructured import Unstructured
from gpubatch.reference import sphere
from tests.grids.samples import RADIUS, angles, areas, vectors

pytestmark = pytest.mark.slow

LATITUDES = st.sampled_from([-90, 90, 0, 30, 89.9]) | st.floats(-90, 90)
LONGITUDES = st.sampled_from([0, 180, -180, 30]) | st.floats(-360, 360)
POLYGONS = st.tuples(
    LONGITUDES, LATITUDES, st.sampled_from([1e-5, 0.01, 0.4]), st.integers(3, 7), st.integers(0, 99)
)


def polygon(lon, lat, size, sides, seed):
    """Convex, running either way round, and with a corner or its middle at a given place."""
    place, rng = vectors(lon, lat), np.random.default_rng(seed)
    east, north = np.linalg.svd(place[None])[2][1:]
    turns = 2 * np.pi * (np.arange(sides) + rng.uniform(0, 0.4, sides))[:, None] / sides
    offsets = size * (np.cos(turns) * east + np.sin(turns) * north)
    corners = place + offsets - offsets[0] * (seed % 2)
    return (corners / np.linalg.norm(corners, axis=1, keepdims=True))[:: 1 if seed % 3 else -1]


@given(POLYGONS, st.sampled_from([-180, 0, 7.5]))
@settings(max_examples=150)
def test_a_graticule_shares_a_polygon_out_as_shapely_does(described, west):
    corners = polygon(*described)
    x, y = west + np.arange(0, 361, 30), np.arange(-90, 91, 15)
    lines = np.radians(x), np.radians(y), np.arange(12), 12 * np.arange(12)
    _, cells, shared, (whole,) = overlaps_with(corners[None].copy(), *lines)
    assert whole == pytest.approx(
        areas(*angles(corners)) / RADIUS**2, rel=1e-4 if described[2] < 1e-3 else 1e-9
    )
    assert shared.sum() == pytest.approx(whole, rel=1e-7)
    if described[2] > 0.1:
        outlines = [sphere.between_lines(*y[k // 12 :][:2], *x[k % 12 :][:2]) for k in cells]
        expected = sphere.overlaps(sphere.along_great_circles(corners), outlines)[0]
        np.testing.assert_allclose(shared, expected, atol=2e-4 * whole)


@given(POLYGONS, st.integers(0, 99), st.booleans())
@settings(max_examples=100)
def test_two_polygons_overlap_as_shapely_says(described, seed, is_dented):
    source, target = polygon(*described[:3], 6, described[4]), polygon(*described[:4], seed)
    if is_dented:
        source[0] = (middle := source.mean(axis=0)) / np.linalg.norm(middle)
    zero = np.zeros(1, np.int64)
    (shared,), _ = overlaps_of(source[None].copy(), target[None].copy(), zero, zero)
    outlines = [sphere.along_great_circles(x) for x in (target, source)]
    (expected,), (whole,), _ = sphere.overlaps(outlines[0], outlines[1:])
    assert shared == pytest.approx(expected, abs=1e-4 * whole)


def scattered(rng, count):
    points = rng.normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def test_triangles_are_those_of_the_convex_hull(rng):
    centres, wanted = scattered(rng, 2000), scattered(rng, 3000)
    cells, weights = Unstructured((2000,), lambda: angles(centres)).weights_at(wanted, blended=True)
    hull = ConvexHull(centres)
    facets = (wanted @ hull.equations[:, :3].T / -hull.equations[:, 3]).argmax(axis=1)
    found = weights.any(axis=1)
    assert found.mean() > 0.995
    np.testing.assert_array_equal(np.sort(cells)[found], np.sort(hull.simplices[facets])[found])
    blended = np.einsum("pk,pkd->pd", weights, centres[cells])[found]
    np.testing.assert_allclose(np.cross(blended, wanted[found]), 0, atol=1e-12)


def test_bare_points_get_their_voronoi_cells(rng):
    centres = scattered(rng, 2000)
    polygons = Unstructured((2000,), lambda: angles(centres)).polygons(np.arange(2000))
    polygons = np.where(np.isnan(polygons), polygons[:, :1], polygons)
    expected = SphericalVoronoi(centres).calculate_areas()
    assert np.isclose(areas(*angles(polygons)) / RADIUS**2, expected, rtol=1e-5).mean() > 0.99
