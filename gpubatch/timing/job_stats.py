"""A job's timings by worker, and what they say about where its time goes."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from gpubatch.timing.statistic import Statistic
from gpubatch.timing.stopwatch import COMPILE, COPIES, STAGES

type Outcome = Literal["finished", "failed", "stopped"]

STRAGGLER_SLOWDOWN = 1.5
STRAGGLER_MIN_BLOCKS = 3  # fewer say more about warming up than about the worker


class _Worker:
    def __init__(self, device: str) -> None:
        self.device = device
        self.alive = True
        self.timings = {name: Statistic() for name in (*STAGES, COMPILE, *COPIES)}

    @property
    def blocks(self) -> int:
        return self.timings["write"].count

    @property
    def seconds_per_byte(self) -> float:
        """The pace by which workers are compared, since blocks differ in size."""
        seconds = sum(self.timings[name].total for name in (*STAGES, *COPIES))
        return seconds / max(1, self.timings["read"].bytes + self.timings["write"].bytes)


def _as_dict(timings: dict[str, Statistic]) -> dict[str, Any]:
    return {
        **{name: timings[name].as_dict() for name in (*STAGES, COMPILE)},
        "copies": {name: timings[name].as_dict() for name in COPIES},
    }


class JobStats:
    """A job's progress and timings, in memory that grows only with the number of workers."""

    def __init__(self, label: str, blocks: int, reused: int = 0) -> None:
        """`blocks` are to be computed, and an earlier run has left `reused` more."""
        self.label = label
        self._outcome: Outcome | None = None
        self._blocks, self._reused, self._done = blocks, reused, 0
        self._started = time.monotonic()
        self._first_done = self._ended = self._started
        self._workers: dict[str, _Worker] = {}

    @property
    def running(self) -> bool:
        return self._outcome is None

    def add_block(
        self, worker: str, device: str, timings: Iterable[tuple[str, float, int]]
    ) -> None:
        if worker not in self._workers:
            self._workers[worker] = _Worker(device)
        self._workers[worker].alive = True
        for name, seconds, nbytes in timings:
            self._workers[worker].timings[name].add(seconds, nbytes)
        if not self._done:
            self._first_done = time.monotonic()
        self._done += 1

    def lose_worker(self, worker: str) -> None:
        if self.running and worker in self._workers:
            self._workers[worker].alive = False

    def end(self, outcome: Outcome) -> None:
        self._outcome, self._ended = outcome, time.monotonic()

    def clear(self) -> None:
        """Forget the timings, but not the progress."""
        self._workers.clear()

    def as_dict(self, *, is_compiling: bool = False) -> dict[str, Any]:
        overall: dict[str, Statistic] = defaultdict(Statistic)
        workers = {}
        for name in sorted(self._workers, key=lambda name: (len(name), name)):
            worker = self._workers[name]
            workers[name] = {
                "device": worker.device,
                "alive": worker.alive,
                **_as_dict(worker.timings),
            }
            for stage, times in worker.timings.items():
                overall[stage].merge(times)
        busy = {name: overall[name].total for name in (*STAGES, *COPIES) if overall[name].total}
        bound = max(busy, key=busy.__getitem__, default=None)
        return {
            "label": self.label,
            "progress": self._progress(is_compiling),
            "workers": workers,
            "all_workers": _as_dict(overall),
            "bound_by": bound and {"stage": bound, "share": busy[bound] / sum(busy.values())},
            "stragglers": self._stragglers(),
        }

    def _progress(self, is_compiling: bool) -> dict[str, Any]:
        now = time.monotonic() if self.running else self._ended
        done = min(self._done, self._blocks)  # a block is done twice if its worker died reporting
        # From the first block on, so that queueing and compiling do not count as the pace.
        pace = (now - self._first_done) / (done - 1) if self.running and done > 1 else None
        return {
            "running": self.running,
            "state": self._outcome or ("compiling" if is_compiling else "running"),
            "reused": self._reused,
            "done": done,
            "total": self._blocks,
            "seconds": now - self._started,
            "seconds_left": None if pace is None else pace * (self._blocks - done),
        }

    def _stragglers(self) -> dict[str, float]:
        """Workers much slower than the median of the others on their kind of device."""
        kinds: dict[str, dict[str, float]] = defaultdict(dict)
        for name, worker in self._workers.items():
            if worker.blocks >= STRAGGLER_MIN_BLOCKS:
                kinds[worker.device.partition(":")[0]][name] = worker.seconds_per_byte
        slowdowns: dict[str, float] = {}
        for paces in kinds.values():
            # For any of the slower half, the others' median is that of all but the slowest.
            others = sorted(paces.values())[:-1]
            if others and (usual := statistics.median(others)):
                slowdowns |= {name: pace / usual for name, pace in paces.items()}
        return {name: x for name, x in slowdowns.items() if x >= STRAGGLER_SLOWDOWN}
