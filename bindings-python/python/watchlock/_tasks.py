"""Tasks that nobody awaits."""

import asyncio
from typing import Any

# A loop keeps only weak references to its tasks.
_running: set[asyncio.Task[Any]] = set()


def kept(task: asyncio.Task[Any]) -> asyncio.Task[Any]:
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task
