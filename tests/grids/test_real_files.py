"""Public files of every kind, by themselves and against CDO."""

import json
import os
import shutil
import subprocess
import warnings
from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.api.xarray_variables import dataset_of
from gpubatch.cf.horizontal.finding import Finder
from gpubatch.errors import JobRefusedError
from gpubatch.jobs.init.creation import create_job
from tests.cli.test_run import invoke
from tests.grids import samples
from tests.grids.samples import angles, error_of, known
from tests.helpers import ROOT, skip_without_tool

pytestmark = pytest.mark.slow

IRIS = Path(iris_sample_data.path)
GRIDS = Path(os.environ.get("GRID_FILES", ROOT.parent / "shared" / "data" / "grids"))
NEMO = IRIS / "NEMO/nemo_1m_20150101-20150201_grid-T.nc"
OTHERS = ("rotated_pole", "space_weather", "toa_brightness_stereographic", "hybrid_height")
OTHERS += ("mesh_C4_synthetic_float", "orca2_votemper", "ostia_monthly")
FILES = [NEMO, *(IRIS / f"{x}.nc" for x in OTHERS), *sorted(GRIDS.glob("*.nc*"))]


TARGETS = {
    "graticule": {"resolution": 2.5},
    "healpix": {"healpix": 4},
    "map": {"crs": "EPSG:3413", "resolution": 9e4, "bounds": [-2e6, -2e6, 2e6, 2e6]},
}


def opened(path):
    with warnings.catch_warnings(action="ignore"):
        return xr.load_dataset(path, decode_times=False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", FILES, ids=lambda x: x.stem[:24])
def test_each_reaches_a_resolution_with_nothing_said(path, run_grid, tmp_path):
    data = opened(path)
    located = Finder(dataset_of(data)).grids()[0]
    side = np.sqrt(located.grid.typical_area())
    target = create_job(str(path), tmp_path / "job.yaml")["grid"].get("to", {"resolution": 2})
    first = next(iter(run_grid(path, {"to": target}, samples=2).data_vars))
    assert run_grid(path, {"to": target}, method="conservative", samples=2).cell_area.sum() > 0, (
        first
    )

    values = [known(*angles(x.centres(np.arange(x.size)))).reshape(x.shape) for x in located.grids]
    like = (
        next(
            x
            for x in data.data_vars.values()
            if set(located.dims) <= set(x.dims) and "grid_mapping" in x.attrs
        )
        if "healpix_0" in path.name
        else None
    )
    data["f"] = (
        (located.moves_along or "one", *located.dims),
        values,
        like.attrs if like is not None else {},
    )
    for method, most in (("linear", side**2 + 1e-6), ("conservative", side)):
        error = error_of(gpubatch.interp(data, grid=target, method=method))
        assert error.count() > 100
        assert error.quantile(0.95) < 2 * most


@pytest.mark.parametrize("method", ["linear", "conservative"])
@pytest.mark.parametrize(
    "path", [NEMO, IRIS / "polar_stereo.grib2", *sorted(GRIDS.glob("*"))], ids=lambda x: x.stem[:24]
)
def test_each_becomes_netcdf_that_cdo_reads(path, method, tmp_path):
    output = tmp_path / "out.nc"
    result = invoke("regrid", path, output, "--grid", "2", "--method", method, "--json")
    assert result.exit_code == 0, result.output
    assert set(json.loads(result.stdout)["variables"]) & set(cdo("showname", output).split())
    assert "gridtype  = lonlat" in cdo("griddes", output)


def cdo(*arguments):
    if not shutil.which("cdo"):
        skip_without_tool("CDO is not installed")
    done = subprocess.run(
        ["cdo", "-s", "-b", "F64", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def for_cdo(source, rng, folder):
    if source == "nemo":
        data = opened(NEMO).isel(time_counter=0, drop=True).rename(tos="f").astype(float)
        data = data[["f", "bounds_lat", "bounds_lon"]].drop_encoding()
    else:
        data = samples.polar() if source == "polar" else samples.SOURCES[source]()
        data.f.values = rng.random(data.f.shape)
    data.to_netcdf(folder / "in.nc")
    return data


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", ["nemo", "polar", "triangles", "graticule"])
def test_cdo_reads_the_output_s_grid_and_agrees(source, target, rng, run_grid, tmp_path):
    data = for_cdo(source, rng, tmp_path)
    ours = run_grid(
        tmp_path / "in.nc", {"to": TARGETS[target]}, method="conservative", missing="skip"
    )
    ours.drop_encoding().to_netcdf(tmp_path / "ours.nc")
    cdo(f"remapcon,{tmp_path / 'ours.nc'}", "-selname,f", tmp_path / "in.nc", tmp_path / "cdo.nc")
    if target == "healpix":  # whose edges CDO takes for great circles
        ours = gpubatch.interp(
            data, grid=ours.drop_vars("crs"), method="conservative", missing="skip"
        )
    difference = abs(opened(tmp_path / "cdo.nc").f.values - ours.f.values) / float(data.f.std())
    assert np.isfinite(difference).sum() > 0.99 * ours.f.count()
    assert np.nanquantile(difference, 0.99) < 1e-4


def test_linear_agrees_with_remapbil(rng, run_grid, tmp_path):
    for_cdo("nemo", rng, tmp_path)
    ours = run_grid(NEMO, {"to": {"resolution": 1}}).tos[0]
    ours.drop_encoding().to_netcdf(tmp_path / "ours.nc")
    cdo(f"remapbil,{tmp_path / 'ours.nc'}", "-selname,f", tmp_path / "in.nc", tmp_path / "cdo.nc")
    difference = abs(opened(tmp_path / "cdo.nc").f.values - ours.values)
    assert np.isfinite(difference).sum() > 0.99 * ours.count()
    assert np.nanquantile(difference, 0.99) < 0.01


@pytest.mark.parametrize("operator", ["con", "bil", "dis"])
def test_cdo_s_weights_and_the_same_as_esmf_writes_them(operator, rng, run_grid, tmp_path):
    data, like, weights = for_cdo("polar", rng, tmp_path), tmp_path / "like.nc", tmp_path / "w.nc"
    samples.graticule(5).to_netcdf(like)
    cdo(f"gen{operator},{like}", "-selname,f", tmp_path / "in.nc", weights)
    cdo(f"remap,{like},{weights}", "-selname,f", tmp_path / "in.nc", tmp_path / "cdo.nc")
    ours = run_grid(data, {"to": {"like": str(like)}, "weights": str(weights)})
    np.testing.assert_allclose(ours.f, opened(tmp_path / "cdo.nc").f, rtol=1e-12)

    names = {"dst_address": "row", "src_address": "col", "remap_matrix": "S"}
    esmf = opened(weights)[list(names)].rename(names).squeeze()
    again = gpubatch.interp(data, grid={"to": {"like": like}, "weights": esmf})
    np.testing.assert_array_equal(again.f, ours.f)
    flipped = samples.graticule(5).isel(lat=slice(None, None, -1))
    with pytest.raises(JobRefusedError, match="not where this one's are"):
        gpubatch.interp(data, grid={"to": {"like": flipped}, "weights": weights})
    with pytest.raises(JobRefusedError, match="another target"):
        gpubatch.interp(data, grid={"to": {"resolution": 9}, "weights": esmf})
