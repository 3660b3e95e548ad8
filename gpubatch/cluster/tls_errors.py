"""Keeps one broken TLS connection from breaking the others on its thread.

OpenSSL 3.4 and later leave a failed write's error in a queue that Python does not empty (CPython's
gh-148594). The next read on any connection then fails with it, so a scheduler that lost one worker
would lose its client too.
"""

import ssl
from contextlib import suppress
from functools import cache
from typing import Any

from tornado.iostream import SSLIOStream


@cache
def isolate_tls_errors() -> None:
    """For this whole process. Tornado closes a stream as soon as it fails."""
    close, context = SSLIOStream.close, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_and_clear(stream: SSLIOStream, exc_info: Any = False) -> None:
        with suppress(ssl.SSLError):
            context.set_ciphers("none")  # Python empties the queue when this fails
        close(stream, exc_info)

    SSLIOStream.close = close_and_clear  # type: ignore[assignment,method-assign]
