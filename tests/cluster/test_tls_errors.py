import asyncio
import socket

import pytest
from distributed import Security
from tornado.iostream import IOStream, StreamClosedError

from gpubatch.cluster.tls_errors import isolate_tls_errors


def test_a_broken_connection_leaves_the_others_alone():
    security = Security.temporary()
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]

    async def connected():
        one, other = map(IOStream, socket.socketpair())
        return await asyncio.gather(one.start_tls(True, server), other.start_tls(False, client))

    async def break_one():
        (broken, gone), (healthy, peer) = await connected(), await connected()
        gone.close()
        with pytest.raises(StreamClosedError):
            await broken.write(b"lost")
        reading = healthy.read_bytes(4)
        await peer.write(b"kept")
        assert await reading == b"kept"
        healthy.close()
        peer.close()

    isolate_tls_errors()
    asyncio.run(break_one())
