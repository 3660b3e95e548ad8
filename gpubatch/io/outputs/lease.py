"""Keeps two runs off one output.

A run writes a lease of its own and then looks for others. Of two that start together at least one
sees the other, so this needs no lock, which an object store does not have.
"""

import json
import os
import random
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from gpubatch.errors import JobRefusedError, LeaseLostError, StoreError
from gpubatch.io.location import Location
from gpubatch.io.objects import UNFINISHED, Objects
from gpubatch.io.outputs import fencing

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
        # On a disk. It is inside the output, because a rename cannot cross file systems.
        self.fence = Path(objects.location.path, self._key + UNFINISHED)
        self._own = objects if objects.location.is_remote else self.guarding(objects.location)

    def guarding(self, location: Location) -> Objects:
        """The objects of the output, or of its replacement, which change only under this lease."""
        if location.is_remote:
            return fencing.FencedObjects(location, self._key)
        return fencing.FencedFiles(location, self.fence)

    def check(self, *, anew: bool = False) -> None:
        """Raise if another run has taken over, as it may from one that was suspended."""
        if self.refusal:
            raise JobRefusedError(f"output.path: {self.refusal}")
        if anew or time.monotonic() - self._renewed > EXPIRY_SECONDS / 2:
            self._renew()
        if self._is_lost:
            raise LeaseLostError.of(self._objects.location)

    def _take(self) -> None:
        location = self._objects.location
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                if not location.is_remote:
                    location.attempt("", lambda: self.fence.mkdir(parents=True, exist_ok=True))
                self._write()
                dead = refuse_if_leased(self._objects, self._key)
                self._own.remove(sorted(dead, reverse=True))  # each one's fence, then its lease
                break
            except (JobRefusedError, LeaseLostError) as error:
                self._release()
                if attempt == _ATTEMPTS:
                    raise JobRefusedError(str(error)) from None
                time.sleep(random.uniform(0, 0.3))
        self.taken_from = [key.removeprefix(LEASE) for key in dead if not key.endswith(UNFINISHED)]
        if dead and location.is_remote:
            time.sleep(fencing.TRUSTED_SECONDS)

    def _release(self) -> None:
        if not self._objects.location.is_remote:
            shutil.rmtree(self.fence, ignore_errors=True)
        self._objects.remove([self._key])

    def _write(self) -> None:
        holder = {**_this_host(), "pid": os.getpid(), "started": _start_of(os.getpid())}
        self._own.put(self._key, json.dumps({**holder, "time": time.time()}).encode())
        self._renewed = time.monotonic()

    def _renew(self) -> None:
        with self._lock:
            self._is_lost = self._is_lost or self._objects.get(self._key) is None
            if not self._is_lost:
                self._write()

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(
                StoreError, LeaseLostError
            ):  # the run's own writes will say what is wrong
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
            lease._release()


def refuse_if_leased(objects: Objects, mine: str | None = None) -> list[str]:
    """Refuse an output that a live run has leased, and return the keys that dead runs left."""
    leases = (key for key in objects.children() if key.startswith(LEASE))
    keys = [key for key in leases if key.removesuffix(UNFINISHED) != mine]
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
