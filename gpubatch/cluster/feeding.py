"""Keeps a scheduler supplied with tasks, without ever giving it a whole job."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, KilledWorker

from gpubatch.errors import JobFailedError
from gpubatch.execution.waves import Wave

_LONGEST_SILENCE = 0.5


def wave_size(threads: int) -> int:
    return max(256, 2 * threads)


def run_waves(
    client: Client, waves: Iterator[Wave], size: int, workers: Callable[[], list[str] | None]
) -> Iterator[int]:
    """Run every task, with between one and two waves submitted at any time.

    Yields how many more are done, at least twice a second.
    """
    # Not `as_completed`: it has no timed wait, and waiting on its condition can deadlock.
    ended: SimpleQueue[Any] = SimpleQueue()
    running = 0
    while True:
        while running <= size and (wave := next(waves, None)):
            # In order, or Dask would mix two waves, and workers would go to and fro between plans.
            options = {"workers": workers(), "sync": False, "fifo_timeout": "0s"}
            for future in client.get(wave.graph, wave.keys, **options):
                future.add_done_callback(ended.put)
            running += len(wave.keys)
        if not running:
            return
        finished = []
        with suppress(Empty):
            finished.append(ended.get(timeout=_LONGEST_SILENCE))
        finished += [ended.get() for _ in range(ended.qsize())]
        for future in finished:
            if future.status in ("error", "cancelled"):
                raise _failure(future)
            future.release()
        running -= len(finished)
        yield len(finished)


def _failure(future: Any) -> BaseException:
    try:
        future.result()
    except JobFailedError as error:
        return error
    except KilledWorker:
        return JobFailedError(
            "workers died each time they held one block. If they ran out of memory, lower "
            "cluster.threads; if out of time, raise cluster.walltime."
        )
    except CancelledError as error:
        return ConnectionError(getattr(error, "reason", "its tasks were cancelled"))
    except Exception as error:
        return JobFailedError(f"a block failed: {type(error).__name__}: {error}")
    return JobFailedError("a block was cancelled")
