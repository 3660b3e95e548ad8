"""A store's objects as bytes under keys, the same on a disk and at a URL."""

import errno
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple

from gpubatch.errors import StoreError
from gpubatch.io.location import Location

type Batch = list[tuple[str, Path]]  # keys, and the files that wait to take their places

UNFINISHED = ".partial"  # ends the name of a file that is being written
_REQUESTS_AT_ONCE = 16
_SYNCS_PER_THREAD = 4  # a disk serves syncs that wait together with one flush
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

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.location,)

    def get(self, key: str) -> bytes | None:
        return self._unless_absent(key, partial(self._get, key), None)

    def size(self, key: str) -> int | None:
        return self._unless_absent(key, partial(self._size, key), None)

    def put(self, key: str, content: bytes, batch: Batch | None = None) -> None:
        """Write an object atomically. A power cut may tear it, unless it is in a `batch`."""
        self.location.attempt(key, partial(self._put, key, content, batch))

    def commit(self, batch: Batch) -> None:
        """Wait until a batch is on stable storage. On a disk, only then does it appear."""

    def sync_names(self, keys: Iterable[str]) -> None:
        """Wait until it is on stable storage that these objects are there, or have gone."""

    def put_durably(self, contents: Mapping[str, bytes]) -> None:
        batch: Batch = []
        list(self.map(lambda key: self.put(key, contents[key], batch), contents))
        self.commit(batch)
        self.sync_names(contents)

    def remove_durably(self, keys: list[str]) -> None:
        self.remove(keys)
        self.sync_names(keys)

    def remove(self, keys: Iterable[str]) -> None:
        list(self.map(lambda key: self._unless_absent(key, partial(self._remove, key), None), keys))

    def children(self) -> list[str]:
        """The names at the top. If the location is a file, its own name."""
        return sorted(self._unless_absent("", self._children, list[str]()))

    def listing(self, key: str = "") -> dict[str, Stat]:
        """The object at a key, or all those under it."""
        return self._unless_absent(key, lambda: dict(self._listing(key)), {})

    def map[Item, Result](
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Map work that makes a request for each item, in threads where requests are slow."""
        return in_threads(work, items) if self.location.is_remote else map(work, items)

    def prune(self, keys: Iterable[str]) -> None:
        """Remove the empty folders that held these keys, where there are such things."""

    def _unless_absent[Result](
        self, key: str, work: Callable[[], Result], otherwise: Result
    ) -> Result:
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

    def _size(self, key: str) -> int:
        size = self._fs_and_root[0].info(self._path(key))["size"]
        return -1 if size is None else int(size)  # a web server need not say

    def _put(self, key: str, content: bytes, batch: Batch | None) -> None:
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

        found = self._unless_absent(key, read, None)
        if found is None:
            self.refuse_broken_link(key)
        return found

    def size(self, key: str) -> int | None:
        if (size := super().size(key)) is None:
            self.refuse_broken_link(key)
        return size

    def refuse_broken_link(self, key: str) -> None:
        """An object that a link leads to is lost, which is not the same as never written."""
        for part in (key, *_folders_of([key])):
            path = Path(self.location.path, part)
            if os.path.islink(path) and not os.path.exists(path):  # noqa: PTH110, PTH114
                raise StoreError(f"{path}: it is a link to {path.readlink()}, which is not there")

    def commit(self, batch: Batch) -> None:
        self._sync(batch)
        for key, temporary in batch:
            self.location.attempt(key, partial(self._rename, temporary, key))

    def sync_names(self, keys: Iterable[str]) -> None:
        self.sync(_folders_of(keys))

    def sync(self, keys: Iterable[str]) -> None:
        """Wait until these files or folders are on stable storage."""
        self._sync([(key, Path(self.location.path, key)) for key in keys])

    def prune(self, keys: Iterable[str]) -> None:
        for folder in sorted(_folders_of(keys) - {""}, reverse=True):
            with suppress(OSError):
                Path(self.location.path, folder).rmdir()

    def _sync(self, paths: Batch) -> None:
        def sync(item: tuple[str, Path]) -> None:
            self._unless_absent(item[0], partial(sync_path, item[1]), None)

        list(in_threads(sync, paths, len(paths) // _SYNCS_PER_THREAD))

    def _path(self, key: str) -> str:
        return f"{self.location.path}/{key}" if key else self.location.path

    def _get(self, key: str) -> bytes:
        return Path(self._path(key)).read_bytes()

    def _size(self, key: str) -> int:
        return Path(self._path(key)).stat().st_size

    def _temporary(self, key: str) -> Path:
        Path(self._path(key)).parent.mkdir(parents=True, exist_ok=True)
        return Path(f"{self._path(key)}.{secrets.token_hex(4)}{UNFINISHED}")

    def _check_fence(self) -> None:
        """Raise if this writer may no longer change the store."""

    def _put(self, key: str, content: bytes, batch: Batch | None) -> None:
        temporary = self._temporary(key)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                if batch is not None and sys.platform == "linux":
                    # This starts the write-back, and does not wait for it.
                    file.flush()
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        except BaseException:
            temporary.unlink(missing_ok=True)
            self._check_fence()
            raise
        self._rename(temporary, key) if batch is None else batch.append((key, temporary))

    def _rename(self, temporary: Path, key: str) -> None:
        try:
            temporary.replace(self._path(key))
        except FileNotFoundError:
            self._check_fence()
            Path(self._path(key)).parent.mkdir(parents=True, exist_ok=True)
            temporary.replace(self._path(key))

    def _remove(self, key: str) -> None:
        Path(self._path(key)).unlink()

    def _children(self) -> list[str]:
        root = Path(self.location.path)
        return [root.name] if root.is_file() else [path.name for path in root.iterdir()]

    def _listing(self, key: str) -> Iterator[tuple[str, Stat]]:
        path = Path(self._path(key))
        return _walk(path, key, is_linked=path.is_symlink())


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno == errno.EIO:  # never retried: the second sync of lost data succeeds
            raise StoreError(f"{path}: the disk could not store it: {error.strerror}") from None
        if error.errno != errno.EINVAL:  # some file systems have nothing to sync in a folder
            raise
    finally:
        os.close(descriptor)


def _folders_of(keys: Iterable[str]) -> set[str]:
    """Those on the way to each key, from the root, which is the empty one."""
    found = set[str]()
    for key in keys:
        while key and (key := key.rpartition("/")[0]) not in found:
            found.add(key)
    return found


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


def contents_size(location: Location) -> int:
    return sum(x.size for x in objects_at(location).listing().values())


def stat_from(info: dict[str, Any]) -> Stat:
    tag, time = (next(filter(None, map(info.get, keys)), None) for keys in (_TAG_KEYS, _TIME_KEYS))
    moment = time.timestamp() if isinstance(time, datetime) else time
    version = str(tag or time) if tag or time else None
    return Stat(info["size"], version, moment if isinstance(moment, int | float) else None)


def in_threads[Item, Result](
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
