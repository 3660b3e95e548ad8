"""A store's objects as bytes under keys, the same on a disk and at a URL."""

import errno
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gpubatch.io.location import Location
from gpubatch.io.retries import Result

Item = TypeVar("Item")

UNFINISHED = ".partial"  # ends the name of a file that is being written
_REQUESTS_AT_ONCE = 16
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
# What fsspec's file systems call them.
_TAG_KEYS = ("ETag", "etag", "md5Hash")
_TIME_KEYS = ("LastModified", "mtime", "last_modified", "updated", "created")


class Stat(NamedTuple):
    size: int
    version: str | None  # changes with the content
    modified: float | None  # by the store's clock
    target: str | None = None  # the real path, if a link leads to it


class Objects:
    """The objects at a URL. Each operation is retried, and a StoreError names the object."""

    def __init__(self, location: Location) -> None:
        self.location = location

    def __reduce__(self) -> tuple[type, tuple[Location]]:
        return type(self), (self.location,)

    def get(self, key: str) -> bytes | None:
        return self._unless_absent(key, partial(self._get, key), None)

    def exists(self, key: str) -> bool:
        found = self._unless_absent(key, lambda: self._fs_and_root[0].info(self._path(key)), None)
        return bool(found)

    def put(self, key: str, content: bytes, *, durable: bool = False) -> None:
        """Write an object atomically. Unless it is `durable`, a power cut may lose it."""
        self.location.attempt(key, partial(self._put, key, content, durable))

    def remove(self, keys: Iterable[str]) -> None:
        list(self.map(lambda key: self._unless_absent(key, partial(self._remove, key), None), keys))

    def children(self) -> list[str]:
        """The names at the top. If the location is a file, its own name."""
        return sorted(self._unless_absent("", self._children, list[str]()))

    def listing(self, key: str = "") -> dict[str, Stat]:
        """The object at a key, or all those under it."""
        return self._unless_absent(key, lambda: dict(self._listing(key)), {})

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Map work that makes a request for each item, in threads where requests are slow."""
        return in_threads(work, items) if self.location.is_remote else map(work, items)

    def prune(self) -> None:
        """Remove empty folders, where there are such things."""

    def _unless_absent(self, key: str, work: Callable[[], Result], otherwise: Result) -> Result:
        def tolerant() -> Result:
            with suppress(*_ABSENT):
                return work()
            return otherwise

        return self.location.attempt(key, tolerant)

    @cached_property
    def _fs_and_root(self) -> tuple[Any, str]:
        return self.location.filesystem()

    def _path(self, key: str) -> str:
        return "/".join(filter(None, (self._fs_and_root[1], key)))

    def _get(self, key: str) -> bytes:
        return bytes(self._fs_and_root[0].cat_file(self._path(key)))

    def _put(self, key: str, content: bytes, durable: bool) -> None:
        self._fs_and_root[0].pipe_file(self._path(key), content)

    def _remove(self, key: str) -> None:
        self._fs_and_root[0].rm_file(self._path(key))  # `rm` would expand a * or [ in the path

    def _children(self) -> list[str]:
        filesystem, root = self.location.filesystem()
        found = filesystem.ls(root, detail=False)
        return [Path(path).name for path in found if path != f"{root}/"]

    def _listing(self, key: str) -> Iterator[tuple[str, Stat]]:
        filesystem, root = self.location.filesystem()
        for path, info in filesystem.find(self._path(key), detail=True).items():
            if not path.endswith("/"):
                yield path.removeprefix(root).lstrip("/"), stat_from(info)


class Files(Objects):
    """The objects on a disk. fsspec's are slower, are not atomic and skip linked folders."""

    def read_into(self, key: str, take: Callable[[int], Any]) -> Any:
        """Read an object into the bytes that `take(size)` gives, or return None if it is absent."""

        def read() -> Any:
            with open(self._path(key), "rb") as file:  # noqa: PTH123
                buffer = take(os.fstat(file.fileno()).st_size)
                return buffer[: file.readinto(buffer)]

        return self._unless_absent(key, read, None)

    def prune(self) -> None:
        for folder, _, files in os.walk(self.location.path, topdown=False):
            if not files and folder != self.location.path:
                with suppress(OSError):
                    Path(folder).rmdir()

    def _path(self, key: str) -> str:
        return f"{self.location.path}/{key}" if key else self.location.path

    def _get(self, key: str) -> bytes:
        return Path(self._path(key)).read_bytes()

    def _put(self, key: str, content: bytes, durable: bool) -> None:
        temporary = Path(f"{self._path(key)}.{secrets.token_hex(4)}{UNFINISHED}")
        temporary.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(self._path(key))
        except FileNotFoundError as error:
            raise OSError(errno.EAGAIN, "it was removed as it was written") from error
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise

    def _remove(self, key: str) -> None:
        Path(self._path(key)).unlink()

    def _children(self) -> list[str]:
        root = Path(self.location.path)
        return [root.name] if root.is_file() else [path.name for path in root.iterdir()]

    def _listing(self, key: str) -> Iterator[tuple[str, Stat]]:
        path = Path(self._path(key))
        return _walk(path, key, is_linked=path.is_symlink())


def _walk(entry: Any, key: str, *, is_linked: bool) -> Iterator[tuple[str, Stat]]:
    with suppress(FileNotFoundError):  # a broken link, or a file that has just been renamed
        if entry.is_dir():
            for child in list(os.scandir(entry)):
                below = f"{key}/{child.name}" if key else child.name
                yield from _walk(child, below, is_linked=is_linked or child.is_symlink())
        else:
            found, target = entry.stat(), os.path.realpath(entry) if is_linked else None
            yield key, Stat(found.st_size, str(found.st_mtime_ns), found.st_mtime, target)


def objects_at(location: Location) -> Objects:
    return Objects(location) if location.is_remote else Files(location)


def stat_from(info: dict[str, Any]) -> Stat:
    tag, time = (next(filter(None, map(info.get, keys)), None) for keys in (_TAG_KEYS, _TIME_KEYS))
    moment = time.timestamp() if isinstance(time, datetime) else time
    version = str(tag or time) if tag or time else None
    return Stat(info["size"], version, moment if isinstance(moment, int | float) else None)


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], most: int = _REQUESTS_AT_ONCE
) -> Iterator[Result]:
    if (threads := min(len(items := list(items)), most, _REQUESTS_AT_ONCE)) < 2:
        yield from map(work, items)
        return
    # Unlike an executor's, these threads do not keep an interrupted process alive.
    with ThreadPool(threads) as pool:
        try:
            yield from pool.imap(work, items)
        except Exception:
            # Work in flight still uses the caller's buffers, which its next block will take.
            pool.terminate()
            pool.join()
            raise
