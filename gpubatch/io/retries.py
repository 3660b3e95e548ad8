"""Tries again after errors that a store or a network may get over."""

import errno
import random
import re
import time
from collections.abc import Callable, Sequence

DELAYS = [0.1 * 2**attempt for attempt in range(9)]  # about 50 s in all
_TRANSIENT_CODES = re.compile(r"E(IO|REMOTEIO|AGAIN|BUSY|INTR|STALE|NET\w+|HOST\w+|COMM|NOTCONN)")
# HTTP libraries share no base class, and most are not installed.
_TRANSIENT_NAMES = re.compile(r"Connection|Timeout|Payload|IncompleteRead|HTTPClientError")
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


def retrying[Result](work: Callable[[], Result], delays: Sequence[float] | None = None) -> Result:
    for delay in DELAYS if delays is None else delays:
        try:
            return work()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(delay * random.uniform(0.75, 1.25))  # so that workers do not return together
    return work()


def is_transient(error: Exception) -> bool:
    if any(_TRANSIENT_NAMES.search(kind.__name__) for kind in type(error).__mro__):
        return True
    if isinstance(error, OSError):
        if error.errno is None:
            return type(error) is OSError
        return bool(_TRANSIENT_CODES.fullmatch(errno.errorcode.get(error.errno, "")))
    return (getattr(error, "status", None) or getattr(error, "code", None)) in _TRANSIENT_STATUSES
