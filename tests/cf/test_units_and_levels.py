"""Positions in other units, and the ways in which files state model levels."""

import inspect

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import gpubatch
from gpubatch.backends.cpu.levels import fill_nodes
from gpubatch.errors import JobRefusedError
from gpubatch.formulas.vertical import FORMULAS
from tests.helpers import line

PRESSURES = line([1, 2, 3, 4], "f8", [100000, 85000, 50000, 100], "p", {"units": "Pa"})
HYBRID = "atmosphere_hybrid_sigma_pressure_coordinate"


@pytest.mark.parametrize(
    ("units", "to"),
    [
        ("hPa", [850, 500]),
        ("millibars", [850, 500]),
        ("kilopascal", [85, 50]),
        ("pascal", [85000, 50000]),
    ],
)
def test_positions_are_converted_and_keep_their_units(both, units, to):
    result = both(PRESSURES, {"p": {"to": to, "units": units}})
    assert_allclose(result.v, [2, 3])
    assert (result.p.units, result.p.values.tolist()) == (units, to)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "units: hPa"),
        ({"units": "m"}, "different units"),
        ({"units": "9**9**9"}, "different units"),
    ],
)
def test_unclear_positions_are_refused(both, keys, message):
    with pytest.raises(JobRefusedError, match=message):
        both(PRESSURES, {"p": {"to": [850, 500], **keys}})


def test_opposite_directions(both):
    data = line(
        [20, 15, 10],
        "f8",
        [0, 10, 20],
        "depth",
        {"positive": "down", "units": "m", "standard_name": "depth"},
    )
    data["z"] = "z", [-0.005], {"positive": "up", "units": "km"}
    result = both(data, {"depth": {"to": "z"}}, off_grid="clamp")
    assert_allclose(result.v, [17.5])
    assert result.z.attrs == {"positive": "up", "units": "km"}


def model(**attrs):
    """It holds its own pressure, so that a level's right value is that level."""
    a, b, ps = np.array([0.1, 0.2, 0]), np.array([0, 0.3, 1]), np.array([9e4, 1e5])
    return xr.Dataset(
        {
            "v": (("lev", "x"), a[:, None] * 1e5 + b[:, None] * ps),
            "hyam": ("lev", a),
            "hybm": ("lev", b),
            "PS": ("x", ps, {"units": "Pa"}),
        },
        {"lev": ("lev", [1.0, 2, 3], attrs)},
    )


CAM = {"A_var": "hyam", "B_var": "hybm", "PS_var": "PS", "P0_var": "P0"}


def from_cdo():
    data = model(standard_name="hybrid_sigma_pressure", formula_terms="ap: hyam b: hybm ps: PS")
    data = data.assign(hyam=("nhym", np.r_[0, data.hyam * 1e5]), hybm=("nhym", np.r_[0, data.hybm]))
    return data.assign_coords(lev=data.lev.copy(data=[2.0, 3, 4]))


def on_bounds():
    data = (
        model(bounds="lev_bnds").rename(hyam="a", hybm="b").assign(p0=((), 1000, {"units": "hPa"}))
    )
    attrs = {"standard_name": HYBRID, "formula_terms": "a: a_bnds b: b_bnds ps: PS p0: p0"}
    sides = {f"{x}_bnds": (("lev", "nv"), data[x].values[:, None] + [0, 0.01]) for x in "ab"}
    return data.assign(lev_bnds=(("lev", "nv"), np.zeros((3, 2)), attrs), **sides)


BY_HAND = {"formula": HYBRID, "terms": {"a": "hyam", "b": "hybm", "ps": "PS", "p0": 100000}}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:interp left out")
@pytest.mark.parametrize(
    ("data", "nodes"),
    [
        (model(**CAM).assign(P0=1e5), "lev"),
        (model(**CAM), BY_HAND),
        (from_cdo(), "lev"),
        (on_bounds(), "lev"),
    ],
)
def test_hybrid_levels(both, data, nodes):
    result = both(data, {"lev": {"from": nodes, "to": [300, 700], "units": "hPa"}})
    assert_allclose(result.v, [[30000] * 2, [70000] * 2])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:interp left out")
def test_an_omitted_term_is_zero(both):
    data = model(standard_name=HYBRID, formula_terms="b: hybm ps: PS")
    data["v"] = data.hybm * data.PS
    assert_allclose(both(data, {"lev": {"from": "lev", "to": [40000]}}).v, [[40000] * 2])


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        (CAM, "'P0'"),
        ({"long_name": "hybrid level"}, "not their terms"),
        ({"standard_name": HYBRID, "formula_terms": "a: hyam b: hybm ps: PS"}, "p0"),
        ({"standard_name": HYBRID, "formula_terms": "ap: hyam b: hybm"}, "ps"),
        ({"standard_name": HYBRID, "formula_terms": "pa: hyam b: hybm ps: PS"}, "needs the terms"),
    ],
)
def test_levels_that_lack_terms_are_refused(both, attrs, message):
    with pytest.raises(JobRefusedError, match=message):
        both(model(**attrs), {"lev": {"from": "lev", "to": [50000]}})


@pytest.mark.slow
def test_interp_takes_arrays_as_terms():
    data = model()
    terms = {"a": data.hyam, "b": data.hybm, "ps": data.PS, "p0": 1e5}
    axis = {"from": {"formula": HYBRID, "terms": terms}, "to": [30000]}
    assert_allclose(gpubatch.interp(data.v, {"lev": axis}), [[30000] * 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form"), [(name, k) for name, forms in FORMULAS.items() for k in range(len(forms))]
)
@pytest.mark.parametrize(("dtype", "order"), [("f4", (0, 1, 2, 3)), ("f8", (0, 3, 1, 2))])
def test_compiled_formulas_give_numpys_nodes(name, form, dtype, order):
    formula, rng = FORMULAS[name][form], np.random.default_rng(0)
    shapes = dict.fromkeys(("p0", "ptop", "depth_c"), (1, 1, 1, 1))
    shapes |= dict.fromkeys(("orog", "depth"), (1, 1, 1, 37))
    shapes |= dict.fromkeys(("ps", "eta"), (2, 1, 1, 37))
    terms = [
        (1 + rng.random(shapes.get(x, (1, 19, 1, 1)), "f4")).transpose(order)
        for x in inspect.signature(formula).parameters
    ]
    expected = formula(*(x.astype(dtype) for x in terms))
    fill_nodes(name, form, terms, out := np.empty(expected.shape, dtype))
    np.testing.assert_array_max_ulp(out, expected, 4 if "_ln_" in name else 0)


@pytest.mark.filterwarnings("ignore:interp left out")
def test_land_in_a_corner_hides_no_mix_up_of_units():
    depths = np.arange(3.0)[:, None] + np.where(np.arange(40) < 30, np.nan, 0)
    data = xr.Dataset({"v": (("k", "x"), np.ones(depths.shape)), "z": (("k", "x"), depths)})
    assert gpubatch.interp(data, {"k": {"from": "z", "to": [1]}}).v.count() == 10
    with pytest.raises(JobRefusedError, match="every position is off the grid"):
        gpubatch.interp(data, {"k": {"from": "z", "to": [100]}})
