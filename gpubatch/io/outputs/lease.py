"""Keeps two runs off one output.

A run writes a lease of its own and then looks for others. Of two that start together at least one
sees the other, so this needs no lock, which an object store does not have.
"""

import json
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from gpubatch.errors import JobFailedError, JobRefusedError, StoreError
from gpubatch.io.objects import UNFINISHED, Objects

LEASE = ".gpubatch-claim-"  # starts the name of a lease's file
RENEWAL_SECONDS = 10.0
EXPIRY_SECONDS = 60.0
_ATTEMPTS = 4  # for two that start together, and both give way


class Lease:
    def __init__(self, objects: Objects) -> None:
        self.token = secrets.token_hex(4)
        self.taken_from: list[str] = []  # the tokens of dead runs
        self.refusal: str | None = None  # why the run may only look at the output
        self._objects, self._key = objects, LEASE + self.token
        self._renewed, self._is_lost = time.monotonic(), False
        self._lock = threading.Lock()

    def check(self, *, anew: bool = False) -> None:
        """Raise if another run has taken over, as it may from one that was suspended."""
        if self.refusal:
            raise JobRefusedError(f"output.path: {self.refusal}")
        if anew or time.monotonic() - self._renewed > EXPIRY_SECONDS / 2:
            self._renew()
        if self._is_lost:
            raise JobFailedError(
                f"this run has lost its claim on {self._objects.location}: "
                "another run took the output over, or it was removed"
            )

    def _take(self) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            self._write()
            try:
                dead = refuse_if_leased(self._objects, self._key)
                break
            except JobRefusedError:
                self._objects.remove([self._key])
                if attempt == _ATTEMPTS:
                    raise
                time.sleep(random.uniform(0, 0.3))
        self._objects.remove(dead)
        self.taken_from = [key.removeprefix(LEASE) for key in dead]

    def _write(self) -> None:
        holder = {**_this_host(), "pid": os.getpid(), "started": _start_of(os.getpid())}
        self._objects.put(self._key, json.dumps({**holder, "time": time.time()}).encode())
        self._renewed = time.monotonic()

    def _renew(self) -> None:
        with self._lock:
            self._is_lost = self._is_lost or self._objects.get(self._key) is None
            if not self._is_lost:
                self._write()

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(StoreError):  # the run's own writes will say what is wrong
                self._renew()


@contextmanager
def leasing(objects: Objects) -> Iterator[Lease]:
    lease, released = Lease(objects), threading.Event()
    renewer = threading.Thread(target=lease._keep_renewing, args=(released,), daemon=True)
    renewer.start()
    try:
        try:
            lease._take()
        except StoreError as error:
            lease.refusal = f"cannot write {error}"
            refuse_if_leased(objects, lease._key)
        yield lease
    finally:
        released.set()
        renewer.join(1)
        with suppress(StoreError):
            objects.remove([lease._key])


def refuse_if_leased(objects: Objects, mine: str | None = None) -> list[str]:
    """Refuse an output that a live run has leased, and return the keys that dead runs left."""
    keys = [key for key in objects.children() if key.startswith(LEASE) and key != mine]
    for key in keys:
        if not key.endswith(UNFINISHED) and (sign := _sign_of_life(objects, key, mine)):
            raise JobRefusedError(f"output.path: another run is writing {objects.location}: {sign}")
    return keys


def _sign_of_life(objects: Objects, key: str, mine: str | None) -> str | None:
    try:
        holder = json.loads(objects.get(key) or b"")
    except ValueError:  # released meanwhile, or emptied by a power cut
        return None
    who = f"process {holder['pid']} on {holder['host']}"
    if _this_host().items() <= holder.items() and holder["pid"] != os.getpid():
        started = _start_of(holder["pid"])
        is_running = started is not None and abs(started - holder["started"]) < 1
        return f"{who}. Wait for it, or stop it." if is_running else None

    # By the store's clock where it has one, because hosts' clocks differ.
    stats = [x for name in (key, mine) if name for x in objects.listing(name).values()]
    times = [x.modified for x in stats if x.modified]
    then, now = times if len(times) == 2 else (holder["time"], time.time())
    if (age := max(0, now - then)) > EXPIRY_SECONDS:
        return None
    return f"{who}, last heard {age:.0f} s ago. If it is dead, try in {EXPIRY_SECONDS - age:.0f} s."


def _this_host() -> dict[str, Any]:
    """This host's name and its space of process ids, since containers may share a name."""
    space = ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        space = f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return {"host": socket.gethostname(), "processes": space}


def _start_of(pid: int) -> float | None:
    """When a process started, in seconds from boot, which tells it from a later one."""
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None
