"""Attributes stay true of the new grid."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import gpubatch
from tests.helpers import interpolated, job_for, line, load, save


def raster():
    mapping = {"crs_wkt": "UTM", "GeoTransform": "500.0 10.0 0.0 900.0 0.0 -10.0"}
    return xr.Dataset(
        {"v": (("y", "x"), np.ones((8, 8)), {"grid_mapping": "spatial_ref", "res": [10, 10]})},
        {
            "y": 895.0 - 10 * np.arange(8),
            "x": 505.0 + 10 * np.arange(8),
            "spatial_ref": ((), 0, mapping),
        },
        {"grid_label": "gn", "tracking_id": "x", "history": "made", "title": "kept"},
    )


def test_a_new_grid_has_a_new_transform(both):
    result = both(raster(), {"y": [880, 840], "x": [520, 560]})
    assert result.spatial_ref.GeoTransform == "500.0 40.0 0.0 900.0 0.0 -40.0"
    assert result.v.attrs == {"grid_mapping": "spatial_ref"}
    assert {"grid_label", "tracking_id"}.isdisjoint(result.attrs)
    assert (result.title, result.history) == ("kept", "made\ngpubatch: linear along y, x")
    assert "GeoTransform" not in both(raster(), {"x": [520, 530, 560]}).spatial_ref.attrs


@pytest.mark.filterwarnings("ignore:interp left out")
@pytest.mark.parametrize("has_own", [True, False])
def test_a_warp_has_the_mapping_of_its_positions_or_none(both, tmp_path, has_own):
    attrs = {"grid_mapping": "spatial_ref"} if has_own else {}
    grid = xr.Dataset(
        {
            name: (("lat", "lon"), np.full((2, 2), at), attrs)
            for name, at in (("px", 520.0), ("py", 880.0))
        },
        {"lat": [2.0, 1], "lon": [5.0, 6]},
    ).assign(spatial_ref=((), 0, {"crs_wkt": "EPSG:4326"}))
    path = save(grid, tmp_path / "grid.zarr")
    result = both(raster(), {x: {"to": {"path": path, "variable": f"p{x}"}} for x in "yx"})
    assert result.v.attrs.get("grid_mapping") == attrs.get("grid_mapping")
    assert result.spatial_ref.crs_wkt == "EPSG:4326" if has_own else "spatial_ref" not in result


def test_names_that_zarr_cannot_hold_are_changed_and_said(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "in.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("a\\b", "f8", "x")[:] = [1, 2]
    summary = gpubatch.run(job_for(tmp_path, path, {"x": {"to": [0.5]}}))
    assert load(summary["output"]).a_b.item() == 1.5
    assert "is stored as a_b" in summary["conclusions"][0]

    spectra = save(line([1, 2], dim="m/z"), tmp_path / "spectra.zarr")
    result = interpolated(tmp_path, spectra, {"m/z": {"to": [0.5]}})
    assert (result.v.item(), result.v.m_z.item()) == (1.5, 0.5)
