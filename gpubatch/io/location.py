"""A local path or a URL, with what is needed to reach it."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from gpubatch.config.values import is_url, public
from gpubatch.errors import GpubatchError, StoreError
from gpubatch.io.retries import retrying

_SECRET_KEYS = re.compile(r"key|secret|token|pass|credential|auth|cookie|connection", re.IGNORECASE)
_SHORTEST_SECRET = 4  # hiding a shorter one would garble the message


@dataclass(frozen=True, repr=False)
class Location:
    path: str
    options: dict[str, Any]

    def __str__(self) -> str:
        return public(self.path)

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)

    @property
    def is_glob(self) -> bool:
        return glob.has_magic(str(self)) and (self.is_remote or not Path(self.path).exists())

    def filesystem(self) -> tuple[Any, str]:
        """The location's fsspec file system, and its path there."""
        if not self.is_remote:
            return fsspec.filesystem("file"), self.path
        filesystem, path = fsspec.url_to_fs(self.path, **self.options)
        filesystem.invalidate_cache()
        return filesystem, path.rstrip("/")

    def files(self) -> list[str]:
        """The paths in its file system that a glob matches, or else the location's own."""
        filesystem, path = self.filesystem()
        return sorted(filesystem.glob(path)) if self.is_glob else [path]

    def store(self, *, read_only: bool) -> Store:
        if self.is_remote:
            return FsspecStore.from_url(self.path.rstrip("/"), self.options, read_only=read_only)
        return LocalStore(Path(self.path), read_only=read_only)

    def overlaps(self, other: "Location") -> bool:
        return self._holds(other) or other._holds(self)

    def _holds(self, other: "Location") -> bool:
        # Without the protocol, which has aliases. Local paths have been resolved.
        mine, theirs = (Path(str(x).rpartition("://")[2]) for x in (self, other))
        if theirs.is_relative_to(mine):
            return True
        # A second mount, or another case of letters, leads to the same folder by another path.
        folders = (theirs, *theirs.parents) if mine.is_absolute() and os.path.exists(mine) else ()  # noqa: PTH110
        return any(os.path.exists(x) and mine.samefile(x) for x in folders)  # noqa: PTH110

    def attempt[Result](self, key: str, work: Callable[[], Result]) -> Result:
        """Do work on the object `key` here, with retries. A failure names the object."""
        try:
            return retrying(work)
        except GpubatchError:
            raise
        except Exception as error:  # each file system and codec has its own
            # Not chained: Dask would show the cause, credentials and all, in its logs.
            raise StoreError(f"{self}/{key}".rstrip("/") + f": {self.describe(error)}") from None

    def describe(self, error: Exception) -> str:
        text = f"{type(error).__name__}: {error}".replace(self.path, str(self))
        text = re.sub(r"\w+://[^\s'\"]+", lambda url: public(url[0]), text)
        secrets = [
            *_secrets_in(self.options),
            *re.findall(r"://[^/:]*:(.*)@", self.path),
            *re.findall(r"[?&][^=&]+=([^&]+)", self.path if self.is_remote else ""),
        ]
        for secret in secrets:
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text
        return text


def _secrets_in(options: Any, *, is_secret: bool = False) -> Iterator[str]:
    if isinstance(options, Mapping):
        for key, value in options.items():
            yield from _secrets_in(
                value, is_secret=is_secret or bool(_SECRET_KEYS.search(str(key)))
            )
    elif is_secret and isinstance(options, str):
        yield options
