"""An S3 server on loopback."""

import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.cluster.slurm import background, free_port, wait_until

SECRET = "1234secret"


@contextmanager
def s3_server():
    port = free_port()
    server = [sys.executable, "-u", "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with background(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_until(lambda: is_listening(port))
        yield {
            "key": "test",
            "secret": SECRET,
            "endpoint_url": f"http://127.0.0.1:{port}",
            "client_kwargs": {"region_name": "eu-west-1"},
        }


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
