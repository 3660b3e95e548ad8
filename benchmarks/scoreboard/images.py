"""Affine transforms and resizing, against the libraries for images and volumes."""

import importlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gpubatch
from gpubatch.api.arguments import on_host
from gpubatch.arrays import Array, Shape
from gpubatch.bench.peers import agrees

from .racing import race_calls
from .settings import Settings
from .tables import Row, met_or_missed, ratio, verdict
from .turning import turn_of, with_simpleitk

Calls = dict[str, Callable[[], Any]]
OURS = "gpubatch"
_ORDERS = {"linear": 1, "spline": 3}
_FACTOR = 0.25


class Work(NamedTuple):
    shape: Shape
    method: str
    wanted: float  # times the speed of the fastest peer


WORK = {
    "cpu": {
        "turned volume, linear": Work((192,) * 3, "linear", 3),
        "turned volume, spline": Work((192,) * 3, "spline", 3),
        "turned image, linear": Work((4096,) * 2, "linear", 1),
        "shrunken image, lanczos": Work((4096,) * 2, "lanczos", 2),
    },
    "cuda": {
        "turned volume, linear": Work((512,) * 3, "linear", 2),
        "turned volume, spline": Work((512,) * 3, "spline", 2),
        "turned image, linear": Work((8192,) * 2, "linear", 2),
    },
}


def rows(settings: Settings) -> Iterator[Row]:
    if settings.device == "cpu" and settings.wants(name := "whole job, linear"):
        yield importlib.import_module(".image_job", __package__).row(name, settings)
    for name, work in WORK[settings.device].items():
        if not settings.wants(name):
            continue
        work = work._replace(shape=(24, 28, 32)[-len(work.shape) :]) if settings.tiny else work
        if settings.device == "cuda":
            yield _row(name, work, settings)
        else:
            with ThreadPoolExecutor(1) as thread:  # off the main thread, gpubatch takes one core
                yield thread.submit(_row, name, work, settings).result()


def _row(name: str, work: Work, settings: Settings) -> Row:
    values, is_gpu = (
        np.random.default_rng(0).random(work.shape, np.float32),
        settings.device != "cpu",
    )
    if work.method == "lanczos":
        calls = _shrinking(values)
    else:
        calls = (_on_a_gpu if is_gpu else _on_one_core)(values, turn_of(work.shape), work.method)
    calls = {x: call for x, call in calls.items() if x == OURS or settings.gpu_peers or not is_gpu}
    peers, out = [x for x in calls if x != OURS], on_host(calls[OURS](), OURS)
    differing = [x for x in peers if not agrees(out, on_host(calls[x](), x))]

    # Turns of like length, or a slow peer would have more chances of the machine's fast spells.
    best = race_calls(calls, settings, 0.1 if is_gpu else 1)
    rates = {x: f"{values.size / seconds / 1e6:,.1f}" for x, seconds in best.items()}
    fastest = min((best[x] for x in peers), default=0)
    cells = {
        "Work": f"{name} `{'x'.join(map(str, work.shape))}`",
        OURS: rates[OURS],
        "Peers": "; ".join(f"{x}: {rates[x]}" for x in peers),
        "Speed over the fastest": ratio(fastest, best[OURS]),
        "Target": f"{work.wanted}x, {met_or_missed(fastest >= work.wanted * best[OURS])}",
        "Results": verdict(differing) if peers else "not compared",
    }
    title = f"Images on {'a GPU' if is_gpu else 'one core'}: million float32 inputs a second"
    return Row(title, cells, not differing)


def _on_one_core(values: Array, matrix: Array, method: str) -> Calls:
    calls: Calls = {OURS: partial(gpubatch.affine, values, matrix, method=method)}
    if values.ndim == 2:
        cv2 = importlib.import_module("cv2")
        cv2.setNumThreads(1)
        columns_first, flags = matrix[::-1, [1, 0, 2]], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warp = partial(cv2.warpAffine, values, columns_first, values.shape[::-1], flags=flags)
        return calls | {"OpenCV": warp}
    transform = importlib.import_module("scipy.ndimage").affine_transform
    return calls | {
        "SimpleITK": with_simpleitk(values, matrix, method),
        "SciPy": partial(transform, values, matrix, order=_ORDERS[method]),
    }


def _on_a_gpu(values: Array, matrix: Array, method: str) -> Calls:
    cupy, ndimage = map(importlib.import_module, ("cupy", "cupyx.scipy.ndimage"))
    held, rows, order = cupy.asarray(values), cupy.asarray(matrix), _ORDERS[method]
    calls: Calls = {
        OURS: partial(gpubatch.affine, held, matrix, method=method),
        "cupyx": partial(ndimage.affine_transform, held, rows, order=order),
    }
    with suppress(ImportError):
        warp = importlib.import_module("cucim.skimage.transform").warp
        # It takes no matrix for a volume, so it is given its positions, outside the timing.
        indices = cupy.indices(values.shape, np.float32).reshape(values.ndim, -1)
        positions = (rows[:, :-1] @ indices + rows[:, -1:]).astype("f4").reshape(-1, *values.shape)
        options = {"order": order, "mode": "reflect", "clip": False, "preserve_range": True}
        calls["cuCIM"] = partial(warp, held, positions, **options)
    return calls


def _shrinking(values: Array) -> Calls:
    pillow, xarray = map(importlib.import_module, ("PIL.Image", "xarray"))
    named, axes = xarray.DataArray(values, dims=("y", "x")), {x: {"factor": _FACTOR} for x in "yx"}
    image, size = pillow.fromarray(values), [round(n * _FACTOR) for n in values.shape[::-1]]
    return {
        OURS: lambda: gpubatch.interp(named, axes, method="lanczos").values,
        "Pillow": partial(image.resize, size, pillow.Resampling.LANCZOS),
    }
