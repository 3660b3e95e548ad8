"""Kernels through the public API: against their peers, on several cores, and in small calls."""

import importlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from scipy.interpolate import interp1d

import gpubatch
from gpubatch.api.arguments import on_host
from gpubatch.bench.cases import Case, expand
from gpubatch.bench.harness import copy_bandwidth
from gpubatch.bench.peers import agrees, peers_of
from gpubatch.bench.problems import Problem, laid_out, make_problem
from gpubatch.timing.wording import duration, rate

from .racing import race_calls, same
from .settings import Settings
from .tables import Row, met_or_missed, ratio, verdict

# Each one's problem, its tiny problem, and its options, as for `gpubatch bench`.
WORK = {
    "regrid": ("32x721x1440:500x1000", "2x19x36:12x25", {}),
    "regrid up": ("32x181x360:721x1440", "2x9x18:19x36", {}),
    "regrid down": ("32x721x1440:181x360", "2x19x36:9x18", {}),
    "shared warp": ("32x1024x1024:1024x1024", "2x32x32:32x32", {"positions": "warp"}),
    "shared warp of tiles": ("256x256x256:256x256", "8x16x16:16x16", {"positions": "warp"}),
    "levels last": ("361x720x60:37", "9x18x12:7", {"nodes": "column"}),
    "levels first": ("361x720x60:37", "9x18x12:7", {"nodes": "column", "layout": "batch-last"}),
    "own warp": ("32x1024x1024:1024x1024", "2x32x32:32x32", {"positions": "own"}),
    "own warp of tiles": ("256x256x256:256x256", "8x16x16:16x16", {"positions": "own"}),
    "signals": ("2048x4096:4096", "8x64:64", {"positions": "own"}),
}
# Layouts and operators that matter only to how a GPU's threads share the work.
MORE_ON_A_GPU = {
    "one column": ("1x100000:10000000", "1x9:40", {"nodes": "column"}),
    "warp of volumes": ("2x256x256x256:256x256x256", "2x5x6x7:5x6x7", {"positions": "warp"}),
    "cell means": ("32x721x1440:181x360", "2x19x36:9x18", {"method": "conservative"}),
}
LEAST_SPEED_UP, LEAST_SHARE_OF_COPY = 2, 0.8  # on a GPU, either meets the target
PEERS = {"cpu": ("opencv", "pytorch", "gufunc"), "cuda": ("cupyx", "pytorch")}
OURS = "gpubatch"


def rows(settings: Settings) -> Iterator[Row]:
    for name, case in _cases(settings, "peers"):
        yield _against_peers(name, case, settings)
    if settings.device == "cpu":
        for name, case in _cases(settings, "cores"):
            yield _on_all_cores(name, case, settings)
        yield from _small_calls(settings)


def _cases(settings: Settings, table: str) -> Iterator[tuple[str, Case]]:
    more = MORE_ON_A_GPU if settings.device == "cuda" else {}
    for work, (full, tiny, options) in (WORK | more).items():
        problem = tiny if settings.tiny else full
        for case in expand(
            problem, {"device": settings.device, "method": "linear,cubic", **options}
        ):
            if settings.wants(f"{table}: {work}, {case.method}"):
                yield f"{work}, {case.method} `{problem}`", case


def _bind(case: Case, problem: Problem) -> tuple[Callable[..., Any], int]:
    """A call into an existing array, as its peers make, and the bytes that it must move."""
    library = importlib.import_module("cupy") if case.device == "cuda" else np
    empty = np.zeros(case.batch + case.sizes, case.dtype)
    arrays = [laid_out(x, case, library) for x in (empty, problem.values, *problem.positions)]
    approx = getattr(gpubatch, f"approx{len(case.sizes)}")
    call = partial(approx, *arrays[1:], method=case.method, out=arrays[0])
    if case.nodes == "column":
        arrays.append(laid_out(problem.nodes[0], case, library))
        call = partial(call, nodes=arrays[-1])
    return call, sum(x.nbytes for x in arrays)


def _against_peers(name: str, case: Case, settings: Settings) -> Row:
    problem = make_problem(case)
    names = PEERS[case.device] if case.device == "cpu" or settings.gpu_peers else ()
    call, nbytes = _bind(case, problem)
    peers = {x: peer for x, peer in peers_of(case, problem) if x in names} if names else {}
    ours = partial(call, threads=1)
    out = on_host(ours(), "out")
    # The libraries' cubics are other formulas.
    alike = [x for x in peers if case.method == "linear" or x == "gufunc"]
    differing = [x for x in alike if not agrees(out, peers[x].fetch(peers[x].run()))]

    best = race_calls({OURS: ours, **{x: peer.run for x, peer in peers.items()}}, settings)
    cells = {"Work": name}
    cells |= {x: f"{out.size / best[x] / 1e6:,.0f}" if x in best else "" for x in (OURS, *names)}
    fastest = min((best[x] for x in peers), default=None)
    cells["Speed over the fastest"] = ratio(fastest, best[OURS])
    if case.device == "cuda":
        share = nbytes / best[OURS] / copy_bandwidth("cuda")
        is_met = share >= LEAST_SHARE_OF_COPY or (fastest or 0) >= LEAST_SPEED_UP * best[OURS]
        cells |= {"Of copy bandwidth": f"{share:.0%}", "Target": met_or_missed(is_met)}
    cells["Results"] = verdict(differing) if alike else "not comparable"
    where = "a GPU" if case.device == "cuda" else "one core"
    return Row(f"Kernels on {where}: million outputs a second", cells, not differing)


def _on_all_cores(name: str, case: Case, settings: Settings) -> Row:
    call, nbytes = _bind(case, make_problem(case))
    alone = call(threads=1).copy()
    differing = [] if np.array_equal(alone, call(), equal_nan=True) else ["all cores"]
    # A copy of as many bytes, so that caches help it as much as they help the kernel.
    source, target = np.ones((2, CPU_COUNT, nbytes // 2 // CPU_COUNT), np.uint8)
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        calls = {
            "One core": partial(call, threads=1),
            "All cores": call,
            "Copy, one core": partial(np.copyto, target, source),
            "Copy, all cores": lambda: list(pool.map(np.copyto, target, source)),
        }
        best = race_calls(calls, settings)
    cells = {"Work": name, **{side: rate(nbytes / seconds) for side, seconds in best.items()}}
    cells["Speed-up"] = ratio(best["One core"], best["All cores"])
    cells["Of the copy on all"] = f"{best['Copy, all cores'] / best['All cores']:.0%}"
    title = f"Kernels on {CPU_COUNT} cores: bytes read and written"
    return Row(title, cells | {"Results": verdict(differing)}, not differing)


def _small_calls(settings: Settings) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    values, positions = rng.random(100), np.sort(rng.uniform(0, 99, 100))
    even = np.arange(100.0)
    # More sets of nodes than a call can remember.
    fresh = [np.r_[0, even[1:-1] + rng.uniform(-0.4, 0.4, 98), 99] for _ in range(1000)]
    sets = {"no nodes": [None], "even nodes": [even], "uneven nodes": fresh[:1]}
    for name, nodes in (sets | {"other nodes each time": fresh}).items():
        if not settings.wants(f"small: {name}"):
            continue
        ours, theirs = cycle(nodes), cycle([even if x is None else x for x in nodes])
        calls = {
            "`approx1`": lambda x=ours: gpubatch.approx1(values, positions, nodes=next(x)),
            "`interp1d`": lambda x=theirs: interp1d(next(x), values)(positions),
        }
        differing = [] if same(*(call() for call in calls.values())) else ["interp1d"]
        best = race_calls(calls, settings)
        cells = {"100 points": name, **{side: duration(time) for side, time in best.items()}}
        cells["Speed over SciPy"] = ratio(best["`interp1d`"], best["`approx1`"])
        yield Row("Small calls", cells | {"Results": verdict(differing)}, not differing)
