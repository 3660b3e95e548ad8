"""Local files that answer as late as an object store does, with no network."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fsspec
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.local import LocalFileSystem

LATENCY = 0.02
_LOCAL = LocalFileSystem(auto_mkdir=True)


def _late(request: Callable[..., Any]) -> Any:
    async def method(_self: Any, *args: Any, **options: Any) -> Any:
        # Not a thread's sleep: any number of requests to a real store can wait together.
        await asyncio.sleep(LATENCY)
        return await asyncio.to_thread(request, *args, **options)

    return method


class SlowFileSystem(AsyncFileSystem):
    protocol = "slow"
    root_marker = "/"

    _cat_file = _late(_LOCAL.cat_file)
    _pipe_file = _late(_LOCAL.pipe_file)
    _info = _late(_LOCAL.info)
    _ls = _late(_LOCAL.ls)
    _find = _late(_LOCAL.find)
    _rm_file = _late(_LOCAL.rm_file)
    _rm = _late(_LOCAL.rm)


def slow_url(path: Path) -> str:
    """It works in this process only."""
    fsspec.register_implementation(SlowFileSystem.protocol, SlowFileSystem, clobber=True)
    return f"{SlowFileSystem.protocol}://{path}"
