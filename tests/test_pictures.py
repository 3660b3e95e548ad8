"""What the report draws, checked as numbers before Matplotlib paints them."""

import base64
import io
import tracemalloc

import numpy as np
import pytest
import xarray as xr
import zarr
from matplotlib.colors import to_rgb
from PIL import Image

import gpubatch
from gpubatch.cf.variable import Variable
from gpubatch.jobs.report import comparing, drawing
from gpubatch.jobs.report.lines import charts_of
from gpubatch.jobs.report.scales import Scale, numbered, pixels_along
from gpubatch.jobs.report.slices import gather, tally
from tests.helpers import climate, job_for, line, load, save

slow = pytest.mark.slow
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


@pytest.fixture
def compared(tmp_path, monkeypatch):
    """Runs a job with a report, and gives the comparison of each variable."""
    found, compare = {}, comparing.compare

    def recording(*arguments):
        found.update({x.name: x for x in compare(*arguments)})
        return found.values()

    def run(source, axes=None, **keys):
        job = job_for(tmp_path, source, axes, **keys)
        gpubatch.run({key: x for key, x in job.items() if x}, report=tmp_path / "r.html")
        assert [x.problem for x in found.values()] == [""] * len(found)
        return found

    monkeypatch.setattr(comparing, "compare", recording)
    return run


def smooth(lon, lat):
    return 2 + np.sin(np.radians(lat)) + np.cos(np.radians(lat)) * np.sin(np.radians(lon))


def globe():
    lat, lon = np.arange(-89.0, 90, 2), np.arange(1.0, 360, 2)
    coordinates = {"lat": ("lat", lat, NORTH), "lon": ("lon", lon, EAST)}
    return xr.Dataset({"v": (("lon", "lat"), smooth(lon[:, None], lat))}, coordinates)


def scattered(dims):
    """The globe, with a latitude and a longitude for each cell."""
    lon, lat = np.meshgrid(np.arange(1.0, 360, 2), np.arange(-89.0, 90, 2))
    lon, lat = (x.ravel() if len(dims) == 1 else x for x in (lon + lat / 20, lat))
    coordinates = {"lat": (dims, lat, NORTH), "lon": (dims, lon, EAST)}
    return xr.Dataset({"v": (dims, smooth(lon, lat))}, coordinates)


def assert_shows(view, truth, cell):
    """Both sides show `truth(x, y)` at each pixel, to within its change over a `cell`."""
    assert view.images[0].frame == view.images[1].frame
    for image in view.images:
        x, y = pixels_along(image.frame.across), pixels_along(image.frame.up)[:, None]
        assert np.isfinite(image.values).mean() > 0.9
        assert np.nanmax(abs(image.values - truth(x, y))) < cell


def assert_keeps_total(view, total=None, rel=1e-6):
    before, after = (x.total for x in view.tallies.values())
    assert view.totals
    assert after == pytest.approx(before, rel=rel)
    assert before == pytest.approx(total or before, rel=rel)
    assert before != 0


def test_a_long_line_keeps_every_peak_and_gap_in_little_memory():
    data = zarr.full(size := 10**7, 1, chunks=250_000, dtype="f4")
    data[1_234_567], data[7_654_321], data[5_000_001] = 9, -3, np.nan
    curve = numbered("x", size), Variable("v", ("x",), data)
    tracemalloc.start()
    (chart,), figures = charts_of("", Scale("x"), curve, curve), tally(curve[1])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    x, low, high, has_gaps = chart.after
    assert (figures.least, figures.greatest, figures.missing) == (-3, 9, 1)
    places = [x[high.argmax()], x[low.argmin()], *x[has_gaps]]
    assert places == pytest.approx([1_234_567, 7_654_321, 5_000_001], abs=size / 500)
    assert peak < data.nbytes


def test_scattered_cells_are_gathered_across_chunks_and_decoded():
    stored = np.arange(35, dtype="i2").reshape(5, 7)
    attrs = {"scale_factor": 2.0, "_FillValue": 8}
    variable = Variable("v", ("y", "x"), zarr.array(stored, chunks=(2, 3)), attrs)
    found = gather(variable, {"y": np.array([4, 1, 0, -1]), "x": np.array([6, 1, 3, 2])})
    np.testing.assert_array_equal(found, [68, np.nan, 6, np.nan])


def test_rounding_in_a_constant_does_not_fill_the_scale():
    low, high = drawing.limits_of([np.array([1, 1 - 1e-5, np.nan, np.inf])])
    assert low < 1 - 1e-5 < 1 < high
    assert high - low > 50e-5
    assert drawing.limits_of([np.zeros(3)]) == (0, 1)


@slow
def test_a_file_of_lon_by_lat_stands_upright_across_the_seam(compared):
    axes = {
        "lat": {"to": {"start": 60, "stop": -30, "step": -1}},
        "lon": {"to": {"start": -40, "stop": 50, "step": 1}},
    }
    view = compared(globe(), axes)["v"].view
    frame = view.images[0].frame
    assert (frame.x.name, frame.across, frame.up) == ("lon", (-40.5, 50.5), (-30.5, 60.5))
    assert not frame.y.runs_down
    assert_shows(view, smooth, 0.04)


@slow
@pytest.mark.parametrize(
    ("source", "target", "method"),
    [
        (globe, {"healpix": 5}, "conservative"),
        (globe, {"resolution": 3, "bounds": [-20, 10, 40, 55]}, "conservative"),
        (lambda: scattered(("j", "i")), {"resolution": 3, "bounds": [-21, 9, 39, 54]}, "sum"),
        (lambda: scattered(("cell",)), {"resolution": 3}, "conservative"),
    ],
    ids=["healpix", "cut-out", "curvilinear", "points"],
)
def test_grids_are_mapped_and_totalled(compared, source, target, method):
    view = compared(source(), grid={"to": target}, method=method)["v"].view
    globe_total = None if "bounds" in target else 2 * 4 * np.pi * 6371**2
    assert_keeps_total(view, globe_total, 1e-4 if globe_total else 1e-6)
    if method == "sum":
        before, after = (x.values for x in view.images)
        np.testing.assert_allclose(after, before, rtol=0.08)
    else:
        assert_shows(view, smooth, 0.07)


@slow
def test_a_netcdf_output_is_read_back(compared, tmp_path):
    keys = {"grid": {"to": {"healpix": 5}}, "output": {"path": str(tmp_path / "out.nc")}}
    view = compared(globe(), method="conservative", **keys)["v"].view
    assert_shows(view, smooth, 0.07)
    assert_keeps_total(view)


@slow
def test_a_projected_target_is_drawn_on_its_own_map(compared):
    from pyproj import Transformer

    onto = Transformer.from_crs("EPSG:3413", "EPSG:4326", always_xy=True)
    target = {"crs": "EPSG:3413", "resolution": 1e5, "bounds": [-3e6, -2e6, 3e6, 2e6]}
    view = compared(globe(), grid={"to": target})["v"].view
    assert view.images[0].frame.x.label == "x (m)"
    assert_shows(view, lambda x, y: smooth(*onto.transform(*np.broadcast_arrays(x, y))), 0.04)


@slow
def test_an_input_wind_is_turned_as_the_output_is(compared):
    lat, lon = np.meshgrid(np.arange(10.0, 40), -np.arange(-30.0, 0))  # x runs north, y west
    dims, ones = ("y", "x"), np.ones(lat.shape)
    source = xr.Dataset(
        {"u": (dims, 3 * ones), "v": (dims, 4 * ones)},
        {"lat": (dims, lat, NORTH), "lon": (dims, lon, EAST)},
    )
    grid = {"to": {"resolution": 1, "bounds": [5, 15, 25, 35]}, "vectors": [["u", "v"]]}
    found = compared(source, grid=grid)
    assert_shows(found["u"].view, lambda x, y: -4, 0.05)
    assert_shows(found["v"].view, lambda x, y: 3, 0.05)


@slow
@pytest.mark.parametrize("is_grid", [False, True])
def test_both_sides_show_the_outputs_level(compared, is_grid):
    source = globe().expand_dims(level=[1000.0, 500, 0])
    source["v"] = source.v + source.level
    axes = {"level": {"to": [900, 700, 100]}}
    if is_grid:
        view = compared(source, axes, grid={"to": {"resolution": 3}})["v"].view
    else:
        axes |= {x: {"to": {"start": 3, "stop": 60, "step": 1}} for x in ("lat", "lon")}
        view = compared(source, axes)["v"].view
    assert view.at == "level 700"
    assert_shows(view, lambda x, y: smooth(x, y) + 700, 0.07)


@slow
@pytest.mark.parametrize("method", ["linear", "conservative"])
def test_levels_are_drawn_at_their_own_heights(compared, method):
    heights = np.arange(0.0, 100)[:, None] + np.arange(20) / 2
    source = xr.Dataset({"v": (("k", "x"), heights), "z": (("k", "x"), heights, {"units": "m"})})
    axes = {"k": {"from": "z", "to": {"start": 20, "stop": 80, "step": 2}}}
    view = compared(source, axes, method=method, input={"variables": ["v"]})["v"].view
    assert not view.images[0].frame.y.runs_down
    assert_shows(view, lambda x, y: y, 1.2)
    if method == "conservative":
        assert_keeps_total(view, 20 * 62 * 50)


@slow
@pytest.mark.parametrize("method", ["conservative", "sum"])
def test_totals_on_axes_count_only_what_both_cover(compared, tmp_path, method):
    axes = {"lat": {"to": [10, 25, 40]}, "lon": {"to": [15, 22, 29]}}
    view = compared(climate(), axes, method=method)["t"].view
    assert_keeps_total(view, float(load(tmp_path / "out.zarr").t[3].sum()) * (method == "sum"))


@slow
@pytest.mark.parametrize("method", ["conservative", "sum"])
def test_totals_of_hours_in_days(compared, method):
    hours = np.datetime64("2020-01-01", "ns") + np.arange(240).astype("m8[h]")
    source = line(np.arange(240), nodes=hours, dim="time")
    view = compared(source, {"time": {"to": {"every": "day"}}}, method=method)["v"].view
    assert_keeps_total(view, 239 * 120)


@slow
@pytest.mark.parametrize("is_scalar", [False, True])
def test_a_lone_longitude_is_drawn_among_the_nodes(compared, is_scalar):
    source = globe().assign(place=-101.0)
    view = compared(source, {"lon": {"to": "place" if is_scalar else [-101]}})["v"].view
    before, after = view.charts[0][3:]
    assert after.x.tolist() == [259]
    np.testing.assert_allclose(after.low, np.interp(259, before.x, before.low))


@slow
def test_a_halo_with_no_values_leaves_no_stripe(compared):
    source = scattered(("j", "i")).isel(i=np.r_[-1, :180, 0])
    source.v[:, [0, -1]] = np.nan
    before, _ = compared(source, grid={"to": {"resolution": 3}})["v"].view.images
    assert np.isfinite(before.values[before.inside]).all()


@slow
def test_a_complex_signal_is_drawn_in_two_parts_at_its_own_positions(compared):
    source = xr.Dataset({"v": (("n", "x"), np.exp([0.1j * np.arange(100)] * 3))})
    source["late"] = ("n", "t"), np.arange(3)[:, None] / 2 + np.arange(90)
    real, imaginary = compared(source, {"x": {"to": "late"}}, method="cubic")["v"].view.charts
    np.testing.assert_array_equal(real.after.x, source.late[1])
    for chart, part in ((real, np.cos), (imaginary, np.sin)):
        for curve in (chart.before, chart.after):
            np.testing.assert_allclose(curve.high, part(curve.x / 10), atol=1e-3)


@slow
@pytest.mark.parametrize("is_grid", [False, True])
def test_stations_are_named(compared, tmp_path, is_grid):
    names, lat, lon = ["$\\frac{$ 東京", "_Oslo"], [33.0, 59], [139.0, -11]
    source = globe().expand_dims(time=climate().time)
    if is_grid:
        rows = [",".join(map(str, x)) for x in zip(names, lat, lon, strict=True)]
        (path := tmp_path / "s.csv").write_text("\n".join(["name,lat,lon", *rows]))
        view = compared(source, grid={"to": {"points": str(path)}})["v"].view
    else:
        table = xr.Dataset({"lat": ("s", lat), "lon": ("s", lon)}, {"s": names})
        path = save(table, tmp_path / "s.zarr")
        view = compared(source, {x: {"to": {"path": path, "variable": x}} for x in table})["v"].view
    assert [row[0] for row in view.table[1:]] == [x.title for x in view.charts] == names
    figures = np.array([row[1:] for row in view.table[1:]], float).T
    values = smooth(np.array(lon), np.array(lat))
    np.testing.assert_allclose(figures, [lon, lat, values, values], rtol=1e-5)


@slow
def test_a_transform_outlines_where_its_output_comes_from(compared):
    source = xr.Dataset({"v": (("y", "x"), np.arange(1200.0).reshape(30, 40))})
    transform = {"axes": ["y", "x"], "matrix": [[0, 1, 5], [1, 0, 7]], "shape": [10, 20]}
    before, after = compared(source, transform=transform)["v"].view.images
    assert [(x.min(), x.max()) for x in before.outline] == [(7, 16), (5, 24)]
    assert after.values[[0, -1], [0, -1]].tolist() == [5 * 40 + 7, 24 * 40 + 16]


@slow
def test_a_sheared_map_stays_upright(compared):
    transform = {"axes": ["lon", "lat"], "matrix": [[1, 0.1, 0], [0, 1, 0]]}
    frame = compared(globe(), transform=transform)["v"].view.images[1].frame
    assert (frame.x.name, frame.y.name, frame.y.runs_down) == ("lon", "lat", False)


@slow
def test_a_lone_station_is_still_a_station(compared):
    source = globe().assign(a=("s", [21.0]), b=("s", [31.0]))
    view = compared(source, {"lat": {"to": "a"}, "lon": {"to": "b"}})["v"].view
    assert view.table[1][:3] == ["s 0", "31", "21"]


@slow
def test_an_oblique_plane_is_the_same_plane_on_both_sides(compared):
    from scipy.spatial.transform import Rotation

    source = xr.Dataset({"v": (("z", "y", "x"), np.indices((20, 20, 20)).sum(0) * 1.0)})
    matrix = np.c_[Rotation.from_rotvec([0.2, 0.3, 0.1]).as_matrix(), [5, 5, 5]].tolist()
    transform = {"axes": ["z", "y", "x"], "matrix": matrix, "shape": [8, 8, 8]}
    before, after = compared(source, transform=transform)["v"].view.images
    assert np.ptp(after.values) > 10
    np.testing.assert_allclose(before.values, after.values, atol=1.5)


@slow
def test_missing_values_are_painted_unlike_the_page(compared):
    def grey_share(picture):
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.png))))[..., :3]
        return (pixels == np.rint(255 * np.array(to_rgb(drawing.MISSING)))).all(-1).mean()

    axes = {"lat": {"to": {"start": -55, "stop": 60, "step": 5}}, "lon": {"to": [12, 30, 44]}}
    before, after = compared(climate(), axes)["t"].pictures.images
    assert grey_share(before) < 0.01
    assert grey_share(after) > 0.2


@slow
def test_a_picture_that_fails_costs_neither_the_run_nor_the_page(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(comparing, "draw", lambda *_: 1 / 0)
    gpubatch.run(job_for(tmp_path, climate()), report=tmp_path / "r.html")
    assert "could not be drawn. ZeroDivisionError" in (tmp_path / "r.html").read_text()
    assert "no picture of 't'" in caplog.text
