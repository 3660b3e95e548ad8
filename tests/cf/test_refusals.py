"""Jobs that do not fit their data are refused before anything is written."""

import numpy as np
import pytest

import gpubatch
from gpubatch.errors import JobRefusedError
from tests.helpers import climate, interpolated, job_for, save


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    dataset = climate().assign(
        tilted=(("lat", "lon"), np.ones((7, 9))),
        metres=("site", [0.1, 0.2], {"units": "m"}),
        three=("lon", np.arange(9.0)),
        name=("site", ["a", "b"]),
    )
    return save(dataset, tmp_path_factory.mktemp("source") / "in.zarr")


ANY = {"to": [20]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"axes": {"latt": ANY}}, "no dimension 'latt'. Did you mean 'lat'"),
        ({"axes": {"tilted": ANY}}, "curvilinear"),
        ({"axes": {dim: {"from": "tilted", **ANY} for dim in ("lat", "lon")}}, "curvilinear"),
        ({"axes": {"lat": {"from": "three", **ANY}}}, "runs along"),
        ({"axes": {"lat": {"from": [1, 2], **ANY}}}, "length, 7"),
        ({"axes": {"lat": {"from": [1, 2, 3, 3, 4, 5, 6], **ANY}}}, "strictly"),
        ({"axes": {"lat": {"to": "metre"}}}, "Did you mean 'metres'"),
        (
            {"axes": {"lat": {"to": "metres"}}},
            "0 to 60.*0.1 to 0.2.*'degrees_north' and 'm'",
        ),
        ({"axes": {"lat": {"to": "name"}}}, "not real numbers"),
        ({"axes": {"lat": {"to": "20"}}}, r"as a list, \[20\]"),
        ({"axes": {"lat": {"to": [500, 850]}}}, "nodes from 0 to 60 and positions from 500 to 850"),
        ({"axes": {"lat": {"to": ["2020-01-01"]}}}, "positions are times, but the nodes are not"),
        ({"axes": {"time": {"to": ["2020-02-30"]}}}, "there is no 2020-02-30"),
        ({"axes": {"lat": {"scale": "log", **ANY}}}, "positive nodes"),
        ({"method": "cubic", "missing": "skip"}, "linear can"),
        ({"input": {"select": {"time": "2021-01-01"}}}, "there is no 2021.*2020-01-01.*2020-01-06"),
        ({"output": {"chunks": {"time": 4}, "shards": {"time": 6}}}, "not a multiple"),
        ({"axes": {"lat": {"to": "three"}, "lon": ANY}}, "positions along 'lon'"),
        ({"input": {"variables": ["tt"]}}, "Did you mean 't'"),
        ({"input": {"variables": ["crs"]}}, "lacks the dimension 'lat'"),
        ({"input": {"path": "nowhere.zarr"}}, "does not exist"),
        ({"input": {"path": __file__}}, "cannot open .* NetCDF"),
        ({"input": {"path": "sample:ridge"}}, "Did you mean 'ridges'"),
        ({"method": {"u": "cubic"}}, "method: there is no variable 'u'"),
        ({"off_grid": 1e300}, "float32, cannot hold"),
        ({"output": {"chunks": {"tim": 1}}}, "Did you mean 'time'"),
        ({"cluster": {"memory": "1kB"}}, "smallest block .* Raise cluster.memory"),
    ],
)
def test_refused(tmp_path, source, keys, message):
    with pytest.raises(JobRefusedError, match=message):
        gpubatch.run(job_for(tmp_path / "new", source, **keys))
    assert not any(tmp_path.iterdir())


def test_all_off_the_grid_is_allowed_once_off_grid_is_set(tmp_path):
    axes = {"lon": {"to": [-330], "period": "none"}}
    assert (interpolated(tmp_path, climate(), axes, off_grid=0).t == 0).all()


def test_positions_labelled_for_other_members_are_refused(tmp_path):
    shifted = climate().isel(time=slice(None, None, -1)).assign(own=("time", np.full(6, 20.0)))
    axes = {"lat": {"to": {"path": save(shifted, tmp_path / "to.zarr"), "variable": "own"}}}
    with pytest.raises(JobRefusedError, match="'time' coordinate differs"):
        interpolated(tmp_path, climate(), axes)
