"""A local path or a URL, with what is needed to reach it."""

from pathlib import Path
from typing import Any, NamedTuple

import fsspec
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from gpubatch.job.fields import is_url, public


class Place(NamedTuple):
    path: str
    options: dict[str, Any]

    def __str__(self) -> str:
        return public(self.path)

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)

    def filesystem(self) -> tuple[Any, str]:
        """Its file system, and its path there."""
        if not self.is_remote:
            return fsspec.filesystem("file"), self.path
        filesystem, path = fsspec.url_to_fs(self.path, **self.options)
        filesystem.invalidate_cache()
        return filesystem, path.rstrip("/")

    def store(self, *, read_only: bool) -> Store:
        if self.is_remote:
            return FsspecStore.from_url(self.path.rstrip("/"), self.options, read_only=read_only)
        return LocalStore(Path(self.path), read_only=read_only)

    def overlaps(self, other: "Place") -> bool:
        """Local paths must be resolved, so that links cannot hide it."""
        mine, theirs = Path(str(self)), Path(str(other))
        return mine.is_relative_to(theirs) or theirs.is_relative_to(mine)

    def describe(self, error: Exception) -> str:
        return f"{type(error).__name__}: {error}".replace(self.path, str(self))
