"""Streams that do nothing until they are waited for, the latest that a GPU may do it."""

import threading
import time
from collections import deque

_current = threading.local()


class Stream:
    def __init__(self, non_blocking=False):
        self._queue = deque()
        self._lock = threading.RLock()
        self.waits, self.ptr = 0, id(self)

    def enqueue(self, work):
        self._queue.append(work)

    def synchronize(self):
        with self._lock:
            self.waits += 1
            while self._queue:
                self._queue.popleft()()

    def __enter__(self):
        vars(_current).setdefault("stack", []).append(self)
        return self

    def __exit__(self, *error):
        _current.stack.pop()


NULL = Stream.ptds = Stream()


def get_current_stream():
    return (getattr(_current, "stack", None) or [NULL])[-1]


class Device:
    def __init__(self, number):
        self.id = number

    def use(self):
        _current.device = self.id

    def __enter__(self):
        vars(_current).setdefault("devices", []).append(get_device_id())
        self.use()

    def __exit__(self, *error):
        _current.device = _current.devices.pop()


def get_device_id():
    return getattr(_current, "device", 0)


class Event:
    time = None

    def record(self, stream):
        stream.enqueue(lambda: setattr(self, "time", time.perf_counter()))


def get_elapsed_time(start, end):
    if start.time is None or end.time is None:
        raise RuntimeError("cudaErrorNotReady: device not ready")
    return 1000 * (end.time - start.time)
