"""Tasks that nobody awaits."""

import asyncio
from collections.abc import Coroutine
from typing import Any

# A loop keeps only weak references to its tasks.
_running: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    _running.add(task := asyncio.create_task(work))
    task.add_done_callback(_running.discard)
    return task
