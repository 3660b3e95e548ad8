import warnings

import pytest
import xarray as xr

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.jobs.verify import verify_job
from tests.helpers import job_for, load


class Interface:
    """Takes a data set through a NetCDF file to `run` and `verify`, or to `interp`."""

    def __init__(self, name, folder):
        self.name, self.folder, self.summary, self._files = name, folder, None, 0

    def __call__(self, data, axes, **keys):
        path = data
        if isinstance(data, xr.Dataset):
            self._files += 1
            data.to_netcdf(path := self.folder / f"in{self._files}.nc")
        axes = {k: x if isinstance(x, dict) else {"to": x} for k, x in axes.items()}
        if self.name == "interp":
            keys |= keys.pop("input", {})
            with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
                opened = xr.load_dataset(path)
            return gpubatch.interp(opened, axes, **keys)
        job = job_for(self.folder, path, axes, **keys)
        self.summary = gpubatch.run(job, overwrite=True)
        assert verify_job(load_job(job), samples=3, seed=0)["problems"] == []
        return load(self.summary["output"])


@pytest.fixture(params=["run", "interp"])
def both(request, tmp_path):
    return Interface(request.param, tmp_path)


@pytest.fixture
def run(tmp_path):
    return Interface("run", tmp_path)
