import pytest
import xarray as xr

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.jobs.verify import verify_job
from tests.helpers import job_for, load


@pytest.fixture
def run_grid(tmp_path):
    """Runs and verifies a job, and gives its output. Its `summary` is kept."""

    def run(source, grid, axes=None, samples=6, **keys):
        if isinstance(source, xr.Dataset):
            source.to_netcdf(path := tmp_path / f"in{len(list(tmp_path.iterdir()))}.nc")
            source = path
        run.job = job_for(tmp_path, source, axes, grid=grid, **keys)
        run.summary = gpubatch.run(run.job, overwrite=True)
        assert verify_job(load_job(run.job), samples=samples, seed=0)["problems"] == []
        return load(run.summary["output"])

    return run
