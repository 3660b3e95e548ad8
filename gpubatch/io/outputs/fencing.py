"""Objects that only the holder of a lease can change."""

import secrets
import shutil
import time
from pathlib import Path

from gpubatch.errors import LeaseLostError
from gpubatch.io.location import Location
from gpubatch.io.objects import Batch, Files, Objects

# At a URL, how long a writer trusts its last sight of the lease. A successor waits as long.
TRUSTED_SECONDS = 2.0


class FencedFiles(Files):
    """Every change is a rename into or out of the folder `fence`, which is never made twice.

    A successor removes that folder, so a change that was paused for any time then fails.
    """

    def __init__(self, location: Location, fence: Path) -> None:
        super().__init__(location)
        self._fence = fence

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.location, self._fence)

    def _temporary(self, key: str) -> Path:
        return self._fence / secrets.token_hex(8)

    def _check_fence(self) -> None:
        if not self._fence.is_dir():
            raise LeaseLostError.of(self._fence.parent)

    def _remove(self, key: str) -> None:
        try:
            removed = Path(self._path(key)).rename(self._temporary(key))
        except FileNotFoundError:
            self._check_fence()
            raise
        shutil.rmtree(removed) if removed.is_dir() else removed.unlink()


class FencedObjects(Objects):
    """Looks for the lease before a change. A request that is paused after that can still land."""

    def __init__(self, location: Location, lease_key: str) -> None:
        super().__init__(location)
        self._lease_key, self._seen = lease_key, 0.0

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.location, self._lease_key)

    def _check_fence(self) -> None:
        # The monotonic clock stands still while a host is suspended.
        if not 0 <= (now := time.time()) - self._seen < TRUSTED_SECONDS:
            if self.get(self._lease_key) is None:
                raise LeaseLostError.of(self.location)
            self._seen = now

    def _put(self, key: str, content: bytes, batch: Batch | None) -> None:
        self._check_fence()
        super()._put(key, content, batch)

    def _remove(self, key: str) -> None:
        self._check_fence()
        super()._remove(key)
