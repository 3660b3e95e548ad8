"""`conservative` on plain arrays, on each device."""

import dask.array as da
import numpy as np
import pytest

import gpubatch
from gpubatch import reference
from tests.helpers import assert_same_bits, assert_to_rounding
from tests.kernels.test_memory import fenced

METHOD = "conservative"


def uneven(rng, start, stop, count):
    steps = np.cumsum(rng.uniform(0.6, 1.4, count))
    return start + (stop - start) * (steps - steps[0]) / np.ptp(steps)


def holed(rng, shape, dtype=np.float32):
    values = rng.random(shape) + (1j * rng.random(shape) if np.dtype(dtype).kind == "c" else 0)
    values[rng.random(shape) < 0.02] = np.nan
    return values.astype(dtype)


def test_a_worked_example(approx):
    values = np.array([1, 2, 4, np.nan], np.float32)  # from -0.5 to 3.5

    def means(positions, **options):
        return approx(values, np.array(positions), method=METHOD, **options).tolist()

    assert means([-3, -1, 1], off_grid=-9) == [-9, 1, 2.25]
    assert means([1, -1, -3], off_grid="clamp") == [2.25, 1, 1]
    assert means([-3, -1, 1], off_grid="extrapolate") == [1, 1, 2.25]
    np.testing.assert_equal(means([0.5, 2.5]), [1.5, np.nan])
    np.testing.assert_equal(means([2, 3], missing="skip"), [4, np.nan])
    assert means([0.5, 2.5], missing="skip") == [1.5, 4]
    assert means([]) == []
    with pytest.raises(ValueError, match=r"position dim_0 = -3 is off the grid"):
        means([1, -1, -3], off_grid="error")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "dtype", "missing"),
    [
        ([(40, 9)], np.float32, "propagate"),
        ([(31, 7), (12, 45)], np.float32, "propagate"),
        ([(9, 20), (50, 11)], np.complex128, "skip"),
        ([(9, 4), (5, 8), (13, 6)], np.float32, "skip"),
    ],
)
def test_every_layout_equals_the_reference_with_the_same_bits(approx, rng, sizes, dtype, missing):
    count = len(sizes)
    values = holed(rng, (10, *(old for old, _ in sizes)), dtype)
    nodes = [uneven(rng, 0, (-1) ** k, old) for k, (old, _) in enumerate(sizes)]
    grid = np.ix_(*(uneven(rng, 1.6, -0.1, new) * (-1) ** k for k, (_, new) in enumerate(sizes)))
    options = {"method": METHOD, "missing": missing, "off_grid": -3}

    def run(array, axes):
        where = (
            {"axes": axes, "nodes": nodes} if count > 1 else {"axis": axes[0], "nodes": nodes[0]}
        )
        return approx(array, *grid, **where, **options)

    axes = tuple(range(1, count + 1))
    result = run(values, axes)
    assert 0.1 < (result == -3).mean() < 0.8
    assert_to_rounding(result, reference.interpolate(values, grid, axes, nodes, **options))
    batch_last = run(np.ascontiguousarray(np.moveaxis(values, 0, -1)), tuple(range(count)))
    assert_same_bits(np.moveaxis(batch_last, -1, 0), result)
    assert_same_bits(run(np.repeat(values, 2, -1)[..., ::2], axes), result)
    assert_to_rounding(run(np.asfortranarray(values), axes), result)


@pytest.mark.slow
def test_any_strides_are_right_and_in_bounds(rng):
    def laid_out(array):
        order, steps = rng.permutation(3), rng.choice([1, -1], 3)
        index = tuple(slice(None, None, step) for step in steps)
        stored = fenced(array.transpose(order)[index], rng.choice(["start", "end"]))
        return stored[index].transpose(np.argsort(order))

    for _ in range(60):
        axes = sorted(rng.permutation(3)[: rng.integers(1, 3)].tolist())
        shape = [
            rng.choice([2, 19] if dim in axes else [1, 3, 2500 if len(axes) > 1 else 9])
            for dim in range(3)
        ]
        values = laid_out(holed(rng, shape))
        grid = np.ix_(*(np.sort(rng.uniform(-9, 28, rng.integers(2, 12))) for _ in axes))
        expected = reference.interpolate(values, grid, axes, None, METHOD, 7)
        out = laid_out(np.zeros(expected.shape, np.float32))
        if len(axes) == 1:
            gpubatch.approx1(values, *grid, axis=axes[0], method=METHOD, off_grid=7, out=out)
        else:
            gpubatch.approx2(values, *grid, axes=axes, method=METHOD, off_grid=7, out=out)
        assert_to_rounding(out, expected)


CIRCLES = {
    "global": np.arange(0, 360, 15.0),
    "westwards": np.arange(175, -180, -10.0),
    "repeats its first": np.arange(-180, 181, 40.0),
    "uneven, with a jump": np.array([200.0, 250, 310, 355, 40, 100, 160]),
    "regional over the seam": np.array([341.0, 350, 2, 13, 22]),
    "regional in two parts": np.array([1.0, 8, 15, 346, 354]),
}


@pytest.mark.parametrize("source", CIRCLES)
@pytest.mark.parametrize("off_grid", [np.nan, "clamp"])
def test_periods(approx, rng, source, off_grid):
    nodes = CIRCLES[source]
    values = holed(rng, (3, len(nodes)))
    for positions in CIRCLES.values():
        options = {"method": METHOD, "period": 360, "off_grid": off_grid}
        expected = reference.interpolate(values, [positions + 0.7], [1], [nodes], **options)
        assert_to_rounding(approx(values, positions + 0.7, nodes=nodes, **options), expected)


def test_a_cell_across_the_seam_takes_both_sides(approx):
    values, nodes = np.array([1, 2, 4, 8], np.float32), np.array([45, 135, 225, 315])
    result = approx(values, np.array([-180, 0]), nodes=nodes, period=360, method=METHOD)
    assert result.tolist() == [3, 4.5]


def test_rounding_spreads_no_missing_value(approx, rng):
    values, nodes = holed(rng, (4, 300)), 0.1 * np.arange(300)
    assert_same_bits(approx(values, nodes, nodes=nodes.astype("f4"), method=METHOD), values)
    columns = approx.put(np.tile(nodes.astype("f4"), (4, 1)))
    assert_same_bits(approx(values, nodes, nodes=columns, method=METHOD), values)


def test_long_sums_keep_their_precision(approx):
    values = np.full(200_000, 0.1, np.float32)
    assert_same_bits(approx(values, np.array([5e4, 15e4]), method=METHOD), values[:2])


def test_times_are_exact(approx):
    nodes = np.datetime64("2020-01-01", "ns") + np.arange(6).astype("m8[ns]") * 2
    values = approx.put(np.arange(6, dtype=np.float32))
    result = gpubatch.approx1(values, nodes[::2] + np.timedelta64(1), nodes=nodes, method=METHOD)
    assert approx.take(result).tolist() == [0.5, 2.5, 4.5]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.float32, {"off_grid": -3}), (np.complex128, {"missing": "skip", "off_grid": "clamp"})],
)
def test_columns(approx, rng, dtype, options):
    values = holed(rng, (2, 12, 30), dtype)
    nodes = np.cumsum(rng.uniform(0.5, 1.5, (1, 12, 30)), axis=1).astype(np.float32)
    for k in range(13):
        nodes[0, k:, k] = np.nan
    nodes[0, 4, 20], nodes[0, 3, 21] = np.nan, 50
    nodes[..., ::2] = nodes[:, ::-1, ::2]
    for positions in (uneven(rng, -3, 16, 9), uneven(rng, 16, -3, 40)):
        expected = reference.interpolate(values, [positions], [1], [nodes], METHOD, **options)
        result = approx(
            values, positions, axis=1, nodes=approx.put(nodes), method=METHOD, **options
        )
        assert np.isnan(result[..., [0, 20, 21]]).all()
        assert_to_rounding(result, expected)


def test_dask_gives_the_same_bits(rng):
    values, y, x = (
        holed(rng, (3, 31, 24)),
        uneven(rng, -4, 30, 7)[:, None],
        np.arange(5.0)[None] * 5,
    )
    options = {"method": METHOD, "period": (None, 24)}
    lazy = gpubatch.approx2(da.from_array(values, (2, 7, 5)), y, da.from_array(x), **options)
    assert_same_bits(lazy.compute(), gpubatch.approx2(values, y, x, **options))
    nodes = np.cumsum(rng.uniform(0.5, 1.5, values.shape), axis=1).astype(np.float32)
    options = {"method": METHOD, "axis": 1, "nodes": nodes}
    lazy = gpubatch.approx1(da.from_array(values, (2, 7, 5)), y[:, 0], **options)
    assert_same_bits(lazy.compute(), gpubatch.approx1(values, y[:, 0], **options))


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("positions", "options", "message"),
    [
        ([[0, 2, 1]], {}, "position 1 is 2 and position 2 is 1. linear takes any"),
        ([[0, np.nan]], {"period": 4}, "some are missing. linear"),
        ([[0, 1, 2, 3, 4, 5]], {"period": 4}, "cells of the positions: .* at most once"),
        ([[1]], {}, "lone cell has no width; give it as a variable that has CF bounds"),
        ([[1, 2]], {"scale": "log", "nodes": [1, 2, 3, 4]}, "no log scale; use `scale: linear`"),
        ([[[0, 1]] * 4], {}, "needs a grid.*use linear"),
        ([[0, 1], [0, 1]], {}, "needs a grid.*use linear"),
    ],
)
def test_what_it_cannot_do_names_what_can(wrap, positions, options, message):
    approx = gpubatch.approx1 if len(positions) == 1 else gpubatch.approx2
    with pytest.raises((ValueError, gpubatch.errors.JobRefusedError), match=message):
        approx(wrap(np.ones((4, 4))), *positions, method=METHOD, **options)
