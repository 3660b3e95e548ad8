"""Keeps what is derived from a grid, once for each process."""

import secrets
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Protocol

from zict import LRU

_living: weakref.WeakValueDictionary[str, "Cache"] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Cache:
    """It is pickled empty, and its copies in one process are one object.

    With a `limit` in bytes, the values that were used least lately make way.
    """

    def __init__(self, limit: float = float("inf"), token: str = "") -> None:
        self._token, self._locks = token or secrets.token_hex(16), dict[Hashable, threading.Lock]()
        self._held: LRU[Hashable, tuple[Any, int]] = LRU(limit, {}, weight=lambda _, x: x[1])
        _living[self._token] = self

    def get[Value](
        self, key: Hashable, make: Callable[[], Value], size: Callable[[Any], int] = lambda _: 0
    ) -> Value:
        with self._locks.setdefault(key, threading.Lock()):
            if (held := self._held.get(key)) is None:
                value = make()
                # What is in use is in memory anyway, so the newest value is always kept.
                self._held[key] = held = value, int(min(size(value), self._held.n))
        found: Value = held[0]
        return found

    def resize(self, limit: float) -> None:
        self._held.n = limit

    def clear(self) -> None:
        self._held.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._held.n, self._token)


def _restored(limit: float, token: str) -> Cache:
    with _lock:
        return _living.get(token) or Cache(limit, token)


class _Owner(Protocol):
    cache: Cache


def cached[Self: _Owner, Value](method: Callable[[Self], Value]) -> Callable[[Self], Value]:
    """Keeps a method's result in its object's `cache`."""

    @wraps(method)
    def remembered(self: Self) -> Value:
        return self.cache.get(method.__name__, lambda: method(self))

    return remembered
