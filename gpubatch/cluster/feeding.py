"""Keeps a scheduler supplied with tasks, without ever giving it a whole job."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, KilledWorker, as_completed

from gpubatch.errors import JobFailedError
from gpubatch.execution.graph import Wave

_LONGEST_SILENCE = 0.5


def wave_size(threads: int) -> int:
    return max(256, 2 * threads)


def run_waves(
    client: Client, waves: Iterator[Wave], size: int, workers: Callable[[], list[str] | None]
) -> Iterator[int]:
    """Run every task, with between one and two waves submitted at any time.

    Yields how many more are done, at least twice a second.
    """
    running = as_completed(loop=client.loop)
    while True:
        while running.count() <= size and (wave := next(waves, None)):
            running.update(client.get(wave.graph, wave.keys, workers=workers(), sync=False))
        with running.thread_condition:
            if running.is_empty():
                return
            running.thread_condition.wait_for(running.has_ready, _LONGEST_SILENCE)
        finished = running.next_batch(block=False)
        for future in finished:
            if future.status in ("error", "cancelled"):
                raise _failure(future)
            future.release()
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
