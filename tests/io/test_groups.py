"""Groups, and inputs that hold things that cannot be read."""

import functools
import http.server
import threading

import netCDF4
import numpy as np
import pytest
import xarray as xr

import gpubatch
from gpubatch.errors import JobRefusedError
from tests.helpers import interpolated, job_for, line, load

AT_ONE = {"depth": {"to": [1]}}


def tree(depths=(0.0, 10, 20, 30)):
    below = line([0, 100, 200, 300], dim="depth")
    root = xr.Dataset({"top": ("depth", np.ones(4))}, {"depth": list(depths)})
    return xr.DataTree.from_dict({"/": root, "/ocean/deep": below, "/land": xr.Dataset()})


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize(
    ("name", "group"),
    [("in.nc", "ocean/deep"), ("in.zarr", "/ocean/deep"), ("in.zarr/ocean/deep", None)],
)
def test_a_group_sees_its_parents_coordinates(tmp_path, name, group):
    def write(data):
        data.to_netcdf(tmp_path / "in.nc")
        data.to_zarr(tmp_path / "in.zarr", mode="w")

    write(tree())
    summary = gpubatch.run(
        job := job_for(tmp_path, tmp_path / name, AT_ONE, input={"group": group})
    )
    assert load(summary["output"]).v.item() == 10
    assert ("/land" in summary["left_out"]) == bool(group)
    assert gpubatch.run(job)["already_finished"]
    write(tree([0.0, 1, 2, 3]))
    with pytest.raises(JobRefusedError, match="has changed"):
        gpubatch.run(job)


def test_groups_that_are_not_read_are_named(tmp_path):
    tree().to_netcdf(path := tmp_path / "in.nc")
    assert set(gpubatch.run(job_for(tmp_path, path, AT_ONE))["left_out"]) == {"ocean", "land"}
    with pytest.raises(JobRefusedError, match="Did you mean 'ocean'"):
        gpubatch.run(job_for(tmp_path, path, AT_ONE, input={"group": "ocaen"}))


def test_a_ragged_variable_is_left_out(tmp_path):
    line([0, 10], dim="depth").to_netcdf(path := tmp_path / "in.nc")
    with netCDF4.Dataset(path, "a") as file:
        file.createDimension("cast", 2)
        rows = file.createVariable("rows", file.createVLType("i4", "row"), "cast")
        rows[0], rows[1] = np.arange(2, dtype="i4"), np.arange(3, dtype="i4")
    assert "different lengths" in gpubatch.run(job_for(tmp_path, path, AT_ONE))["left_out"]["rows"]


class NoFolders(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(403)

    def log_message(self, *arguments):
        pass


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("version", [2, 3])
def test_a_web_server_that_forbids_folders(tmp_path, version):
    line([0, 10], dim="depth").to_zarr(tmp_path / "in.zarr", zarr_format=version, consolidated=True)
    handler = functools.partial(NoFolders, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/in.zarr"
            assert interpolated(tmp_path, url, AT_ONE).v.item() == 10
        finally:
            server.shutdown()
