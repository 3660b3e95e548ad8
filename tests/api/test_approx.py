import subprocess
import sys
from functools import partial
from itertools import permutations

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import gpubatch
from gpubatch.backends.cpu import threads as sharing
from tests.helpers import assert_same_bits

RAMP = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("positions", "options", "shape"),
    [
        ([(7,)], {}, (2, 3, 7)),
        ([(7,)], {"axis": 0}, (7, 3, 4)),
        ([(1, 3, 7)], {}, (2, 3, 7)),
        ([(5, 1), (6,)], {}, (2, 5, 6)),
        ([(5, 6), (5, 6)], {"axes": (2, 0)}, (5, 3, 6)),
        ([(9,), (9,)], {"axes": (0, 2)}, (9, 3)),
        ([(2, 5, 1), (6,)], {}, (2, 5, 6)),
    ],
)
def test_output_shapes(approx, positions, options, shape):
    assert approx(RAMP, *map(np.zeros, positions), **options).shape == shape


def test_each_position_runs_along_its_own_axis(approx):
    assert approx(RAMP, [3.0], [1.0], axes=(2, 0)).tolist() == [[15, 19, 23]]


@pytest.mark.parametrize("positions", [[()], [(3, 7)], [(5, 3, 7)], [(1, 2, 3, 7)], [(5,), (6,)]])
def test_other_shapes_are_refused_and_shown(approx, positions):
    with pytest.raises(ValueError, match=r"\(2, 3, 4\)") as refusal:
        approx(RAMP, *map(np.zeros, positions))
    assert str(positions[0]) in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "blended"),
    [
        ("f2", "f4"),
        ("?", "f4"),
        ("u1", "f4"),
        ("i2", "f4"),
        ("i4", "f8"),
        ("u8", "f8"),
        (">f4", "f4"),
    ],
)
def test_types(approx, given, blended):
    values = np.array([0, 1], given)
    linear, nearest = approx(values, [0.75]), approx(values, [0.75], method="nearest")
    assert (linear.dtype, linear[0]) == (blended, 0.75)
    assert (nearest.dtype, nearest[0]) == (values.dtype.newbyteorder("="), 1)


@pytest.mark.slow
def test_integers_need_a_numeric_off_grid_only_off_the_grid(approx):
    with pytest.raises(ValueError, match="set off_grid"):
        approx([4, 5], [0, 2.0], method="nearest")
    assert approx([4, 5], [0, 2.0], method="nearest", off_grid=-1).tolist() == [4, -1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "cubik"}, ValueError, "Did you mean 'cubic'"),
        ({"axis": 3}, ValueError, "out of bounds"),
        ({"nodes": [0, 1, 2]}, ValueError, "length, 4"),
        ({"nodes": [0, 1, 1, 2]}, ValueError, "node 1 is 1 and node 2 is 1"),
        ({"nodes": [0, 2, 1, 3]}, ValueError, "strictly"),
        ({"nodes": [0, 1, np.nan, 3]}, ValueError, "nan"),
        ({"nodes": [0, 1, 2, np.inf]}, ValueError, "finite"),
        ({"nodes": np.arange(4).astype("M8[D]")}, TypeError, "datetime64"),
        ({"off_grid": "zero"}, ValueError, "off_grid"),
        ({"off_grid": 1j}, ValueError, "cannot hold"),
        ({"out": np.zeros((2, 3, 2))}, ValueError, r"shape \(2, 3, 1\)"),
        ({"out": np.zeros((2, 3, 1), np.float32)}, ValueError, "float64"),
        ({"out": np.broadcast_to(0.0, (2, 3, 1))}, ValueError, "read-only"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        gpubatch.approx1(RAMP, [0.5], **options)


def test_out_may_be_the_values(approx):
    values = approx.put(np.arange(3000.0))
    assert gpubatch.approx1(values, np.arange(3000.0)[::-1], out=values) is values
    assert_array_equal(approx.take(values), np.arange(3000.0)[::-1])


def test_unaligned_arrays():
    records = np.zeros(3, [("flag", "u1"), ("value", "f8")])
    records["value"] = [2, 0, 1]
    gpubatch.approx1(records["value"], records["value"], out=records["value"])
    assert records["value"].tolist() == [1, 2, 0]


def test_masked_values_are_missing():
    values = np.ma.masked_equal([1, -999, 3, 5], -999)
    assert_array_equal(gpubatch.approx1(values, [0.5, 2.5]), [np.nan, 4])


def test_a_dask_array_is_not_silently_loaded():
    with pytest.raises(TypeError, match="Dask array"):
        gpubatch.approx1(np.zeros(4), da.zeros(4))


@pytest.mark.slow
@pytest.mark.parametrize("threads", [2, 3, None])
@pytest.mark.parametrize("members", [1, 3, 40])
def test_threads_give_the_same_bits(rng, monkeypatch, threads, members):
    monkeypatch.setattr(sharing, "_FEWEST_OUTPUTS", 8)
    values, nodes = rng.random((members, 7, 9), np.float32), np.arange(9, dtype=np.float32)
    y, x = rng.random((2, members, 5, 11), np.float32) * 7
    for call in (
        partial(gpubatch.approx2, values, y, x),
        partial(gpubatch.approx2, np.asfortranarray(values), y[0, :, :1], x[0, :1]),
        partial(gpubatch.approx1, values, x[0, 0], nodes=nodes + values / 2),
    ):
        assert_same_bits(call(threads=threads), call(threads=1))


def test_a_repeated_call_sees_what_has_changed():
    values, nodes, positions = np.array([0.0, 10]), np.array([0, 1], "f4"), np.array([0.5, 2])
    call = partial(gpubatch.approx1, values, positions, nodes=nodes)
    assert call(off_grid=0).tolist() == [5, 0]
    assert np.signbit(call(off_grid=-0.0)[1])
    with pytest.raises(ValueError, match="off the grid"):
        call(off_grid="error")
    nodes[1] = 2
    assert call(off_grid="error").tolist() == call(off_grid=0).tolist() == [2.5, 10]
    with pytest.raises(ValueError, match="off the grid"):
        call(off_grid="error", nodes=np.array([0, 1], "f4"))


def test_rules_given_as_arrays_are_taken_exactly():
    call = partial(gpubatch.approx1, [0.0, 10], [2000.5])
    for period in (2.0, 2 + 1e-10):
        assert call(period=np.array(period)) == call(period=period)
        assert call(off_grid=np.array(period)) == period


def test_a_large_call_works_while_python_exits():
    program = """
import atexit, numpy, gpubatch
call = lambda: print(gpubatch.approx1([0.0, 2], numpy.full(2**19, 0.5), threads=2).sum())
call(), atexit.register(call)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == [f"{2**19}.0"] * 2, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f8", {}),
        ("f4", {"off_grid": "extrapolate"}),
        ("f8", {"missing": "skip", "off_grid": "clamp"}),
        ("f8", {"method": "cubic"}),
        ("i2", {"method": "nearest", "off_grid": -1}),
    ],
)
def test_a_short_column_has_the_bits_that_it_would_in_a_batch(rng, dtype, options):
    for size in rng.integers(2, 40, 50):
        nodes = (np.cumsum(rng.random(size) + 0.01) - 3)[:: rng.choice([1, -1])]
        values = (100 * rng.random(size)).astype(dtype)
        values[0 if rng.random() < 0.5 else -1] = 0 if dtype == "i2" else np.nan
        near = nodes + np.arange(-5, 6)[:, None] * np.spacing(abs(nodes).max())
        positions = np.r_[near.ravel(), rng.uniform(-4, 20, 50), np.nan]
        call = partial(gpubatch.approx1, pos=positions, nodes=nodes, **options)
        assert_same_bits(call(values), call(values[None])[0])


@pytest.mark.parametrize("nodes", [[0, 2, 1], [0, 1, 1], [0, 1, np.nan], [0, 1, np.inf], [1, 1, 1]])
def test_bad_nodes_of_a_short_column_are_named(nodes):
    with pytest.raises(ValueError, match=r"nodes.* must be"):
        gpubatch.approx1(np.zeros(3), np.array([0.5]), nodes=np.array(nodes, float))


@pytest.mark.slow
@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("axes", ["y", "tx", "yx"])
def test_a_result_is_in_the_memory_order_of_its_values(rng, order, axes):
    plain = xr.DataArray(rng.random((4, 5, 6)), dims=tuple("tyx"))
    values = plain.values.transpose(order).copy().transpose(np.argsort(order))
    positions = dict.fromkeys(axes, np.array([0.5, -1, 2.25]))
    labelled = gpubatch.interp(plain.copy(data=values), positions)
    assert_same_bits(labelled.values, gpubatch.interp(plain, positions).values)
    bare = gpubatch.approx1(values, [0.5, 1], axis=1)
    assert_same_bits(bare, gpubatch.approx1(plain.values, [0.5, 1], axis=1))
    assert bare.transpose(order).flags.c_contiguous
    assert labelled.values.transpose(order).flags.c_contiguous


def test_a_masked_rule_is_not_taken_for_zero():
    with pytest.raises(TypeError, match="off_grid"):
        gpubatch.approx1([1.0, 2], [5.0], off_grid=np.ma.masked)
