"""Where a call comes from: the scopes around it, and its thread, greenlet or task."""

import sys
import threading
import weakref
from contextvars import ContextVar
from typing import Any

from .._errors import InvalidArgument
from .._native import HoldState

# The scopes that the running code is inside or has inherited, outermost first. The engine ignores
# ended ones.
SCOPES: ContextVar[tuple[HoldState, ...]] = ContextVar("watchlock_scopes", default=())


def open_scope(state: HoldState, hold: object) -> None:
    state.mark_scope(weakref.ref(hold))
    if scopes := SCOPES.get():
        # A scope that was left in another context is still listed in this one.
        scopes = tuple([other for other in scopes if other.is_open])
    SCOPES.set((*scopes, state))


def close_scope(state: HoldState) -> None:
    scopes = SCOPES.get()
    if scopes and scopes[-1] is state:
        SCOPES.set(scopes[:-1])


def innermost_hold(client: object, name: object) -> Any:
    """The hold of a client's innermost open scope around the running code, or `None`."""
    if not (name is None or isinstance(name, str)):
        raise InvalidArgument(f"name ({name!r}) must be a str")
    around = (reference() for state in reversed(SCOPES.get()) if (reference := state.scope))
    holds = [hold for hold in around if hold is not None and hold._client is client]
    if name is not None:
        # A lock goes before a `once` key that is spelt alike.
        named = (hold for hold in holds if name in hold._spec.names)
        holds = sorted(named, key=lambda hold: hold._spec.kind == "once")
    return holds[0] if holds else None


def current_task() -> object:
    """The running asyncio task, greenlet or thread. Tasks may use the blocking API as well."""
    # Neither module is imported for this, and another thread may be half-way through doing so.
    get_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    loop = get_loop and get_loop()
    if loop and (task := sys.modules["asyncio"].current_task(loop)) is not None:
        return task
    get_greenlet = getattr(sys.modules.get("greenlet"), "getcurrent", None)
    if get_greenlet and (greenlet := get_greenlet()).parent is not None:
        return greenlet
    return threading.current_thread()
