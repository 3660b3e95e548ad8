"""Keeps a scheduler supplied with tasks, without ever giving it a whole job."""

from collections.abc import Callable, Iterator
from typing import Any

from distributed import Client, KilledWorker, as_completed

from gpubatch.errors import JobFailedError
from gpubatch.execution.graph import Wave


def wave_size(threads: int) -> int:
    return max(256, 4 * threads)


def run_waves(
    client: Client, waves: Iterator[Wave], size: int, done: Callable[[int], None]
) -> None:
    """Run every task, with between one and two waves submitted at any time."""
    running = as_completed(loop=client.loop)
    while True:
        while running.count() <= size and (wave := next(waves, None)):
            running.update(client.get(wave.graph, wave.keys, sync=False))
        if running.is_empty():
            return
        finished = running.next_batch()
        for future in finished:
            if future.status in ("error", "cancelled"):
                raise _failure(future)
            future.release()
        done(len(finished))


def _failure(future: Any) -> BaseException:
    try:
        future.result()
    except JobFailedError as error:
        return error
    except KilledWorker:
        return JobFailedError(
            "workers died each time they ran one block, most likely out of memory. "
            "Lower cluster.memory or cluster.threads."
        )
    except Exception as error:
        return JobFailedError(f"a block failed: {type(error).__name__}: {error}")
    return JobFailedError("a block was cancelled")
