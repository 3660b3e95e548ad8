"""The standing promises, for jobs that have a grid."""

import json

import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.errors import JobFailedError
from gpubatch.grids.weights import Overlaps
from gpubatch.jobs.verify import verify_job
from tests.grids import samples
from tests.helpers import gpubatch_cli, job_for, load, save

pytestmark = pytest.mark.slow

GRID = {"to": {"resolution": 1}, "method": "conservative"}


def series(times=4):
    data = samples.tripolar()
    return data.assign(f=xr.DataArray(np.arange(1.0, 1 + times), dims="time") * data.f)


@pytest.fixture
def computed(monkeypatch):
    """The tiles of weights that have been computed."""
    regions, compute = [], Overlaps._compute
    monkeypatch.setattr(Overlaps, "_compute", lambda x, y: regions.append(repr(y)) or compute(x, y))
    return regions


def test_weights_are_computed_once_and_kept_for_a_resume(tmp_path, computed):
    source = save(series(), tmp_path / "in.zarr", {"time": 1})
    job = job_for(tmp_path, source, None, grid=GRID, output={"chunks": {"time": 1}})
    chunk, weights = tmp_path / "in.zarr/f/c/3/0/0", tmp_path / "out.zarr.weights"
    chunk.rename(kept := tmp_path / "kept")
    chunk.symlink_to(tmp_path / "gone")
    with pytest.raises(JobFailedError):
        gpubatch.run(job)
    assert len(set(computed)) == len(computed) == len(list(weights.iterdir())) > 1
    kept.replace(chunk)
    (torn := next(weights.iterdir())).write_bytes(torn.read_bytes()[:999])
    computed.clear()
    result = load(gpubatch.run(job)["output"])
    assert len(computed) == 1
    assert not weights.exists()
    np.testing.assert_array_equal(result.f, gpubatch.interp(series(), grid=GRID).f)


def test_an_update_follows_new_times_and_a_changed_grid(tmp_path):
    source = save(series(2), tmp_path / "in.zarr", {"time": 1})
    job = job_for(tmp_path, source, None, grid=GRID, output={"chunks": {"time": 1}})
    gpubatch.run(job)
    series(3)[["f"]].drop_vars(["lat", "lon"]).isel(time=[2]).to_zarr(
        source, append_dim="time", consolidated=False
    )
    assert gpubatch.run(job, update=True)["chunks"] == {"total": 3, "computed": 1, "reused": 2}
    moved = load(source).pipe(lambda x: x.assign(lon_bnds=x.lon_bnds + 1))
    moved[["lon_bnds"]].drop_vars(["lat", "lon"]).to_zarr(source, mode="r+", consolidated=False)
    summary = gpubatch.run(job, update=True)
    assert summary["chunks"]["computed"] == 3
    np.testing.assert_array_equal(load(summary["output"]).f, gpubatch.interp(moved, grid=GRID).f)


@pytest.mark.parametrize("source", ["tripolar", "triangles", "projected"])
@pytest.mark.parametrize("method", ["linear", "conservative"])
def test_verify_sees_a_grid_that_is_a_little_out(source, method, tmp_path, monkeypatch, rng):
    from gpubatch.grids.positions import Positions
    from gpubatch.grids.weights import Weights

    def shifted(table, axis, region, out, read=Positions.read):
        read(table, axis, region, out)
        out += 0.2

    def evened(table, region, *, adds, rows=Weights.rows):
        found = rows(table, region, adds=adds)
        counts = np.diff(found.starts)
        return found._replace(weights=0.8 * found.weights + 0.2 / counts.repeat(counts))

    data = samples.SOURCES[source]()
    data.f.values = rng.random(data.f.shape)
    job = job_for(tmp_path, data, None, grid={"to": {"resolution": 3}}, method=method)
    shifted.__name__ = "read"  # by which a bound method is pickled
    with monkeypatch.context() as patch:
        patch.setattr(Positions, "read", shifted)
        patch.setattr(Weights, "rows", evened)
        gpubatch.run(job)
    assert len(verify_job(load_job(job), samples=32, seed=0)["problems"]) > 5


def test_workers_in_other_processes_and_the_lazy_result(tmp_path, run_grid):
    result = run_grid(series(), GRID, cluster={"workers": 2}, output={"chunks": {"time": 1}})
    lazy = gpubatch.open(run_grid.job)
    xr.testing.assert_equal(lazy.compute(), result)
    gpubatch.run(run_grid.job, report=tmp_path / "report.html")
    assert "conservative" in (tmp_path / "report.html").read_text()


def test_regrid_init_and_plan(tmp_path):
    samples.polar().to_netcdf(tmp_path / "in.nc")
    samples.graticule(10).to_netcdf(tmp_path / "like.nc")

    def cli(*arguments):
        done = gpubatch_cli(*arguments, "--json", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    cli("regrid", "in.nc", "out.zarr", "--grid", "2", "--method", "conservative")
    expected = gpubatch.interp(samples.polar(), grid=2, method="conservative")
    np.testing.assert_array_equal(load(tmp_path / "out.zarr").f, expected.f)
    assert cli("init", "in.nc")["grid"] == {"to": {"resolution": "2"}}
    assert "axes" not in (tmp_path / "job.yaml").read_text()
    assert cli("init", "in.nc", "--grid", "like.nc", "--job", "jobs/like.yaml")["variables"]["f"][
        "shape"
    ] == [18, 36]
    assert 0.8 < cli("plan", "jobs/like.yaml")["off_grid"]["share"] < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
def test_a_regional_mask_of_booleans_is_missing_off_its_grid(tmp_path, name):
    lat, lon = np.arange(10.0, 20), np.arange(30.0, 40)
    data = xr.Dataset({"land": (("lat", "lon"), lat[:, None] + 0 * lon > 14)})
    data = data.assign_coords(
        lat=("lat", lat, {"units": "degrees_north"}), lon=("lon", lon, {"units": "degrees_east"})
    )
    (data.to_netcdf if name == "in.nc" else data.to_zarr)(tmp_path / name)
    to = {"resolution": 4, "bounds": [28, 8, 48, 20]}
    job = {"input": {"path": str(tmp_path / name)}, "output": {"path": str(tmp_path / "out.zarr")}}
    found = xr.open_zarr(gpubatch.run(job | {"grid": {"to": to}})["output"]).land
    np.testing.assert_array_equal(found.sel(lat=[10, 18], lon=[34, 46]), [[0, np.nan], [1, np.nan]])
    np.testing.assert_array_equal(xr.decode_cf(gpubatch.interp(data, grid=to)).land, found)
