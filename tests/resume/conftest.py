import secrets
import threading

import numpy as np
import pytest
import xarray as xr
import zarr

import gpubatch
from gpubatch.config.loading import load_job
from gpubatch.io import retries
from gpubatch.io.location import Location
from gpubatch.io.objects import Files, Objects, objects_at
from gpubatch.jobs.verify import verify_job
from gpubatch.planning import blocks
from tests.helpers import REGRID, assert_same_bits, climate, save

TIMES = 12


class Bench:
    """A job of two variables in twelve chunks each, whose stores can be made to fail."""

    def __init__(self, folder, root, options, monkeypatch):
        data = climate(TIMES)
        data.t[::5, 3, 4] = np.nan
        self.data = data.assign(u=data.t + 1)
        self.options, self._monkeypatch = options, monkeypatch
        self.source, self.output = (
            objects_at(Location(f"{root}/{name}.zarr", options)) for name in ("in", "out")
        )
        local = Files(Location(save(self.data, folder / "made.zarr", {"time": 1}), {}))
        for key in local.listing():
            self.source.put(key, local.get(key))
        self.job = {
            "input": {"path": self.source.location.path, "storage_options": options},
            "output": {
                "path": self.output.location.path,
                "storage_options": options,
                "chunks": {"time": 1},
            },
            "axes": REGRID | {"lat": {"to": [5, 25, 33, 70]}},
            "cluster": {"device": "cpu", "threads": 1},
        }
        self.written, self.before_write = [], lambda key: None
        for kind in (Files, Objects):
            monkeypatch.setattr(kind, "_put", self._watched(kind._put))

    def _watched(self, put):
        lock = threading.RLock()

        def watched(objects, key, *arguments):
            if objects.location.path.removesuffix(".replacement") == self.output.location.path:
                with lock:
                    self.before_write(key)
                    self.written += [key] * key.startswith(("t/c/", "u/c/", "t/0", "t/1"))
            put(objects, key, *arguments)

        return watched

    def run(self, overwrite=False, update=False, **cluster):
        self.written = []
        job = self.job | {"cluster": self.job["cluster"] | cluster}
        return gpubatch.run(job, overwrite=overwrite, update=update)

    def fail_after(self, chunks, error):
        def fail(key):
            if len(self.written) >= chunks and key[:2] in ("t/", "u/") and "gpubatch" not in key:
                raise error

        self.before_write = fail

    def stop_halfway(self):
        self.fail_after(TIMES, PermissionError(13, "Permission denied"))
        with pytest.raises(gpubatch.errors.JobFailedError):
            self.run()
        self.before_write = lambda key: None

    def verify(self):
        return verify_job(load_job(self.job), samples=8, seed=0)

    def assert_right(self):
        stored = xr.open_zarr(self.output.location.store(read_only=True), chunks=None)
        for name in "tu":
            expected = gpubatch.interp(self.data[name], self.job["axes"])
            assert_same_bits(stored[name].values, expected.values)
        assert not [key for key in self.output.listing() if "claim" in key or "partial" in key]

    def assert_shut(self):
        store = self.output.location.store(read_only=True)
        for name in ("", "t", "u"):
            with pytest.raises(FileNotFoundError):
                zarr.open(store, path=name, mode="r")
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(store, consolidated=False)


@pytest.fixture
def quickly(monkeypatch):
    """One chunk to a block, and short waits."""
    monkeypatch.setattr(blocks, "MIN_SLAB_BYTES", 0)
    monkeypatch.setattr(retries, "DELAYS", [0.001] * len(retries.DELAYS))


@pytest.fixture
def disk(tmp_path, monkeypatch, quickly):
    return Bench(tmp_path, tmp_path, {}, monkeypatch)


@pytest.fixture
def s3(tmp_path, monkeypatch, quickly, s3_options):
    import s3fs

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    s3fs.S3FileSystem(**s3_options).mkdir(bucket := f"b{secrets.token_hex(4)}")
    return Bench(tmp_path, f"s3://{bucket}", s3_options, monkeypatch)


@pytest.fixture(
    params=["disk", pytest.param("s3", marks=[pytest.mark.xdist_group("s3"), pytest.mark.slow])]
)
def anywhere(request):
    return request.getfixturevalue(request.param)
