"""`conservative` on labelled data: CF bounds, latitude, times and levels, and other libraries."""

import numpy as np
import pytest
import xarray as xr
import xarray_regrid  # noqa: F401  (it adds the accessor)
import xgcm

import gpubatch
from gpubatch import reference
from gpubatch.config.loading import load_job
from gpubatch.errors import JobFailedError, JobRefusedError
from gpubatch.io.inputs.job_inputs import JobInputs
from gpubatch.jobs.prepare import read_contents
from tests.helpers import assert_same_bits, assert_to_rounding, climate, job_for, load, save

METHOD = "conservative"


def conserved(data, axes, **options):
    return gpubatch.interp(data, axes, method=METHOD, **options)


def pairs(edges):
    return np.stack([edges[:-1], edges[1:]], 1)


def globe(rng, latitude, longitude):
    coordinates = {
        "lat": ("lat", latitude, {"standard_name": "latitude"}),
        "lon": ("lon", longitude, {"units": "degrees_east"}),
    }
    field = rng.random((2, len(latitude), len(longitude)))
    return xr.Dataset({"t": (("time", "lat", "lon"), field)}, coordinates)


def global_mean(field, latitudes, longitudes):
    area = np.outer(np.diff(np.sin(np.radians(latitudes))), np.diff(longitudes))
    assert abs(area.sum()) == pytest.approx(720)
    return (field * area).sum((1, 2)) / area.sum()


@pytest.mark.parametrize("step", [0.7, 11])
def test_it_keeps_the_global_mean(rng, step):
    source = globe(rng, np.linspace(90, -90, 73), np.arange(0, 360, 2.5))
    longitude = np.arange(-180, 179, step) + rng.uniform(0, 0.1 * step)
    longitude = (
        np.linspace(-180, 180, len(longitude), endpoint=False) + np.sin(longitude) * step / 9
    )
    result = conserved(source, {"lat": np.linspace(-90, 90, int(180 / step)), "lon": longitude})
    edges = np.concatenate([[90], np.arange(88.75, -90, -2.5), [-90]])
    before = global_mean(source.t.values, pairs(edges), pairs(np.arange(145) * 2.5))
    after = global_mean(result.t.values, result.lat_bnds.values, result.lon_bnds.values)
    assert_to_rounding(after, before)
    assert result.lat.attrs["bounds"] == "lat_bnds"


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["propagate", "skip"])
def test_it_agrees_with_xarray_regrid(rng, missing):
    """Where that library is area-true: it gives a part of a cell the whole cell's latitude.

    It invents a row at each pole, and its weights cancel near them, so the grid stops short.
    """
    source = globe(rng, np.arange(-59, 60, 2.0), np.arange(1, 360, 2.0))
    if missing == "skip":
        source = source.where(rng.random(source.t.shape) > 0.3)
    axes = {"lat": np.arange(-57, 60, 6.0), "lon": np.arange(0, 360, 5.0)}
    ours = conserved(source, axes, missing=missing).t
    theirs = source.regrid.conservative(
        xr.Dataset(coords=axes), latitude_coord="lat", skipna=missing == "skip"
    )
    assert_to_rounding(ours.values, theirs.t.transpose(*ours.dims).values)


def test_a_part_of_a_cell_counts_by_its_own_area():
    source = xr.DataArray([0.0, 1], {"lat": ("lat", [15, 45], {"units": "degrees_north"})}, "lat")
    sines = np.sin(np.radians([10, 30, 50]))
    expected = np.array([(sines[2] - sines[1]) / (sines[2] - sines[0]), 1])
    assert_to_rounding(conserved(source, {"lat": [30, 70]}).values, expected)


def layered(rng):
    edges = np.cumsum(rng.uniform(0.5, 1.5, (9, 20)), axis=0)
    edges = 10 * (edges - edges[0]) / np.ptp(edges, axis=0)
    bounds = np.stack([edges[:-1], edges[1:]], -1)
    cells = np.array([0, 0.5, 3, 3.2, 7, 10])
    variables = {
        "q": (("k", "x"), rng.random((8, 20))),
        "z": (("k", "x"), bounds @ [0.7, 0.3], {"bounds": "z_bnds"}),
        "z_bnds": (("k", "x", "nv"), bounds),
        "depth_edges": (("depth", "nv"), pairs(cells)),
    }
    depth = ("depth", cells[:-1] + 0.1, {"bounds": "depth_edges"})
    return xr.Dataset(variables, {"depth": depth}), edges, cells


LAYERS = {"k": {"from": "z", "to": "depth"}}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_bounded_columns_agree_with_xgcm(rng):
    source, edges, cells = layered(rng)
    result = conserved(source, LAYERS)
    grid = xgcm.Grid(
        xr.Dataset(coords={"k": np.arange(8), "edge": np.arange(9)}),
        coords={"Z": {"center": "k", "outer": "edge"}},
        autoparse_metadata=False,
    )
    amounts = source.q * np.diff(edges, axis=0)
    outer = xr.DataArray(edges, dims=("edge", "x"), name="z")
    theirs = grid.transform(amounts, "Z", cells, target_data=outer, method=METHOD)
    assert_to_rounding(result.q.values, (theirs.values / np.diff(cells)).T)
    assert result.depth.attrs["bounds"] == "depth_edges"
    assert_same_bits(result.depth_edges.values, pairs(cells))
    lazy = source.chunk(x=7, k=3).transpose("nv", ...)
    assert_same_bits(conserved(lazy, LAYERS).q.values, result.q.values)


@pytest.mark.slow
def test_a_job_on_columns_counts_what_is_missing(rng, tmp_path):
    source, _, _ = layered(rng)
    source.z_bnds[3, 0, 0], source.z_bnds[3, 1] = np.nan, [20, 21]
    source.z[:, 2] = np.nan
    source.z_bnds[:, 3] += 0.5
    source.z[:, 3] += 0.5
    summary = gpubatch.run(job_for(tmp_path, source, LAYERS, method=METHOD))
    bounds = reference.Bounds(source.z_bnds.values, source.depth_edges.values)
    expected = reference.interpolate(
        source.q.values, [source.depth.values], [0], [source.z.values], METHOD, bounds=[bounds]
    )
    assert_to_rounding(load(summary["output"]).q.values, expected)
    assert summary["missing"]["q"] == {
        "off_grid": 1,
        "missing_input": 5,
        "bad_column": 10,
    }


@pytest.mark.slow
@pytest.mark.parametrize("style", ["bounds have terms", "terms have bounds", "none"])
@pytest.mark.parametrize("columns", [(), (5,)])
def test_formula_levels_use_their_bounds(rng, style, columns):
    sigma, dims = pairs(np.array([0, 0.1, 0.4, 0.5, 1])), ("x",)[: len(columns)]
    attrs = {"standard_name": "atmosphere_sigma_coordinate", "formula_terms": "sigma: s ps: ps"}
    source = xr.Dataset(
        {
            "q": (("lev", *dims), rng.random((4, *columns))),
            "ps": (dims, rng.uniform(900, 1000, columns)),
            "s": ("lev", sigma.mean(1), {"bounds": "s_bnds"} if style.startswith("terms") else {}),
            "s_bnds": (("lev", "nv"), sigma),
            "lev_bnds": (("lev", "nv"), sigma, {"formula_terms": "sigma: s_bnds ps: ps"}),
        },
        {"lev": ("lev", np.arange(4), attrs | ({"bounds": "lev_bnds"} if style[0] == "b" else {}))},
    )
    to = np.array([800.0, 500, 200])
    bounds = (source.s_bnds * source.ps).transpose(..., "nv").values
    expected = reference.interpolate(
        source.q.values,
        [to],
        [0],
        [(source.s * source.ps).values],
        METHOD,
        bounds=[reference.Bounds(None if style == "none" else bounds)],
    )
    assert_to_rounding(conserved(source, {"lev": {"from": "lev", "to": to}}).q.values, expected)


def daily():
    days = np.arange("2020-01-01", "2020-04-02", dtype="M8[D]").astype("M8[ns]")
    months = np.arange("2020-01", "2020-05", dtype="M8[M]").astype("M8[ns]")
    source = xr.Dataset(
        {
            "rain": ("time", np.arange(91.0)),
            "time_bnds": (("time", "nv"), pairs(days)),
            "month_bnds": (("month", "nv"), pairs(months)),
        },
        {"time": days[1:], "month": months[:-1]},
    )
    for name in ("time", "month"):
        source[name].encoding |= {"bounds": f"{name}_bnds", "units": "hours since 2019-01-01"}
    return source


def test_times_use_their_bounds(tmp_path):
    source, axes = daily(), {"time": {"to": "month"}}
    written = load(gpubatch.run(job_for(tmp_path, source, axes, method=METHOD))["output"])
    for result in (written, conserved(source, axes)):
        assert_to_rounding(result.rain.values, np.array([15.0, 45, 75]), 75)
        np.testing.assert_array_equal(result.month_bnds, source.month_bnds)


@pytest.mark.parametrize("typed", [True, False])
def test_listed_times_get_midpoints(typed):
    times = ["2020-01-02", "2020-01-04", "2020-01-06"]
    result = conserved(daily(), {"time": times if typed else np.array(times, "M8[ns]")})
    assert result.rain.values.tolist() == [0.5, 2.5, 4.5]
    edges = np.arange("2020-01-01", "2020-01-08", 2, "M8[D]")
    np.testing.assert_array_equal(result.time_bnds, pairs(edges))


def test_bounds_may_wrap_and_leave_gaps_and_a_lone_cell_may_go_right_round():
    source = xr.Dataset(
        {
            "v": ("lon", [1.0, 2, 4]),
            "edges": (("lon", "nv"), [[330, 30], [90, 150], [150, 270]]),
            "all": (("zone", "nv"), [[0, 360]]),
        },
        {
            "lon": ("lon", [0, 120, 240], {"units": "degrees_east", "bounds": "edges"}),
            "zone": ("zone", [180], {"bounds": "all"}),
        },
    )
    assert conserved(source, {"lon": "zone"}).v.values.tolist() == [2.75]
    np.testing.assert_equal(
        conserved(source, {"lon": [-30, 10, 50, 90]}).v.values, [1, 1, np.nan, 2]
    )


def test_a_job_mixes_methods_and_writes_what_interp_gives(tmp_path):
    source = climate()
    source["u"] = source.t * 2
    target = xr.Dataset({"cells": (("lat", "nv"), [[70, 31], [31, 2], [-20, -30]])})
    target["lat"] = ("lat", [50, 20, -25], {"bounds": "cells"})
    to = {"path": save(target, tmp_path / "grid.zarr"), "variable": "lat"}
    axes, methods = {"lat": {"to": to}, "lon": {"to": [15, 27, 39]}}, {"t": METHOD}
    job = job_for(tmp_path, source, axes, method=methods, output={"chunks": {"lat": 1, "lon": 2}})
    summary = gpubatch.run(job)
    written = load(summary["output"])
    assert summary["missing"]["t"]["off_grid"] == 6 * 3
    assert_same_bits(written.t.values, gpubatch.interp(source, axes, method=methods).t.values)
    assert_same_bits(written.u.values, gpubatch.interp(source, axes).u.values)
    assert written.lon_bnds.values.tolist() == [[9, 21], [21, 33], [33, 45]]
    assert written.lat.attrs["bounds"] == "cells"
    assert "cells" not in written.t.encoding.get("coordinates", "")

    # Any box can be recomputed from the cells of its own positions.
    specs = read_contents(load_job(job), JobInputs()).fields[0].operator.axes
    bounds = [
        reference.Bounds(x.cells.source, cells[1:], x.cells.pole)
        for x, cells in zip(specs, (written.cells.values, written.lon_bnds.values), strict=True)
    ]
    box = np.ix_(*(x.cells.centres[1:] for x in specs))
    nodes, periods = [x.nodes for x in specs], [x.rules.period for x in specs]
    expected = reference.interpolate(
        source.t.values, box, (1, 2), nodes, METHOD, period=periods, bounds=bounds
    )
    assert_to_rounding(written.t.values[:, 1:, 1:], expected)


def test_mistakes_are_named():
    source = climate()
    with pytest.raises(JobFailedError, match="lat = -50 is off the grid"):
        conserved(source, {"lat": [-50, -20, 10]}, off_grid="error")
    with pytest.raises(JobRefusedError, match="nodes from 0 to 60 and positions from -50 to -40"):
        conserved(source, {"lat": [-50, -40]})
    for bounds, message in [
        (source.lat_bnds[:, [0, 1, 1]], "'lat_bnds'.* one more of size 2"),
        (source.lat_bnds.where(source.lat > 0), "bounds are missing"),
        (-source.lat_bnds, "far outside its own bounds"),
        (0 * source.lat_bnds, "no cell a width"),
    ]:
        broken = source.drop_vars("lat_bnds").assign(lat_bnds=bounds.variable)
        with pytest.raises(JobRefusedError, match=message):
            conserved(broken, {"lat": [10, 20]})
        assert gpubatch.interp(broken, {"lat": [10, 20]}).t.notnull().all()


QUARTERS = np.arange(0.0, 360, 90)


def ring(nodes, values, bounds, **attrs):
    attrs = {"units": "degrees_east", "bounds": "sides"} | attrs
    variables = {"v": ("x", np.array(values, float)), "sides": (("x", "nv"), bounds)}
    return xr.Dataset(variables, {"x": ("x", nodes, attrs)})


def test_a_repeated_longitude_may_hold_half_of_the_first_cell():
    nodes = np.append(QUARTERS, 360)
    source = ring(nodes, [10, 0, 0, 0, 10], np.c_[nodes - 45, nodes + 45].clip(0, 360))
    assert conserved(source, {"x": [90, 270]}).v.values.tolist() == [2.5, 2.5]
    expected = reference.interpolate(
        source.v.values, [np.array([90.0, 270])], [0], [nodes], METHOD, period=360,
        bounds=[reference.Bounds(source.sides.values)],
    )  # fmt: skip
    assert expected.tolist() == [2.5, 2.5]


def test_a_cell_that_starts_at_its_centre_may_end_past_the_seam():
    cells, fine = (
        ring(QUARTERS, [1, 2, 3, 4], pairs(np.append(QUARTERS, 0))),
        np.arange(5.0, 360, 10),
    )
    source = ring(fine, fine, np.c_[fine - 5, fine + 5])
    assert_to_rounding(conserved(source, {"x": cells}).v.values, QUARTERS + 45, 360)
    assert conserved(cells, {"x": [90, 270]}).v.values.tolist() == [1.5, 3.5]
    with pytest.raises(ValueError, match="Pass its Dataset"):
        conserved(source, {"x": cells.x})


def test_an_array_of_the_data_set_keeps_its_bounds():
    source = ring(QUARTERS, [1, 2, 3, 4], np.c_[QUARTERS, QUARTERS + 90])
    assert conserved(source, {"x": {"from": source.x, "to": [90, 270]}}).v[0] == 1.5


def test_bounds_that_cannot_be_their_nodes_are_refused():
    source = ring(QUARTERS + 1000, [1, 2, 3, 4], np.c_[QUARTERS, QUARTERS + 90], units="hPa")
    with pytest.raises(JobRefusedError, match="far outside its own bounds"):
        conserved(source, {"x": [1090, 1270]})
    source.sides.attrs["units"] = "Pa"
    with pytest.raises(JobRefusedError, match="different units 'hPa' and 'Pa'"):
        conserved(source, {"x": [1090, 1270]})


def test_a_latitude_is_weighted_by_area_when_the_job_gives_its_nodes(rng):
    source = globe(rng, np.arange(-89.0, 90, 2), QUARTERS)
    stated = conserved(source, {"lat": [-45, 45]})
    typed = conserved(source, {"lat": {"from": {"start": -89.0, "step": 2}, "to": [-45, 45]}})
    assert_to_rounding(typed.t.values, stated.t.values)
    assert_to_rounding(conserved(source.drop_attrs(), {"lat": [-45, 45]}).t.values, stated.t.values)
