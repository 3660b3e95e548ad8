"""Runs one case through the public API, and gives its verdict and its figures."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import gpubatch
from gpubatch.api.arguments import on_host
from gpubatch.arrays import Array
from gpubatch.backends.registry import open_backend
from gpubatch.bench.cases import Case
from gpubatch.bench.checking import POISON, Check, check
from gpubatch.bench.peers import agrees, peers_of
from gpubatch.bench.problems import Problem, laid_out, make_problem, memory_order
from gpubatch.cluster.hardware import visible_gpus
from gpubatch.errors import JobRefusedError
from gpubatch.formulas.methods import METHODS, why_unsupported
from gpubatch.timing.repeat import timeit
from gpubatch.timing.statistic import Statistic

VERDICTS = ("passed", "failed", "skipped", "unimplemented", "mistrusted")
MOST_FILL = 0.75  # of an output, for agreement to prove anything
_COPY_BYTES = 2**28  # larger than any cache
_COPIES_HELD = 6  # of the values and the output, while a case is made and compared


class Settings(NamedTuple):
    checks: bool = True
    times: bool = False
    peers: bool = False
    min_iters: int = 5
    min_time: float = 0.5


@dataclass
class Result:
    case: Case
    verdict: str = "passed"
    reason: str = ""
    check: Check | None = None
    times: Statistic | None = None
    outputs_per_second: float | None = None
    copy_share: float | None = None
    peers: dict[str, dict[str, Any]] = field(default_factory=dict)


def run_case(case: Case, settings: Settings) -> Result:
    if reason := _why_unimplemented(case):
        return Result(case, "unimplemented", reason)
    if reason := _why_skipped(case):
        return Result(case, "skipped", reason)
    result = Result(case)
    try:
        _run(result, settings)
    except MemoryError:
        return Result(case, "skipped", "not enough memory")
    except Exception as error:
        result.verdict, result.reason = "failed", f"{type(error).__name__}: {error}"
    return result


def _why_unimplemented(case: Case) -> str | None:
    if reason := why_unsupported(method := METHODS[case.method], len(case.sizes)):
        return reason
    if method.takes_cells and case.positions != "grid":
        return f"{case.method} with {case.positions} positions; use grid"
    if method.takes_cells and 1 in (*case.sizes, *case.shape[len(case.batch) :]):
        return f"{case.method} on an axis of one cell; use nearest"
    is_several = case.nodes == "column" and len(case.sizes) > 1
    return "per-column nodes on several axes" if is_several else None


def _why_skipped(case: Case) -> str | None:
    import psutil

    if case.device == "cuda" and not _gpus():
        return "no GPU"
    try:
        open_backend(case.device)
    except JobRefusedError as error:
        return str(error)
    count = math.prod(case.shape) + math.prod(case.batch + case.sizes)
    needed = _COPIES_HELD * count * np.dtype(case.dtype).itemsize
    return "not enough memory" if needed > psutil.virtual_memory().available else None


_gpus = cache(visible_gpus)


class _Call:
    """A case's arrays on its device."""

    def __init__(self, case: Case, problem: Problem) -> None:
        self._case, self._backend = case, open_backend(case.device)
        self._library = self._backend.library
        values, *positions = (
            laid_out(x, case, self._library) for x in (problem.values, *problem.positions)
        )
        self.nbytes = sum(x.nbytes for x in (values, *positions))
        nodes: Any = problem.nodes if len(positions) > 1 else problem.nodes[0]
        if case.nodes == "column":
            nodes = laid_out(nodes, case, self._library)
            self.nbytes += nodes.nbytes
        approx: Any = (gpubatch.approx1, gpubatch.approx2, gpubatch.approx3)[len(positions) - 1]
        self._approx = partial(approx, values, *positions, nodes=nodes)

    def poison(self) -> None:
        case = self._case
        poisoned = np.full(case.batch + case.sizes, POISON, case.dtype)
        self._out = laid_out(poisoned, case, self._library)

    def __call__(self) -> None:
        self._approx(method=self._case.method, out=self._out, threads=1)
        self._backend.wait()

    def output(self) -> Array:
        order = memory_order(self._case)
        return on_host(self._out.transpose(tuple(order)), "out").transpose(np.argsort(order))


def _run(result: Result, settings: Settings) -> None:
    case, problem = result.case, make_problem(result.case)
    call = _Call(case, problem)
    call.poison()
    call()
    out = call.output()
    if settings.checks:
        result.check = found = check(case, problem, out)
        if found.wrong:
            result.verdict, result.reason = "failed", f"{found.wrong} of {found.total} wrong"
            return
        if found.filled > MOST_FILL * found.total:
            result.verdict = "mistrusted"
            result.reason = f"{found.filled / found.total:.0%} of the output is fill"
    if not settings.times:
        return

    call.poison()
    result.times = times = timeit(call, min_iters=settings.min_iters, min_time=settings.min_time)
    if not np.array_equal(call.output(), out, equal_nan=True):
        result.verdict, result.reason = "failed", "the timed calls gave another result"
    result.outputs_per_second = out.size / times.min
    result.copy_share = (call.nbytes + out.nbytes) / times.min / copy_bandwidth(case.device)
    for name, peer in peers_of(case, problem) if settings.peers else ():
        try:
            same = agrees(out, peer.fetch(peer.run()))
            ours, theirs = _in_turns(call, peer.run, settings)
        except Exception as error:  # not a fault of the case
            result.peers[name] = {"error": f"{type(error).__name__}: {error}"}
        else:
            result.peers[name] = {"min": theirs.min, "ratio": theirs.min / ours.min, "same": same}


def _in_turns(
    ours: Callable[[], Any], theirs: Callable[[], Any], settings: Settings
) -> list[Statistic]:
    """So that a slow spell of the machine falls on both."""
    totals = [Statistic(), Statistic()]
    for _ in range(settings.min_iters):
        for total, function in zip(totals, (ours, theirs), strict=True):
            total.merge(
                timeit(function, min_iters=1, min_time=settings.min_time / settings.min_iters)
            )
    return totals


@cache
def copy_bandwidth(device: str) -> float:
    """Bytes read plus bytes written in a second, by one thread or one stream."""
    library = (backend := open_backend(device)).library
    source = library.asarray(np.ones(_COPY_BYTES, np.uint8))
    target = library.empty(_COPY_BYTES, np.uint8)

    def copy() -> None:
        backend.copy(source, target)
        backend.wait()

    return 2 * _COPY_BYTES / timeit(copy, min_time=0.2).min
